//! What policies can ask of a principal who is not fully known.

use std::collections::BTreeSet;

use cedar_policy_core::ast::{BinaryOp, EntityType, EntityUID, ExprKind, Literal, UnaryOp, Value, ValueKind};
use smol_str::{SmolStr, format_smolstr};

use super::{Part, Reducer, choice};
use crate::identity::Principal;
use crate::policy::names::{AGENT, GROUP, SERVER, USER};
use crate::policy::symbolic::someone::{Person, caller};
use crate::policy::symbolic::{Fact, Term};

const APP_ROLES: std::ops::RangeInclusive<i64> = 1..=4;

/// One of a person's sets: the union of their own and those of their sources. Bindings are held by key.
struct Grants<'a>(&'a Person, &'a str);

impl<'a> Reducer<'a> {
    /// `None` if no operand is about a person, or if this cannot be said of one.
    pub(super) fn of_person(&self, kind: &ExprKind, parts: &[Part<'a>]) -> Option<Part<'a>> {
        let someone = self.someone?;
        let has_token =
            |person: &Person| Term::all([Term::of(!person.is_user_acted_for), someone.has_token.clone()]);
        Some(Part::Term(match (kind, parts) {
            (ExprKind::GetAttr { attr, .. }, [Part::Person(person)]) => match attr.as_str() {
                "id" => person.id(),
                "org" => person.org(),
                "principal_type" => person.principal_type(),
                "issuer" => caller::fact(caller::ISSUER),
                "scopes" if has_token(person).is(false) => Term::strings([]),
                "scopes" => caller::fact(caller::SCOPES),
                "acts_for" => return Some(Part::Person(&someone.user)),
                "apps" => return Some(Part::Apps(person)),
                _ => return Some(Part::Grants(person, attr.clone())),
            },
            (ExprKind::HasAttr { attr, .. }, [Part::Person(person)]) => match attr.as_str() {
                "issuer" => has_token(person),
                "acts_for" => Term::all([has_token(person), caller::fact(caller::DELEGATES)]),
                "id" | "org" | "principal_type" | "scopes" | "apps" => Term::of(true),
                name => Term::of(
                    person.sources.first().is_none_or(|source| set_of(&source.grants, name).is_some()),
                ),
            },
            (ExprKind::Is { entity_type, .. }, [Part::Person(person)]) => is_of_type(person, entity_type),
            (ExprKind::UnaryApp { op: UnaryOp::IsEmpty, .. }, [Part::Grants(person, name)]) => {
                Grants(person, name).is_within(&Term::strings([]))
            }
            (ExprKind::BinaryApp { op, .. }, [Part::Apps(person), Part::Term(app)]) => {
                return Some(tag(*op, person, app));
            }
            (ExprKind::BinaryApp { op, .. }, [left, right]) => self.relation(*op, left, right)?,
            _ => return None,
        }))
    }

    fn relation(&self, operator: BinaryOp, left: &Part<'a>, right: &Part<'a>) -> Option<Term> {
        use BinaryOp::{Contains, ContainsAll, ContainsAny, Eq, In};
        Some(match (operator, left, right) {
            (Eq | In, Part::Person(left), Part::Person(right)) => Term::of(std::ptr::eq(*left, *right)),
            (In, Part::Person(person), Part::Term(others)) => {
                Term::any(uids(others)?.into_iter().map(|uid| {
                    let in_group = |group| person.has_source(|grants| grants.groups.contains(group));
                    GROUP.id_of(uid).map_or_else(|| is(person, uid), in_group)
                }))
            }
            (Eq, Part::Person(person), Part::Term(others))
            | (Eq | In | Contains, Part::Term(others), Part::Person(person)) => {
                Term::any(uids(others)?.into_iter().map(|uid| is(person, uid)))
            }
            (In, Part::Term(resource), Part::Grants(person, name)) => {
                let uid = uids(resource)?.pop()?;
                let above = match self.entities.entity(uid) {
                    super::Dereference::Data(entity) => Vec::from_iter(entity.ancestors()),
                    _ => Vec::new(),
                };
                let servers = above.into_iter().chain([uid]).filter_map(|uid| SERVER.id_of(uid));
                Grants(person, name).meets(&Term::strings(servers))
            }
            (Contains, Part::Grants(person, name), Part::Term(item)) => {
                Grants(person, name).contains(&by_key(item))
            }
            (ContainsAll, Part::Grants(person, name), Part::Term(set)) => {
                Grants(person, name).covers(&by_key(set))
            }
            (ContainsAll, Part::Term(set), Part::Grants(person, name)) => {
                Grants(person, name).is_within(&by_key(set))
            }
            (_, Part::Grants(person, name), Part::Term(set))
            | (_, Part::Term(set), Part::Grants(person, name)) => {
                let (grants, set) = (Grants(person, name), by_key(set));
                match operator {
                    ContainsAny => grants.meets(&set),
                    Eq => Term::all([grants.covers(&set), grants.is_within(&set)]),
                    _ => return None,
                }
            }
            (_, Part::Grants(left, one), Part::Grants(right, other)) => {
                opaque(&format!("{one} {operator} {other}"), [*left, *right])
            }
            _ => return None,
        })
    }
}

impl Grants<'_> {
    fn own(&self) -> Term {
        match self.1 {
            "bindings" if self.0.has_own => caller::fact(caller::BINDINGS),
            "capabilities" if self.0.has_own => caller::fact(caller::CAPABILITIES),
            _ => Term::strings([]),
        }
    }

    /// For each source that has anything: whether it applies, and its set.
    fn inherited(&self) -> impl Iterator<Item = (Term, Term)> {
        self.0.sources.iter().filter_map(|source| {
            let set = set_of(&source.grants, self.1).filter(|set| !set.is_empty())?;
            Some((source.applies(), Term::strings(set.iter().map(SmolStr::as_str))))
        })
    }

    fn contains(&self, item: &Term) -> Term {
        let inherited = match text_of(item) {
            Some(name) => {
                self.0.has_source(|grants| set_of(grants, self.1).is_some_and(|set| set.contains(name)))
            }
            None => Term::any(
                self.inherited().map(|(applies, set)| Term::all([applies, set.contains(item.clone())])),
            ),
        };
        Term::any([self.own().contains(item.clone()), inherited])
    }

    fn meets(&self, other: &Term) -> Term {
        if let Some(items) = other.items() {
            return Term::any(items.into_iter().map(|item| self.contains(&Term::Known(item.clone()))));
        }
        let inherited =
            self.inherited().map(|(applies, set)| Term::all([applies, set.contains_any(other.clone())]));
        Term::any([self.own().contains_any(other.clone())].into_iter().chain(inherited))
    }

    fn is_within(&self, other: &Term) -> Term {
        let inherited =
            self.inherited().map(|(applies, set)| applies.implies(other.clone().contains_all(set)));
        Term::all([other.clone().contains_all(self.own())].into_iter().chain(inherited))
    }

    /// Cedar has no union of sets, so this is left open unless one side is known.
    fn covers(&self, other: &Term) -> Term {
        if let Some(items) = other.items() {
            return Term::all(items.into_iter().map(|item| self.contains(&Term::Known(item.clone()))));
        }
        let mut inherited = self.inherited();
        match (inherited.next(), inherited.next()) {
            (None, _) => self.own().contains_all(other.clone()),
            (Some((applies, set)), None) if applies.is(true) => set.contains_all(other.clone()),
            _ => Term::all([
                other.succeeds(),
                opaque(&format!("{} contains all of {other}", self.1), [self.0]),
            ]),
        }
    }
}

/// Two configurations share it only if their rosters give the same.
fn opaque<'p>(test: &str, people: impl IntoIterator<Item = &'p Person>) -> Term {
    let digests = String::from_iter(people.into_iter().map(|person| format!(" {:.16}", person.digest())));
    Fact::Opaque(format_smolstr!("{test} (grants{digests})")).of_type("Bool")
}

fn set_of<'p>(grants: &'p Principal, attribute: &str) -> Option<&'p BTreeSet<SmolStr>> {
    let others =
        [("roles", &grants.roles), ("bindings", &grants.bindings), ("capabilities", &grants.capabilities)];
    others
        .into_iter()
        .chain(grants.privileges.by_operation())
        .find(|(name, _)| *name == attribute)
        .map(|(_, set)| set)
}

fn tag<'a>(operator: BinaryOp, person: &Person, app: &Term) -> Part<'a> {
    let at_least = |role: i64| {
        let apps = BTreeSet::from_iter(person.sources.iter().flat_map(|source| source.grants.apps.keys()));
        let inherited = apps.into_iter().map(|name| {
            let is_meant = app.clone().equals(Term::of(name.clone()));
            let is_held = |grants: &Principal| grants.apps.get(name).is_some_and(|held| *held >= role);
            if is_meant.is(false) { is_meant } else { Term::all([is_meant, person.has_source(is_held)]) }
        });
        let own =
            Fact::App(text_of(app).map_or_else(|| format_smolstr!("[{app}]"), SmolStr::new)).of_type("Long");
        let own = Term::all([app.succeeds(), Term::of(person.has_own), Term::of(role).at_most(own)]);
        Term::any([own].into_iter().chain(inherited))
    };
    match operator {
        BinaryOp::HasTag => Part::Term(at_least(*APP_ROLES.start())),
        _ => APP_ROLES.fold(Part::Term(Term::Fails), |lower, role| {
            choice(at_least(role), Part::Term(Term::of(role)), lower)
        }),
    }
}

fn is(person: &Person, uid: &EntityUID) -> Term {
    let id: &str = uid.eid().as_ref();
    let can_be = person.is_not.as_ref().is_some_and(|others| !others.contains(id));
    Term::all([Term::of(can_be), is_of_type(person, uid.entity_type()), person.id().equals(Term::of(id))])
}

fn is_of_type(person: &Person, entity_type: &EntityType) -> Term {
    let is_user = person.principal_type().equals(Term::of("user"));
    match entity_type {
        _ if entity_type == USER.get() => is_user,
        _ if entity_type == AGENT.get() => !is_user,
        _ => Term::of(false),
    }
}

fn uids(term: &Term) -> Option<Vec<&EntityUID>> {
    let Term::Known(value) = term else { return None };
    term.items().unwrap_or(vec![value]).into_iter().map(uid_of).collect()
}

fn uid_of(value: &Value) -> Option<&EntityUID> {
    if let ValueKind::Lit(Literal::EntityUID(uid)) = value.value_kind() { Some(uid) } else { None }
}

fn text_of(term: &Term) -> Option<&str> {
    if let Term::Known(Value { value: ValueKind::Lit(Literal::String(text)), .. }) = term {
        Some(text)
    } else {
        None
    }
}

/// A server, or a set of them, as keys.
fn by_key(term: &Term) -> Term {
    let Some(servers) = uids(term) else { return term.clone() };
    let keys = Vec::from_iter(servers.into_iter().filter_map(|uid| SERVER.id_of(uid)));
    if term.items().is_some() { Term::strings(keys) } else { Term::of(keys.concat()) }
}

//! A principal who is not fully known: anyone whom a token or the admin API may bring, or any member of a group.
//!
//! The unknowns are what such a principal is *given*: groups, a role, claims. What those amount to is
//! worked out from one configuration's roster, so two configurations can be asked about the same person.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::{SmolStr, format_smolstr};

use super::term::{Fact, Term};
use crate::config::{Config, Holder, PrincipalType, Roster};
use crate::identity::Principal;

/// The unknowns, by their names in [`Fact::Caller`].
pub mod caller {
    use super::{Fact, Term};

    pub const ID: &str = "id";
    pub const ORG: &str = "org";
    pub const TYPE: &str = "principal_type";
    pub const ROLE: &str = "role";
    pub const GROUPS: &str = "groups";
    pub const BINDINGS: &str = "bindings";
    pub const CAPABILITIES: &str = "capabilities";
    pub const HAS_TOKEN: &str = "has_token";
    pub const ISSUER: &str = "issuer";
    pub const SCOPES: &str = "scopes";
    /// The issuer's groups, each as `issuer/group`.
    pub const CLAIMS: &str = "claimed_groups";
    pub const DELEGATES: &str = "acts_for_someone";
    pub const USER_ID: &str = "acts_for.id";
    pub const USER_ORG: &str = "acts_for.org";

    pub fn fact(name: &'static str) -> Term {
        Fact::Caller(name).of_type(match name {
            GROUPS | BINDINGS | CAPABILITIES | SCOPES | CLAIMS => "Set<String>",
            HAS_TOKEN | DELEGATES => "Bool",
            _ => "String",
        })
    }
}

/// What an unknown principal can be given, under the names of the newest configuration.
#[derive(Default)]
pub struct Population {
    pub groups: BTreeSet<SmolStr>,
    pub roles: BTreeSet<SmolStr>,
    /// The issuers' groups that are mapped to one.
    pub claims: BTreeSet<SmolStr>,
    /// Without any, a token is taken to be from an issuer that is yet to be configured.
    pub has_issuers: bool,
    /// Ids in the roster that a token can name too.
    pub by_token: BTreeSet<SmolStr>,
    /// Ids in the roster that no token can name. These principals are known in full, so they are nobody else.
    pub others: BTreeSet<SmolStr>,
}

/// One configuration's own names for groups and roles of the population.
#[derive(Default)]
pub struct Renamed {
    pub groups: BTreeMap<SmolStr, SmolStr>,
    pub roles: BTreeMap<SmolStr, SmolStr>,
}

pub struct Someone {
    pub(super) caller: Person,
    /// The user whom a token says that it acts for.
    pub(super) user: Person,
    pub(super) has_token: Term,
    /// Whether this configuration accepts their credential.
    pub admitted: Term,
}

#[derive(Default)]
pub(super) struct Person {
    pub sources: Vec<Source>,
    /// Whether they may hold grants of their own.
    pub has_own: bool,
    pub is_user_acted_for: bool,
    /// `None` if they are nobody whom a policy names.
    pub is_not: Option<BTreeSet<SmolStr>>,
}

/// Grants that a person has if the unknown is, or holds, the value. Without an unknown they always have them.
pub(super) struct Source {
    test: Option<(&'static str, SmolStr)>,
    pub grants: Principal,
}

impl Population {
    pub fn of(configs: &[&Config]) -> Population {
        let issuers = configs.iter().flat_map(|config| &config.settings.issuers);
        let prefixes = Vec::from_iter(issuers.clone().map(|(name, issuer)| issuer.prefix_for(name)));
        let ids = configs.iter().flat_map(|config| config.roster.principals()).map(|(id, ..)| id.clone());
        let (by_token, others) = ids.partition(|id| prefixes.iter().any(|prefix| id.starts_with(&**prefix)));
        Population {
            groups: configs.iter().flat_map(|config| config.roster.groups.keys()).cloned().collect(),
            roles: configs.iter().flat_map(|config| config.roster.roles.keys()).cloned().collect(),
            claims: issuers
                .flat_map(|(name, issuer)| issuer.groups.keys().map(move |theirs| claim(name, theirs)))
                .collect(),
            has_issuers: !prefixes.is_empty(),
            by_token,
            others,
        }
    }
}

impl Renamed {
    /// Without what the roster does not have.
    pub fn holder(&self, holder: &Holder, roster: &Roster) -> Holder {
        let groups = holder.groups.iter().map(|name| self.groups.get(name).unwrap_or(name));
        let role = holder.role.as_ref().map(|name| self.roles.get(name).unwrap_or(name));
        Holder {
            groups: groups.filter(|name| roster.groups.contains_key(*name)).cloned().collect(),
            role: role.filter(|name| roster.roles.contains_key(*name)).cloned(),
            ..holder.clone()
        }
    }
}

impl Someone {
    pub fn new(config: &Config, population: &Population, renamed: &Renamed) -> Someone {
        let (roster, issuers) = (&*config.roster, &config.settings.issuers);
        let given = |unknown, value: &SmolStr, holder: Holder| {
            Source::new(Some((unknown, value.clone())), &holder, roster)
        };

        let listed = || population.by_token.iter().filter_map(|id| Some((id, roster.holder(id)?)));

        let mut sources = Vec::new();
        for group in &population.groups {
            sources.push(given(caller::GROUPS, group, renamed.holder(&member(group), roster)));
        }
        for role in &population.roles {
            let holder = Holder { role: Some(role.clone()), ..Holder::default() };
            sources.push(given(caller::ROLE, role, renamed.holder(&holder, roster)));
        }
        for (name, issuer) in issuers {
            let mapped = issuer.groups.iter().map(|(theirs, ours)| (claim(name, theirs), ours));
            sources.extend(mapped.map(|(claim, ours)| given(caller::CLAIMS, &claim, member(ours))));
        }
        sources.extend(listed().map(|(id, (_, holder))| given(caller::ID, id, holder.clone())));
        let users = listed().filter(|(_, (kind, _))| *kind == PrincipalType::User);
        let users = users.map(|(id, (_, holder))| given(caller::USER_ID, id, holder.clone())).collect();

        let disabled =
            Term::strings(listed().filter(|(_, (_, holder))| holder.disabled).map(|(id, _)| id.as_str()));
        let accepted = issuers.iter().map(|(name, issuer)| {
            let required = Term::strings(issuer.required_scopes.iter().map(SmolStr::as_str));
            let is_theirs = caller::fact(caller::ISSUER).equals(Term::of(name.clone()));
            Term::all([is_theirs, caller::fact(caller::SCOPES).contains_all(required)])
        });
        let is_not = Some(population.others.clone());
        Someone {
            caller: Person { sources, has_own: true, is_user_acted_for: false, is_not: is_not.clone() },
            user: Person { sources: users, has_own: false, is_user_acted_for: true, is_not },
            has_token: caller::fact(caller::HAS_TOKEN),
            admitted: Term::all([
                !disabled.clone().contains(caller::fact(caller::ID)),
                !Term::all([
                    !disabled.is_empty(),
                    caller::fact(caller::DELEGATES),
                    disabled.contains(caller::fact(caller::USER_ID)),
                ]),
                Term::all([Term::of(population.has_issuers), caller::fact(caller::HAS_TOKEN)])
                    .implies(Term::any(accepted)),
            ]),
        }
    }

    /// A member of the group who holds nothing else, and whose credential is not an issuer's token.
    pub fn member_of(group: &SmolStr, roster: &Roster) -> Someone {
        let sources = vec![Source::new(None, &member(group), roster)];
        let caller = Person { sources, ..Person::default() };
        Someone { caller, user: Person::default(), has_token: Term::of(false), admitted: Term::of(true) }
    }

    /// Whether each thing that they can be given amounts to the same for both.
    pub fn is_given_the_same_as(&self, other: &Someone) -> bool {
        self.admitted == other.admitted && self.caller.digest() == other.caller.digest()
    }
}

impl Person {
    /// Whether they have a source whose grants pass the test.
    pub fn has_source(&self, passes: impl Fn(&Principal) -> bool) -> Term {
        let mut values: BTreeMap<&'static str, Vec<&str>> = BTreeMap::new();
        for source in self.sources.iter().filter(|source| passes(&source.grants)) {
            let Some((unknown, value)) = &source.test else { return Term::of(true) };
            values.entry(unknown).or_default().push(value);
        }
        Term::any(values.into_iter().map(|(unknown, values)| is_among(unknown, values)))
    }

    pub fn id(&self) -> Term {
        caller::fact(if self.is_user_acted_for { caller::USER_ID } else { caller::ID })
    }

    pub fn org(&self) -> Term {
        caller::fact(if self.is_user_acted_for { caller::USER_ORG } else { caller::ORG })
    }

    pub fn principal_type(&self) -> Term {
        if self.is_user_acted_for {
            Term::of(PrincipalType::User.as_str())
        } else {
            caller::fact(caller::TYPE)
        }
    }

    pub fn digest(&self) -> String {
        let sources = Vec::from_iter(self.sources.iter().map(|source| (&source.test, &source.grants)));
        crate::digest::sha256_hex(format!("{sources:?}").as_bytes())
    }
}

impl Source {
    fn new(test: Option<(&'static str, SmolStr)>, holder: &Holder, roster: &Roster) -> Source {
        Source { test, grants: Principal::new(PrincipalType::Agent, &SmolStr::default(), holder, roster) }
    }

    pub fn applies(&self) -> Term {
        self.test.as_ref().map_or(Term::of(true), |(unknown, value)| is_among(unknown, vec![value]))
    }
}

fn member(group: &SmolStr) -> Holder {
    Holder { groups: vec![group.clone()], ..Holder::default() }
}

fn claim(issuer: &str, group: &str) -> SmolStr {
    format_smolstr!("{issuer}/{group}")
}

fn is_among(unknown: &'static str, values: Vec<&str>) -> Term {
    match unknown {
        caller::GROUPS | caller::CLAIMS => caller::fact(unknown).contains_any(Term::strings(values)),
        _ => Term::strings(values).contains(caller::fact(unknown)),
    }
}

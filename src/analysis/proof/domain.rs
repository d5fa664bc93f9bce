//! Which values of the unknowns a real call can have. Leaving a rule out here can only cost an answer;
//! a wrong one would make a proof wrong.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::{Schema, Side};
use crate::analysis::Callable;
use crate::analysis::call::CREDENTIALS;
use crate::config::PrincipalType;
use crate::meter::UNIT;
use crate::policy::symbolic::{Fact, Metered, Population, Term, Variable, caller};

/// A call, but for its unknowns.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub side: &'a Side<'a>,
    pub cast: Cast<'a>,
    pub callable: &'a Callable<'a>,
    /// The position of the endpoint among those of the callable.
    pub way: usize,
    pub schema: &'a Schema,
    pub now: Timestamp,
}

#[derive(Clone, Copy)]
pub enum Cast<'a> {
    /// An agent or user in the roster, without a token.
    Listed(&'a SmolStr),
    Member(&'a SmolStr),
    Anyone(&'a Population),
}

type Variables = BTreeSet<Arc<Variable>>;

impl Setting<'_> {
    pub fn domain(&self, variables: &Variables) -> Term {
        let each = variables.iter().map(|variable| self.range_of(variable));
        Term::all(each.chain(self.of_caller(variables)))
    }

    fn range_of(&self, variable: &Arc<Variable>) -> Term {
        let (value, target) = (Term::Unknown(Arc::clone(variable)), self.callable.target);
        let between =
            |least, most| Term::all([Term::at_most(least, value.clone()), value.clone().at_most(most)]);
        match &variable.fact {
            Fact::Argument(path) => {
                let field =
                    target.field(path).filter(|field| variable.fact.clone().shaped(&field.shape) == value);
                field.map_or(Term::of(true), |field| {
                    target.gives(path).implies(self.schema.constraint(path, &value, &field.shape))
                })
            }
            Fact::Given(path) if target.field(path).is_some_and(|field| field.required) => value,
            Fact::Unfit(path) if !self.schema.can_be_unfit(path, target.field(path)) => !value,
            Fact::Context("args_bytes") => {
                let most = if self.schema.takes_nothing() && target.tool.is_some() {
                    2
                } else {
                    self.side.snapshot.config.settings.http.max_body_bytes
                };
                between(Term::of(2), Term::of(i64::try_from(most).unwrap_or(i64::MAX)))
            }
            Fact::Context("time") => between(Term::time(self.now), Term::time(Timestamp::MAX)),
            Fact::Context("open_sessions") => Term::of(0).at_most(value),
            Fact::Context("auth") => {
                let roster = &self.side.snapshot.config.roster;
                let kinds = CREDENTIALS.into_iter().filter(|kind| match (*kind, self.cast) {
                    ("token", cast) => matches!(cast, Cast::Anyone(_)),
                    ("cookie", Cast::Listed(id)) => {
                        roster.holder(id).is_some_and(|(kind, _)| kind == PrincipalType::User)
                    }
                    _ => true,
                });
                Term::strings(kinds).contains(value)
            }
            Fact::Context("endpoint") => {
                Term::strings(self.callable.endpoints.iter().map(SmolStr::as_str)).contains(value)
            }
            Fact::Spent(_) => amount(&value, 0).at_most(value),
            Fact::App(_) => between(Term::of(0), Term::of(4)),
            Fact::Caller(caller::TYPE) => Term::strings(
                [PrincipalType::Agent, PrincipalType::Workload, PrincipalType::User]
                    .map(PrincipalType::as_str),
            )
            .contains(value),
            Fact::Caller(caller::ID | caller::USER_ID) => !value.equals(Term::of("")),
            _ => Term::of(true),
        }
    }

    fn of_caller(&self, variables: &Variables) -> Vec<Term> {
        let Cast::Anyone(population) = self.cast else { return Vec::new() };
        let is_used = |fact: Fact| variables.iter().any(|variable| variable.fact == fact);
        let when_used = |name, rule: &dyn Fn(Term) -> Term| {
            if is_used(Fact::Caller(name)) { rule(caller::fact(name)) } else { Term::of(true) }
        };
        let among =
            |ids: &BTreeSet<SmolStr>, id: Term| Term::strings(ids.iter().map(SmolStr::as_str)).contains(id);
        let has_token = caller::fact(caller::HAS_TOKEN);
        let of_token = [caller::SCOPES, caller::CLAIMS].map(|name| when_used(name, &|set| set.is_empty()));
        let mut all = vec![
            Term::any([has_token.clone(), Term::all(of_token)]),
            when_used(caller::DELEGATES, &|delegates| delegates.implies(has_token.clone())),
            when_used(caller::USER_ID, &|id| !among(&population.others, id)),
            when_used(caller::ID, &|id| {
                let listed = among(&population.by_token, id.clone())
                    .implies(Term::all([has_token.clone(), holds_nothing(variables)]));
                Term::all([!among(&population.others, id), listed])
            }),
        ];
        if is_used(Fact::Context("auth")) {
            let is_by = |kind| Fact::Context("auth").of_type("String").equals(Term::of(kind));
            // A user who signed in to the console at an issuer has both a token's facts and a cookie.
            all.push(Term::any([is_by("cookie"), is_by("token").equals(has_token.clone())]));
            all.push(when_used(caller::TYPE, &|kind| is_by("cookie").implies(kind.equals(Term::of("user")))));
        }
        for (name, issuer) in &self.side.snapshot.config.settings.issuers {
            let prefix = issuer.prefix_for(name);
            let is_user = |kind: Term| {
                kind.equals(Term::of("user")).equals(Term::of(issuer.principal_type == PrincipalType::User))
            };
            let claims = population
                .claims
                .iter()
                .map(SmolStr::as_str)
                .filter(|claim| claim.split_once('/').is_some_and(|(of, _)| of == name));
            let claims = Term::strings(claims);
            let follows = Term::all([
                when_used(caller::TYPE, &is_user),
                when_used(caller::ID, &|id| id.starts_with(&prefix)),
                when_used(caller::USER_ID, &|id| id.starts_with(&prefix)),
                when_used(caller::CLAIMS, &|held| claims.clone().contains_all(held)),
                when_used(caller::DELEGATES, &|delegates| {
                    delegates.implies(Term::of(issuer.acts_for_claim.is_some()))
                }),
            ]);
            all.push(
                Term::all([has_token.clone(), caller::fact(caller::ISSUER).equals(Term::of(name.clone()))])
                    .implies(follows),
            );
        }
        all
    }

    /// What makes for a call that a gateway which has just started would see. The first matter most.
    pub(super) fn preferences(&self, variables: &Variables) -> Vec<Term> {
        let preferences = variables.iter().flat_map(|variable| {
            let value = Term::Unknown(Arc::clone(variable));
            match (&variable.fact, variable.cedar_type.as_str()) {
                (
                    Fact::OverRate(_)
                    | Fact::Unfit(_)
                    | Fact::Context("approved")
                    | Fact::Caller(caller::HAS_TOKEN),
                    _,
                ) => vec![!value],
                (Fact::Context("args_bytes"), _) => vec![value.equals(Term::of(2))],
                (Fact::Context("source"), _) => {
                    vec![value.equals(Term::address(std::net::Ipv4Addr::LOCALHOST.into()))]
                }
                (Fact::Argument(_), "Long" | "decimal") => {
                    vec![
                        amount(&value, 1).at_most(value.clone()),
                        value.clone().at_most(amount(&value, 1_000_000)),
                    ]
                }
                _ => Vec::new(),
            }
        });
        preferences.collect()
    }
}

/// That a caller has no grant of their own.
pub fn holds_nothing(variables: &Variables) -> Term {
    Term::all(variables.iter().map(|variable| {
        let value = Term::Unknown(Arc::clone(variable));
        match variable.fact {
            Fact::Caller(caller::GROUPS | caller::BINDINGS | caller::CAPABILITIES) => value.is_empty(),
            Fact::Caller(caller::ROLE) => value.equals(Term::of("")),
            Fact::App(_) => value.equals(Term::of(0)),
            _ => Term::of(true),
        }
    }))
}

impl Metered<'_> {
    /// That the budget shows at least this call, and that it shows no more.
    pub fn bounds(&self) -> [Term; 2] {
        let reading = self.budget.reading();
        let is_comparable = |summed: &Term| amount(summed, 1) == amount(&reading, 1);
        let own = match &self.amount {
            _ if self.budget.spec.succeeded || self.is_charged.is(false) => amount(&reading, 0),
            Some(summed) if is_comparable(summed) => summed.clone(),
            _ if self.budget.spec.sum.is_some() => return [Term::of(true), Term::of(true)],
            _ => amount(&reading, 1),
        };
        let own = Term::choose(self.is_charged.clone(), own, amount(&reading, 0));
        [own.clone().at_most(reading.clone()), reading.equals(own)]
    }
}

/// A whole number, with the type of `like`.
fn amount(like: &Term, number: i64) -> Term {
    match like {
        Term::Unknown(variable) if variable.cedar_type == "decimal" => {
            Term::decimal(number * UNIT.cast_signed())
        }
        _ => Term::of(number),
    }
}

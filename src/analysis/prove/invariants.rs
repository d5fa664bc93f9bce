//! A `forbid` says that no call which it matches is ever allowed. A `permit` says that every valid call
//! which it matches is, within the limits that bind everyone.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use smol_str::SmolStr;

use super::{Route, comes_to};
use crate::analysis::Progress;
use crate::analysis::proof::{
    Cast, Example, Question, Setting, Side, Solver, Undecided, holds_nothing, leave_undecided, unreached,
};
use crate::gateway::Snapshot;
use crate::policy::symbolic::{Clause, Conditions, Population, Residuals, Someone, Term, Who, caller};
use crate::policy::{Citation, Outcome, Readings, Rule};

#[derive(Serialize)]
pub struct Invariant {
    #[serde(flatten)]
    pub policy: Citation,
    pub status: Status,
    pub call: Option<Example>,
}

/// Each outranks those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// For anyone, whatever they are granted.
    Holds,
    /// For the roster's principals, each group's members and the issuers' tokens.
    HoldsToday,
    Undecided,
    Broken,
}

struct Party<'a> {
    cast: Cast<'a>,
    who: Who<'a>,
    admitted: Term,
    /// They have a token and nothing else.
    only_token: bool,
    /// What it means if they break an invariant.
    at_worst: Status,
}

pub async fn check<'a>(
    side: &'a Side<'a>,
    routes: &'a [Route<'a>],
    for_anyone: bool,
    solver: &mut Solver,
    undecided: &mut Vec<Undecided>,
    progress: Progress<'_>,
) -> Vec<Invariant> {
    let (snapshot, now) = (side.snapshot, jiff::Timestamp::now());
    let (config, policies) = (&snapshot.config, &snapshot.policies);
    let mut results = BTreeMap::new();
    for rule in policies.rules().iter().filter(|rule| rule.is_invariant()) {
        let mut status = Status::Holds;
        for key in unreached(snapshot).filter(|key| rule.may_cover_tools_of(key, config)) {
            leave_undecided(
                undecided,
                format!(
                    "`{}` may cover tools of `{key}`, which are not known; run `gatewright pin`",
                    rule.id
                ),
                None,
            );
            status = Status::Undecided;
        }
        results.insert(&rule.id, Invariant { policy: rule.citation(), status, call: None });
    }

    let population = Population::of(&[config]);
    let anyone = Someone::new(config, &population, &side.renamed);
    let members = Vec::from_iter(
        config.roster.groups.keys().map(|name| (name, Someone::member_of(name, &config.roster))),
    );
    let parties = parties(side, &members, &population, &anyone, for_anyone);
    let routes = Vec::from_iter(routes.iter().filter(|route| {
        route.callable.name != "unknown_tool"
            && policies.rules_on(route.callable.target).any(Rule::is_invariant)
    }));
    let limits = BTreeSet::from_iter(policies.common_limits().map(|rule| &rule.id));
    let (mut residuals, mut asked) = (Residuals::new(policies), BTreeSet::new());
    for (done, (party, route)) in
        parties.iter().flat_map(|party| routes.iter().map(move |route| (party, route))).enumerate()
    {
        progress(done, parties.len() * routes.len());
        let conditions = residuals.conditions(&party.who, route.callable.target, route.endpoint());
        let setting = route.setting(side, party.cast, now);
        for clause in conditions.shadows.iter().filter(|clause| !clause.holds.cannot_hold()) {
            let Some(result) =
                results.get_mut(&clause.rule.id).filter(|result| result.status < party.at_worst)
            else {
                continue;
            };
            let question = breach(clause, &conditions, party, &limits);
            if question.holds.cannot_hold()
                || !asked.insert((
                    &clause.rule.id,
                    &route.callable.name,
                    route.way,
                    matches!(party.cast, Cast::Anyone(_)),
                    question.clone(),
                ))
            {
                continue;
            }
            match search(clause.rule, &question.within(&setting), &setting, solver).await {
                Ok(None) => {}
                Ok(Some(call)) => (result.status, result.call) = (party.at_worst, Some(call)),
                // All that is then in doubt is whether a future grant could break it.
                Err(_) if party.at_worst == Status::HoldsToday => result.status = Status::HoldsToday,
                Err(why) => {
                    result.status = Status::Undecided;
                    leave_undecided(
                        undecided,
                        format!("`{}`: {why}", clause.rule.id),
                        Some(&route.callable.name),
                    );
                }
            }
        }
    }
    let mut results = Vec::from_iter(results.into_values());
    results.sort_by(|left, right| {
        (&left.policy.file, left.policy.line).cmp(&(&right.policy.file, right.policy.line))
    });
    results
}

/// Those who exist today come first, since what they break needs no asking about anyone else.
fn parties<'a>(
    side: &'a Side<'a>,
    members: &'a [(&'a SmolStr, Someone)],
    population: &'a Population,
    anyone: &'a Someone,
    for_anyone: bool,
) -> Vec<Party<'a>> {
    let Snapshot { config, directory, policies, .. } = side.snapshot;
    let certain = |cast, who| Party {
        cast,
        who,
        admitted: Term::of(true),
        only_token: false,
        at_worst: Status::Broken,
    };
    let unknown = || Party {
        admitted: anyone.admitted.clone(),
        ..certain(Cast::Anyone(population), Who::Someone(anyone))
    };
    let enabled = directory
        .principals()
        .iter()
        .filter(|one| config.roster.holder(one.id()).is_some_and(|(_, holder)| !holder.disabled));
    let mut parties = Vec::from_iter(
        enabled.map(|one| certain(Cast::Listed(one.id()), Who::Known(policies.subject_of(one)))),
    );
    parties.extend(members.iter().map(|(name, member)| certain(Cast::Member(name), Who::Someone(member))));
    parties.extend((!side.takes_any_token).then(|| Party { only_token: true, ..unknown() }));
    parties
        .push(Party { at_worst: if for_anyone { Status::Broken } else { Status::HoldsToday }, ..unknown() });

    parties
}

fn breach(
    invariant: &Clause<'_>,
    conditions: &Conditions<'_>,
    party: &Party<'_>,
    limits: &BTreeSet<&SmolStr>,
) -> Question {
    let (given, fails) = match invariant.rule.is_permit() {
        true => (
            Term::all(conditions.demands().filter(|(id, _)| limits.contains(id)).map(|(_, demand)| demand)),
            conditions.allowed(),
        ),
        false => (conditions.allowed(), Term::of(false)),
    };
    let (least, fresh): (Vec<_>, _) =
        conditions.budgets.iter().map(|metered| metered.bounds().into()).unzip();
    let mut holds =
        Term::all([party.admitted.clone(), given, invariant.holds.clone()].into_iter().chain(least));
    if party.only_token {
        holds = Term::all([
            caller::fact(caller::HAS_TOKEN),
            holds_nothing(&(&holds.variables() | &fails.variables())),
            holds,
        ]);
    }
    Question { holds, fails, fresh }
}

async fn search(
    invariant: &Rule,
    question: &Question,
    setting: &Setting<'_>,
    solver: &mut Solver,
) -> Result<Option<Example>, String> {
    let breaks = |example: &Example, readings: Option<&Readings>| {
        let tried = setting.side.trial(example, readings, |slice, facts, arguments, causes| {
            causes.is_empty() != invariant.is_permit()
                && comes_to(Outcome::Holds, invariant, slice, facts, arguments)
        });
        tried == Ok(true)
    };
    super::witness(question, setting, solver, &breaks).await
}

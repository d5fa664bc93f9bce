//! Policies that can error, can never match, or match only when another one does.
//!
//! They are asked about anyone at all, so a rule for a group without members is not a flaw.

use std::collections::BTreeMap;

use serde::Serialize;
use smol_str::SmolStr;

use super::{Route, comes_to};
use crate::analysis::Progress;
use crate::analysis::proof::{Cast, Example, Question, Side, Solver, Undecided, leave_undecided, unreached};
use crate::gateway::Snapshot;
use crate::policy::symbolic::{Clause, Population, Residuals, Someone, Term, Who};
use crate::policy::{Citation, Outcome, Readings, Rule, STANDARD_POLICIES};

#[derive(Serialize)]
pub struct Lint {
    #[serde(flatten)]
    pub policy: Citation,
    pub flaw: Flaw,
    /// The policy that shadows it.
    pub by: Option<Citation>,
    /// One on which it errors.
    pub call: Option<Example>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    CanError,
    NeverMatches,
    Shadowed,
}

/// What is known of a policy after the routes so far.
#[derive(Default)]
struct Record<'a> {
    error: Option<Example>,
    /// Once it is known to match something: the policies that have matched wherever it does.
    rivals: Option<Vec<&'a Rule>>,
}

pub async fn check<'a>(
    side: &'a Side<'a>,
    routes: &'a [Route<'a>],
    solver: &mut Solver,
    undecided: &mut Vec<Undecided>,
    progress: Progress<'_>,
) -> Vec<Lint> {
    let (config, policies, now) = (&side.snapshot.config, &side.snapshot.policies, jiff::Timestamp::now());
    let population =
        Population { by_token: Default::default(), others: Default::default(), ..Population::of(&[config]) };
    let anyone = Someone::new(config, &population, &side.renamed);
    let (mut residuals, mut records) = (Residuals::new(policies), BTreeMap::<&SmolStr, Record<'a>>::new());
    for (done, route) in routes.iter().enumerate() {
        progress(done, routes.len());
        let conditions =
            residuals.conditions(&Who::Someone(&anyone), route.callable.target, route.endpoint());
        let setting = route.setting(side, Cast::Anyone(&population), now);
        let (least, fresh): (Vec<_>, Vec<_>) =
            conditions.budgets.iter().map(|metered| metered.bounds().into()).unzip();
        let ask = |holds: &Term, fails: Term| {
            let variables = &holds.variables() | &fails.variables();
            let bounds =
                least.iter().filter(|bound: &&Term| !bound.variables().is_disjoint(&variables)).cloned();
            Question { holds: Term::all(bounds.chain([holds.clone()])), fails, fresh: fresh.clone() }
                .within(&setting)
        };
        let enforced = || conditions.permits.iter().chain(&conditions.forbids);
        for Clause { rule, holds, .. } in enforced().chain(&conditions.shadows) {
            let record = records.entry(&rule.id).or_default();
            let mut doubt = |why: String| {
                leave_undecided(undecided, format!("`{}`: {why}", rule.id), Some(&route.callable.name))
            };
            if record.error.is_none() && holds.can_fail() {
                let errors = |example: &Example, readings: Option<&Readings>| {
                    side.trial(example, readings, |slice, facts, arguments, _| {
                        comes_to(Outcome::Errors, rule, slice, facts, arguments)
                    }) == Ok(true)
                };
                let found =
                    super::witness(&ask(&Term::of(true), holds.succeeds()), &setting, solver, &errors).await;
                record.error = found.map_err(&mut doubt).ok().flatten();
            }
            if holds.cannot_hold() || is_exempt(rule) || record.rivals.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            let mut is_ruled_out = async |fails: Term| {
                let Question { holds, fails, .. } = ask(holds, fails);
                matches!(solver.find(&holds, &fails).await.map_err(&mut doubt), Ok(None))
            };
            let candidates = match record.rivals.take() {
                Some(rivals) => rivals,
                None if is_ruled_out(Term::of(false)).await => continue,
                None => enforced()
                    .filter(|other| could_shadow(other, rule, holds))
                    .map(|other| other.rule)
                    .collect(),
            };
            let rivals = record.rivals.insert(Vec::new());
            for rival in candidates {
                let theirs = enforced()
                    .find(|other| other.rule.id == rival.id)
                    .map_or(Term::of(false), |other| other.holds.clone());
                rivals.extend(is_ruled_out(theirs).await.then_some(rival));
            }
        }
    }

    flaws_in(side.snapshot, records)
}

/// In the order of the files.
fn flaws_in<'a>(snapshot: &'a Snapshot, mut records: BTreeMap<&'a SmolStr, Record<'a>>) -> Vec<Lint> {
    let Snapshot { config, policies, .. } = snapshot;
    let mut lints = Vec::<Lint>::new();
    for rule in policies.rules().iter().rev() {
        let Record { error, rivals } = records.remove(&rule.id).unwrap_or_default();
        let lint = |flaw, by, call| Lint { policy: rule.citation(), flaw, by, call };
        let is_known_in_full =
            !is_exempt(rule) && !unreached(snapshot).any(|key| rule.may_cover_tools_of(key, config));
        // Of two that shadow each other, only the later is named.
        let is_spared = |rival: &&Rule| {
            lints
                .iter()
                .any(|lint| lint.policy.id == rival.id && lint.by.as_ref().is_some_and(|by| by.id == rule.id))
        };
        let flaw = match rivals {
            None => Some(lint(Flaw::NeverMatches, None, None)),
            Some(rivals) => rivals
                .into_iter()
                .find(|rival| !is_spared(rival))
                .map(|rival| lint(Flaw::Shadowed, Some(rival.citation()), None)),
        };
        lints.extend(
            flaw.filter(|_| is_known_in_full)
                .into_iter()
                .chain(error.map(|call| lint(Flaw::CanError, None, Some(call)))),
        );
    }
    lints.reverse();
    lints
}

/// The standard policies are for any directory, and a tool can lose its pin at any time.
fn is_exempt(rule: &Rule) -> bool {
    (rule.is_standard() && STANDARD_POLICIES.contains(&rule.text().replace('\r', "")))
        || (rule.mentions_resource && rule.vocabulary().contains("pinned"))
}

/// Whether `rule` would change nothing if the other matched wherever it does.
fn could_shadow(other: &Clause<'_>, rule: &Rule, holds: &Term) -> bool {
    let is_as_strong = match other.rule.is_permit() {
        true => rule.is_permit(),
        false => !other.rule.annotations.approval || rule.annotations.approval,
    };
    let is_related = || other.holds.is(true) || !other.holds.variables().is_disjoint(&holds.variables());
    other.rule.id != rule.id && !rule.annotations.shadow && is_as_strong && is_related()
}

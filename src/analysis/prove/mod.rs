//! Proves invariants, and finds policies that can error, never match or add nothing.

mod invariants;
mod lints;

use jiff::Timestamp;
use serde::Serialize;

pub use invariants::{Invariant, Status};
pub use lints::{Flaw, Lint};

use super::Progress;
use super::proof::{Cast, Example, Found, Question, Schema, Setting, Side, Solver, Undecided};
use crate::gateway::Snapshot;
use crate::json::Json;
use crate::policy::{Facts, Outcome, Readings, Rule, Slice};

#[derive(Default, Serialize)]
pub struct Report {
    pub invariants: Vec<Invariant>,
    pub findings: Vec<Lint>,
    pub undecided: Vec<Undecided>,
}

/// A callable on one endpoint.
struct Route<'a> {
    callable: &'a super::Callable<'a>,
    way: usize,
    schema: Schema,
}

/// The snapshot's policies include the invariants. With `for_anyone`, one that a grant yet to be given
/// could break counts as broken.
pub async fn prove(
    snapshot: &Snapshot,
    for_anyone: bool,
    solver: &mut Solver,
    progress: Progress<'_>,
) -> Report {
    let side = Side::new(snapshot);
    let mut routes = Vec::<Route<'_>>::new();
    for callable in side.callables.all.iter().chain(&side.callables.unknown) {
        let (reads_endpoint, first) = (
            snapshot.policies.rules_on(callable.target).any(|rule| rule.attributes.has("endpoint")),
            routes.len(),
        );
        for way in 0..callable.endpoints.len() {
            let schema = Schema::of(callable, way);
            if reads_endpoint || routes.iter().skip(first).all(|other| other.schema != schema) {
                routes.push(Route { callable, way, schema });
            }
        }
    }
    let mut report = Report::default();
    report.invariants =
        invariants::check(&side, &routes, for_anyone, solver, &mut report.undecided, progress).await;
    report.findings = lints::check(&side, &routes, solver, &mut report.undecided, progress).await;
    report
}

impl Route<'_> {
    fn endpoint(&self) -> &[smol_str::SmolStr] {
        self.callable.only_endpoint(self.way)
    }

    fn setting<'s>(&'s self, side: &'s Side<'s>, cast: Cast<'s>, now: Timestamp) -> Setting<'s> {
        Setting { side, cast, callable: self.callable, way: self.way, schema: &self.schema, now }
    }
}

impl Report {
    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty() || self.invariants.iter().any(|one| one.status == Status::Broken)
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let indented = |call: &Option<Example>| {
            Vec::from_iter(call.iter().flat_map(|call| call.lines()).map(|line| format!("           {line}")))
        };
        for Invariant { policy, status, call } in &self.invariants {
            let (word, remark) = match status {
                Status::Holds => ("holds", ""),
                Status::HoldsToday => {
                    ("holds", " with today's grants. No policy keeps it, so a new grant could allow:")
                }
                Status::Broken if policy.effect == "forbid" => ("BROKEN", ". This is allowed:"),
                Status::Broken => ("BROKEN", ". This is refused:"),
                Status::Undecided => ("unknown", ""),
            };
            lines.push(format!("{word:<8} {policy}{remark}"));
            lines.extend(indented(call));
        }
        for Lint { policy, flaw, by, call } in &self.findings {
            lines.push(format!(
                "FLAW     {policy} {}",
                match flaw {
                    Flaw::CanError => "can error, which refuses the call:".into(),
                    Flaw::NeverMatches => "can never match".into(),
                    Flaw::Shadowed => by
                        .iter()
                        .map(|by| format!("adds nothing: whenever it matches, so does {by}"))
                        .collect::<String>(),
                }
            ));
            lines.extend(indented(call));
        }
        lines.extend(self.undecided.iter().map(|one| format!("unknown  {one}")));
        let held = self
            .invariants
            .iter()
            .filter(|one| matches!(one.status, Status::Holds | Status::HoldsToday))
            .count();
        lines.push(format!(
            "{held} of {} invariants hold. Flawed policies: {}. Undecided: {}.",
            self.invariants.len(),
            self.findings.len(),
            self.undecided.len()
        ));
        lines
    }
}

/// A call that `shows` accepts: on a gateway that has just started, or else with the solver's readings of the meters.
async fn witness(
    question: &Question,
    setting: &Setting<'_>,
    solver: &mut Solver,
    shows: &dyn Fn(&Example, Option<&Readings>) -> bool,
) -> Result<Option<Example>, String> {
    match solver.search(question, setting, &[], &|example| shows(example, None)).await {
        Found::Nothing => Ok(None),
        Found::Call(example, _) => Ok(Some(*example)),
        Found::Unconfirmed(model) => {
            let readings = setting.side.readings(&model, Clone::clone);
            let example = setting.confirmed(&model, &[], &|example| shows(example, Some(&readings)));
            example
                .map(|example| Some(example.with_readings(&model)))
                .ok_or("the solver cannot rule it out, but no real call was found that shows it".into())
        }
        Found::Unknown(why) => Err(why),
    }
}

fn comes_to(
    outcome: Outcome,
    rule: &Rule,
    slice: &Slice<'_>,
    facts: &Facts<'_>,
    arguments: Option<&Json>,
) -> bool {
    // An example whose arguments are not valid shows nothing.
    arguments.is_some()
        && slice
            .evaluations(facts, arguments)
            .iter()
            .any(|one| one.policy.id == rule.id && one.outcome == outcome)
}

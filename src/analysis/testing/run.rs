//! One test, step by step, on a gateway of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::Failure;
use super::file::{Case, Expect};
use crate::analysis::{Answer, Callables, MadeUp, Simulator, no_such};
use crate::config::{Place, Problem};
use crate::gateway::Snapshot;
use crate::meter::Approval;

const MAX_REPEAT: u32 = 1_000_000;

pub struct Run<'a> {
    snapshot: &'a Snapshot,
    callables: &'a Callables<'a>,
    simulator: Simulator<'a>,
    waiting: Vec<Arc<Approval>>,
    /// The ids of the policies that have decided a step.
    pub decided: BTreeSet<SmolStr>,
}

impl<'a> Run<'a> {
    pub fn new(snapshot: &'a Snapshot, callables: &'a Callables<'a>, test: &Case) -> Run<'a> {
        let start = test.at.or(test.steps.iter().find_map(|step| step.at)).unwrap_or_else(Timestamp::now);
        Run {
            snapshot,
            callables,
            simulator: Simulator::new(snapshot, start),
            waiting: Vec::new(),
            decided: BTreeSet::new(),
        }
    }

    /// The error is a fault in how the test is written.
    pub fn test(&mut self, test: &Case, place: &Place) -> Result<Option<Failure>, Problem> {
        let mut steps = Vec::from_iter(
            test.steps
                .iter()
                .enumerate()
                .map(|(number, step)| (step.within(test), place.at("steps").at(number))),
        );
        let has_own_step = test.has_expectations() || test.verdict().is_some();
        match (steps.is_empty(), has_own_step) {
            (true, _) => steps.push((test.clone(), place.clone())),
            (false, true) => {
                return Err(place
                    .error("a test with `steps` has its expectations in those")
                    .help("move them to a step"));
            }
            (false, false) => {}
        }
        if steps.iter().all(|(step, _)| step.expect.is_none()) {
            return Err(place
                .error("this test expects nothing")
                .help("add `expect = \"allow\"` or `expect = \"deny\"`"));
        }
        for (step, place) in steps {
            if let Some(message) = self.step(&step).map_err(|fault| place.error(fault))? {
                return Ok(Some(Failure { line: place.line(), message }));
            }
        }
        Ok(None)
    }

    fn step(&mut self, step: &Case) -> Result<Option<String>, String> {
        if !step.steps.is_empty() {
            return Err("a step has no steps of its own".into());
        } else if step.approve.is_some() && step.reject.is_some() {
            return Err("a step has either `approve` or `reject`".into());
        }
        if let Some(at) = step.at {
            let pause = at.duration_since(self.simulator.now()).try_into();
            self.simulator
                .wait(pause.map_err(|_| format!("the clock cannot go back from {}", self.simulator.now()))?);
        }
        self.simulator.wait(step.wait.unwrap_or_default());
        let verdict = step.verdict();
        let only_waits = (step.wait.is_some() || step.at.is_some()) && !step.has_expectations();
        let expected = match (step.expect, &verdict) {
            (Some(expected), _) => expected,
            (None, Some(_)) => Expect::Allow,
            (None, None) if only_waits => return Ok(None),
            (None, None) => {
                return Err(
                    "this step expects nothing; add `expect = \"allow\"` or `expect = \"deny\"`".into()
                );
            }
        };
        let rules = self.snapshot.policies.rules();
        if let Some(id) =
            step.policy.iter().chain(&step.shadow).find(|id| rules.iter().all(|rule| rule.id != **id))
        {
            return Err(no_such("policy", id, rules.iter().map(|rule| rule.id.as_str())));
        }
        let made_up = match &verdict {
            Some((approver, _)) => {
                MadeUp { principal: approver.clone(), tool: "approve".into(), ..MadeUp::default() }
            }
            None => made_up(step)?,
        };
        let call = made_up.resolve(self.snapshot, self.callables)?;
        let times = step.repeat.map_or(1, u32::from);
        (times <= MAX_REPEAT).then_some(()).ok_or(format!("`repeat` is at most {MAX_REPEAT}"))?;
        for time in 1..=times {
            let answer = match (&verdict, self.waiting.pop_if(|_| verdict.is_some())) {
                (None, _) => self.simulator.attempt(&call, !step.fails),
                (Some(_), None) => return Ok(Some("no call is waiting for approval".into())),
                (Some((_, status)), Some(request)) => {
                    let answer = self.simulator.decide(&call, &request, *status);
                    self.waiting.extend(answer.refusal.as_ref().map(|_| request));
                    answer
                }
            };
            if !meets(&answer, expected, step) {
                let which = if times > 1 { format!("call {time} of {times}: ") } else { String::new() };
                return Ok(Some(format!(
                    "{which}expected {}, but it was {}",
                    expectation(expected, step),
                    self.describe(&answer)
                )));
            }
            self.decided.extend(answer.policies.into_iter().chain(answer.shadowed));
            if let Some(request) = answer.request {
                self.waiting.retain(|other| other.id != request.id);
                self.waiting.push(request);
            }
        }
        Ok(None)
    }

    fn describe(&self, answer: &Answer) -> String {
        let rules = self.snapshot.policies.rules().iter().filter(|rule| answer.policies.contains(&rule.id));
        let by = rules
            .map(|rule| format!(" by {}", rule.citation()))
            .reduce(|all, next| format!("{all} and{next}"))
            .unwrap_or_default();
        let Some(cause) = &answer.refusal else { return format!("allowed{by}") };
        let message = cause.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        format!("denied ({}){by}{message}", cause.reason)
    }
}

fn made_up(step: &Case) -> Result<MadeUp, String> {
    Ok(MadeUp {
        principal: step.principal.clone().ok_or("`as` is missing: say who calls")?,
        tool: step.tool.clone().ok_or("`tool` is missing")?,
        arguments: step.arguments()?,
        endpoint: step.endpoint.clone(),
        auth: step.auth.clone(),
        token: step.token.clone(),
        source: step.source,
        time: None,
        open_sessions: step.open_sessions.unwrap_or(0),
    })
}

fn meets(answer: &Answer, expected: Expect, step: &Case) -> bool {
    let refusal = answer.refusal.as_ref();
    let named = || answer.policies.iter().chain(refusal.and_then(|cause| cause.policy.as_ref()));
    refusal.is_none() == (expected == Expect::Allow)
        && step.reason.as_ref().is_none_or(|reason| refusal.is_some_and(|cause| cause.reason == *reason))
        && step.policy.as_ref().is_none_or(|wanted| named().any(|id| id == wanted))
        && step.shadow.as_ref().is_none_or(|wanted| answer.shadowed.contains(wanted))
}

fn expectation(expected: Expect, step: &Case) -> String {
    let parts = [
        Some(if expected == Expect::Allow { "allow" } else { "deny" }.to_owned()),
        step.reason.as_ref().map(|reason| format!("({reason})")),
        step.policy.as_ref().map(|id| format!("by `{id}`")),
        step.shadow.as_ref().map(|id| format!("with the shadow `{id}` changing the answer")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

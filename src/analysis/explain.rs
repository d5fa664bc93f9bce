//! Why one call is allowed or refused.

use std::fmt;

use serde::Serialize;
use smol_str::SmolStr;

use super::{Callables, MadeUp, Simulator};
use crate::gateway::Snapshot;
use crate::json::Json;
use crate::meter::Meters;
use crate::policy::{Cause, Evaluation, Facts, Outcome, Purpose, Slice};

/// A longer value is cut short in the text, though not in the JSON.
const SHOWN_CHARS: usize = 200;

#[derive(Serialize)]
pub struct Explanation {
    pub allowed: bool,
    /// What the caller is told.
    pub reason: Option<SmolStr>,
    pub message: Option<SmolStr>,
    /// Every reason to refuse.
    pub causes: Vec<Refusal>,
    /// The permits that held, or else the policies that refused.
    pub deciding: Vec<Evaluation>,
    /// If no permit held, the one that came nearest.
    pub nearest_permit: Option<Evaluation>,
    /// The other policies in scope.
    pub others: Vec<Evaluation>,
}

#[derive(Serialize)]
pub struct Refusal {
    pub reason: SmolStr,
    pub policy: Option<SmolStr>,
    pub message: Option<SmolStr>,
}

/// `meters` are a running gateway's, which are read and not changed. Without them, nothing has been spent.
/// The error says what is wrong with the description of the call.
pub fn explain(snapshot: &Snapshot, call: &MadeUp, meters: Option<&Meters>) -> Result<Explanation, String> {
    let callables = Callables::of(snapshot);
    let simulator = Simulator::new(snapshot, call.time.unwrap_or_else(jiff::Timestamp::now));
    let call = call.resolve(snapshot, &callables)?;
    Ok(simulator.rule(&call, Purpose::Inquiry, meters, |slice, question, ruling| {
        let explanation = Explanation::new(
            slice,
            &question.facts(&ruling.readings),
            question.arguments.ok(),
            ruling.causes(),
        );
        let (reason, message) =
            simulator.told(&call, slice, ruling.causes()).map(|told| (told.reason, told.message)).unzip();
        Explanation { reason, message: message.flatten(), ..explanation }
    }))
}

impl Explanation {
    /// `arguments` is `Err` if the call was at fault before any policy was asked.
    pub fn of(slice: &Slice<'_>, facts: &Facts<'_>, arguments: Result<&Json, &Cause>) -> Explanation {
        Explanation::new(
            slice,
            facts,
            arguments.ok(),
            &slice.decide(facts, arguments).err().unwrap_or_default(),
        )
    }

    fn new(slice: &Slice<'_>, facts: &Facts<'_>, arguments: Option<&Json>, causes: &[Cause]) -> Explanation {
        let allowed = causes.is_empty();
        let is_permit = |one: &Evaluation| one.policy.effect == "permit" && !one.shadow;
        let decides = |one: &Evaluation| match allowed {
            true => is_permit(one) && one.outcome == Outcome::Holds,
            false => causes.iter().any(|cause| cause.refuser() == Some(&one.policy.id)),
        };
        let (deciding, mut others): (Vec<_>, Vec<_>) =
            slice.evaluations(facts, arguments).into_iter().partition(decides);
        let nearest_permit = causes.iter().find(|cause| cause.lacks_permit).and_then(|_| {
            // A permit that names this caller or this tool, and nearly holds, says more than a general one.
            let in_scope = others.iter().enumerate().filter(|(_, one)| is_permit(one));
            match in_scope
                .min_by_key(|(position, one)| (one.failed.len().max(1), std::cmp::Reverse(*position)))
            {
                Some((position, _)) => Some(others.remove(position)),
                None => {
                    slice.permits_of_others(facts, arguments).into_iter().min_by_key(|one| one.failed.len())
                }
            }
        });
        let refusal = |cause: &Cause| Refusal {
            reason: cause.reason.clone(),
            policy: cause.policy.clone(),
            message: cause.message.clone(),
        };
        Explanation {
            allowed,
            reason: causes.first().map(|cause| cause.reason.clone()),
            message: causes.first().and_then(|cause| cause.message.clone()),
            causes: causes.iter().map(refusal).collect(),
            deciding,
            nearest_permit,
            others,
        }
    }

    /// For a terminal. The lines may hold a caller's text, which has yet to be made harmless.
    pub fn lines(&self) -> Vec<String> {
        let refusal = |reason: &SmolStr, message: &Option<SmolStr>| {
            message.iter().fold(reason.to_string(), |reason, message| format!("{reason}: {message}"))
        };
        let mut lines = vec![
            self.reason
                .as_ref()
                .map_or("Allowed.".into(), |reason| format!("Refused: {}", refusal(reason, &self.message))),
        ];
        let untold = self.causes.iter().filter(|cause| Some(&cause.reason) != self.reason.as_ref());
        lines.extend(untold.map(|cause| format!("Also: {}", refusal(&cause.reason, &cause.message))));
        let is_notable = |one: &&Evaluation| match one.policy.effect {
            "permit" if !one.shadow => !self.allowed,
            _ => one.outcome != Outcome::DoesNotHold,
        };
        let lacks_permit = self.nearest_permit.is_some();
        let sections = [
            ("Decided by", Vec::from_iter(&self.deciding)),
            ("No permit holds. The nearest", Vec::from_iter(&self.nearest_permit)),
            (
                "Also in scope",
                self.others.iter().filter(is_notable).filter(|one| lacks_permit || one.shadow).collect(),
            ),
        ];
        for (heading, evaluations) in sections.into_iter().filter(|(_, all)| !all.is_empty()) {
            lines.extend([String::new(), format!("{heading}:")]);
            for Evaluation { policy, outcome, shadow, values, failed, error } in evaluations {
                let shadow = if *shadow { ", as a shadow" } else { "" };
                let error = error.map(|error| format!(": {error}")).unwrap_or_default();
                lines.push(format!("  {policy} {outcome}{error}{shadow}"));
                lines.extend(failed.iter().map(|part| format!("    failed: {part}")));
                lines.extend(values.iter().map(|read| match read.value.to_string() {
                    _ if read.value == Json::Null => format!("    {} is absent", read.name),
                    value if value.chars().count() > SHOWN_CHARS => {
                        format!("    {} = {value:.SHOWN_CHARS$}…", read.name)
                    }
                    value => format!("    {} = {value}", read.name),
                }));
            }
        }
        lines
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Outcome::Holds => "holds",
            Outcome::DoesNotHold => "does not hold",
            Outcome::Errors => "errors",
            Outcome::Unknown => "could not be evaluated",
            Outcome::Unvalidated => "no longer fits this tool",
            Outcome::OutOfScope => "is for other principals",
        })
    }
}

//! Gathers the facts about an attempt, and asks Cedar.

use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::Visit;
use super::resolve::{Attempt, Outbound};
use crate::audit::Details;
use crate::meter;
use crate::policy::{Cause, Facts, Given, Slice, reason};

/// Proof that Cedar allowed exactly this message.
pub struct Permit {
    details: Details,
    outbound: Outbound,
}

pub struct Denial {
    pub event: &'static str,
    pub subject: (&'static str, SmolStr),
    /// The cause that the caller is told.
    pub cause: Cause,
    pub details: Details,
    /// Until every empty bucket has a token again.
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tokens {
    Take,
    /// For a question about a call, or a second look at one whose tokens are already taken.
    Leave,
}

pub fn decide(visit: &Visit, attempt: Attempt<'_>, tokens: Tokens) -> Result<Permit, Box<Denial>> {
    decide_with(visit, attempt, tokens, &|| visit.open_sessions())
}

pub fn decide_with(
    visit: &Visit,
    attempt: Attempt<'_>,
    tokens: Tokens,
    open_sessions: &dyn Fn() -> usize,
) -> Result<Permit, Box<Denial>> {
    let Some(slice) = visit.snapshot.policies.slice(visit.caller.principal(), attempt.action) else {
        return Err(deny(attempt, Cause::new(reason::NO_PERMIT, None), &[], None));
    };
    let (over_rate, wait) =
        if tokens == Tokens::Take { take_tokens(visit, &slice, &attempt) } else { (Vec::new(), None) };
    let facts = Facts {
        given: visit.given(),
        args_bytes: attempt.details.arguments_bytes.unwrap_or(0),
        time: Timestamp::now(),
        source: visit.caller.source(),
        over_rate: &over_rate,
        open_sessions,
    };
    let arguments = attempt.outbound.as_ref().map(|_| &attempt.arguments).map_err(Cause::clone);
    let (causes, attempt) = match (slice.decide(&facts, arguments), attempt) {
        (Ok(allowed), Attempt { outbound: Ok(outbound), details, .. }) => {
            return Ok(Permit { details: Details { policies: allowed.into_permits(), ..details }, outbound });
        }
        (decision, attempt) => (decision.err().unwrap_or_default(), attempt),
    };
    let is_hidden = || {
        attempt.tool.is_some_and(|tool| !visit.always_lists(tool)) && !slice.could_allow(visit.given(), None)
    };
    let told = causes.iter().find(|cause| !cause.reveals_schema() || !is_hidden());
    let told = told.cloned().unwrap_or_else(|| Cause::new(reason::FORBIDDEN, None));
    Err(deny(attempt, told, &causes, wait))
}

/// Returns the rates whose bucket was empty, and the longest wait among them.
fn take_tokens(visit: &Visit, slice: &Slice<'_>, attempt: &Attempt<'_>) -> (Vec<SmolStr>, Option<Duration>) {
    let metered = meter::Attempt {
        principal: visit.caller.principal().id(),
        tool: attempt.tool.map(|tool| &tool.id).or(attempt.details.action.as_ref()),
        server: attempt.details.resource_id.as_ref(),
        endpoint: &visit.endpoint.key,
    };
    let empty = slice
        .rates()
        .filter_map(|id| Some((id.clone(), visit.snapshot.rates.get(id)?.take(&metered).err()?)));
    let (ids, waits): (Vec<SmolStr>, Vec<Duration>) = empty.unzip();
    (ids, waits.into_iter().max())
}

fn deny(attempt: Attempt<'_>, cause: Cause, all: &[Cause], wait: Option<Duration>) -> Box<Denial> {
    let errors = all.iter().filter_map(|cause| Some(format!("{}: {}", cause.policy.as_ref()?, cause.error?)));
    let details = Details {
        reason: Some(cause.reason.clone()),
        policies: all.iter().filter_map(|cause| cause.policy.clone()).collect(),
        error: errors.reduce(|all, next| format!("{all}; {next}")),
        ..attempt.details
    };
    Box::new(Denial { event: attempt.event, subject: attempt.subject, cause, details, wait })
}

impl Permit {
    pub(super) fn into_parts(self) -> (Details, Outbound) {
        (self.details, self.outbound)
    }
}

impl Visit {
    pub(super) fn given(&self) -> Given<'_> {
        Given { endpoint: &self.endpoint.key, auth: self.caller.auth() }
    }
}

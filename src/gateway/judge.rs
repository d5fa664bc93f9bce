//! Gathers the facts about an attempt, and asks Cedar.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::Visit;
use super::bookkeeping::Reservation;
use super::fleet::OwnTurn;
use super::resolve::{Attempt, Outbound};
use crate::audit::{AuditUnavailable, Details};
use crate::json::write_serialized;
use crate::meter::Approval;
use crate::policy::{Cause, Given, Purpose, Question, Ruling, reason};
use crate::store::Lock;

/// Proof that Cedar allowed exactly this message.
pub struct Permit {
    details: Details,
    outbound: Outbound,
    reservation: Reservation,
}

pub struct Denial {
    pub event: &'static str,
    pub subject: (&'static str, SmolStr),
    /// The cause that the caller is told.
    pub cause: Cause,
    pub details: Details,
    /// Until the same call would pass.
    pub wait: Option<Duration>,
    /// The request for approval, if this attempt made one.
    pub new_request: Option<Arc<Approval>>,
}

pub fn decide(visit: &Visit, attempt: Attempt<'_>, purpose: Purpose) -> Result<Permit, Box<Denial>> {
    decide_with(visit, attempt, purpose, &|| visit.open_sessions())
}

pub fn decide_with(
    visit: &Visit,
    mut attempt: Attempt<'_>,
    purpose: Purpose,
    open_sessions: &dyn Fn() -> usize,
) -> Result<Permit, Box<Denial>> {
    let (snapshot, principal) = (&visit.snapshot, visit.caller.principal());
    let Some(slice) = snapshot.policies.slice(principal, attempt.action) else {
        return Err(deny(attempt, Cause::new(reason::NO_PERMIT, None), &[]));
    };
    let question = Question {
        principal,
        given: visit.given(),
        time: Timestamp::now(),
        source: visit.caller.source(),
        open_sessions,
        args_bytes: attempt.details.arguments_bytes.unwrap_or(0),
        arguments: attempt.outbound.as_ref().map(|_| &attempt.arguments),
        message: attempt.message.as_ref().unwrap_or(&attempt.arguments),
        receipt: attempt.outbound.as_ref().ok().and_then(Outbound::receipt),
        purpose,
        settings: &snapshot.config.settings,
    };
    let ruling = slice.rule(&question, &snapshot.rates, &visit.gateway.meters);
    let name = attempt.details.action.as_ref().or(attempt.details.tool.as_ref());
    let mut facts = Vec::with_capacity(128);
    let mut evidence = slice.evidence(&question, &ruling, (name, &attempt.arguments));
    evidence.is_continuation =
        matches!(&attempt.outbound, Ok(Outbound::Server(request)) if request.resumed.is_some());
    write_serialized(&evidence, &mut facts);
    let hash = attempt.details.arguments_bytes.map(|size| {
        match attempt.outbound.as_ref().ok().and_then(|outbound| outbound.compact_arguments(size)) {
            Some(compact) => visit.gateway.audit.key().hash(compact),
            None => visit.gateway.audit.key().hash(&question.message.to_vec()),
        }
    });
    (attempt.details.facts, attempt.details.arguments_hash) = (facts, hash);
    let Ruling { verdict, wait, tab, request, shadowed, .. } = ruling;

    attempt.details.shadow = shadowed;
    let (causes, mut attempt) = match (verdict, attempt) {
        (Ok(allowed), Attempt { outbound: Ok(outbound), details, .. }) => {
            let (approval, approver) =
                tab.grant().map_or((None, None), |grant| (Some(grant.id), grant.approver));
            let details = Details { policies: allowed.into_permits(), approval, approver, ..details };
            count_policies(visit, purpose, &details);
            let tab = Some(tab).filter(|_| purpose == Purpose::Attempt);
            return Ok(Permit { details, outbound, reservation: Reservation::new(&visit.gateway, tab) });
        }
        (verdict, attempt) => (verdict.err().unwrap_or_default(), attempt),
    };
    let told = slice.told(
        &causes,
        visit.given(),
        attempt.tool.is_some_and(|tool| !visit.endpoint.always_lists(tool)),
    );
    attempt.details.approval =
        request.as_ref().map(|(request, _)| request.id.clone()).or(attempt.details.approval);
    let new_request = request.and_then(|(request, is_new)| is_new.then_some(request));
    let denial = Denial { wait, new_request, ..*deny(attempt, told, &causes) };
    count_policies(visit, purpose, &denial.details);
    Err(Box::new(denial))
}

fn count_policies(visit: &Visit, purpose: Purpose, details: &Details) {
    if purpose == Purpose::Attempt {
        visit.gateway.telemetry.count_policies(&details.policies);
    }
}

pub(super) fn deny(attempt: Attempt<'_>, cause: Cause, all: &[Cause]) -> Box<Denial> {
    let errors = all.iter().filter_map(|cause| Some(format!("{}: {}", cause.policy.as_ref()?, cause.error?)));
    let details = Details {
        reason: Some(cause.reason.clone()),
        policies: all.iter().filter_map(|cause| cause.policy.clone()).collect(),
        error: errors.reduce(|all, next| format!("{all}; {next}")),
        ..attempt.details
    };
    Box::new(Denial {
        event: attempt.event,
        subject: attempt.subject,
        cause,
        details,
        wait: None,
        new_request: None,
    })
}

impl Permit {
    pub(super) fn into_parts(self) -> (Details, Outbound, Reservation) {
        (self.details, self.outbound, self.reservation)
    }

    /// For an action that is not a call, and so has taken nothing from the meters.
    pub(super) fn into_details(self) -> Details {
        self.details
    }
}

impl Visit {
    /// Among replicas, an attempt that meets a budget or an approval is decided and recorded under their lock.
    pub(super) async fn turn_for(&self, attempt: &Attempt<'_>) -> Result<OwnTurn, AuditUnavailable> {
        let is_metered = || {
            self.snapshot
                .policies
                .slice(self.caller.principal(), attempt.action)
                .is_some_and(|slice| slice.is_metered())
        };
        if !self.gateway.is_replica() || attempt.outbound.is_err() || !is_metered() {
            return Ok(OwnTurn::NONE);
        }
        if let Ok(Outbound::Server(request)) = &attempt.outbound
            && let Some((paid, receipt)) = request.resumed.as_ref().and_then(|resumed| resumed.paid.as_ref())
        {
            let lifetime = self
                .snapshot
                .upstreams
                .servers
                .get(&request.server)
                .map(|server| server.limits().input_timeout);
            let is_first = self
                .gateway
                .is_first_use(&["receipt", paid], lifetime.unwrap_or_default() + Duration::from_mins(1))
                .await?;
            receipt.is_used.store(!is_first, std::sync::atomic::Ordering::Relaxed);
        }
        self.gateway.take_turn(Lock::Meters).await
    }

    pub(super) fn given(&self) -> Given<'_> {
        Given { endpoint: &self.endpoint.key, auth: self.caller.auth() }
    }
}

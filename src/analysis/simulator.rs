//! A gateway without a network or a store, on a clock that moves only when it is told to.

use std::sync::Arc;
use std::time::Duration;

use governor::clock::FakeRelativeClock;
use jiff::Timestamp;
use smol_str::SmolStr;

use super::Call;
use crate::gateway::Snapshot;
use crate::keyring::Keyring;
use crate::meter::{Approval, Meters, RateClock, Rates, Status, millis};
use crate::policy::{Cause, Purpose, Question, Ruling, Slice};

pub struct Simulator<'a> {
    snapshot: &'a Snapshot,
    clock: FakeRelativeClock,
    rates: Rates,
    meters: Meters,
    now: Timestamp,
}

pub struct Answer {
    /// The cause that the caller would be told.
    pub refusal: Option<Cause>,
    /// The permits that held, or the policies that refused.
    pub policies: Vec<SmolStr>,
    /// The `@shadow` policies that would have changed the answer.
    pub shadowed: Vec<SmolStr>,
    /// The request for approval that stands in the call's way.
    pub request: Option<Arc<Approval>>,
}

impl<'a> Simulator<'a> {
    /// With full buckets and nothing spent.
    pub fn new(snapshot: &'a Snapshot, now: Timestamp) -> Simulator<'a> {
        let clock = FakeRelativeClock::default();
        let rates = Rates::new(snapshot.policies.rates(), None, &RateClock::Manual(clock.clone()));
        Simulator { snapshot, clock, rates, meters: Meters::new(&Keyring::throwaway()), now }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn wait(&mut self, time: Duration) {
        self.clock.advance(time);
        self.now = self.now.saturating_add(time).unwrap_or(Timestamp::MAX);
    }

    /// `succeeds` is how the tool would answer.
    pub fn attempt(&self, call: &Call<'_>, succeeds: bool) -> Answer {
        self.rule(call, Purpose::Attempt, None, |slice, _, ruling| {
            if succeeds && !ruling.tab.on_success.is_empty() {
                ruling.tab.succeed(&mut self.meters.lock(), millis(self.now));
            }
            Answer {
                refusal: self.told(call, slice, ruling.causes()),
                shadowed: ruling.shadowed.into_iter().map(|shadowed| shadowed.policy).collect(),
                request: ruling
                    .request
                    .map(|(request, _)| request)
                    .filter(|request| request.status == Status::Waiting),
                policies: match ruling.verdict {
                    Ok(allowed) => allowed.into_permits(),
                    Err(causes) => causes.iter().filter_map(Cause::refuser).cloned().collect(),
                },
            }
        })
    }

    /// `call` is the approver's attempt at the action `approve`. Its arguments come from the request.
    pub fn decide(&self, call: &Call<'_>, request: &Approval, status: Status) -> Answer {
        let fault = call.fault.clone().or_else(|| request.bars(&call.principal.actor));
        let answer = self.attempt(&Call { arguments: request.as_arguments(), fault, ..call.clone() }, true);
        if answer.refusal.is_none() {
            self.settle(request, status);
        }
        answer
    }

    /// As if someone who may had decided.
    pub(super) fn settle(&self, request: &Approval, status: Status) {
        let expires = self
            .now
            .saturating_add(self.snapshot.config.settings.approvals.valid_for)
            .unwrap_or(Timestamp::MAX);
        self.meters.lock().approvals.put(Arc::new(Approval { status, expires, ..request.clone() }));
    }

    pub(super) fn rule<T>(
        &self,
        call: &Call<'_>,
        purpose: Purpose,
        meters: Option<&Meters>,
        read: impl FnOnce(&Slice<'_>, &Question<'_>, Ruling) -> T,
    ) -> T {
        let slice = self.snapshot.policies.slice_of(Arc::clone(&call.subject), call.callable.target);
        let (args_bytes, fault) = call.vetted();
        let question = Question {
            principal: &call.principal,
            given: call.given(),
            time: self.now,
            source: call.source,
            open_sessions: &|| call.open_sessions,
            args_bytes,
            arguments: fault.as_ref().map_or(Ok(&call.arguments), Err),
            message: &call.arguments,
            receipt: None,
            purpose,
            settings: &self.snapshot.config.settings,
        };
        let ruling = slice.rule(&question, &self.rates, meters.unwrap_or(&self.meters));
        read(&slice, &question, ruling)
    }

    pub(super) fn told(&self, call: &Call<'_>, slice: &Slice<'_>, causes: &[Cause]) -> Option<Cause> {
        let endpoint = self.snapshot.catalog.endpoint(call.given().endpoint);
        let can_be_hidden = call
            .callable
            .target
            .tool
            .as_ref()
            .is_some_and(|tool| !endpoint.is_some_and(|one| one.always_lists(tool)));
        let of_credential = call.fault.clone().filter(|fault| fault.reason == super::call::DISABLED);
        of_credential
            .or_else(|| (!causes.is_empty()).then(|| slice.told(causes, call.given(), can_be_hidden)))
    }
}

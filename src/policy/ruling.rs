//! One attempt, from its meters through Cedar and back to its meters. The server and the offline tools all come here.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::budgets::{Gauge, MAX_TOTAL};
use super::context::Attributes;
use super::decide::Verdict;
use super::{Cause, Facts, Given, Shadowed, Slice, Would, reason};
use crate::config::Settings;
use crate::digest::random_hex;
use crate::identity::Principal;
use crate::json::Json;
use crate::meter::{
    Approval, Charge, Coordinates, MAX_WAITING, Meters, Rates, Receipt, State, Status, Tab, millis,
};

pub struct Question<'a> {
    pub principal: &'a Principal,
    pub given: Given<'a>,
    pub time: Timestamp,
    pub source: IpAddr,
    pub open_sessions: &'a dyn Fn() -> usize,
    pub args_bytes: usize,
    /// `Err` if the attempt is already known to fail.
    pub arguments: Result<&'a Json, &'a Cause>,
    /// All that would be sent. An approval is for exactly this.
    pub message: &'a Json,
    pub receipt: Option<&'a Arc<Receipt>>,
    pub purpose: Purpose,
    pub settings: &'a Settings,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Attempt,
    /// A question about a call, or a second look at one. It changes no meter, and reads no rate.
    Inquiry,
}

pub struct Ruling {
    pub verdict: Verdict,
    /// How long until the same call would pass, if time alone can do that.
    pub wait: Option<Duration>,
    pub tab: Tab,
    /// The request for approval that stands in the call's way, and whether this attempt made it.
    pub request: Option<(Arc<Approval>, bool)>,
    pub shadowed: Vec<Shadowed>,
    pub readings: Readings,
}

/// What the meters showed.
#[derive(Default)]
pub struct Readings {
    pub over_rate: Vec<SmolStr>,
    pub spent: Vec<(SmolStr, u64)>,
    pub approved: bool,
    pub open_sessions: Option<usize>,
}

/// An attempt that meets a budget or an approval, while the meters are locked.
struct Hearing<'a> {
    slice: &'a Slice<'a>,
    question: &'a Question<'a>,
    gauges: Vec<Gauge<'a>>,
    receipt: Option<&'a Arc<Receipt>>,
    meters: &'a Meters,
    state: &'a mut State,
}

impl Question<'_> {
    pub fn facts<'f>(&'f self, readings: &'f Readings) -> Facts<'f> {
        Facts {
            args_bytes: Some(self.args_bytes),
            time: Some(self.time),
            source: Some(self.source),
            over_rate: Some(&readings.over_rate),
            open_sessions: readings.open_sessions,
            spent: &readings.spent,
            approved: Some(readings.approved),
            ..self.given.into()
        }
    }
}

impl<'a> Slice<'a> {
    pub fn rule(&self, question: &Question<'_>, rates: &Rates, meters: &Meters) -> Ruling {
        let call = self.coordinates(question.principal, question.given);
        let in_scope = || self.rules.iter().chain(&self.shadows);
        let mut readings = Readings::default();
        let mut wait = None;
        for rule in
            in_scope().filter(|rule| rule.annotations.rate.is_some() && question.purpose == Purpose::Attempt)
        {
            let empty_for = rates.take(&rule.id, &call);
            readings.over_rate.extend(empty_for.map(|_| rule.id.clone()));
            wait = wait.max(empty_for.filter(|_| !rule.annotations.shadow));
        }
        readings.open_sessions = Attributes::of(in_scope()).has("open_sessions").then(question.open_sessions);

        let mut ruling = match question.arguments.ok().filter(|_| self.is_metered()) {
            Some(arguments) => {
                let gauges = self.gauges(&call, arguments, &meters.hash);
                let state = &mut meters.lock();
                let receipt = question.receipt.filter(|receipt| !receipt.is_used.load(Relaxed));
                Hearing { slice: self, question, gauges, receipt, meters, state }.rule(readings)
            }
            None => {
                let mut ruling =
                    Ruling::new(self.decide(&question.facts(&readings), question.arguments), readings);
                ruling.shadowed = self.shadowed(question, &ruling, &[]);
                ruling
            }
        };
        if ruling.causes().first().is_some_and(Cause::is_over_rate) {
            ruling.wait = wait;
        }
        ruling
    }

    /// Whether a call needs the budgets or the approvals.
    pub fn is_metered(&self) -> bool {
        !self.target.counted_by.is_empty()
            || self.rules.iter().chain(&self.shadows).any(|rule| rule.is_metered)
    }

    pub(super) fn coordinates<'c>(&'c self, principal: &'c Principal, given: Given<'c>) -> Coordinates<'c> {
        let (tool, server) = (Some(&self.target.id), self.target.destination.as_ref());
        Coordinates { principal: principal.id(), tool, server, endpoint: given.endpoint }
    }
}

impl Ruling {
    fn new(verdict: Verdict, readings: Readings) -> Ruling {
        Ruling { verdict, wait: None, tab: Tab::default(), request: None, shadowed: Vec::new(), readings }
    }

    pub fn causes(&self) -> &[Cause] {
        self.verdict.as_ref().err().map_or(&[], Vec::as_slice)
    }
}

impl Hearing<'_> {
    fn rule(mut self, mut readings: Readings) -> Ruling {
        let question = self.question;
        readings.spent = self.totals(millis(question.time)).0;
        let fault = self.fault(&readings.spent);
        let arguments = fault.as_ref().map_or(question.arguments, Err);
        let mut ruling = Ruling::new(self.slice.decide(&question.facts(&readings), arguments), readings);

        let only_lacks_approval = ruling.causes().first().is_some_and(Cause::wants_approval);
        if only_lacks_approval && self.slice.target.can_wait() {
            self.seek_approval(&mut ruling);
        } else if ruling.verdict.is_err() && fault.is_none() {
            ruling.wait = self.time_until_allowed(&ruling);
        }
        ruling.shadowed = self.slice.shadowed(question, &ruling, &self.gauges);
        if ruling.verdict.is_ok() && question.purpose == Purpose::Attempt {
            self.charge(&mut ruling);
        }
        ruling
    }

    /// What each budget would show at the millisecond `now`, this call included; and when the first next falls.
    fn totals(&self, now: u64) -> (Vec<(SmolStr, u64)>, Option<u64>) {
        let mut next_fall = None::<u64>;
        let totals = self.gauges.iter().filter_map(|Gauge { budget, measure }| {
            let (account, amount) = *measure.as_ref().ok()?;
            let (total, falls) = budget.total(&self.state.ledger, account, now);
            next_fall = next_fall.into_iter().chain(falls).min();
            let is_in_total =
                self.paid(budget.book).is_some_and(|paid| now < paid.millis() + budget.spec.window_millis());
            Some((
                budget.id.clone(),
                total.saturating_add(if is_in_total || budget.spec.succeeded { 0 } else { amount }),
            ))
        });
        (totals.collect(), next_fall)
    }

    fn paid(&self, book: u64) -> Option<&Charge> {
        self.receipt?.charges.iter().find(|charge| charge.account.book == book)
    }

    /// Why an enforced budget cannot take the call, whatever its policy says.
    fn fault(&self, totals: &[(SmolStr, u64)]) -> Option<Cause> {
        self.gauges.iter().filter(|gauge| !gauge.budget.is_shadow).find_map(|Gauge { budget, measure }| {
            let total = totals.iter().find(|(id, _)| *id == budget.id).map_or(0, |(_, total)| *total);
            let cause = match measure {
                Err(fault) => Cause::invalid_arguments(fault),
                Ok((_, 0)) => return None,
                Ok((_, amount)) if total > MAX_TOTAL - if budget.spec.succeeded { *amount } else { 0 } => {
                    Cause::invalid_arguments("the amount would make a budget's total overflow")
                }
                Ok(_) if !self.has_room(false) => Cause::new(
                    reason::TOO_MANY_CHARGES,
                    Some("You have as many calls on record in budgets as one caller may"),
                ),
                Ok(_) => return None,
            };
            Some(Cause { policy: Some(budget.id.clone()), ..cause })
        })
    }

    /// Shadow budgets have a share of their own, so that they cannot use up an enforced one's.
    fn payer(&self, is_shadow: bool) -> u32 {
        self.slice.subject.number << 1 | u32::from(is_shadow)
    }

    fn has_room(&self, is_shadow: bool) -> bool {
        self.state.ledger.share_of(self.payer(is_shadow)) < self.question.settings.budgets.max_charges
    }

    fn seek_approval(&mut self, ruling: &mut Ruling) {
        let Question { principal, time, arguments, .. } = *self.question;
        let policies = Vec::from_iter(ruling.causes().iter().filter_map(|cause| cause.policy.clone()));
        let facts = Facts { approved: Some(true), ..self.question.facts(&ruling.readings) };
        let if_approved = self.slice.decide(&facts, arguments);
        let granted_before = self.receipt.and_then(|receipt| receipt.grant.as_ref());
        if if_approved.is_err()
            || granted_before.is_some_and(|grant| policies.iter().all(|id| grant.policies.contains(id)))
        {
            (ruling.verdict, ruling.readings.approved) = (if_approved, true);
            return;
        }
        let (target, message) = (self.slice.target, self.question.message.canonical().to_vec());
        let call = [&principal.owner, &target.id, &target.destination.clone().unwrap_or_default()]
            .map(|part| part.as_bytes().to_vec());
        let fingerprint = hex::encode(self.meters.hash.of(call.iter().chain([&message]).map(Vec::as_slice)));
        let refuse = |reason, message| {
            Err(vec![Cause { policy: policies.first().cloned(), ..Cause::new(reason, message) }])
        };
        match self.state.approvals.of_call(principal.id(), &fingerprint, &policies, time).cloned() {
            Some(approval) if approval.status == Status::Approved => {
                (ruling.verdict, ruling.readings.approved, ruling.tab.approval) =
                    (if_approved, true, Some(approval));
            }
            Some(request) => {
                if request.status == Status::Rejected {
                    ruling.verdict = refuse(reason::APPROVAL_REJECTED, request.note.as_deref());
                }
                ruling.request = Some((request, false));
            }
            None if self.question.purpose == Purpose::Inquiry => {}
            None if self.state.approvals.waiting_of(principal.id(), time) >= MAX_WAITING => {
                ruling.verdict = refuse(
                    reason::TOO_MANY_APPROVALS,
                    Some("Too many of your calls wait for approval already"),
                );
            }
            None => {
                let request = Arc::new(self.new_request(fingerprint, policies));
                self.state.approvals.put(Arc::clone(&request));
                ruling.request = Some((request, true));
            }
        }
    }

    fn new_request(&self, fingerprint: String, policies: Vec<SmolStr>) -> Approval {
        let Question { principal, time, message, settings, .. } = *self.question;
        Approval {
            id: random_hex::<8>().into(),
            status: Status::Waiting,
            caller: principal.id().clone(),
            on_behalf_of: principal.actor.on_behalf_of.clone(),
            tool: self.slice.target.id.clone(),
            server: self.slice.target.destination.clone(),
            arguments: serde_json::value::to_raw_value(message).unwrap_or_default(),
            policies,
            requested: time,
            expires: time.saturating_add(settings.approvals.wait).unwrap_or(Timestamp::MAX),
            approver: None,
            note: None,
            fingerprint: fingerprint.into(),
        }
    }

    /// The threshold is in the policy, so Cedar is asked about the totals of later moments.
    fn time_until_allowed(&self, ruling: &Ruling) -> Option<Duration> {
        let reads_spent =
            |id: &SmolStr| self.slice.rules.iter().any(|rule| rule.id == *id && rule.attributes.has("spent"));
        let may_pass =
            |cause: &Cause| cause.wants_approval() || cause.policy.as_ref().is_some_and(reads_spent);
        ruling.causes().iter().all(may_pass).then_some(())?;
        let allows = |at: u64| {
            let facts = Facts {
                spent: &self.totals(at).0,
                approved: Some(true),
                ..self.question.facts(&ruling.readings)
            };
            self.slice.decide(&facts, self.question.arguments).is_ok()
        };
        let now = millis(self.question.time);
        let mut allowed = now + self.gauges.iter().map(|gauge| gauge.budget.spec.window_millis()).max()?;
        let mut refused = now;
        loop {
            let fall = self.totals(refused).1?;
            if allows(fall) {
                return Some(Duration::from_millis(fall - now));
            }
            if refused == now && !allows(allowed) {
                return None;
            }
            let middle = fall.midpoint(allowed).max(fall);
            (refused, allowed) = if allows(middle) { (fall, middle) } else { (middle, allowed) };
        }
    }

    /// A shadow budget is not charged for a call that its own policy would have stopped.
    fn charge(&mut self, ruling: &mut Ruling) {
        for Gauge { budget, measure } in &self.gauges {
            let Ok((account, amount @ 1..)) = *measure else { continue };
            let would_stop = |one: &Shadowed| one.policy == budget.id && one.would == Would::Deny;
            if self.paid(budget.book).is_some()
                || (budget.is_shadow && (ruling.shadowed.iter().any(would_stop) || !self.has_room(true)))
            {
                continue;
            }
            let (payer, window_millis) = (self.payer(budget.is_shadow), budget.spec.window_millis());
            let charge = Charge { account, stamp: 0, amount, payer, window_millis };
            match budget.spec.succeeded {
                true => ruling.tab.on_success.push(charge),
                false => {
                    ruling.tab.charges.push(self.state.ledger.charge(charge, millis(self.question.time)))
                }
            }
        }
        ruling.tab.approval.iter().for_each(|approval| self.state.approvals.remove(approval));
        ruling.tab.receipt = self.receipt.inspect(|receipt| receipt.is_used.store(true, Relaxed)).cloned();
    }
}

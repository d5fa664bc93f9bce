//! One attempt, from its meters through Cedar and back to its meters. The server and the offline tools all come here.

mod approval;
mod hearing;
mod retry;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;

use self::hearing::Hearing;
use super::context::Attributes;
use super::decide::Verdict;
use super::{Cause, Facts, Given, Shadowed, Slice};
use crate::config::Settings;
use crate::identity::Principal;
use crate::json::Json;
use crate::meter::{Approval, Coordinates, Meters, Rates, Receipt, Tab};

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

//! Reads an attempt's budgets, asks Cedar and charges them, all under one lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smol_str::SmolStr;

use super::{Purpose, Question, Readings, Ruling};
use crate::meter::{Account, Charge, Meters, Receipt, State, millis};
use crate::policy::budgets::{Gauge, MAX_TOTAL};
use crate::policy::{Cause, Shadowed, Slice, Would, reason};

/// An attempt that meets a budget or an approval, while the meters are locked.
pub struct Hearing<'a> {
    pub slice: &'a Slice<'a>,
    pub question: &'a Question<'a>,
    pub gauges: Vec<Gauge<'a>>,
    pub receipt: Option<&'a Arc<Receipt>>,
    pub meters: &'a Meters,
    pub state: &'a mut State,
}

impl Hearing<'_> {
    pub fn rule(mut self, mut readings: Readings) -> Ruling {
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
    pub fn totals(&self, now: u64) -> (Vec<(SmolStr, u64)>, Option<u64>) {
        let mut next_fall = None::<u64>;
        let totals = self.gauges.iter().filter_map(|Gauge { budget, measure, .. }| {
            let (account, amount) = *measure.as_ref().ok()?;
            let (total, falls) = budget.total(&self.state.ledger, account, now);
            next_fall = next_fall.into_iter().chain(falls).min();
            let is_in_total =
                self.paid(account).is_some_and(|paid| now < paid.millis() + budget.spec.window_millis());
            Some((
                budget.id.clone(),
                total.saturating_add(if is_in_total || budget.spec.succeeded { 0 } else { amount }),
            ))
        });
        (totals.collect(), next_fall)
    }

    fn paid(&self, account: Account) -> Option<&Charge> {
        self.receipt?.charges.iter().find(|charge| charge.account == account)
    }

    /// Why an enforced budget cannot take the call, whatever its policy says.
    fn fault(&self, totals: &[(SmolStr, u64)]) -> Option<Cause> {
        self.gauges.iter().filter(|gauge| gauge.is_enforced).find_map(|Gauge { budget, measure, .. }| {
            let total = totals.iter().find(|(id, _)| *id == budget.id).map_or(0, |(_, total)| *total);
            let cause = match measure {
                Err(fault) => Cause::invalid_arguments(fault),
                Ok((_, 0)) => return None,
                Ok((_, amount)) if total > MAX_TOTAL - if budget.spec.succeeded { *amount } else { 0 } => {
                    Cause::invalid_arguments("the amount would make a budget's total overflow")
                }
                Ok((account, _)) if !self.has_room(false) && self.paid(*account).is_none() => Cause::new(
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

    /// A shadow budget is not charged for a call that its own policy would have stopped.
    fn charge(&mut self, ruling: &mut Ruling) {
        for Gauge { budget, measure, .. } in &self.gauges {
            let Ok((account, amount @ 1..)) = *measure else { continue };
            let would_stop = |one: &Shadowed| one.policy == budget.id && one.would == Would::Deny;
            if self.paid(account).is_some()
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
        if let Some(approval) = &ruling.tab.approval {
            self.state.approvals.remove(approval);
        }
        ruling.tab.receipt = self.receipt.inspect(|receipt| receipt.is_used.store(true, Relaxed)).cloned();
    }
}

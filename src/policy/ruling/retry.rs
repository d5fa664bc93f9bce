//! When a call that its budgets refuse would pass.

use std::time::Duration;

use smol_str::SmolStr;

use super::{Hearing, Ruling};
use crate::meter::millis;
use crate::policy::{Cause, Facts};

impl Hearing<'_> {
    /// The threshold is in the policy, so Cedar is asked about the totals of later moments.
    pub fn time_until_allowed(&self, ruling: &Ruling) -> Option<Duration> {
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
        // Twice the window, since a charge is stamped later than `now` if the clock has gone back.
        let mut allowed =
            now + 2 * self.gauges.iter().map(|gauge| gauge.budget.spec.window_millis()).max()?;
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
}

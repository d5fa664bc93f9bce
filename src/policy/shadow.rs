//! What each `@shadow` policy would have changed, had it alone been enforced.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::budgets::Gauge;
use super::decide::Holds;
use super::rule::Rule;
use super::{Question, Ruling, Slice};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shadowed {
    pub policy: SmolStr,
    pub would: Would,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Would {
    Deny,
    AskApproval,
    Allow,
}

impl Slice<'_> {
    pub(super) fn shadowed(
        &self,
        question: &Question<'_>,
        ruling: &Ruling,
        gauges: &[Gauge<'_>],
    ) -> Vec<Shadowed> {
        let (is_allowed, only_lacks_permit) =
            (ruling.verdict.is_ok(), matches!(ruling.causes(), [cause] if cause.lacks_permit));
        let mut all = Vec::new();
        let unfit =
            gauges.iter().filter(|gauge| is_allowed && gauge.budget.is_shadow && gauge.measure.is_err());
        all.extend(unfit.map(|gauge| Shadowed { policy: gauge.budget.id.clone(), would: Would::Deny }));
        for rule in self.shadows.iter().filter(|_| is_allowed || only_lacks_permit) {
            let would = match (self.holds_alone(rule, question, ruling), rule.is_permit()) {
                _ if all.iter().any(|one| one.policy == rule.id) => continue,
                (Holds::Yes, true) if only_lacks_permit => Would::Allow,
                (Holds::Yes, false) if is_allowed && rule.annotations.approval => Would::AskApproval,
                (Holds::Yes, false) | (Holds::If(_) | Holds::Error(_), _) if is_allowed => Would::Deny,
                _ => continue,
            };
            all.push(Shadowed { policy: rule.id.clone(), would });
        }
        all
    }

    /// Its arguments are converted for it alone, so that one which does not fit refuses nothing.
    fn holds_alone(&self, rule: &Rule, question: &Question<'_>, ruling: &Ruling) -> Holds {
        let mut result = Holds::Error("an argument does not fit");
        if let Some(args) =
            question.arguments.ok().and_then(|arguments| self.convert(&[rule], arguments).ok())
        {
            self.evaluate(&[rule], &question.facts(&ruling.readings), args, |_, holds| result = holds);
        }
        result
    }
}

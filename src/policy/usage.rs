//! What is spent and what is left of the budgets that bind a caller.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use super::budgets::{Budget, MAX_TOTAL};
use super::{Action, Facts, Given, Policies, Slice};
use crate::identity::Principal;
use crate::json::{Json, Number};
use crate::meter::{Account, Meters, UNIT, millis};

#[derive(Serialize)]
pub struct Usage {
    pub budget: SmolStr,
    pub tools: Vec<SmolStr>,
    pub window: String,
    pub per: String,
    /// The argument that is summed, or `calls`.
    pub of: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<SmolStr>,
    /// Null if the budget goes by an argument that was not given.
    pub spent: Json,
    /// The highest total at which no policy is sure to refuse. Null if there is none.
    pub limit: Json,
    pub remaining: Json,
    /// When the oldest charge leaves the window.
    pub falls_at: Option<Timestamp>,
}

impl Policies {
    /// `tools` are indices into the catalog, each with the name to show. Tools that share a total share an entry.
    pub fn usage<'t>(
        &self,
        (principal, given): (&Principal, Given<'_>),
        tools: impl Iterator<Item = (usize, &'t SmolStr)>,
        arguments: Option<&Json>,
        (meters, now): (&Meters, Timestamp),
    ) -> Vec<Usage> {
        let mut all: Vec<Usage> = Vec::new();
        let mut positions = foldhash::HashMap::default();
        for (slice, name) in
            tools.filter_map(|(tool, name)| Some((self.slice(principal, Action::Tool(tool))?, name)))
        {
            let mut budgets = Vec::from_iter(slice.budgets_read_by(&slice.rules));
            budgets.sort_by_key(|budget| &budget.id);
            budgets.dedup_by_key(|budget| budget.book);
            for budget in budgets {
                let call = slice.coordinates(principal, given);
                let account = budget
                    .account(&call, arguments.unwrap_or(&Json::Null), slice.target.fields(), &meters.hash)
                    .ok();
                let limit = slice.limit_of(budget, given, arguments);
                let position = *positions.entry((budget.book, account, limit)).or_insert(all.len());
                if position == all.len() {
                    all.push(Usage::new(budget, account, limit, meters, now));
                }
                if let Some(usage) = all.get_mut(position) {
                    usage.tools.push(name.clone());
                }
            }
        }
        all
    }
}

impl Slice<'_> {
    /// The threshold can be any condition, so it is found by asking Cedar about one total after another.
    fn limit_of(&self, budget: &Budget, given: Given<'_>, arguments: Option<&Json>) -> Option<u64> {
        let readers = self
            .rules
            .iter()
            .filter(|rule| !rule.is_permit() && rule.meters_read("spent").any(|id| *id == budget.id));
        // What a person may still approve is a limit only if there is no other.
        let (soft, hard): (Vec<_>, Vec<_>) = readers.partition(|rule| rule.annotations.approval);
        let readers = if hard.is_empty() { soft } else { hard };
        let args = arguments.and_then(|arguments| self.convert(&readers, arguments).ok()).flatten();
        let step = if budget.is_decimal { 1 } else { UNIT };
        let refuses = |steps: u64| {
            let facts =
                Facts { spent: &[(budget.id.clone(), steps * step)], approved: Some(false), ..given.into() };
            let mut refuses = false;
            self.evaluate(&readers, &facts, args.clone(), |_, holds| refuses |= holds.truth() == Some(true));
            refuses
        };
        (!refuses(0)).then_some(())?;
        let powers = std::iter::successors(Some(1_u64), |steps| steps.checked_mul(16))
            .take_while(|steps| *steps <= MAX_TOTAL / step);
        let mut refused = powers.chain([MAX_TOTAL / step]).find(|steps| refuses(*steps))?;
        let mut allowed = 0;
        while allowed + 1 < refused {
            let middle = allowed.midpoint(refused);
            *if refuses(middle) { &mut refused } else { &mut allowed } = middle;
        }
        Some(allowed * step)
    }
}

impl Usage {
    fn new(
        budget: &Budget,
        account: Option<Account>,
        limit: Option<u64>,
        meters: &Meters,
        now: Timestamp,
    ) -> Usage {
        let (spent, falls) =
            account.map(|account| budget.total(&meters.lock().ledger, account, millis(now))).unzip();
        let number = |amount: Option<u64>| {
            amount.map_or(Json::Null, |amount| {
                Json::Number(Number::from_ten_thousandths(amount.min(MAX_TOTAL).cast_signed()))
            })
        };
        Usage {
            budget: budget.id.clone(),
            tools: Vec::new(),
            window: humantime::format_duration(budget.spec.window).to_string(),
            per: budget.spec.per_text(),
            of: budget.spec.sum.as_ref().map_or("calls".into(), ToString::to_string),
            counts: budget.spec.counts.clone(),
            spent: number(spent),
            limit: number(limit),
            remaining: number(limit.zip(spent).map(|(limit, spent)| limit.saturating_sub(spent))),
            falls_at: falls
                .flatten()
                .and_then(|falls| Timestamp::UNIX_EPOCH.checked_add(Duration::from_millis(falls)).ok()),
        }
    }
}

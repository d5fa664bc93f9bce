//! Always, never, or on which condition.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;
use smol_str::SmolStr;

use crate::policy::symbolic::{Clause, Conditions, Term};
use crate::policy::{Citation, Policies, Rule, reason};

const MAX_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Always,
    Conditional,
    Never,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Verdict {
    pub access: Access,
    /// What must hold of a conditional call.
    pub condition: Option<String>,
    /// Why it is never allowed.
    pub reason: Option<SmolStr>,
    /// The permits and the conditions' policies, or what refuses.
    pub policies: Vec<Citation>,
}

/// Most cells are like some other, and share its verdict.
pub(super) struct Verdicts<'a> {
    rules: BTreeMap<&'a SmolStr, &'a Rule>,
    limits: HashSet<&'a SmolStr>,
    known: BTreeMap<Key<'a>, Arc<Verdict>>,
}

/// The condition, the reason for `never`, and the ids of the policies.
type Key<'a> = (Term, Option<&'a str>, Vec<&'a SmolStr>);

impl Access {
    pub fn as_str(self) -> &'static str {
        match self {
            Access::Always => "always",
            Access::Conditional => "conditional",
            Access::Never => "never",
        }
    }
}

impl<'a> Verdicts<'a> {
    pub fn new(policies: &'a Policies) -> Verdicts<'a> {
        let rules = policies.rules().iter().map(|rule| (&rule.id, rule)).collect();
        Verdicts {
            rules,
            limits: policies.common_limits().map(|rule| &rule.id).collect(),
            known: BTreeMap::new(),
        }
    }

    pub fn of(&mut self, conditions: &Conditions<'a>, is_disabled: bool) -> Arc<Verdict> {
        let key = if is_disabled {
            (Term::of(false), Some(crate::analysis::call::DISABLED), Vec::new())
        } else {
            self.key(conditions)
        };
        if self.known.len() > MAX_REMEMBERED {
            self.known.clear();
        }
        let verdict = self.known.entry(key).or_insert_with_key(|(condition, reason, ids)| {
            let access = match reason {
                Some(_) => Access::Never,
                None if condition.is(true) => Access::Always,
                None => Access::Conditional,
            };
            Arc::new(Verdict {
                access,
                condition: (access == Access::Conditional).then(|| condition.to_string()),
                reason: reason.map(SmolStr::new),
                policies: ids.iter().filter_map(|id| Some(self.rules.get(id)?.citation())).collect(),
            })
        });
        Arc::clone(verdict)
    }

    fn key(&self, conditions: &Conditions<'a>) -> Key<'a> {
        let never = |reason, ids| (Term::of(false), Some(reason), ids);
        let reason_of = |id: &SmolStr| self.rules.get(id).and_then(|rule| rule.annotations.reason.as_deref());
        let permitted = conditions.permitted();
        if permitted.cannot_hold() {
            let nearest =
                conditions.permits.iter().map(|clause| &clause.rule.id).find(|id| reason_of(id).is_some());
            return never(nearest.and_then(reason_of).unwrap_or(reason::NO_PERMIT), Vec::from_iter(nearest));
        }
        let demands = Vec::from_iter(
            conditions.demands().filter(|(id, demand)| !self.limits.contains(id) || demand.cannot_hold()),
        );
        let barring =
            Vec::from_iter(demands.iter().filter(|(_, demand)| demand.cannot_hold()).map(|(id, _)| *id));
        if let Some(first) = barring.first() {
            return never(reason_of(first).unwrap_or(reason::FORBIDDEN), barring);
        }
        let counts = |clause: &&Clause<'_>| {
            if permitted.is(true) { clause.holds.is(true) } else { !clause.holds.cannot_hold() }
        };
        let mut ids = Vec::from_iter(conditions.permits.iter().filter(counts).map(|clause| &clause.rule.id));
        let mut parts = permitted.conjuncts().to_vec();
        for (id, demand) in demands {
            ids.extend((!ids.contains(&id)).then_some(id));
            for part in demand.conjuncts() {
                parts.extend((!parts.contains(part)).then(|| part.clone()));
            }
        }
        (Term::all(parts), None, ids)
    }
}

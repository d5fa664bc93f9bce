//! What a review says once: the limits that bind everyone, the budgets, and what it cannot list.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use super::Review;
use crate::analysis::proof::unreached;
use crate::analysis::some_of;
use crate::policy::{Citation, Rule};

#[derive(Serialize)]
pub struct Summary {
    /// Of the configuration, as audit rows have it.
    pub digest: SmolStr,
    /// They make no cell conditional.
    pub limits: Vec<Limit>,
    /// What `spent` and `over_rate` mean in the conditions.
    pub meters: Vec<Limit>,
    pub caveats: Vec<String>,
    /// These are given only with an audit.
    pub unused_days: Option<u32>,
    pub audit_from: Option<Timestamp>,
    pub audit_to: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Limit {
    pub policy: Citation,
    pub text: String,
}

impl Review<'_> {
    pub fn summary(&self) -> Summary {
        let policies = &self.snapshot.policies;
        let limits = Vec::from_iter(policies.common_limits().map(|rule| {
            let rule_text = rule
                .meter_text()
                .unwrap_or_else(|| format!("refused when {}", policies.condition_text(rule)));
            Limit { policy: rule.citation(), text: format!("{}: {rule_text}", rule.scope_text()) }
        }));
        let is_stated = |rule: &Rule| limits.iter().any(|limit| limit.policy.id == rule.id);
        let others = policies.rules().iter().filter(|rule| !rule.annotations.shadow && !is_stated(rule));
        let meters = others
            .filter_map(|rule| Some(Limit { policy: rule.citation(), text: rule.meter_text()? }))
            .collect();
        let (audit_from, audit_to) = self.last_use.and_then(|last_use| last_use.span).unzip();
        let unused_days = self.last_use.map(|last_use| last_use.days);
        Summary {
            digest: self.snapshot.digest.clone(),
            limits,
            meters,
            caveats: self.caveats(),
            unused_days,
            audit_from,
            audit_to,
        }
    }

    fn caveats(&self) -> Vec<String> {
        let config = &self.snapshot.config;
        let mut caveats = vec!["A group's row is for a member who holds nothing else. Arguments must also pass each tool's schema.".to_owned()];
        for (name, issuer) in &config.settings.issuers {
            let groups = BTreeSet::from_iter(issuer.groups.values());
            let members = if groups.is_empty() {
                String::new()
            } else {
                format!(", and who of them is in {}", some_of(groups.into_iter()))
            };
            caveats.push(format!(
                "Only the identity provider `{name}` knows who can sign in through it{members}. \
                 Rows show callers without a token: its groups, scopes and delegation can change what they may do."
            ));
        }
        for key in unreached(self.snapshot) {
            caveats.push(format!("The tools of `{key}` are missing, since it has never been reached, and no grant that they may need is called unused. `gatewright pin` records them."));
        }
        let Some(last_use) = self.last_use else { return caveats };
        let strangers =
            BTreeSet::from_iter(last_use.principals().filter(|id| config.roster.holder(id).is_none()));
        if !strangers.is_empty() {
            caveats.push(format!(
                "The audit shows calls by principals whom the roster does not list: {}.",
                some_of(strangers.into_iter())
            ));
        }
        caveats.extend(match last_use.span {
            None => Some("The audit has no rows, so everything shows as unused.".to_owned()),
            Some((first, _)) if first > last_use.unused_before => Some(format!(
                "The audit begins at {first:.0}, less than {} days ago. What shows as unused may have been used before that.",
                last_use.days
            )),
            Some(_) => None,
        });
        caveats
    }
}

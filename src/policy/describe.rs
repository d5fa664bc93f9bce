//! What a report says about a policy.

use std::collections::BTreeSet;

use cedar_policy_core::ast::{Entity, ExprKind, Literal};
use humantime::format_duration;

use super::{Facts, Policies, Rule, Subject, Target, names};

impl Policies {
    /// The enforced `forbid`s on size, rate or sessions that take no account of who calls, and that a first
    /// small call passes.
    pub fn common_limits(&self) -> impl Iterator<Item = &Rule> {
        let is_limit = |name| ["args_bytes", "over_rate", "open_sessions"].contains(&name);
        let candidates = self.rules.iter().filter(move |rule| {
            let is_general = rule.principal.is_open()
                && !rule.mentions_principal
                && !rule.mentions_resource
                && !rule.mentions_action;
            is_general
                && !rule.is_permit()
                && !rule.annotations.shadow
                && rule.attributes.names().all(is_limit)
        });
        candidates.filter(|rule| {
            let facts = Facts {
                args_bytes: Some("{}".len()),
                over_rate: Some(&[]),
                open_sessions: Some(0),
                ..Facts::default()
            };
            let mut passes = false;
            if let Some(target) =
                self.targets.all.first().filter(|_| rule.attributes.names().next().is_some())
            {
                self.slice_of_anyone(target).evaluate(&[rule], &facts, None, |_, holds| {
                    passes = matches!(holds, super::decide::Holds::No)
                });
            }
            passes
        })
    }

    /// For a policy that reads neither the principal nor the tool.
    pub fn condition_text(&self, rule: &Rule) -> String {
        let target = self.targets.all.first();
        target.map(|target| super::symbolic::condition_on(self, rule, target).to_string()).unwrap_or_default()
    }
}

impl Rule {
    /// Its `action` and `resource` clauses.
    pub fn scope_text(&self) -> String {
        let actions = self.action_anchors().map_or("every action".into(), |actions| {
            Vec::from_iter(actions.iter().filter_map(|uid| names::ACTION.id_of(uid))).join(", ")
        });
        if self.resource.is_open() {
            actions
        } else {
            format!("{actions} where {}", self.policy.resource_constraint())
        }
    }

    /// What its `@rate` or `@budget` measures.
    pub fn meter_text(&self) -> Option<String> {
        if let Some(rate) = &self.annotations.rate {
            let per = Some(Vec::from_iter(rate.per.words()).join(", ")).filter(|per| !per.is_empty());
            let per = per.map_or("for all callers together".into(), |per| format!("per {per}"));
            return Some(format!("{} with a burst of {}, {per}", self.annotation("rate")?, rate.burst()));
        }
        let budget = self.annotations.budget.as_ref()?;
        let what = budget.sum.as_ref().map_or("calls".into(), |sum| format!("the sum of {sum}"));
        let of = if budget.counts.is_empty() { self.scope_text() } else { budget.counts.join(", ") };
        let outcome = if budget.succeeded { " that succeeded" } else { "" };
        let window = self
            .annotation("budget")
            .map_or_else(|| format_duration(budget.window).to_string(), str::to_owned);
        Some(format!("{what} over {window} of {of}{outcome}, per {}", budget.per_text()))
    }

    /// The attributes that it reads, and the strings and ids that it names.
    pub fn vocabulary(&self) -> BTreeSet<&str> {
        let words = self.policy.condition_ref().subexpressions().filter_map(|part| match part.expr_kind() {
            ExprKind::GetAttr { attr: word, .. } | ExprKind::Lit(Literal::String(word)) => {
                Some(word.as_str())
            }
            ExprKind::Lit(Literal::EntityUID(uid)) => Some(uid.eid().as_ref()),
            _ => None,
        });
        words.collect()
    }

    /// The same for two policies only if they decide alike, with the same meter and the same named entities.
    pub fn substance(&self) -> String {
        let mut named = Vec::from_iter(self.named.iter().map(|entity| facts_of(entity)));
        named.sort();
        let meter = (
            self.annotations.rate,
            &self.annotations.budget,
            self.annotations.approval,
            &self.annotations.id,
        );
        format!("{} {} {meter:?} {named:?}", self.policy.effect(), self.policy.condition_ref())
    }

    pub fn names_group(&self, name: &str) -> bool {
        self.entities().any(|uid| names::GROUP.id_of(uid) == Some(name))
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.policy
            .annotations()
            .find(|(key, _)| key.as_ref() == name)
            .map(|(_, annotation)| annotation.val.trim())
    }
}

impl Subject {
    /// Whether policies see the two as the same.
    pub fn is_same_as(&self, other: &Subject) -> bool {
        self.entities
            .iter()
            .map(|entity| facts_of(entity))
            .eq(other.entities.iter().map(|entity| facts_of(entity)))
    }
}

impl Target {
    /// Whether policies see the two as the same. One that some policy no longer fits is like no other.
    pub fn is_same_as(&self, other: &Target) -> bool {
        let facts = |target: &Target| {
            [&target.resource_entity, &target.action_entity].map(|entity| entity.as_deref().map(facts_of))
        };
        self.unvalidated.is_empty()
            && other.unvalidated.is_empty()
            && self.fields() == other.fields()
            && facts(self) == facts(other)
    }
}

fn facts_of(entity: &Entity) -> String {
    let members = entity.attrs().chain(entity.tags()).map(|(name, value)| format!("{name:?}: {value}"));
    let facts = BTreeSet::from_iter(members.chain(entity.ancestors().map(ToString::to_string)));
    format!("{} {facts:?}", entity.uid())
}

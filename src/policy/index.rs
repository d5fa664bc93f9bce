//! Files each rule under the entities in its scope, so that a call meets only those that can apply.

use std::sync::Arc;

use cedar_policy_core::ast::EntityUID;
use foldhash::HashMap;

use super::entities::{Sets, Subject, Target};
use super::names::{self, GROUP};
use super::rule::Rule;
use crate::identity::Principal;

/// The number of an entity as some scope names it. `None` stands for a clause that names none.
type Anchor = Option<usize>;

#[derive(Default)]
pub struct Index {
    /// Apart for the entities that follow `in`, and those that follow `==`.
    after_in: HashMap<EntityUID, usize>,
    after_equals: HashMap<EntityUID, usize>,
    /// By action and resource.
    bucket_numbers: HashMap<(Anchor, Anchor), usize>,
    /// Each rule after its principal, in that order.
    buckets: Vec<Vec<(Anchor, usize)>>,
}

impl Index {
    pub fn new(rules: &[Rule]) -> Index {
        let mut index = Index::default();
        for (number, rule) in rules.iter().enumerate() {
            let [principal, resource] = [&rule.principal, &rule.resource]
                .map(|scope| scope.anchor.as_ref().map(|uid| index.number(uid, scope.exact)));
            let actions: Vec<Anchor> = match rule.action_anchors() {
                Some(actions) => {
                    actions.iter().map(|uid| Some(index.number(uid, rule.names_one_action()))).collect()
                }
                None => vec![None],
            };
            for action in actions {
                let bucket = *index.bucket_numbers.entry((action, resource)).or_insert(index.buckets.len());
                index.buckets.resize_with(index.bucket_numbers.len(), Vec::new);
                if let Some(rules) = index.buckets.get_mut(bucket) {
                    rules.push((principal, number));
                }
            }
        }
        index.buckets.iter_mut().for_each(|rules| rules.sort_unstable());
        index
    }

    pub fn buckets_for(&self, target: &Target) -> Vec<usize> {
        let resources = self.anchors(&target.resource, target.resource_anchors());
        let pairs = self.anchors(&target.action, target.action_anchors()).into_iter().flat_map(|action| {
            resources
                .iter()
                .filter_map(move |resource| self.bucket_numbers.get(&(action, *resource)).copied())
        });
        pairs.collect()
    }

    pub fn subject(&self, principal: &Principal, sets: &mut Sets) -> Subject {
        let uid = names::principal_uid(principal);
        let groups: Vec<EntityUID> = principal.groups.iter().map(|group| GROUP.uid(group.clone())).collect();
        Subject {
            number: crate::digest::sha256(principal.id().as_bytes())
                .first_chunk()
                .copied()
                .map_or(0, u32::from_be_bytes),
            anchors: self.anchors(&uid, groups.iter().chain([&uid])).into_iter().flatten().collect(),
            uid: Arc::new(uid),
            entities: super::entities::of_principal(principal, sets),
        }
    }

    /// The rules whose scope holds, but for its `is` clauses. In file order.
    pub fn candidates(&self, subject: &Subject, target: &Target) -> Vec<usize> {
        let mut found = Vec::with_capacity(16);
        for bucket in target.buckets.iter().filter_map(|number| self.buckets.get(*number)) {
            for principal in subject.anchors.iter().copied().map(Some).chain([None]) {
                let from = bucket.iter().skip(bucket.partition_point(|(anchor, _)| *anchor < principal));
                found.extend(from.map_while(|(anchor, rule)| (*anchor == principal).then_some(*rule)));
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The same for all subjects together.
    pub fn rules_on(&self, target: &Target) -> Vec<usize> {
        let buckets = target.buckets.iter().filter_map(|number| self.buckets.get(*number));
        let found = std::collections::BTreeSet::from_iter(buckets.flatten().map(|(_, rule)| *rule));
        found.into_iter().collect()
    }

    /// `is_in` is all that the entity is in, which includes itself.
    fn anchors<'a>(&self, own: &EntityUID, is_in: impl Iterator<Item = &'a EntityUID>) -> Vec<Anchor> {
        let numbers = is_in.filter_map(|uid| self.after_in.get(uid)).chain(self.after_equals.get(own));
        numbers.copied().map(Some).chain([None]).collect()
    }

    fn number(&mut self, uid: &EntityUID, is_exact: bool) -> usize {
        let next = self.after_in.len() + self.after_equals.len();
        let numbers = if is_exact { &mut self.after_equals } else { &mut self.after_in };
        *numbers.entry(uid.clone()).or_insert(next)
    }
}

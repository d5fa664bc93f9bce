//! How the readings of the old meters and of the new ones relate, after the same calls.
//!
//! Two meters share an unknown only if they measure the same. If one is sure to read at least as much
//! as the other, the solver is told that. Otherwise they are unrelated, which can prove nothing wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::Side;
use crate::analysis::Callable;
use crate::meter::Per;
use crate::policy::Rule;
use crate::policy::symbolic::{Fact, Term, Variable};

/// Follows the id of an old meter that the new side does not have as it was.
pub const OLD: &str = " (old)";

#[derive(Default)]
pub struct Pairing {
    /// The name in conditions of each old meter that is not the new one of the same id.
    names: BTreeMap<SmolStr, SmolStr>,
    /// The ids on either side that do not mean the same on both.
    changed: BTreeSet<SmolStr>,
    relations: Vec<Term>,
    pub notes: Vec<String>,
}

struct Meter<'a> {
    rule: &'a Rule,
    reading: Term,
    /// Of the callables that both sides have.
    counted: BTreeSet<&'a SmolStr>,
    /// Whose calls it counts, where that can matter to someone else.
    callers: Option<String>,
}

impl Pairing {
    pub fn between(old: &Side<'_>, new: &Side<'_>) -> Pairing {
        let (olds, news) = (meters(old, new), meters(new, old));
        let mut unmatched = Vec::from_iter(news.values().filter(|meter| !olds.contains_key(&meter.rule.id)));
        let mut pairing = Pairing {
            changed: unmatched.iter().map(|meter| meter.rule.id.clone()).collect(),
            ..Pairing::default()
        };
        for (id, before) in &olds {
            let now = news.get(id).or_else(|| {
                let same = unmatched.iter().position(|now| now.covers(before) && before.covers(now));
                let tighter = || unmatched.iter().position(|now| now.covers(before));
                Some(unmatched.remove(same.or_else(tighter)?))
            });
            pairing.pair(before, now);
        }
        pairing
    }

    fn pair(&mut self, before: &Meter<'_>, now: Option<&Meter<'_>>) {
        let id = &before.rule.id;
        let is_same = now.is_some_and(|now| now.covers(before) && before.covers(now));
        let name =
            now.filter(|_| is_same).map_or_else(|| format_smolstr!("{id}{OLD}"), |now| now.rule.id.clone());
        if name == *id {
            return;
        }
        self.names.insert(id.clone(), name);
        self.changed.insert(id.clone());
        let Some(now) = now else { return };
        let book =
            |meter: &Meter<'_>| meter.rule.annotations.budget.as_ref().map(|spec| spec.book(&meter.rule.id));
        if now.rule.id != *id {
            self.notes
                .push(format!("The meter `{id}` is now `{}`, which starts counting afresh.", now.rule.id));
        } else if book(before) != book(now) {
            self.notes.push(format!(
                "The budget `{id}` has another `@per` or `@sum`, so it starts counting afresh."
            ));
        }
        let (was, is) = (self.as_old(&before.reading), now.reading.clone());
        let at_most = |less: Term, more: Term| {
            if before.rule.annotations.rate.is_some() { less.implies(more) } else { less.at_most(more) }
        };
        match (now.covers(before), before.covers(now)) {
            (true, false) => self.relations.push(at_most(was, is)),
            (false, true) => self.relations.push(at_most(is, was)),
            _ => {}
        }
    }

    pub fn old_name(&self, id: &SmolStr) -> SmolStr {
        self.names.get(id).unwrap_or(id).clone()
    }

    /// A condition of the old side, with its meters told apart from the new ones.
    pub fn as_old(&self, term: &Term) -> Term {
        if self.names.is_empty() {
            return term.clone();
        }
        term.replaced(&|Variable { fact, cedar_type }| match fact {
            Fact::Spent(id) => Some(Fact::Spent(self.old_name(id)).of_type(cedar_type)),
            Fact::OverRate(id) => Some(Fact::OverRate(self.old_name(id)).of_type(cedar_type)),
            _ => None,
        })
    }

    pub fn concerns(&self, rule: &Rule) -> bool {
        rule.meters_read("spent")
            .chain(rule.meters_read("over_rate"))
            .chain([&rule.id])
            .any(|id| self.changed.contains(id))
    }

    pub fn relations_among(&self, variables: &BTreeSet<Arc<Variable>>) -> Term {
        Term::all(self.relations.iter().filter(|relation| relation.variables().is_subset(variables)).cloned())
    }

    /// Whether the ids include a meter of each side that the other does not have. Nothing then says that the
    /// same calls can leave both readings.
    pub fn are_unrelated(&self, ids: &[&SmolStr]) -> bool {
        let is_new =
            |id: &&SmolStr| self.changed.contains(*id) && self.names.values().all(|name| name != *id);
        ids.iter().any(|id| id.ends_with(OLD)) && ids.iter().any(is_new)
    }
}

impl Meter<'_> {
    /// Whether it counts all that the other does, and so never reads less.
    fn covers(&self, other: &Meter<'_>) -> bool {
        let is_coarser =
            |own: Per, theirs: Per| own.words().all(|word| theirs.words().any(|one| one == word));
        let (own, theirs) = (&self.rule.annotations, &other.rule.annotations);
        let measures_more = match (own.rate.zip(theirs.rate), own.budget.as_ref().zip(theirs.budget.as_ref()))
        {
            (Some((own, theirs)), _) => {
                own.interval() >= theirs.interval()
                    && own.burst() <= theirs.burst()
                    && is_coarser(own.per, theirs.per)
            }
            (_, Some((own, theirs))) => {
                own.window >= theirs.window
                    && is_coarser(own.per, theirs.per)
                    && own.keys.iter().all(|key| theirs.keys.contains(key))
                    && own.sum == theirs.sum
                    // Until it has succeeded, a call is not in its own total either.
                    && (!own.succeeded || theirs.succeeded)
                    && type_of(&self.reading) == type_of(&other.reading)
            }
            _ => false,
        };
        measures_more
            && self.counted.is_superset(&other.counted)
            && (self.callers.is_none() || self.callers == other.callers)
    }
}

fn type_of(reading: &Term) -> Option<SmolStr> {
    reading.variables().first().map(|variable| variable.cedar_type.clone())
}

fn meters<'a>(side: &'a Side<'a>, other: &Side<'_>) -> BTreeMap<&'a SmolStr, Meter<'a>> {
    let policies = &side.snapshot.policies;
    let enforced = || policies.rules().iter().filter(|rule| !rule.annotations.shadow);
    let budgets = BTreeMap::from_iter(policies.budgets().map(|budget| (&budget.id, budget)));
    let borrowed = BTreeSet::from_iter(enforced().flat_map(|rule| {
        rule.meters_read("spent").chain(rule.meters_read("over_rate")).filter(|id| **id != rule.id)
    }));
    let mut all = BTreeMap::from_iter(enforced().filter_map(|rule| {
        let (reading, per, has_own_scope) = match (rule.annotations.rate, budgets.get(&rule.id)) {
            (Some(rate), _) => (Fact::OverRate(rule.id.clone()).of_type("Bool"), rate.per, true),
            (None, budget) => (budget?.reading(), budget?.spec.per, budget?.spec.counts.is_empty()),
        };
        // A count for each principal that only its own policy reads is seen by nobody outside that policy's scope.
        let matters =
            has_own_scope && !rule.principal.is_open() && (!per.principal || borrowed.contains(&rule.id));
        let callers = matters.then(|| rule.policy.principal_constraint().to_string());
        Some((&rule.id, Meter { rule, reading, counted: BTreeSet::new(), callers }))
    }));
    let shared = side.callables.all.iter().filter(|callable| other.callables.get(&callable.name).is_some());
    for callable in shared.chain(&side.callables.unknown) {
        for id in counting(side, callable) {
            all.entry(id).and_modify(|meter| _ = meter.counted.insert(&callable.name));
        }
    }
    all
}

/// The meters that an attempt at the callable can add to.
pub fn counting<'a>(side: &'a Side<'a>, callable: &'a Callable<'a>) -> impl Iterator<Item = &'a SmolStr> {
    let counts_its_scope = |rule: &&Rule| {
        rule.annotations.rate.is_some()
            || (callable.target.is_call()
                && rule.annotations.budget.as_ref().is_some_and(|spec| spec.counts.is_empty()))
    };
    side.snapshot
        .policies
        .rules_on(callable.target)
        .filter(counts_its_scope)
        .map(|rule| &rule.id)
        .chain(&callable.target.counted_by)
}

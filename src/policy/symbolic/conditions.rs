//! All that `Slice::rule` asks of a call, as terms.

use std::collections::BTreeMap;
use std::sync::Arc;

use cedar_policy_core::ast::{EntityUID, EntityUIDEntry, Request};
use cedar_policy_core::entities::Entities;
use cedar_policy_core::evaluator::Evaluator;
use cedar_policy_core::extensions::Extensions;
use foldhash::HashMap;
use smol_str::SmolStr;

use super::reduce::Reducer;
use super::{Fact, Path, Someone, Term};
use crate::catalog::{Fields, Shape};
use crate::meter::UNIT;
use crate::policy::budgets::{Budget, MAX_TOTAL, locate};
use crate::policy::reads::Reads;
use crate::policy::{Policies, Rule, Slice, Subject, Target};

const UNKNOWN: EntityUIDEntry = EntityUIDEntry::Unknown { ty: None, loc: None };
const MAX_REMEMBERED: usize = 500_000;

#[derive(Clone)]
pub enum Who<'a> {
    Known(Arc<Subject>),
    Someone(&'a Someone),
}

/// Remembers what does not depend on both the principal and the target. It is fastest when asked
/// about one principal after another.
pub struct Residuals<'a> {
    policies: &'a Policies,
    /// By the addresses of the rule and, if that matters, the target.
    of_anyone: HashMap<(usize, usize), Term>,
    of_last: HashMap<(usize, usize), Term>,
    last: Option<Who<'a>>,
}

pub struct Conditions<'a> {
    pub target: &'a Target,
    pub permits: Vec<Clause<'a>>,
    /// One that closes the tool, since it no longer validates, always holds.
    pub forbids: Vec<Clause<'a>>,
    /// The `@shadow` policies and the invariants, which decide nothing.
    pub shadows: Vec<Clause<'a>>,
    pub budgets: Vec<Metered<'a>>,
}

pub struct Clause<'a> {
    pub rule: &'a Rule,
    /// Whether the principal is in its scope.
    pub scope: Term,
    /// The scope, and then the condition.
    pub holds: Term,
}

/// An enforced budget that the call reads or adds to.
pub struct Metered<'a> {
    pub budget: &'a Budget,
    /// What it needs of the arguments.
    pub needs: Term,
    pub is_charged: Term,
    /// The argument that it sums.
    pub amount: Option<Term>,
}

impl<'a> Residuals<'a> {
    pub fn new(policies: &'a Policies) -> Residuals<'a> {
        Residuals { policies, of_anyone: HashMap::default(), of_last: HashMap::default(), last: None }
    }

    pub fn conditions(&mut self, who: &Who<'a>, target: &'a Target, endpoints: &[SmolStr]) -> Conditions<'a> {
        if !self.last.as_ref().is_some_and(|last| last.is(who)) || self.of_anyone.len() > MAX_REMEMBERED {
            self.of_last.clear();
            if self.of_anyone.len() > MAX_REMEMBERED {
                self.of_anyone.clear();
            }
            self.last = Some(who.clone());
        }
        let (slice, principal, someone) = match who {
            Who::Known(subject) => {
                (self.policies.slice_of(Arc::clone(subject), target), known(&subject.uid), None)
            }
            Who::Someone(someone) => (self.policies.slice_of_anyone(target), UNKNOWN, Some(*someone)),
        };
        let entities = slice.entities(&[&*slice.rules, &slice.shadows].concat());
        let evaluator = Evaluator::new(request(principal, target), &entities, Extensions::all_available());
        let reducer = Reducer {
            policies: self.policies,
            target,
            endpoints,
            someone,
            evaluator: &evaluator,
            entities: &entities,
        };
        let scope_of = |rule: &Rule| match someone {
            Some(_) if !rule.principal.is_open() => {
                reducer.reduce(&rule.policy.principal_constraint().as_expr())
            }
            _ => Term::of(true),
        };
        let mut clause = |rule: &&'a Rule| {
            let scope = Some(scope_of(rule)).filter(|scope| !scope.is(false))?;
            Some(Clause { rule, holds: Term::all([scope.clone(), self.condition(rule, &reducer)]), scope })
        };
        let (permits, mut forbids): (Vec<_>, Vec<_>) =
            slice.rules.iter().filter_map(&mut clause).partition(|clause| clause.rule.is_permit());
        let shadows = slice.shadows.iter().filter_map(&mut clause).collect();
        let closing = slice.unvalidated.iter().filter(|rule| !rule.is_permit());
        forbids.extend(closing.map(|rule| Clause { rule, scope: scope_of(rule), holds: scope_of(rule) }));
        let mut conditions = Conditions { target, permits, forbids, shadows, budgets: Vec::new() };
        conditions.budgets = conditions.metered(&slice);
        conditions
    }

    fn condition(&mut self, rule: &Rule, reducer: &Reducer<'_>) -> Term {
        let reduce = || reducer.condition(rule);
        let is_about_target = rule.mentions_action || rule.mentions_resource || rule.attributes.has("args");
        let remembered = match (rule.mentions_principal, is_about_target) {
            _ if rule.attributes.has("endpoint") => return reduce(),
            (true, true) => return reduce(),
            (true, false) => &mut self.of_last,
            (false, _) => &mut self.of_anyone,
        };
        let target = if is_about_target {
            std::ptr::from_ref(reducer.target).addr()
        } else {
            reducer.target.can_wait().into()
        };
        remembered.entry((std::ptr::from_ref(rule).addr(), target)).or_insert_with(reduce).clone()
    }
}

impl Who<'_> {
    fn is(&self, other: &Who<'_>) -> bool {
        match (self, other) {
            (Who::Known(left), Who::Known(right)) => Arc::ptr_eq(left, right),
            (Who::Someone(left), Who::Someone(right)) => std::ptr::eq(*left, *right),
            _ => false,
        }
    }
}

impl<'a> Conditions<'a> {
    /// What must be true apart from a permit, each with the id of the policy that asks for it.
    pub fn demands(&self) -> impl Iterator<Item = (&'a SmolStr, Term)> {
        let forbids = self.forbids.iter().map(|clause| (&clause.rule.id, !clause.holds.clone()));
        let permits = self.permits.iter().map(|clause| (&clause.rule.id, clause.holds.succeeds()));
        let budgets = self.budgets.iter().map(|metered| (&metered.budget.id, metered.needs.clone()));
        forbids.chain(permits).chain(budgets).filter(|(_, demand)| !demand.is(true))
    }

    pub fn permitted(&self) -> Term {
        Term::any(self.permits.iter().map(|clause| clause.holds.clone()))
    }

    /// True exactly if a call whose arguments are valid, and fit their types, is allowed.
    pub fn allowed(&self) -> Term {
        let permitted = self.permitted();
        if permitted.is(false) {
            return permitted;
        }
        Term::all(self.demands().map(|(_, demand)| demand).chain([permitted]))
    }

    /// The arguments that are converted for Cedar, each with the first policy that reads it and whether any does.
    /// A path that ends in an empty name stands for members that the schema does not declare.
    pub fn converted(&self) -> BTreeMap<Path, (&'a SmolStr, Term)> {
        let mut all = BTreeMap::new();
        for Clause { rule, scope, .. } in self.permits.iter().chain(&self.forbids) {
            let mut paths = Vec::new();
            rule.reads
                .of("args")
                .into_iter()
                .for_each(|reads| leaves(reads, self.target.fields(), &[], &mut paths));
            for path in paths {
                let (_, is_read) = all.entry(path).or_insert((&rule.id, Term::of(false)));
                *is_read = Term::any([is_read.clone(), scope.clone()]);
            }
        }
        for Metered { budget, amount, .. } in &self.budgets {
            let Some(Term::Unknown(amount)) = amount else { continue };
            let Fact::Argument(path) = &amount.fact else { continue };
            all.entry(path.clone()).or_insert((&budget.id, Term::of(true)));
        }
        all
    }

    fn metered(&self, slice: &Slice<'a>) -> Vec<Metered<'a>> {
        if !slice.is_metered() {
            return Vec::new();
        }
        let clauses = || self.permits.iter().chain(&self.forbids);
        let charged = slice.rules.iter().map(|rule| &rule.id).chain(&self.target.counted_by);
        let met =
            charged.filter_map(|id| slice.policies.budget(id)).chain(slice.budgets_read_by(&slice.rules));
        let enforced =
            BTreeMap::from_iter(met.filter(|budget| !budget.is_shadow).map(|budget| (&budget.id, budget)));
        let metered = enforced.into_values().map(|budget| {
            let may_be_charged = self.target.is_call() && budget.spec.counts.is_empty();
            let scopes = |is_meant: &dyn Fn(&Rule) -> bool| {
                Term::any(clauses().filter(|clause| is_meant(clause.rule)).map(|clause| clause.scope.clone()))
            };
            let is_counted = Term::of(self.target.counted_by.contains(&budget.id));
            let is_charged = Term::any([is_counted, scopes(&|rule| may_be_charged && rule.id == budget.id)]);
            let is_read = scopes(&|rule| rule.meters_read("spent").any(|id| *id == budget.id));
            let given = |argument| {
                locate(argument, self.target.fields())
                    .map_or(Term::of(false), |(path, _)| self.target.gives(path))
            };
            let summed = budget.spec.sum.as_ref().and_then(|sum| locate(sum, self.target.fields()));
            let amount = summed.map(|(path, shape)| (Fact::Argument(path.to_vec()).shaped(shape), shape));
            let is_in_range = amount.iter().map(|(amount, shape)| match shape {
                Shape::Decimal => Term::decimal(0).at_most(amount.clone()),
                Shape::Long => Term::all([
                    Term::of(0).at_most(amount.clone()),
                    amount.clone().at_most(Term::of((MAX_TOTAL / UNIT).cast_signed())),
                ]),
                _ => Term::of(false),
            });
            let needs = Term::all([
                Term::any([is_charged.clone(), is_read])
                    .implies(Term::all(budget.spec.keys.iter().map(given))),
                is_charged.clone().implies(Term::all(budget.spec.sum.iter().map(given).chain(is_in_range))),
            ]);
            let amount = amount.map(|(amount, _)| amount).filter(|_| !is_charged.is(false));
            Metered { budget, needs, is_charged, amount }
        });
        metered.collect()
    }
}

fn leaves(reads: &Reads, fields: &Fields, above: &[SmolStr], found: &mut Vec<Path>) {
    let undeclared = SmolStr::default();
    let names = if reads.whole {
        Vec::from_iter(fields.keys().chain([&undeclared]))
    } else {
        reads.inner.keys().collect()
    };
    for name in names {
        let path = [above, std::slice::from_ref(name)].concat();
        match (fields.get(name).map(|field| &field.shape), reads.of(name)) {
            (Some(Shape::Record(inner)), Some(reads)) => leaves(reads, inner, &path, found),
            _ => found.push(path),
        }
    }
}

impl Target {
    /// Whether the arguments have a value at this path.
    pub fn gives(&self, path: &[SmolStr]) -> Term {
        Term::all((1..=path.len()).filter_map(|length| path.get(..length)).map(
            |path| match self.field(path) {
                Some(field) if !field.required => Fact::Given(path.to_vec()).of_type("Bool"),
                field => Term::of(field.is_some()),
            },
        ))
    }
}

impl Budget {
    /// Its `context.spent`.
    pub fn reading(&self) -> Term {
        Fact::Spent(self.id.clone()).of_type(if self.is_decimal { "decimal" } else { "Long" })
    }
}

/// For a rule that reads nothing but the context.
pub fn condition_on(policies: &Policies, rule: &Rule, target: &Target) -> Term {
    let entities = Entities::new();
    let evaluator = Evaluator::new(request(UNKNOWN, target), &entities, Extensions::all_available());
    let reducer = Reducer {
        policies,
        target,
        endpoints: &[],
        someone: None,
        evaluator: &evaluator,
        entities: &entities,
    };
    reducer.condition(rule)
}

/// Its context is unknown.
fn request(principal: EntityUIDEntry, target: &Target) -> Request {
    Request::new_unchecked(principal, known(&target.action), known(&target.resource), None)
}

fn known(uid: &Arc<EntityUID>) -> EntityUIDEntry {
    EntityUIDEntry::Known { euid: Arc::clone(uid), loc: None }
}

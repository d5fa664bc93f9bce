//! The decision: Cedar's, except that a policy that errors refuses the call.

use std::sync::Arc;

use cedar_policy_core::ast::{
    Context, EntityUID, EntityUIDEntry, Expr, ExprKind, Literal, PartialValue, Request, UnaryOp, Value,
};
use cedar_policy_core::entities::{Entities, NoEntitiesSchema, TCComputation};
use cedar_policy_core::evaluator::{EvaluationError, Evaluator};
use cedar_policy_core::extensions::Extensions;
use smol_str::SmolStr;

use super::entities::{Subject, Target};
use super::reads::Reads;
use super::rule::Rule;
use super::{Action, Cause, Facts, Given, Policies, context, convert, names, reason};
use crate::identity::Principal;
use crate::json::Json;

/// The policies whose scope holds for one principal and action.
pub struct Slice<'a> {
    pub(super) policies: &'a Policies,
    pub(super) subject: Arc<Subject>,
    pub(super) target: &'a Target,
    pub(super) rules: Vec<&'a Rule>,
    pub(super) shadows: Vec<&'a Rule>,
    pub(super) unvalidated: Vec<&'a Rule>,
}

/// Proof that Cedar allowed a call. Only this file can make one.
#[derive(Debug)]
pub struct Allowed {
    permits: Vec<SmolStr>,
}

/// The causes come sorted.
pub type Verdict = Result<Allowed, Vec<Cause>>;

/// What a policy's condition comes to.
pub enum Holds {
    Yes,
    No,
    /// What is left of it, given the facts that are known.
    If(Expr),
    Error(&'static str),
}

impl Policies {
    /// `None` if the action is not of this configuration.
    pub fn slice(&self, principal: &Principal, action: Action<'_>) -> Option<Slice<'_>> {
        Some(self.slice_of(self.subject(principal), self.targets.get(action)?))
    }

    pub fn slice_of<'a>(&'a self, subject: Arc<Subject>, target: &'a Target) -> Slice<'a> {
        let candidates = self.index.candidates(&subject, target);
        self.sorted(candidates, subject, target, |rule, subject| rule.principal.admits_type_of(&subject.uid))
    }

    /// Every policy on the target, whoever it is about. Nothing may be decided with it.
    pub(super) fn slice_of_anyone<'a>(&'a self, target: &'a Target) -> Slice<'a> {
        let uid = Arc::new(names::AGENT.uid(""));
        let nobody = Arc::new(Subject { number: 0, uid, anchors: Vec::new(), entities: Vec::new() });
        self.sorted(self.index.rules_on(target), nobody, target, |_, _| true)
    }

    /// The rules whose `action` and `resource` clauses hold for the target.
    pub fn rules_on<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Rule> {
        let candidates = self.index.rules_on(target).into_iter().filter_map(|number| self.rules.get(number));
        candidates.filter(|rule| rule.resource.admits_type_of(&target.resource))
    }

    fn sorted<'a>(
        &'a self,
        candidates: Vec<usize>,
        subject: Arc<Subject>,
        target: &'a Target,
        is_about: impl Fn(&Rule, &Subject) -> bool,
    ) -> Slice<'a> {
        let (rules, shadows, unvalidated) = (Vec::with_capacity(8), Vec::new(), Vec::new());
        let mut slice = Slice { policies: self, subject, target, rules, shadows, unvalidated };
        for (number, rule) in
            candidates.into_iter().filter_map(|number| Some((number, self.rules.get(number)?)))
        {
            match (target.unvalidated.contains(&number), rule.annotations.shadow) {
                _ if !is_about(rule, &slice.subject) || !rule.resource.admits_type_of(&target.resource) => {}
                (false, false) => slice.rules.push(rule),
                (false, true) => slice.shadows.push(rule),
                (true, false) => slice.unvalidated.push(rule),
                (true, true) => {}
            }
        }
        slice
    }
}

impl Slice<'_> {
    /// `arguments` is `Err` if the attempt is already known to fail. The policies still run, with
    /// the arguments unknown, since a cause of theirs may rank higher.
    pub fn decide(&self, facts: &Facts<'_>, arguments: Result<&Json, &Cause>) -> Verdict {
        let converted =
            arguments.map_err(Cause::clone).and_then(|arguments| self.convert(&self.rules, arguments));
        let (args, fault) = converted.map_or_else(|fault| (None, Some(fault)), |args| (args, None));
        let mut findings = self.find(facts, args);
        findings.causes.extend(fault);
        if findings.causes.is_empty() && !findings.undecided {
            return Ok(Allowed { permits: findings.permits });
        }
        if findings.causes.is_empty() {
            findings.causes.push(Cause::new(reason::POLICY_ERROR, None));
        }
        findings.causes.sort_by_key(|cause| cause.rank);
        Err(findings.causes)
    }

    /// Whether some call could be allowed, with these arguments if they are given. It may say yes
    /// wrongly, but never no.
    pub fn could_allow(&self, given: Given<'_>, arguments: Option<&Json>) -> bool {
        let args = arguments.map_or(Ok(None), |arguments| self.convert(&self.rules, arguments));
        args.is_ok_and(|args| self.find(&given.into(), args).causes.is_empty())
    }

    /// The cause that the caller is told. Someone who could never use a tool that `can_be_hidden` learns nothing of its schema.
    pub fn told(&self, causes: &[Cause], given: Given<'_>, can_be_hidden: bool) -> Cause {
        let is_hidden = || can_be_hidden && !self.could_allow(given, None);
        let told = causes.iter().find(|cause| !cause.reveals_schema() || !is_hidden());
        told.cloned().unwrap_or_else(|| Cause::new(reason::FORBIDDEN, None))
    }

    /// The arguments that these rules read, if they read any.
    pub(super) fn convert(&self, rules: &[&Rule], arguments: &Json) -> Result<Option<Value>, Cause> {
        let reads: Vec<&Reads> = rules.iter().filter_map(|rule| rule.arguments_read.as_deref()).collect();
        let converted =
            (!reads.is_empty()).then(|| convert::record(arguments, self.target.fields(), &reads)).transpose();
        converted.map_err(|unfit| Cause::invalid_arguments(&unfit.to_string()))
    }

    fn find(&self, facts: &Facts<'_>, args: Option<Value>) -> Findings {
        let mut findings = Findings::default();
        let mut may_permit = false;
        self.evaluate(&self.rules, facts, args, |rule, holds| {
            findings.undecided |= matches!(holds, Holds::If(_));
            if let Holds::Error(error) = holds {
                findings
                    .causes
                    .push(Cause { error: Some(error), ..Cause::of(&rule.id, reason::POLICY_ERROR) });
            }
            may_permit |= rule.is_permit() && holds.truth() != Some(false);
            match holds.truth() {
                Some(true) if rule.is_permit() => findings.permits.push(rule.id.clone()),
                Some(true) => findings.causes.push(Cause::forbidden_by(rule)),
                Some(false) | None => {}
            }
        });
        let closing = self.unvalidated.iter().filter(|rule| !rule.is_permit());
        findings.causes.extend(closing.map(|rule| Cause::of(&rule.id, reason::POLICY_UNVALIDATED)));
        if !may_permit {
            findings.causes.push(Cause::no_permit(&self.rules));
        }
        findings
    }

    /// The slice has settled each rule's scope, which leaves its condition.
    pub(super) fn evaluate<'r>(
        &self,
        rules: &[&'r Rule],
        facts: &Facts<'_>,
        args: Option<Value>,
        mut each: impl FnMut(&'r Rule, Holds),
    ) {
        self.with_evaluator(rules, context::build(self.policies, rules, facts, args), |evaluator| {
            for rule in rules {
                let condition = rule.condition.as_deref();
                each(
                    rule,
                    condition.map_or(Holds::Yes, |condition| {
                        evaluator.partial_interpret(condition, rule.policy.env()).into()
                    }),
                );
            }
        });
    }

    pub(super) fn with_evaluator<T>(
        &self,
        rules: &[&Rule],
        context: Context,
        run: impl FnOnce(&Evaluator<'_>) -> T,
    ) -> T {
        let known = |uid: &Arc<EntityUID>| EntityUIDEntry::Known { euid: Arc::clone(uid), loc: None };
        let (principal, action, resource) =
            (known(&self.subject.uid), known(&self.target.action), known(&self.target.resource));
        let request = Request::new_unchecked(principal, action, resource, Some(context));
        run(&Evaluator::new(request, &self.entities(rules), Extensions::all_available()))
    }

    /// All that these policies can reach. The caller's own come first, since a token may add to the roster's.
    pub(super) fn entities(&self, rules: &[&Rule]) -> Entities {
        let action =
            self.target.action_entity.iter().filter(|_| rules.iter().any(|rule| rule.mentions_action));
        let own = self.subject.entities.iter().chain(&self.target.resource_entity).chain(action);
        let mut seen = foldhash::HashSet::default();
        let has_named = rules.iter().any(|rule| !rule.named.is_empty());
        let all = own
            .chain(rules.iter().flat_map(|rule| &rule.named))
            .filter(|entity| !has_named || seen.insert(entity.uid()));
        let (no_schema, extensions) = (None::<&NoEntitiesSchema>, Extensions::all_available());
        // It fails only on two entities with one uid. Without entities, every permit that reads one errors.
        Entities::new()
            .add_entities(all.cloned(), no_schema, TCComputation::AssumeAlreadyComputed, extensions)
            .unwrap_or_default()
    }
}

#[derive(Default)]
struct Findings {
    permits: Vec<SmolStr>,
    causes: Vec<Cause>,
    /// Some policy needed a fact that was unknown.
    undecided: bool,
}

impl Allowed {
    /// The ids of the permits that held.
    pub fn into_permits(self) -> Vec<SmolStr> {
        self.permits
    }
}

impl Holds {
    /// `None` if it depends on what is unknown.
    pub fn truth(&self) -> Option<bool> {
        match self {
            Holds::Yes => Some(true),
            Holds::No | Holds::Error(_) => Some(false),
            Holds::If(residual) => truth(residual),
        }
    }
}

impl From<Result<PartialValue, EvaluationError>> for Holds {
    fn from(evaluated: Result<PartialValue, EvaluationError>) -> Holds {
        match evaluated {
            Ok(PartialValue::Value(value)) if value == Value::from(true) => Holds::Yes,
            Ok(PartialValue::Value(_)) => Holds::No,
            Ok(PartialValue::Residual(residual)) => Holds::If(residual),
            Err(error) => Holds::Error(kind_of(&error)),
        }
    }
}

/// What a residual comes to whenever it does not error. Cedar leaves `unknown && false` unreduced
/// because the unknown part might error, but here an error refuses the call anyway.
fn truth(residual: &Expr) -> Option<bool> {
    let either = |left: Option<bool>, right: Option<bool>, decisive: bool| match (left, right) {
        _ if left == Some(decisive) || right == Some(decisive) => Some(decisive),
        (Some(_), Some(_)) => Some(!decisive),
        _ => None,
    };
    match residual.expr_kind() {
        ExprKind::Lit(Literal::Bool(value)) => Some(*value),
        ExprKind::And { left, right } => either(truth(left), truth(right), false),
        ExprKind::Or { left, right } => either(truth(left), truth(right), true),
        ExprKind::UnaryApp { op: UnaryOp::Not, arg } => truth(arg).map(|value| !value),
        ExprKind::If { test_expr, then_expr, else_expr } => match truth(test_expr) {
            Some(test) => truth(if test { then_expr } else { else_expr }),
            None => truth(then_expr).filter(|value| truth(else_expr) == Some(*value)),
        },
        _ => None,
    }
}

fn kind_of(error: &EvaluationError) -> &'static str {
    match error {
        EvaluationError::IntegerOverflow(_) => "integer overflow",
        EvaluationError::EntityDoesNotExist(_) => "an entity does not exist",
        EvaluationError::EntityAttrDoesNotExist(_) | EvaluationError::RecordAttrDoesNotExist(_) => {
            "a missing attribute"
        }
        EvaluationError::FailedExtensionFunctionExecution(_) => "an extension function failed",
        EvaluationError::RecursionLimit(_) => "the recursion limit was reached",
        _ => "a type error",
    }
}

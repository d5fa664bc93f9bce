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
use super::{Action, Facts, Given, Policies, context, convert, reason};
use crate::identity::Principal;
use crate::json::Json;

/// The policies whose scope holds for one principal and action.
pub struct Slice<'a> {
    policies: &'a Policies,
    subject: Arc<Subject>,
    target: &'a Target,
    rules: Vec<&'a Rule>,
    unvalidated: Vec<&'a Rule>,
}

/// Proof that Cedar allowed a call. Only this file can make one.
#[derive(Debug)]
pub struct Allowed {
    permits: Vec<SmolStr>,
}

/// One reason to refuse.
#[derive(Clone, Debug)]
pub struct Cause {
    pub reason: SmolStr,
    pub policy: Option<SmolStr>,
    /// Text for the caller.
    pub message: Option<SmolStr>,
    /// For a policy that errored, the kind of error. Cedar's own text would quote the arguments.
    pub error: Option<&'static str>,
    rank: Rank,
}

/// When several causes apply, the caller is told the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Rate,
    Hidden,
    NoPermit,
    Size,
    Schema,
    Other,
}

impl Policies {
    /// `None` if the action is not of this configuration.
    pub fn slice(&self, principal: &Principal, action: Action<'_>) -> Option<Slice<'_>> {
        let (subject, target) = (self.subject(principal), self.targets.get(action)?);
        let candidates = self.index.candidates(&subject, target);
        let mut slice =
            Slice { policies: self, subject, target, rules: Vec::with_capacity(8), unvalidated: Vec::new() };
        for number in candidates {
            let rule = self.rules.get(number)?;
            if !rule.principal.admits(&slice.subject.uid) || !rule.admits(target) {
                continue;
            }
            if target.unvalidated.contains(&number) { &mut slice.unvalidated } else { &mut slice.rules }
                .push(rule);
        }
        Some(slice)
    }
}

impl<'a> Slice<'a> {
    /// The ids of the `@rate` policies in scope. An attempt takes a token from each.
    pub fn rates(&self) -> impl Iterator<Item = &'a SmolStr> {
        self.rules.iter().filter(|rule| rule.annotations.rate.is_some()).map(|rule| &rule.id)
    }

    /// `arguments` is `Err` if the attempt is already known to fail. The policies still run, with
    /// the arguments unknown, since a cause of theirs may rank higher. The causes come sorted.
    pub fn decide(&self, facts: &Facts<'_>, arguments: Result<&Json, Cause>) -> Result<Allowed, Vec<Cause>> {
        let (args, fault) = match arguments.and_then(|arguments| self.convert(arguments)) {
            Ok(args) => (args, None),
            Err(fault) => (None, Some(fault)),
        };
        let context = context::build(&self.policies.rules, &self.rules, facts.given, Some(facts), args);
        let mut findings = self.evaluate(context);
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
        let Ok(args) = arguments.map_or(Ok(None), |arguments| self.convert(arguments)) else { return false };
        self.evaluate(context::build(&self.policies.rules, &self.rules, given, None, args)).causes.is_empty()
    }

    fn convert(&self, arguments: &Json) -> Result<Option<Value>, Cause> {
        let reads: Vec<&Reads> = self.rules.iter().filter_map(|rule| rule.reads.of("args")).collect();
        let converted =
            (!reads.is_empty()).then(|| convert::record(arguments, self.target.fields(), &reads)).transpose();
        converted.map_err(|unfit| Cause::invalid_arguments(&unfit.to_string()))
    }

    fn evaluate(&self, context: Context) -> Findings {
        let known = |uid: &Arc<EntityUID>| EntityUIDEntry::Known { euid: Arc::clone(uid), loc: None };
        let (principal, action, resource) =
            (known(&self.subject.uid), known(&self.target.action), known(&self.target.resource));
        let request = Request::new_unchecked(principal, action, resource, Some(context));
        let entities = self.entities();
        let evaluator = Evaluator::new(request, &entities, Extensions::all_available());

        let mut findings = Findings::default();
        let mut may_permit = false;
        for rule in &self.rules {
            // The slice has settled the scope, which leaves the condition.
            let condition = rule.policy.non_scope_constraints();
            let value = condition.map(|condition| evaluator.partial_interpret(condition, rule.policy.env()));
            let holds = match value {
                None => Some(true),
                Some(Ok(PartialValue::Value(value))) if value == Value::from(true) => Some(true),
                Some(Ok(PartialValue::Value(_))) => Some(false),
                Some(Ok(PartialValue::Residual(residual))) => {
                    findings.undecided = true;
                    truth(&residual)
                }
                Some(Err(error)) => {
                    findings.causes.push(Cause {
                        error: Some(kind_of(&error)),
                        ..Cause::of(rule, reason::POLICY_ERROR)
                    });
                    Some(false)
                }
            };
            may_permit |= rule.is_permit() && holds != Some(false);
            match holds {
                Some(true) if rule.is_permit() => findings.permits.push(rule.id.clone()),
                Some(true) => findings.causes.push(Cause::forbidden_by(rule)),
                Some(false) | None => {}
            }
        }
        let closing = self.unvalidated.iter().filter(|rule| !rule.is_permit());
        findings.causes.extend(closing.map(|rule| Cause::of(rule, reason::POLICY_UNVALIDATED)));
        if !may_permit {
            findings.causes.push(self.no_permit());
        }
        findings
    }

    /// All that these policies can reach. The caller's own come first, since a token may add to the roster's.
    fn entities(&self) -> Entities {
        let action =
            self.target.action_entity.iter().filter(|_| self.rules.iter().any(|rule| rule.mentions_action));
        let own = self.subject.entities.iter().chain(&self.target.resource_entity).chain(action);
        let mut seen = foldhash::HashSet::default();
        let has_named = self.rules.iter().any(|rule| !rule.named.is_empty());
        let all = own
            .chain(self.rules.iter().flat_map(|rule| &rule.named))
            .filter(|entity| !has_named || seen.insert(entity.uid()));
        let (no_schema, extensions) = (None::<&NoEntitiesSchema>, Extensions::all_available());
        // It fails only on two entities with one uid. Without entities, every permit that reads one errors.
        Entities::new()
            .add_entities(all.cloned(), no_schema, TCComputation::AssumeAlreadyComputed, extensions)
            .unwrap_or_default()
    }

    /// The reason is that of the first permit in scope that has one: normally a standard one.
    fn no_permit(&self) -> Cause {
        let nearest = self.rules.iter().find(|rule| rule.is_permit() && rule.annotations.reason.is_some());
        let reason = nearest.and_then(|rule| rule.annotations.reason.as_deref()).unwrap_or(reason::NO_PERMIT);
        let cause = Cause::new(reason, nearest.and_then(|rule| rule.annotations.message.as_deref()));
        Cause { policy: nearest.map(|rule| rule.id.clone()), rank: cause.rank.min(Rank::NoPermit), ..cause }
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

impl Cause {
    pub fn new(reason: &str, message: Option<&str>) -> Cause {
        let rank = match reason {
            reason::RATE_LIMITED => Rank::Rate,
            reason::UNKNOWN_TOOL | reason::MISSING_CAPABILITY | reason::MALFORMED_REQUEST => Rank::Hidden,
            reason::NO_BINDING => Rank::NoPermit,
            reason::TOO_LARGE => Rank::Size,
            reason::INVALID_ARGUMENTS | reason::HEADER_MISMATCH | reason::INVALID_STATE => Rank::Schema,
            _ => Rank::Other,
        };
        Cause { reason: reason.into(), policy: None, message: message.map(SmolStr::new), error: None, rank }
    }

    pub fn invalid_arguments(fault: &str) -> Cause {
        Cause::new(reason::INVALID_ARGUMENTS, Some(fault))
    }

    /// A caller who could never use the tool must not be told such a cause.
    pub fn reveals_schema(&self) -> bool {
        self.rank == Rank::Schema
    }

    pub fn is_over_rate(&self) -> bool {
        self.rank == Rank::Rate
    }

    fn of(rule: &Rule, reason: &str) -> Cause {
        Cause { policy: Some(rule.id.clone()), ..Cause::new(reason, None) }
    }

    fn forbidden_by(rule: &Rule) -> Cause {
        let is_rate = rule.annotations.rate.is_some();
        let default = if is_rate { reason::RATE_LIMITED } else { reason::FORBIDDEN };
        let cause = Cause::of(rule, rule.annotations.reason.as_deref().unwrap_or(default));
        Cause {
            message: rule.annotations.message.clone(),
            rank: if is_rate { Rank::Rate } else { cause.rank },
            ..cause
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

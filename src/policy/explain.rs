//! What each policy in scope made of a call, and the values that it read.

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, PartialValue, SlotEnv, UnaryOp};
use cedar_policy_core::evaluator::Evaluator;
use serde::Serialize;
use smol_str::SmolStr;

use super::decide::Holds;
use super::reads::operands;
use super::symbolic::json_of;
use super::{Facts, Rule, Slice, context};
use crate::json::Json;

/// Where a policy is written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Citation {
    pub id: SmolStr,
    pub effect: &'static str,
    pub file: String,
    pub line: usize,
}

#[derive(Serialize)]
pub struct Evaluation {
    #[serde(flatten)]
    pub policy: Citation,
    pub outcome: Outcome,
    /// A `@shadow` policy decides nothing.
    pub shadow: bool,
    pub values: Vec<ValueRead>,
    /// The parts of its condition that are false, as they are written.
    pub failed: Vec<String>,
    pub error: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Holds,
    DoesNotHold,
    Errors,
    /// It needs a fact that is not known, such as arguments that were refused.
    Unknown,
    /// It no longer validates against this tool.
    Unvalidated,
    /// It is about this tool, but other principals.
    OutOfScope,
}

#[derive(PartialEq, Serialize)]
pub struct ValueRead {
    pub name: String,
    /// Null if it is absent.
    pub value: Json,
}

impl Rule {
    pub fn citation(&self) -> Citation {
        Citation {
            id: self.id.clone(),
            effect: if self.is_permit() { "permit" } else { "forbid" },
            file: self.file.name.clone(),
            line: self.file.line_of(self.span.start),
        }
    }
}

impl std::fmt::Display for Citation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Citation { id, effect, file, line } = self;
        match id.strip_prefix(file.as_str()) {
            Some(_) => write!(formatter, "{effect} at {file}:{line}"),
            None => write!(formatter, "{effect} `{id}` ({file}:{line})"),
        }
    }
}

impl Slice<'_> {
    /// The policies in scope, in file order.
    pub fn evaluations(&self, facts: &Facts<'_>, arguments: Option<&Json>) -> Vec<Evaluation> {
        let evaluated =
            self.rules.iter().chain(&self.shadows).map(|rule| self.evaluation(rule, facts, arguments));
        let unvalidated = self.unvalidated.iter().map(|rule| Evaluation::new(rule, Outcome::Unvalidated));
        evaluated.chain(unvalidated).collect()
    }

    /// The permits for this action whose scope leaves the principal out.
    pub fn permits_of_others(&self, facts: &Facts<'_>, arguments: Option<&Json>) -> Vec<Evaluation> {
        let all = self.policies.slice_of_anyone(self.target).rules.into_iter();
        let others =
            all.filter(|rule| rule.is_permit() && !self.rules.iter().any(|own| std::ptr::eq(*own, *rule)));
        let evaluations = others.map(|rule| {
            let mut evaluation =
                Evaluation { outcome: Outcome::OutOfScope, ..self.evaluation(rule, facts, arguments) };
            evaluation.failed.insert(0, rule.policy.principal_constraint().to_string());
            evaluation
        });
        evaluations.collect()
    }

    fn evaluation(&self, rule: &Rule, facts: &Facts<'_>, arguments: Option<&Json>) -> Evaluation {
        let Some(condition) = rule.policy.non_scope_constraints() else {
            return Evaluation::new(rule, Outcome::Holds);
        };
        let args = arguments.and_then(|arguments| self.convert(&[rule], arguments).ok()).flatten();
        self.with_evaluator(&[rule], context::build(self.policies, &[rule], facts, args), |evaluator| {
            let holds = |expr: &Expr| Holds::from(evaluator.partial_interpret(expr, &SlotEnv::new()));
            let (outcome, error) = match holds(condition) {
                Holds::Error(error) => (Outcome::Errors, Some(error)),
                other => match other.truth() {
                    Some(true) => (Outcome::Holds, None),
                    Some(false) => (Outcome::DoesNotHold, None),
                    None => (Outcome::Unknown, None),
                },
            };
            let mut values = Vec::new();
            read_values(condition, evaluator, &mut values);
            let failed = conjuncts(condition).into_iter().filter(|part| matches!(holds(part), Holds::No));
            Evaluation {
                values,
                error,
                failed: failed.map(written).collect(),
                ..Evaluation::new(rule, outcome)
            }
        })
    }
}

impl Evaluation {
    fn new(rule: &Rule, outcome: Outcome) -> Evaluation {
        let (policy, shadow) = (rule.citation(), rule.annotations.shadow);
        Evaluation { policy, outcome, shadow, values: Vec::new(), failed: Vec::new(), error: None }
    }
}

fn conjuncts(expr: &Expr) -> Vec<&Expr> {
    match expr.expr_kind() {
        ExprKind::And { left, right } => [conjuncts(left), conjuncts(right)].concat(),
        _ => vec![expr],
    }
}

/// On one line. Cedar would print `a > b` as `!(a <= b)`.
fn written(expr: &Expr) -> String {
    let Some(text) = expr.source_loc().and_then(|loc| loc.snippet()) else { return expr.to_string() };
    let text = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.starts_with("//"))).join(" ");
    // The negation that `unless` stands for has the position of what it negates.
    match expr.expr_kind() {
        ExprKind::UnaryApp { op: UnaryOp::Not, arg }
            if arg.source_loc() == expr.source_loc()
                && !text.contains(['>', '!'])
                && !text.starts_with("unless") =>
        {
            format!("!({text})")
        }
        _ => text,
    }
}

fn read_values(expr: &Expr, evaluator: &Evaluator<'_>, values: &mut Vec<ValueRead>) {
    let value_of = |expr: &Expr| match evaluator.partial_interpret(expr, &SlotEnv::new()) {
        Ok(PartialValue::Value(value)) => Some(json_of(&value)),
        Ok(PartialValue::Residual(_)) => None,
        Err(_) => Some(Json::Null),
    };
    let read = match expr.expr_kind() {
        ExprKind::HasAttr { expr: base, attr } if let Some(path) = path_of(base) => {
            Some(format!("{path}.{attr}")).zip(value_of(&Expr::get_attr((**base).clone(), attr.clone())))
        }
        ExprKind::BinaryApp { op: op @ BinaryOp::GetTag, arg1, arg2 } if let Some(path) = path_of(arg1) => {
            read_values(arg2, evaluator, values);
            value_of(arg2).map(|key| format!("{path}.{op}({key})")).zip(value_of(expr))
        }
        ExprKind::GetAttr { attr, .. } if attr == "apps" => None,
        _ if let Some(path) = path_of(expr) => Some(path).zip(value_of(expr)),
        _ => return operands(expr).into_iter().for_each(|operand| read_values(operand, evaluator, values)),
    };
    let read = read.map(|(name, value)| ValueRead { name, value });
    let unseen = read.filter(|read| !values.contains(read));
    values.extend(unseen);
}

fn path_of(expr: &Expr) -> Option<String> {
    match expr.expr_kind() {
        ExprKind::Var(variable) => Some(variable.to_string()),
        ExprKind::GetAttr { expr: base, attr } => Some(format!("{}.{attr}", path_of(base)?)),
        _ => None,
    }
}

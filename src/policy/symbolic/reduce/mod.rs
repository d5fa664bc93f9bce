//! Reduces an expression to a [`Term`]. Cedar's own evaluator settles each part that it can.

mod context;
mod person;

use cedar_policy_core::ast::{
    BinaryOp, Expr, ExprKind, Literal, PartialValue, SlotEnv, UnaryOp, Value, ValueKind, Var,
};
use cedar_policy_core::entities::{Dereference, Entities};
use cedar_policy_core::evaluator::Evaluator;
use smol_str::SmolStr;

use super::someone::{Person, Someone};
use super::term::{Operator, Path, Term};
use crate::policy::reads::operands;
use crate::policy::{Policies, Rule, Target};

/// Beyond this many, the branches of a choice stay one term, so that sums of choices do not multiply.
const MAX_BRANCHES: usize = 8;

pub(super) struct Reducer<'a> {
    pub policies: &'a Policies,
    pub target: &'a Target,
    /// Those on which the call may arrive.
    pub endpoints: &'a [SmolStr],
    pub someone: Option<&'a Someone>,
    pub evaluator: &'a Evaluator<'a>,
    pub entities: &'a Entities,
}

/// A value, or something that is only ever looked into.
#[derive(Clone)]
enum Part<'a> {
    Term(Term),
    /// An operator is applied to each branch, which is how entities drop out.
    Choice(Term, Box<[Part<'a>; 2]>),
    Context(Path),
    Person(&'a Person),
    /// One of a person's sets, by its attribute.
    Grants(&'a Person, SmolStr),
    Apps(&'a Person),
}

impl<'a> Reducer<'a> {
    pub fn condition(&self, rule: &Rule) -> Term {
        rule.policy.non_scope_constraints().map_or(Term::of(true), |expr| self.reduce(expr))
    }

    pub fn reduce(&self, expr: &Expr) -> Term {
        self.term(self.part(expr), expr)
    }

    fn part(&self, expr: &Expr) -> Part<'a> {
        if let Some(settled) = self.evaluate(expr) {
            return Part::Term(settled);
        }
        let reduced = || operands(expr).into_iter().map(|operand| self.reduce(operand));
        match (expr.expr_kind(), self.someone) {
            (ExprKind::Var(Var::Principal), Some(someone)) => Part::Person(&someone.caller),
            (ExprKind::Var(Var::Context), _) => Part::Context(Path::new()),
            (ExprKind::And { .. }, _) => Part::Term(Term::all(reduced())),
            (ExprKind::Or { .. }, _) => Part::Term(Term::any(reduced())),
            (ExprKind::UnaryApp { op: UnaryOp::Not, arg }, _) => Part::Term(!self.reduce(arg)),
            (ExprKind::If { test_expr, then_expr, else_expr }, _) => {
                choice(self.reduce(test_expr), self.part(then_expr), self.part(else_expr))
            }
            (ExprKind::ExtHasAttr { expr: base, attrs }, _) => {
                let mut base = (**base).clone();
                Part::Term(Term::all(attrs.iter().map(|name| {
                    let has = self.reduce(&Expr::has_attr(base.clone(), name.clone()));
                    base = Expr::get_attr(base.clone(), name.clone());
                    has
                })))
            }
            _ => self.apply(expr, operands(expr).into_iter().map(|operand| self.part(operand)).collect()),
        }
    }

    fn evaluate(&self, expr: &Expr) -> Option<Term> {
        match self.evaluator.partial_interpret(expr, &SlotEnv::new()) {
            Ok(PartialValue::Value(value)) => Some(Term::Known(value)),
            Ok(PartialValue::Residual(_)) => None,
            Err(_) => Some(Term::Fails),
        }
    }

    /// For an operator that evaluates all of its operands.
    fn apply(&self, expr: &Expr, mut parts: Vec<Part<'a>>) -> Part<'a> {
        if parts.iter().map(Part::branches).fold(1, usize::saturating_mul) > MAX_BRANCHES {
            parts = parts
                .into_iter()
                .map(|part| if part.is_plain() { Part::Term(self.term(part, expr)) } else { part })
                .collect();
        }
        for (position, part) in parts.iter().enumerate() {
            let Part::Choice(test, branches) = part else { continue };
            let [then, otherwise] = (**branches).clone().map(|branch| {
                let mut parts = parts.clone();
                parts.splice(position..=position, [branch]);
                self.apply(expr, parts)
            });
            return choice(test.clone(), then, otherwise);
        }
        if parts.iter().any(|part| matches!(part, Part::Term(Term::Fails))) {
            return Part::Term(Term::Fails);
        }
        let looked_into = match (expr.expr_kind(), parts.as_slice()) {
            (ExprKind::GetAttr { attr, .. }, [Part::Context(path)]) => {
                Some(self.context_attribute(path, attr))
            }
            (ExprKind::HasAttr { attr, .. }, [Part::Context(path)]) => {
                Some(Part::Term(self.context_has(path, attr)))
            }
            (ExprKind::GetAttr { attr, .. }, [Part::Term(Term::Apply(Operator::Record(names), members))]) => {
                let member = names.iter().zip(members.iter()).find(|(name, _)| *name == attr);
                member
                    .filter(|_| !members.iter().any(Term::can_fail))
                    .map(|(_, member)| Part::Term(member.clone()))
            }
            (kind, parts) => self.of_person(kind, parts),
        };
        looked_into.unwrap_or_else(|| {
            self.of_terms(expr, parts.into_iter().map(|part| self.term(part, expr)).collect())
        })
    }

    fn of_terms(&self, expr: &Expr, terms: Vec<Term>) -> Part<'a> {
        let known = terms
            .iter()
            .map(|term| if let Term::Known(value) = term { Some(value.clone().into()) } else { None });
        if let Some(settled) =
            known.collect::<Option<_>>().and_then(|values| self.evaluate(&with_operands(expr, values)?))
        {
            return Part::Term(settled);
        }
        let operator = match (expr.expr_kind(), terms.as_slice()) {
            (ExprKind::BinaryApp { op, .. }, [left, right]) => {
                return self.binary(*op, left.clone(), right.clone(), expr);
            }
            (ExprKind::UnaryApp { op, .. }, _) => Operator::Unary(*op),
            (ExprKind::ExtensionFunctionApp { fn_name, .. }, _) => {
                Operator::Method(fn_name.to_string().into())
            }
            (ExprKind::Like { pattern, .. }, _) => Operator::Like(pattern.to_string().into()),
            (ExprKind::GetAttr { attr, .. }, _) => Operator::Get(attr.clone()),
            (ExprKind::HasAttr { attr, .. }, _) => Operator::Has(attr.clone()),
            (ExprKind::Set(_), _) => Operator::Set,
            (ExprKind::Record(members), _) => Operator::Record(members.keys().cloned().collect()),
            _ => return Part::Term(unsupported(expr)),
        };
        Part::Term(if terms.iter().any(holds_entities) {
            unsupported(expr)
        } else {
            Term::Apply(operator, terms.into())
        })
    }

    fn binary(&self, operator: BinaryOp, left: Term, right: Term, expr: &Expr) -> Part<'a> {
        let is_empty = |term: &Term| term.is_empty().is(true);
        Part::Term(match operator {
            BinaryOp::HasTag | BinaryOp::GetTag => {
                let Term::Known(Value { value: ValueKind::Lit(Literal::EntityUID(uid)), .. }) = &left else {
                    return Part::Term(unsupported(expr));
                };
                let tags = match self.entities.entity(uid) {
                    Dereference::Data(entity) => Vec::from_iter(entity.tags()),
                    _ => Vec::new(),
                };
                if operator == BinaryOp::HasTag {
                    return Part::Term(
                        Term::strings(tags.iter().map(|(name, _)| name.as_str())).contains(right),
                    );
                }
                return tags.into_iter().fold(Part::Term(Term::Fails), |otherwise, (name, role)| {
                    let role = self.reduce(&role.clone().into());
                    choice(right.clone().equals(Term::of(name.clone())), Part::Term(role), otherwise)
                });
            }
            _ if holds_entities(&left) || holds_entities(&right) => unsupported(expr),
            BinaryOp::Contains => left.contains(right),
            BinaryOp::ContainsAll => left.contains_all(right),
            BinaryOp::ContainsAny => left.contains_any(right),
            // Strict Cedar has no way to write the empty set.
            BinaryOp::Eq if is_empty(&left) => right.is_empty(),
            BinaryOp::Eq if is_empty(&right) => left.is_empty(),
            _ => Term::Apply(Operator::Binary(operator), [left, right].into()),
        })
    }

    fn term(&self, part: Part<'a>, expr: &Expr) -> Term {
        match part {
            Part::Term(term) => term,
            Part::Choice(test, branches) => {
                let [then, otherwise] = branches.map(|branch| self.term(branch, expr));
                Term::choose(test, then, otherwise)
            }
            Part::Context(path) => self.whole_argument(&path).unwrap_or_else(|| unsupported(expr)),
            Part::Person(_) | Part::Grants(..) | Part::Apps(_) => unsupported(expr),
        }
    }
}

impl Part<'_> {
    fn branches(&self) -> usize {
        if let Part::Choice(_, branches) = self { branches.iter().map(Part::branches).sum() } else { 1 }
    }

    /// Whether it can be written as one well-typed term.
    fn is_plain(&self) -> bool {
        match self {
            Part::Term(term) => *term != Term::Fails && !holds_entities(term) && !term.is_empty().is(true),
            Part::Choice(_, branches) => branches.iter().all(Part::is_plain),
            _ => false,
        }
    }
}

fn choice<'a>(test: Term, then: Part<'a>, otherwise: Part<'a>) -> Part<'a> {
    match test {
        Term::Fails => Part::Term(test),
        _ if test.is(true) => then,
        _ if test.is(false) => otherwise,
        _ => Part::Choice(test, Box::new([then, otherwise])),
    }
}

fn holds_entities(term: &Term) -> bool {
    matches!(term, Term::Known(value) if !value.all_literal_uids().is_empty())
}

fn unsupported(expr: &Expr) -> Term {
    Term::Unsupported(expr.to_string().into())
}

fn with_operands(expr: &Expr, operands: Vec<Expr>) -> Option<Expr> {
    let mut operands = operands.into_iter();
    Some(match expr.expr_kind() {
        ExprKind::UnaryApp { op, .. } => Expr::unary_app(*op, operands.next()?),
        ExprKind::BinaryApp { op, .. } => Expr::binary_app(*op, operands.next()?, operands.next()?),
        ExprKind::ExtensionFunctionApp { fn_name, .. } => {
            Expr::call_extension_fn(fn_name.clone(), operands.collect())
        }
        ExprKind::GetAttr { attr, .. } => Expr::get_attr(operands.next()?, attr.clone()),
        ExprKind::HasAttr { attr, .. } => Expr::has_attr(operands.next()?, attr.clone()),
        ExprKind::Like { pattern, .. } => Expr::like(operands.next()?, pattern.clone()),
        ExprKind::Is { entity_type, .. } => Expr::is_entity_type(operands.next()?, entity_type.clone()),
        ExprKind::Set(_) => Expr::set(operands),
        ExprKind::Record(members) => Expr::record(members.keys().cloned().zip(operands)).ok()?,
        _ => return None,
    })
}

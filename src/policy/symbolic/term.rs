//! What is left of a Cedar expression once all that is known has been put in. No entity is left in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use cedar_policy_core::ast::{BinaryOp, Literal, Pattern, PatternElem, UnaryOp, Value, ValueKind};
use smol_str::SmolStr;

use crate::catalog::Shape;
use crate::policy::{convert, schema};

/// As in Cedar, `All` and `Any` stop at the first operand that settles them, and an error spreads upwards.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    Known(Value),
    Unknown(Arc<Variable>),
    Fails,
    /// Something that cannot be said without entities. Nothing is proven about it.
    Unsupported(SmolStr),
    All(Vec<Term>),
    Any(Vec<Term>),
    If(Arc<[Term; 3]>),
    Apply(Operator, Arc<[Term]>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operator {
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// An extension's method.
    Method(SmolStr),
    /// The pattern, as it is written between its quotes.
    Like(SmolStr),
    Get(SmolStr),
    Has(SmolStr),
    Set,
    Record(Vec<SmolStr>),
    /// True unless its operand errors.
    Succeeds,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variable {
    pub fact: Fact,
    /// In the syntax of Cedar's schemas.
    pub cedar_type: SmolStr,
}

pub type Path = Vec<SmolStr>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Argument(Path),
    /// Whether an optional argument is there.
    Given(Path),
    /// Whether an argument has a value that Cedar cannot hold.
    Unfit(Path),
    Context(&'static str),
    OverRate(SmolStr),
    Spent(SmolStr),
    /// Of a principal whom the roster need not list.
    Caller(&'static str),
    /// That principal's own role in an app, or 0.
    App(SmolStr),
    /// A test that is not looked into.
    Opaque(SmolStr),
}

impl Fact {
    pub fn of_type(self, cedar_type: &str) -> Term {
        Term::Unknown(Arc::new(Variable { fact: self, cedar_type: cedar_type.into() }))
    }

    pub fn shaped(self, shape: &Shape) -> Term {
        schema::type_of(shape).map_or(Term::Fails, |cedar_type| self.of_type(&cedar_type))
    }
}

impl Term {
    pub fn of(value: impl Into<Value>) -> Term {
        Term::Known(value.into())
    }

    pub fn decimal(ten_thousandths: i64) -> Term {
        convert::decimal(ten_thousandths).map_or(Term::Fails, Term::Known)
    }

    pub fn time(time: jiff::Timestamp) -> Term {
        convert::extension(&convert::DATETIME, format!("{time:.3}")).map_or(Term::Fails, Term::Known)
    }

    pub fn address(address: std::net::IpAddr) -> Term {
        convert::extension(&convert::IP, address.to_string()).map_or(Term::Fails, Term::Known)
    }

    pub fn strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Term {
        Term::Known(Value::set(texts.into_iter().map(Value::from), None))
    }

    pub fn all(terms: impl IntoIterator<Item = Term>) -> Term {
        Term::chain(terms, false)
    }

    pub fn any(terms: impl IntoIterator<Item = Term>) -> Term {
        Term::chain(terms, true)
    }

    fn chain(terms: impl IntoIterator<Item = Term>, settling: bool) -> Term {
        let mut kept: Vec<Term> = Vec::new();
        for term in terms {
            match term {
                _ if term.is(!settling) => {}
                _ if term.is(settling) && !kept.iter().any(Term::can_fail) => return term,
                Term::Fails | Term::Known(_) => {
                    kept.push(term);
                    break;
                }
                Term::All(inner) if !settling => kept.extend(inner),
                Term::Any(inner) if settling => kept.extend(inner),
                _ => kept.push(term),
            }
        }
        match (kept.len(), settling) {
            (0 | 1, _) => kept.pop().unwrap_or(Term::of(!settling)),
            (_, false) => Term::All(kept),
            (_, true) => Term::Any(kept),
        }
    }

    pub fn choose(test: Term, then: Term, otherwise: Term) -> Term {
        match (then.truth(), otherwise.truth()) {
            _ if test == Term::Fails => test,
            _ if test.is(true) || (then == otherwise && !test.can_fail()) => then,
            _ if test.is(false) => otherwise,
            (Some(true), _) => Term::any([test, otherwise]),
            (Some(false), _) => Term::all([!test, otherwise]),
            (_, Some(true)) => Term::any([!test, then]),
            (_, Some(false)) => Term::all([test, then]),
            (None, None) => Term::If(Arc::new([test, then, otherwise])),
        }
    }

    pub fn implies(self, other: Term) -> Term {
        Term::any([!self, other])
    }

    pub fn succeeds(&self) -> Term {
        match self {
            Term::Fails => Term::of(false),
            _ if self.can_fail() => Term::Apply(Operator::Succeeds, [self.clone()].into()),
            _ => Term::of(true),
        }
    }

    pub fn equals(self, other: Term) -> Term {
        match (&self, &other) {
            (Term::Known(left), Term::Known(right)) => Term::of(left == right),
            _ => Term::binary(BinaryOp::Eq, self, other),
        }
    }

    /// For two numbers or two times.
    pub fn at_most(self, other: Term) -> Term {
        let is_decimal = |term: &Term| matches!(term, Term::Unknown(one) if one.cedar_type == "decimal");
        match is_decimal(&self) || is_decimal(&other) {
            true => Term::Apply(Operator::Method("lessThanOrEqual".into()), [self, other].into()),
            false => Term::binary(BinaryOp::LessEq, self, other),
        }
    }

    pub fn contains(self, item: Term) -> Term {
        match (self.items(), &item) {
            (Some(items), Term::Known(item)) => Term::of(items.contains(&item)),
            (Some(items), _) if items.is_empty() => Term::all([item.succeeds(), Term::of(false)]),
            (Some(items), _) if items.len() == 1 => {
                Term::any(items.into_iter().map(|only| item.clone().equals(Term::Known(only.clone()))))
            }
            _ => Term::binary(BinaryOp::Contains, self, item),
        }
    }

    pub fn contains_any(self, other: Term) -> Term {
        match (self.items(), other.items()) {
            (_, Some(items)) if items.len() < 2 || matches!(self, Term::Known(_)) => {
                let each = items.into_iter().map(|item| self.clone().contains(Term::Known(item.clone())));
                Term::all([self.succeeds(), Term::any(each)])
            }
            (Some(_), None) => other.contains_any(self),
            _ => Term::binary(BinaryOp::ContainsAny, self, other),
        }
    }

    pub fn contains_all(self, other: Term) -> Term {
        match (self.items(), other.items()) {
            (_, Some(items)) => {
                let each = items.into_iter().map(|item| self.clone().contains(Term::Known(item.clone())));
                Term::all([self.succeeds()].into_iter().chain(each))
            }
            (Some(items), None) if items.is_empty() => other.is_empty(),
            _ => Term::binary(BinaryOp::ContainsAll, self, other),
        }
    }

    pub fn starts_with(self, prefix: &str) -> Term {
        let pattern =
            Pattern::from_iter(prefix.chars().map(PatternElem::Char).chain([PatternElem::Wildcard]));
        Term::Apply(Operator::Like(pattern.to_string().into()), [self].into())
    }

    pub fn is_empty(&self) -> Term {
        let unknown = || Term::Apply(Operator::Unary(UnaryOp::IsEmpty), [self.clone()].into());
        self.items().map_or_else(unknown, |items| Term::of(items.is_empty()))
    }

    fn binary(operator: BinaryOp, left: Term, right: Term) -> Term {
        Term::Apply(Operator::Binary(operator), [left, right].into())
    }

    pub(super) fn items(&self) -> Option<Vec<&Value>> {
        let Term::Known(Value { value: ValueKind::Set(set), .. }) = self else { return None };
        Some(set.iter().collect())
    }

    pub fn is(&self, wanted: bool) -> bool {
        self.truth() == Some(wanted)
    }

    /// Whether it is plain that it can only be false or an error.
    pub fn cannot_hold(&self) -> bool {
        match self {
            Term::All(all) => all.iter().any(Term::cannot_hold),
            Term::Any(any) => any.iter().all(Term::cannot_hold),
            _ => self.is(false) || *self == Term::Fails,
        }
    }

    fn truth(&self) -> Option<bool> {
        let Term::Known(Value { value: ValueKind::Lit(Literal::Bool(flag)), .. }) = self else { return None };
        Some(*flag)
    }

    /// The conditions that must all hold.
    pub fn conjuncts(&self) -> &[Term] {
        match self {
            Term::All(all) => all,
            _ if self.is(true) => &[],
            _ => std::slice::from_ref(self),
        }
    }

    fn operands(&self) -> &[Term] {
        match self {
            Term::All(all) | Term::Any(all) => all,
            Term::If(parts) => &**parts,
            Term::Apply(_, operands) => operands,
            Term::Known(_) | Term::Unknown(_) | Term::Fails | Term::Unsupported(_) => &[],
        }
    }

    /// Strict validation leaves only arithmetic to go wrong, on numbers or on times.
    pub fn can_fail(&self) -> bool {
        match self {
            Term::Fails | Term::Unsupported(_) => true,
            Term::Apply(Operator::Unary(UnaryOp::Neg), _) => true,
            Term::Apply(Operator::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul), _) => true,
            Term::Apply(Operator::Method(name), _)
                if ["offset", "durationSince", "toDate"].contains(&&**name) =>
            {
                true
            }
            _ => self.operands().iter().any(Term::can_fail),
        }
    }

    pub fn unsupported(&self) -> Option<&str> {
        match self {
            Term::Unsupported(text) => Some(text),
            _ => self.operands().iter().find_map(Term::unsupported),
        }
    }

    pub fn variables(&self) -> BTreeSet<Arc<Variable>> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![self]);
        while let Some(term) = pending.pop() {
            if let Term::Unknown(variable) = term {
                found.insert(Arc::clone(variable));
            }
            pending.extend(term.operands());
        }
        found
    }

    pub fn replaced(&self, replacement: &impl Fn(&Variable) -> Option<Term>) -> Term {
        let operands = self.operands().iter().map(|operand| operand.replaced(replacement));
        match self {
            Term::Unknown(variable) => replacement(variable).unwrap_or_else(|| self.clone()),
            Term::All(_) => Term::all(operands),
            Term::Any(_) => Term::any(operands),
            Term::If(parts) => {
                let [test, then, otherwise] = parts.each_ref().map(|part| part.replaced(replacement));
                Term::choose(test, then, otherwise)
            }
            Term::Apply(Operator::Unary(UnaryOp::Not), _) => !Term::all(operands),
            Term::Apply(operator, _) => Term::Apply(operator.clone(), operands.collect()),
            Term::Known(_) | Term::Fails | Term::Unsupported(_) => self.clone(),
        }
    }
}

impl std::ops::Not for Term {
    type Output = Term;

    fn not(self) -> Term {
        match self {
            Term::Fails => self,
            Term::Known(_) => Term::of(self.is(false)),
            Term::All(all) => Term::any(all.into_iter().map(Term::not)),
            Term::Any(any) => Term::all(any.into_iter().map(Term::not)),
            Term::Apply(Operator::Unary(UnaryOp::Not), operand) => Term::all(operand.iter().cloned()),
            _ => Term::Apply(Operator::Unary(UnaryOp::Not), [self].into()),
        }
    }
}

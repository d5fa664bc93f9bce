//! Terms and values as text: in Cedar's syntax for the solver, and nearly so for people.

use std::fmt;

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, PartialValue, UnaryOp, Value, ValueKind};
use cedar_policy_core::extensions::Extensions;

use super::term::{Fact, Operator, Term, Variable};
use crate::json::{Json, Object};
use crate::policy::convert::{DATETIME, extension};
use crate::policy::names::name;
use crate::policy::schema::quoted;

/// Cedar has no word for an error, so this overflows.
const AN_ERROR: &str = "(9223372036854775807 + 1 == 0)";

/// How tightly an expression binds.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    If,
    Or,
    And,
    Relation,
    Sum,
    Product,
    Prefix,
    Member,
}

/// Without names of its own for the variables, it writes for people.
struct Writer<'a>(Option<&'a dyn Fn(&Variable) -> String>);

impl Term {
    pub fn to_cedar(&self, name_of: &dyn Fn(&Variable) -> String) -> String {
        Writer(Some(name_of)).write(self).0
    }
}

impl fmt::Display for Term {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&Writer(None).write(self).0)
    }
}

impl Writer<'_> {
    fn write(&self, term: &Term) -> (String, Binding) {
        match term {
            Term::Known(value) => (Expr::from(value.clone()).to_string(), Binding::Member),
            Term::Unknown(variable) => match self.0 {
                Some(name_of) => (name_of(variable), Binding::Member),
                None => readable(&variable.fact),
            },
            Term::Fails => (if self.0.is_some() { AN_ERROR } else { "error" }.into(), Binding::Member),
            Term::Unsupported(text) => (text.to_string(), Binding::If),
            Term::All(all) => (self.list(all, Binding::Relation, " && "), Binding::And),
            Term::Any(any) => (self.list(any, Binding::Relation, " || "), Binding::Or),
            Term::If(parts) => {
                let [test, then, otherwise] = parts.each_ref().map(|part| self.within(part, Binding::Or));
                (format!("if {test} then {then} else {otherwise}"), Binding::If)
            }
            Term::Apply(operator, operands) => self.apply(operator, operands),
        }
    }

    fn apply(&self, operator: &Operator, operands: &[Term]) -> (String, Binding) {
        let (first, rest) = operands.split_at_checked(1).unwrap_or_default();
        let subject = || self.list(first, Binding::Member, "");
        let method = |name: &dyn fmt::Display| {
            (format!("{}.{name}({})", subject(), self.list(rest, Binding::If, ", ")), Binding::Member)
        };
        let infix =
            |sign: &dyn fmt::Display, own, inner| (self.list(operands, inner, &format!(" {sign} ")), own);
        match operator {
            Operator::Unary(UnaryOp::Not) => {
                let opposite = |operator| match operator {
                    BinaryOp::Eq => Some(" != "),
                    BinaryOp::Less => Some(" >= "),
                    BinaryOp::LessEq => Some(" > "),
                    _ => None,
                };
                match first {
                    [Term::Apply(Operator::Binary(inner), sides)] if let Some(sign) = opposite(*inner) => {
                        (self.list(sides, Binding::Sum, sign), Binding::Relation)
                    }
                    [Term::Unknown(variable)]
                        if self.0.is_none()
                            && let Fact::Given(path) = &variable.fact =>
                    {
                        (format!("{} is absent", dotted(path)), Binding::Relation)
                    }
                    _ => (format!("!{}", subject()), Binding::Prefix),
                }
            }
            Operator::Unary(UnaryOp::Neg) => (format!("-{}", subject()), Binding::Prefix),
            Operator::Unary(UnaryOp::IsEmpty) => method(&"isEmpty"),
            Operator::Binary(sign @ (BinaryOp::Eq | BinaryOp::Less | BinaryOp::LessEq | BinaryOp::In)) => {
                infix(sign, Binding::Relation, Binding::Sum)
            }
            Operator::Binary(sign @ (BinaryOp::Add | BinaryOp::Sub)) => {
                infix(sign, Binding::Sum, Binding::Product)
            }
            Operator::Binary(sign @ BinaryOp::Mul) => infix(sign, Binding::Product, Binding::Prefix),
            Operator::Binary(name) => method(name),
            Operator::Method(name) => method(name),
            Operator::Like(pattern) => (format!("{} like \"{pattern}\"", subject()), Binding::Relation),
            Operator::Get(name) => (format!("{}[{}]", subject(), quoted(name)), Binding::Member),
            Operator::Has(name) => (format!("{} has {}", subject(), quoted(name)), Binding::Relation),
            Operator::Set => (format!("[{}]", self.list(operands, Binding::If, ", ")), Binding::Member),
            Operator::Record(names) => {
                let members = names.iter().zip(operands);
                let members =
                    members.map(|(name, value)| format!("{}: {}", quoted(name), self.write(value).0));
                (format!("{{{}}}", Vec::from_iter(members).join(", ")), Binding::Member)
            }
            Operator::Succeeds if self.0.is_some() => {
                (format!("![{}].isEmpty()", subject()), Binding::Prefix)
            }
            Operator::Succeeds => (format!("{} does not error", subject()), Binding::Relation),
        }
    }

    fn list(&self, terms: &[Term], least: Binding, separator: &str) -> String {
        Vec::from_iter(terms.iter().map(|term| self.within(term, least))).join(separator)
    }

    fn within(&self, term: &Term, least: Binding) -> String {
        let (text, binding) = self.write(term);
        if binding < least { format!("({text})") } else { text }
    }
}

fn dotted(path: &[smol_str::SmolStr]) -> String {
    path.iter().fold("args".to_owned(), |all, name| format!("{all}.{name}"))
}

fn readable(fact: &Fact) -> (String, Binding) {
    match fact {
        Fact::Argument(path) => (dotted(path), Binding::Member),
        Fact::Given(path) => {
            let (name, parents) = path.split_last().map_or(("", &[][..]), |(name, parents)| (name, parents));
            (format!("{} has {name}", dotted(parents)), Binding::Relation)
        }
        Fact::Unfit(path) => (format!("{} does not fit its type", dotted(path)), Binding::Relation),
        Fact::Context(name) => ((*name).into(), Binding::Member),
        Fact::OverRate(id) => (format!("over_rate.{id}"), Binding::Member),
        Fact::Spent(id) => (format!("spent.{id}"), Binding::Member),
        Fact::Caller(name) => (format!("principal.{name}"), Binding::Member),
        Fact::App(app) => (format!("principal.apps.{app}"), Binding::Member),
        Fact::Opaque(text) => (text.to_string(), Binding::Relation),
    }
}

/// A decimal becomes a number, and any other extension value or entity a string.
pub fn json_of(value: &Value) -> Json {
    match value.value_kind() {
        ValueKind::Lit(Literal::Bool(flag)) => (*flag).into(),
        ValueKind::Lit(Literal::Long(number)) => (*number).into(),
        ValueKind::Lit(Literal::String(text)) => text.clone().into(),
        ValueKind::Lit(Literal::EntityUID(uid)) => uid.to_string().into(),
        ValueKind::Set(items) => items.iter().map(json_of).collect(),
        ValueKind::Record(members) => members
            .iter()
            .fold(Object::default(), |all, (name, member)| all.with(name.clone(), json_of(member)))
            .into(),
        ValueKind::ExtensionValue(_) => {
            time_of(value).or_else(|| constructed_from(value)).unwrap_or_else(|| value.to_string().into())
        }
    }
}

/// A context as one JSON object.
pub fn members_of(context: &cedar_policy::Context) -> Json {
    match PartialValue::from(context.as_ref().clone()) {
        PartialValue::Value(record) => json_of(&record),
        PartialValue::Residual(_) => Json::Null,
    }
}

fn time_of(value: &Value) -> Option<Json> {
    let call = |function, operands: &[Value]| match Extensions::all_available()
        .func(&name(function))
        .ok()?
        .call(operands)
        .ok()?
    {
        PartialValue::Value(value) => Some(value),
        PartialValue::Residual(_) => None,
    };
    let since = call("durationSince", &[value.clone(), extension(&DATETIME, "1970-01-01".into())?])?;
    let millis = json_of(&call("toMilliseconds", &[since])?).as_i64()?;
    Some(jiff::Timestamp::from_millisecond(millis).ok()?.to_string().into())
}

fn constructed_from(value: &Value) -> Option<Json> {
    let ExprKind::ExtensionFunctionApp { fn_name, args } = Expr::from(value.clone()).into_expr_kind() else {
        return None;
    };
    let ExprKind::Lit(Literal::String(text)) = args.first()?.expr_kind() else { return None };
    let number = Json::parse(text.as_bytes()).ok().filter(|_| fn_name == *crate::policy::convert::DECIMAL);
    Some(match number {
        Some(Json::Number(number)) => {
            Json::Number(crate::json::Number::from_ten_thousandths(number.scaled(4)?))
        }
        _ => text.clone().into(),
    })
}

//! Builds the part of Cedar's context that a slice of policies reads.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use cedar_policy_core::ast::{Context, Expr, Unknown, Value};
use jiff::Timestamp;
use smol_str::SmolStr;

use super::convert::{self, DATETIME, IP, extension};
use super::reads::Reads;
use super::rule::Rule;
use super::{Policies, budgets};

pub const ATTRIBUTES: [&str; 10] = [
    "args",
    "args_bytes",
    "endpoint",
    "time",
    "source",
    "auth",
    "over_rate",
    "open_sessions",
    "spent",
    "approved",
];

/// What is known of a call before it is made: enough to decide whether to list a tool.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub endpoint: &'a SmolStr,
    pub auth: &'a str,
}

/// The context apart from the arguments. What is `None` is unknown, and Cedar evaluates as far as it can without it.
#[derive(Clone, Copy, Default)]
pub struct Facts<'a> {
    pub endpoint: Option<&'a SmolStr>,
    pub auth: Option<&'a str>,
    pub args_bytes: Option<usize>,
    pub time: Option<Timestamp>,
    pub source: Option<IpAddr>,
    /// The ids of the `@rate` policies whose bucket was empty.
    pub over_rate: Option<&'a [SmolStr]>,
    pub open_sessions: Option<usize>,
    /// By the id of the `@budget` policy, in ten-thousandths. A budget that is not here is unknown.
    pub spent: &'a [(SmolStr, u64)],
    pub approved: Option<bool>,
}

/// A set of context attributes: bit `n` is `ATTRIBUTES[n]`.
#[derive(Clone, Copy, Default)]
pub struct Attributes(u16);

impl Attributes {
    pub fn read_by(reads: &Reads) -> Attributes {
        let read = ATTRIBUTES.iter().enumerate().filter(|(_, name)| reads.of(name).is_some());
        Attributes(read.map(|(bit, _)| 1 << bit).sum())
    }

    pub fn of<'a>(rules: impl IntoIterator<Item = &'a &'a Rule>) -> Attributes {
        Attributes(rules.into_iter().fold(0, |bits, rule| bits | rule.attributes.0))
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        ATTRIBUTES
            .into_iter()
            .enumerate()
            .filter(move |(bit, _)| self.0 & (1 << bit) != 0)
            .map(|(_, name)| name)
    }

    pub fn has(self, wanted: &str) -> bool {
        self.names().any(|name| name == wanted)
    }
}

impl<'a> From<Given<'a>> for Facts<'a> {
    fn from(given: Given<'a>) -> Facts<'a> {
        Facts { endpoint: Some(given.endpoint), auth: Some(given.auth), ..Facts::default() }
    }
}

pub fn build(policies: &Policies, rules: &[&Rule], facts: &Facts<'_>, mut args: Option<Value>) -> Context {
    let mut known = BTreeMap::new();
    let mut residual = Vec::new();
    for name in Attributes::of(rules).names() {
        let value = match name {
            "args" => args.take(),
            "args_bytes" => facts.args_bytes.and_then(long),
            "endpoint" => facts.endpoint.cloned().map(Value::from),
            "time" => facts.time.and_then(|time| extension(&DATETIME, format!("{time:.3}"))),
            "source" => facts.source.and_then(|source| extension(&IP, source.to_canonical().to_string())),
            "auth" => facts.auth.map(Value::from),
            "over_rate" => facts.over_rate.map(|empty| over_rate(rules, empty)),
            "open_sessions" => facts.open_sessions.and_then(long),
            "approved" => facts.approved.map(Value::from),
            _ => match spent(policies, rules, facts.spent) {
                Ok(all) => Some(all),
                Err(partly) => {
                    residual.push((SmolStr::new_static(name), partly));
                    continue;
                }
            },
        };
        match value {
            Some(value) => drop(known.insert(SmolStr::new_static(name), value)),
            None => residual.push((SmolStr::new_static(name), unknown(name))),
        }
    }
    if residual.is_empty() {
        return Context::Value(Arc::new(known));
    }
    Context::RestrictedResidual(Arc::new(
        known.into_iter().map(|(name, value)| (name, value.into())).chain(residual).collect(),
    ))
}

/// It is named by its path in the context.
fn unknown(path: impl Into<SmolStr>) -> Expr {
    Expr::unknown(Unknown::new_untyped(path))
}

fn long(count: usize) -> Option<Value> {
    i64::try_from(count).ok().map(Value::from)
}

fn over_rate(rules: &[&Rule], empty: &[SmolStr]) -> Value {
    let ids = rules
        .iter()
        .filter(|rule| rule.attributes.has("over_rate"))
        .flat_map(|rule| rule.meters_read("over_rate"));
    Value::record_arc(Arc::new(ids.map(|id| (id.clone(), empty.contains(id).into())).collect()), None)
}

/// `Err` is the same record with unknowns in it.
fn spent(policies: &Policies, rules: &[&Rule], totals: &[(SmolStr, u64)]) -> Result<Value, Expr> {
    let value_of = |id: &SmolStr| {
        let (_, total) = totals.iter().find(|(budget, _)| budget == id)?;
        let total = (*total).min(budgets::MAX_TOTAL).cast_signed();
        match policies.budget(id)?.is_decimal {
            true => convert::decimal(total),
            false => Some(total.unsigned_abs().div_ceil(crate::meter::UNIT).cast_signed().into()),
        }
    };
    let ids = || rules.iter().flat_map(|rule| rule.meters_read("spent"));
    match ids().map(|id| Some((id.clone(), value_of(id)?))).collect() {
        Some(all) => Ok(Value::record_arc(Arc::new(all), None)),
        None => {
            let or_unknown = |id| value_of(id).map_or_else(|| unknown(format!("spent.{id}")), Expr::from);
            Err(Expr::record_arc(Arc::new(ids().map(|id| (id.clone(), or_unknown(id))).collect())))
        }
    }
}

//! Builds the part of Cedar's context that a slice of policies reads.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use cedar_policy_core::ast::{Context, Expr, Unknown, Value};
use jiff::Timestamp;
use smol_str::SmolStr;

use super::convert::{DATETIME, IP, extension};
use super::reads::Reads;
use super::rule::Rule;

const ATTRIBUTES: [&str; 8] =
    ["args", "args_bytes", "endpoint", "time", "source", "auth", "over_rate", "open_sessions"];

/// What is known of a call before it is made: enough to decide whether to list a tool.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub endpoint: &'a SmolStr,
    pub auth: &'static str,
}

/// All that is known of one attempt, apart from its arguments.
pub struct Facts<'a> {
    pub given: Given<'a>,
    pub args_bytes: usize,
    pub time: Timestamp,
    pub source: IpAddr,
    /// The ids of the `@rate` policies whose bucket was empty.
    pub over_rate: &'a [SmolStr],
    pub open_sessions: &'a dyn Fn() -> usize,
}

/// A set of context attributes: bit `n` is `ATTRIBUTES[n]`.
#[derive(Clone, Copy, Default)]
pub struct Attributes(u16);

impl Attributes {
    pub fn read_by(reads: &Reads) -> Attributes {
        let read = ATTRIBUTES.iter().enumerate().filter(|(_, name)| reads.of(name).is_some());
        Attributes(read.map(|(bit, _)| 1 << bit).sum())
    }
}

/// An attribute that has no value here is unknown, and Cedar evaluates as far as it can without it.
pub fn build(
    all: &[Rule],
    slice: &[&Rule],
    given: Given<'_>,
    facts: Option<&Facts<'_>>,
    mut args: Option<Value>,
) -> Context {
    let wanted = slice.iter().fold(0, |bits, rule| bits | rule.attributes.0);
    let mut known = BTreeMap::new();
    let mut unknown = Vec::new();
    for (_, name) in ATTRIBUTES.into_iter().enumerate().filter(|(bit, _)| wanted & (1 << bit) != 0) {
        let value = match (name, facts) {
            ("endpoint", _) => Some(given.endpoint.clone().into()),
            ("auth", _) => Some(given.auth.into()),
            ("args", _) => args.take(),
            ("args_bytes", Some(facts)) => long(facts.args_bytes),
            ("time", Some(facts)) => extension(&DATETIME, format!("{:.3}", facts.time)),
            ("source", Some(facts)) => extension(&IP, facts.source.to_canonical().to_string()),
            ("over_rate", Some(facts)) => Some(over_rate(all, slice, facts.over_rate)),
            ("open_sessions", Some(facts)) => long((facts.open_sessions)()),
            _ => None,
        };
        match value {
            Some(value) => drop(known.insert(SmolStr::new_static(name), value)),
            None => unknown.push((SmolStr::new_static(name), Expr::unknown(Unknown::new_untyped(name)))),
        }
    }
    if unknown.is_empty() {
        return Context::Value(Arc::new(known));
    }
    Context::RestrictedResidual(Arc::new(
        known.into_iter().map(|(name, value)| (name, value.into())).chain(unknown).collect(),
    ))
}

fn long(count: usize) -> Option<Value> {
    i64::try_from(count).ok().map(Value::from)
}

fn over_rate(all: &[Rule], slice: &[&Rule], empty: &[SmolStr]) -> Value {
    let mut flags = BTreeMap::new();
    let mut add = |id: &SmolStr| drop(flags.insert(id.clone(), Value::from(empty.contains(id))));
    for reads in slice.iter().filter_map(|rule| rule.reads.of("over_rate")) {
        match reads.whole {
            true => all.iter().filter(|rule| rule.annotations.rate.is_some()).for_each(|rule| add(&rule.id)),
            false => reads.inner.keys().for_each(&mut add),
        }
    }
    Value::record_arc(Arc::new(flags), None)
}

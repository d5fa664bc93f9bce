//! Turns the arguments that policies read into Cedar values: exactly, or not at all.
//!
//! The schema guides the conversion, so no argument can pose as an entity or an extension value.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use cedar_policy_core::ast::{Name, PartialValue, Value};
use cedar_policy_core::extensions::Extensions;
use smol_str::SmolStr;

use super::names::name;
use super::reads::Reads;
use crate::catalog::{Fields, Shape};
use crate::json::{Json, Number, same_but_for_case};

pub const DECIMAL_FAULT: &str = "must have at most 4 decimal places, and lie within ±922337203685477";

pub static DECIMAL: LazyLock<Name> = LazyLock::new(|| name("decimal"));
pub static DATETIME: LazyLock<Name> = LazyLock::new(|| name("datetime"));
pub static IP: LazyLock<Name> = LazyLock::new(|| name("ip"));

/// An argument that does not fit. The path is innermost first.
pub struct Unfit {
    path: Vec<SmolStr>,
    fault: &'static str,
}

impl std::fmt::Display for Unfit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path: Vec<&str> = self.path.iter().rev().map(SmolStr::as_str).collect();
        write!(
            formatter,
            "`{:.200}` {}",
            if path.is_empty() { "arguments".into() } else { path.join(".") },
            self.fault
        )
    }
}

pub fn record(json: &Json, fields: &Fields, reads: &[&Reads]) -> Result<Value, Unfit> {
    let object = json.as_object().ok_or(unfit("must be an object"))?;
    let within = |name: &SmolStr, mut unfit: Unfit| {
        unfit.path.push(name.clone());
        unfit
    };
    let whole = reads.iter().any(|reads| reads.whole);
    let names: Vec<&SmolStr> = match whole {
        true => fields
            .keys()
            .chain(object.iter().filter(|(_, member)| **member != Json::Null).map(|(name, _)| name))
            .collect(),
        false => reads.iter().flat_map(|reads| reads.inner.keys()).collect(),
    };
    let mut converted = BTreeMap::new();
    for name in names {
        let Some(field) = fields.get(name).filter(|field| field.shape.is_typed()) else {
            // Leaving it out would let it slip past a policy that tests for it with `has`.
            let is_given =
                |(key, member): (&SmolStr, &Json)| *member != Json::Null && same_but_for_case(key, name);
            match object.iter().any(is_given) {
                true => {
                    return Err(within(
                        name,
                        unfit("has no type in this tool's schema, so the policies cannot judge it"),
                    ));
                }
                false => continue,
            }
        };
        if converted.contains_key(name) {
            continue;
        }
        let inner: Vec<&Reads> = reads.iter().filter_map(|reads| reads.of(name)).collect();
        match object.get(name) {
            None | Some(Json::Null) if field.required => return Err(within(name, unfit("is required"))),
            None | Some(Json::Null) => {}
            Some(member) => {
                let value = value(member, &field.shape, &inner).map_err(|unfit| within(name, unfit))?;
                converted.insert(name.clone(), value);
            }
        }
    }
    Ok(Value::record_arc(Arc::new(converted), None))
}

fn value(json: &Json, shape: &Shape, reads: &[&Reads]) -> Result<Value, Unfit> {
    match (shape, json) {
        (Shape::Bool, Json::Bool(flag)) => Ok((*flag).into()),
        (Shape::String, Json::String(text)) => Ok(text.clone().into()),
        (Shape::Long, _) => {
            json.as_i64().map(Value::from).ok_or(unfit("must be a whole number that fits in 64 bits"))
        }
        (Shape::Decimal, Json::Number(number)) => {
            number.scaled(4).and_then(decimal).ok_or(unfit(DECIMAL_FAULT))
        }
        (Shape::Set(shape), Json::Array(items)) => {
            let items: Result<Vec<Value>, Unfit> =
                items.iter().map(|item| value(item, shape, reads)).collect();
            Ok(Value::set(items?, None))
        }
        (Shape::Record(fields), _) => record(json, fields, reads),
        _ => Err(unfit("does not have the type that its schema gives")),
    }
}

pub fn decimal(ten_thousandths: i64) -> Option<Value> {
    let number = Number::from_ten_thousandths(ten_thousandths);
    let text = number.as_str();
    extension(&DECIMAL, if text.contains('.') { text.to_owned() } else { format!("{text}.0") })
}

/// Calls one of Cedar's constructors, such as `decimal("1.5")`.
pub fn extension(constructor: &Name, text: String) -> Option<Value> {
    match Extensions::all_available().func(constructor).ok()?.call(&[SmolStr::from(text).into()]).ok()? {
        PartialValue::Value(value) => Some(value),
        PartialValue::Residual(_) => None,
    }
}

fn unfit(fault: &'static str) -> Unfit {
    Unfit { path: Vec::new(), fault }
}

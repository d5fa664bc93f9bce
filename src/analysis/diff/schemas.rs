//! Whether a tool accepts arguments that it refused.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::analysis::proof::{Schema, Want, Wanted};
use crate::json::{Json, Number};

const MAX_DEPTH: usize = 4;
const MAX_PROBES: usize = 2_000;

/// They say nothing of what is valid. The gateway does not check `format`.
const ANNOTATIONS: [&str; 10] = [
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$comment",
    "format",
    "x-mcp-header",
];

/// True only if all that `new` accepts is sure to pass `old`.
pub fn is_within(new: &Schema, old: &Schema) -> bool {
    // Under these, a narrower definition can accept more.
    let is_monotonic = || {
        !["\"not\":", "\"oneOf\":", "\"if\":", "\"unevaluated"]
            .iter()
            .any(|word| old.0.to_string().contains(word))
    };
    new == old || within(&new.0, &old.0, is_monotonic())
}

/// Without `may_narrow`, the two must be the same but for annotations.
fn within(new: &Value, old: &Value, may_narrow: bool) -> bool {
    let (Some(is), Some(was)) = (new.as_object(), old.as_object()) else {
        return new == old || (may_narrow && (old == true || new == false));
    };
    let is_rule = |keyword: &&String| !ANNOTATIONS.contains(&keyword.as_str());
    let (anything, list) =
        (json!({}), |value: &Value| value.as_array().cloned().unwrap_or(vec![value.clone()]));
    let others = |schema: &'_ Value| schema.get("additionalProperties").cloned().unwrap_or(json!({}));
    let has_same_keywords = || is.keys().filter(is_rule).all(|keyword| was.contains_key(keyword));
    let is_kept = |keyword: &String, was: &Value| match (keyword.as_str(), is.get(keyword)) {
        ("properties" | "$defs" | "definitions", now) => {
            let mut all = was.as_object().into_iter().flatten();
            all.all(|(name, was)| match now.and_then(|now| now.get(name)) {
                Some(now) => within(now, was, may_narrow),
                None => {
                    may_narrow
                        && (keyword != "properties"
                            || (!is.contains_key("patternProperties") && within(&others(new), was, true)))
                }
            })
        }
        ("items" | "additionalProperties" | "not" | "if" | "then" | "else", now) if !was.is_array() => {
            within(now.unwrap_or(&anything), was, may_narrow)
        }
        ("allOf" | "anyOf" | "oneOf", Some(now)) => {
            list(now).len() == list(was).len()
                && list(now).iter().zip(list(was)).all(|(now, was)| within(now, &was, may_narrow))
        }
        (_, now) if now == Some(was) || !may_narrow => now == Some(was),
        ("required", now) => list(was).iter().all(|name| now.is_some_and(|now| list(now).contains(name))),
        ("enum", Some(now)) => list(now).iter().all(|choice| list(was).contains(choice)),
        ("type", Some(now)) => list(now).iter().all(|name| {
            list(was).contains(name) || (name == "integer" && list(was).contains(&json!("number")))
        }),
        ("minimum" | "exclusiveMinimum" | "minLength" | "minItems" | "minProperties", Some(now)) => {
            now.as_f64().zip(was.as_f64()).is_some_and(|(now, was)| now > was)
        }
        ("maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" | "maxProperties", Some(now)) => {
            now.as_f64().zip(was.as_f64()).is_some_and(|(now, was)| now < was)
        }
        _ => false,
    };
    let mut added = new
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .filter(|(name, _)| old.get("properties").is_none_or(|all| all.get(name).is_none()));
    // These take members or items out of the reach of `additionalProperties` and `items`.
    let has_same_reach = ["patternProperties", "prefixItems", "$schema"]
        .iter()
        .all(|keyword| is.get(*keyword) == was.get(*keyword));
    (may_narrow || has_same_keywords())
        && has_same_reach
        && was.iter().filter(|(keyword, _)| is_rule(keyword)).all(|(keyword, was)| is_kept(keyword, was))
        && added.all(|(_, now)| may_narrow && within(now, &others(old), true))
}

/// Values at the edges of what the two accept, one argument at a time.
pub fn probes(new: &Schema, old: &Schema) -> Vec<Wanted> {
    let (mut probes, mut pending) = (vec![Wanted::new()], vec![Vec::<SmolStr>::new()]);
    while let Some(path) = pending.pop().filter(|_| probes.len() < MAX_PROBES) {
        let [now, before] = [new, old].map(|schema| schema.at(&path, Some(0)));
        let names = BTreeSet::from_iter(
            now.names().chain(before.names()).map(SmolStr::new).chain([SmolStr::default()]),
        );
        let has_members = path.len() < MAX_DEPTH && (path.is_empty() || names.len() > 1);
        pending.extend(names.into_iter().filter(|_| has_members).map(|name| [&path[..], &[name]].concat()));
        if path.is_empty() {
            continue;
        }
        let ((least, most), unit) = (before.range(1), crate::meter::UNIT.cast_signed());
        let beyond = [(least, -1), (most, 1)].into_iter().flat_map(|(bound, sign)| {
            [
                bound.map(|bound| bound / unit * unit),
                bound.and_then(|bound| (bound / unit + sign).checked_mul(unit)),
                bound.and_then(|bound| bound.checked_add(sign)),
            ]
        });
        let numbers = beyond.flatten().map(|amount| Json::Number(Number::from_ten_thousandths(amount)));
        let lengths = |least, most| {
            [now.least(least)]
                .into_iter()
                .chain(before.most(most).map(|most| most.saturating_add(1)))
                .filter(|length| *length < 1 << 16)
        };
        let strings = lengths("minLength", "maxLength").map(|length| Json::from("x".repeat(length)));
        let lists = lengths("minItems", "maxItems").flat_map(|length| {
            [Json::from("x"), Json::from(1_i64)].map(|item| Json::Array(vec![item; length]))
        });
        let choices = now.choices().unwrap_or_default().into_iter().cloned().chain([
            json!("~"),
            json!(7),
            json!(0.5),
            json!(true),
            json!(["x"]),
            json!([1]),
            json!({}),
            json!(null),
        ]);
        let values = numbers
            .chain(strings)
            .chain(lists)
            .chain(choices.map(|choice| Json::of(&choice)))
            .map(Want::Value);
        probes.extend(
            [Want::Absent, Want::Present]
                .into_iter()
                .chain(values)
                .map(|want| Wanted::from([(path.clone(), want)])),
        );
    }
    probes
}

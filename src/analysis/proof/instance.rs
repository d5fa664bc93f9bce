//! Makes arguments that pass a schema and have the wanted values in them. Whether they do pass is for
//! the real validator to say; another `attempt` makes other choices.

use std::collections::BTreeMap;

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::Value;
use smol_str::SmolStr;

use super::schema::{MAX_DEPTH, ONE, Parts, Schema, scaled};
use crate::json::{Json, Number, Object};
use crate::policy::symbolic::Path;

/// No string or list is made longer than this for its schema's sake.
const MAX_LENGTH: usize = 1 << 17;

#[derive(Clone, PartialEq)]
pub enum Want {
    Absent,
    Present,
    /// This, or the nearest that the schema accepts.
    Value(Json),
    /// Valid, but not something that Cedar can hold.
    Unfit,
}

pub type Wanted = BTreeMap<Path, Want>;

struct Maker<'a> {
    schema: &'a Schema,
    wanted: &'a Wanted,
    attempt: usize,
}

impl Schema {
    /// If they come to less than `size` bytes, they are padded.
    pub fn instance(&self, wanted: &Wanted, size: usize, attempt: usize) -> Json {
        let (maker, parts) = (Maker { schema: self, wanted, attempt }, self.at(&[], Some(attempt)));
        let arguments = match wanted.get(&Path::new()) {
            Some(Want::Value(whole)) => whole.clone(),
            _ => maker.object(&parts, &[]),
        };
        if arguments.to_vec().len() >= size {
            arguments
        } else {
            maker.padded(&arguments, &parts, size).unwrap_or(arguments)
        }
    }
}

impl<'a> Maker<'a> {
    fn value(&self, parts: &Parts<'a>, path: &[SmolStr], want: Option<&Want>, variant: usize) -> Json {
        let has_wants_below = self.wants_below(path).next().is_some();
        match (want, parts.choices(), parts.type_name(self.attempt)) {
            _ if path.len() > MAX_DEPTH => Json::Null,
            (Some(Want::Value(Json::String(text))), ..) => self.string(parts, Some(text), variant).into(),
            (Some(Want::Value(Json::Array(items))), ..) => self.array(parts, path, items.clone()),
            (Some(Want::Value(value @ Json::Number(number))), ..) => {
                match number.scaled(4).filter(|_| parts.all("multipleOf").next().is_some()) {
                    Some(near) => self.number(parts, near),
                    None => value.clone(),
                }
            }
            (Some(Want::Value(value)), ..) => value.clone(),
            (Some(Want::Unfit), _, Some("array")) => {
                Json::Array(vec![self.value(&self.items(parts), path, want, 0)])
            }
            (Some(Want::Unfit), _, Some(name @ ("integer" | "number"))) => {
                let text = match (name, parts.range(ONE)) {
                    ("integer", (_, None)) => (i128::from(i64::MAX) + 1).to_string(),
                    ("integer", _) => (i128::from(i64::MIN) - 1).to_string(),
                    (_, (least, most)) => {
                        format!(
                            "{}.00001",
                            least.or(most.map(|most| most.saturating_sub(ONE))).unwrap_or(ONE) / ONE
                        )
                    }
                };
                Json::parse(text.as_bytes()).unwrap_or_default()
            }
            (_, Some(choices), _) => nth(&choices, self.attempt + variant).map(Json::of).unwrap_or_default(),
            (_, _, Some("integer" | "number")) => self.number(parts, ONE.saturating_mul(1 + variant as i64)),
            (_, _, Some("boolean")) => (variant % 2 == 1).into(),
            (_, _, Some("array")) => self.array(parts, path, Vec::new()),
            (_, _, Some("null")) => Json::Null,
            (_, _, name) if name == Some("object") || has_wants_below || parts.names().next().is_some() => {
                self.object(parts, path)
            }
            _ => self.string(parts, None, variant).into(),
        }
    }

    fn object(&self, parts: &Parts<'a>, path: &[SmolStr]) -> Json {
        let required = parts.all("required").filter_map(Value::as_array).flatten().filter_map(Value::as_str);
        // A later attempt gives everything, for schemas that need one member because of another.
        let optional = parts.names().map(String::as_str).filter(|_| self.attempt % 4 == 3 && path.len() < 2);
        let mut members = Object::default();
        for name in required.chain(self.wants_below(path)).chain(optional) {
            let path = [path, &[name.into()]].concat();
            let want = self.wanted.get(&path);
            if want != Some(&Want::Absent) && members.get(name).is_none() {
                let value =
                    self.value(&self.schema.property(parts, name, Some(self.attempt)), &path, want, 0);
                members.insert(if name.is_empty() { "undeclared" } else { name }, value);
            }
        }
        members.into()
    }

    fn wants_below(&self, path: &[SmolStr]) -> impl Iterator<Item = &'a str> {
        let present = self.wanted.iter().filter(|(_, want)| **want != Want::Absent);
        present.filter_map(move |(wanted, _)| Some(wanted.strip_prefix(path)?.first()?.as_str()))
    }

    fn items(&self, parts: &Parts<'a>) -> Parts<'a> {
        self.schema.items(parts, Some(self.attempt))
    }

    /// Policies see a set, so a short list is first filled with repeats.
    fn array(&self, parts: &Parts<'a>, path: &[SmolStr], mut items: Vec<Json>) -> Json {
        let (inner, path) = (self.items(parts), [path, &["[]".into()]].concat());
        let repeated =
            items.first().cloned().filter(|_| parts.all("uniqueItems").all(|unique| unique != true));
        for variant in items.len()..parts.least("minItems").min(MAX_LENGTH >> path.len().min(17)) {
            items.push(repeated.clone().unwrap_or_else(|| self.value(&inner, &path, None, variant)));
        }
        items.into()
    }

    fn number(&self, parts: &Parts<'a>, near: i64) -> Json {
        let unit = if parts.type_name(self.attempt) == Some("integer") { ONE } else { 1 };
        let step = parts.all("multipleOf").find_map(scaled).filter(|step| *step > 0).unwrap_or(unit);
        let (least, most) = parts.range(step);
        let rounded = if self.attempt.is_multiple_of(2) { near.saturating_add(step - 1) } else { near }
            .div_euclid(step)
            .saturating_mul(step);
        Json::Number(Number::from_ten_thousandths(
            rounded.max(least.unwrap_or(i64::MIN)).min(most.unwrap_or(i64::MAX)),
        ))
    }

    /// The solver knows neither lengths nor patterns, so its string may need more around it.
    fn string(&self, parts: &Parts<'a>, wanted: Option<&str>, variant: usize) -> String {
        let patterns = Vec::from_iter(parts.all("pattern").filter_map(Value::as_str));
        let compiled = Vec::from_iter(patterns.iter().filter_map(|pattern| regex::Regex::new(pattern).ok()));
        let lengths =
            parts.least("minLength").min(MAX_LENGTH)..=parts.most("maxLength").unwrap_or(usize::MAX);
        let passes = |text: &String| {
            lengths.contains(&text.chars().count()) && compiled.iter().all(|pattern| pattern.is_match(text))
        };
        let plain = wanted.map_or_else(|| "x".repeat(1 + variant), str::to_owned);
        if passes(&plain) {
            return plain;
        }
        let trees = Vec::from_iter(patterns.iter().filter_map(|pattern| regex_syntax::parse(pattern).ok()));
        let repeats = [variant, variant + 1, *lengths.start()];
        let mut samples = Vec::from_iter(
            trees.iter().flat_map(|tree| repeats.map(|repeats| matching(tree, repeats.min(1_000)))),
        );
        samples.extend(
            parts
                .all("examples")
                .filter_map(Value::as_array)
                .flatten()
                .chain(parts.all("default"))
                .filter_map(|text| Some(text.as_str()?.to_owned())),
        );
        let missing = lengths.start().saturating_sub(plain.chars().count()).max(1);
        let fillers = ["x", "0", "A"].map(|filler| filler.repeat(missing));
        let around = fillers.iter().chain(&samples).flat_map(|more| {
            let overlaid = plain.chars().chain(more.chars().skip(plain.chars().count())).collect();
            [format!("{plain}{more}"), format!("{more}{plain}"), overlaid]
        });
        let candidates =
            Vec::from_iter(around.chain(samples.iter().cloned()).chain([String::new()]).filter(passes));
        nth(&candidates, self.attempt).cloned().unwrap_or(plain)
    }

    /// In a string that no policy reads, if there is one. A number can take zeros.
    fn padded(&self, arguments: &Json, parts: &Parts<'a>, size: usize) -> Option<Json> {
        let members = arguments.as_object()?;
        let is_free = |name: &&str| {
            let own = self.schema.property(parts, name, Some(self.attempt));
            let is_bound = ["enum", "const", "pattern", "maxLength"]
                .iter()
                .any(|keyword| own.all(keyword).next().is_some());
            own.type_name(0).is_none_or(|name| name == "string") && !is_bound
        };
        let mut free = Vec::from_iter(
            parts
                .names()
                .map(String::as_str)
                .filter(is_free)
                .chain((!parts.is_closed()).then_some("padding")),
        );
        free.sort_by_key(|name| self.wanted.contains_key(&vec![SmolStr::new(name)]));
        if let Some(name) = free.first() {
            let text = members.get(name).and_then(Json::as_str).unwrap_or_default();
            let missing = size.saturating_sub(Json::from(members.clone().with(*name, text)).to_vec().len());
            return Some(members.clone().with(*name, format!("{text}{}", "x".repeat(missing))).into());
        }
        let (name, number) = members.iter().find_map(|(name, value)| Some((name, value.as_i64()?)))?;
        let zeros = "0".repeat(size.saturating_sub(arguments.to_vec().len() + 1).max(1));
        Some(
            members
                .clone()
                .with(name.clone(), Json::parse(format!("{number}.{zeros}").as_bytes()).ok()?)
                .into(),
        )
    }
}

/// Text that matches, with each repetition made as near to `repeats` times as it allows.
fn matching(pattern: &Hir, repeats: usize) -> String {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => String::new(),
        HirKind::Literal(text) => String::from_utf8_lossy(&text.0).into_owned(),
        HirKind::Class(Class::Unicode(class)) => {
            let is_in =
                |letter: &char| class.iter().any(|range| (range.start()..=range.end()).contains(letter));
            "a1A-"
                .chars()
                .find(is_in)
                .or(class.iter().next().map(|range| range.start()))
                .into_iter()
                .collect()
        }
        HirKind::Repetition(repetition) => {
            let once = matching(&repetition.sub, repeats.min(1));
            let times = repeats
                .min(repetition.max.map_or(usize::MAX, |most| most as usize))
                .max(repetition.min as usize);
            once.repeat(times.min(MAX_LENGTH / once.len().max(1)))
        }
        HirKind::Capture(group) => matching(&group.sub, repeats),
        HirKind::Concat(all) => all.iter().map(|part| matching(part, repeats)).collect(),
        HirKind::Alternation(any) => {
            nth(any, repeats).map(|part| matching(part, repeats)).unwrap_or_default()
        }
    }
}

fn nth<T>(all: &[T], position: usize) -> Option<&T> {
    all.get(position.checked_rem(all.len())?)
}

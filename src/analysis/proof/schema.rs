//! What a tool's JSON Schema says of each argument.

use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::analysis::Callable;
use crate::catalog::{Field, Shape};
use crate::json::Json;
use crate::policy::symbolic::Term;

pub(super) const MAX_DEPTH: usize = 16;

/// Ten-thousandths in one.
pub(super) const ONE: i64 = crate::meter::UNIT.cast_signed();

#[derive(PartialEq)]
pub struct Schema(pub Value);

/// Schemas that one value must all pass.
#[derive(Clone)]
pub struct Parts<'a>(pub(super) Vec<&'a Value>);

impl Schema {
    /// For what is not a tool, it says which arguments the gateway itself can come up with.
    pub fn of(callable: &Callable<'_>, way: usize) -> Schema {
        let Some(offer) = callable.offers.get(way) else {
            let areas =
                crate::admin::ROUTES.iter().filter(|route| route.is_read() == (callable.name == "inspect"));
            let areas = std::collections::BTreeSet::from_iter(areas.map(|route| route.area()));
            let fields = callable.target.fields().keys();
            let properties = fields.clone().map(|name| match name.as_str() {
                "area" => (name.to_string(), json!({"type": "string", "enum": areas})),
                "policies" => (name.to_string(), json!({"type": "array", "items": {"type": "string"}})),
                _ => (name.to_string(), json!({"type": "string"})),
            });
            let (properties, required) = (serde_json::Map::from_iter(properties), Vec::from_iter(fields));
            return Schema(
                json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
            );
        };
        let definition = serde_json::from_slice::<Value>(&offer.definition)
            .ok()
            .filter(|_| offer.arguments.validator.is_ok());
        Schema(
            definition
                .and_then(|mut definition| Some(definition.get_mut("inputSchema")?.take()))
                .unwrap_or(json!({})),
        )
    }

    /// With a `choice`, it follows that branch of each `anyOf` and `oneOf`. Without, it has only what is sure
    /// to apply to a value that is not null.
    pub fn at(&self, path: &[SmolStr], choice: Option<usize>) -> Parts<'_> {
        path.iter().fold(self.unfold([&self.0], choice), |parts, name| self.property(&parts, name, choice))
    }

    pub(super) fn property<'a>(&'a self, parts: &Parts<'a>, name: &str, choice: Option<usize>) -> Parts<'a> {
        self.unfold(parts.all("properties").filter_map(|properties| properties.get(name)), choice)
    }

    pub(super) fn items<'a>(&'a self, parts: &Parts<'a>, choice: Option<usize>) -> Parts<'a> {
        self.unfold(parts.all("items"), choice)
    }

    fn unfold<'a>(
        &'a self,
        schemas: impl IntoIterator<Item = &'a Value>,
        choice: Option<usize>,
    ) -> Parts<'a> {
        // Until 2019, whatever stood beside a `$ref` was ignored.
        let ignores_siblings =
            self.0.get("$schema").and_then(Value::as_str).is_some_and(|draft| draft.contains("draft-0"));
        let (mut parts, mut pending) = (Vec::<&Value>::new(), Vec::from_iter(schemas));
        for _ in 0..MAX_DEPTH * MAX_DEPTH {
            let Some(schema) = pending.pop() else { break };
            let reference = schema.get("$ref").and_then(Value::as_str);
            pending.extend(reference.and_then(|reference| self.0.pointer(reference.strip_prefix('#')?)));
            if reference.is_some() && ignores_siblings {
                continue;
            }
            let list = |keyword| schema.get(keyword).and_then(Value::as_array).into_iter().flatten();
            pending.extend(list("allOf"));
            for keyword in ["anyOf", "oneOf"] {
                let branches = Vec::from_iter(
                    list(keyword).filter(|branch| branch.get("type").is_none_or(|name| name != "null")),
                );
                let chosen = choice
                    .or((branches.len() == 1).then_some(0))
                    .and_then(|choice| choice.checked_rem(branches.len()));
                pending.extend(chosen.and_then(|chosen| branches.get(chosen)));
            }
            parts.push(schema);
        }
        Parts(parts)
    }

    /// What the solver can be told of an argument's value. It may allow too much, but never too little.
    pub fn constraint(&self, path: &[SmolStr], value: &Term, shape: &Shape) -> Term {
        let parts = self.at(path, None);
        let is_scalar = !matches!(shape, Shape::Set(_) | Shape::Record(_));
        let mut all = Vec::from_iter(parts.choices().filter(|_| is_scalar).map(|choices| {
            Term::any(
                choices
                    .iter()
                    .filter_map(|choice| literal(choice, shape))
                    .map(|choice| value.clone().equals(choice)),
            )
        }));
        let (least, most) = parts.range(if *shape == Shape::Long { ONE } else { 1 });
        let number =
            |amount: i64| if *shape == Shape::Long { Term::of(amount / ONE) } else { Term::decimal(amount) };
        match shape {
            Shape::Long | Shape::Decimal => {
                all.extend(least.map(|least| number(least).at_most(value.clone())));
                all.extend(most.map(|most| value.clone().at_most(number(most))));
            }
            Shape::String if parts.least("minLength") > 0 => all.push(!value.clone().equals(Term::of(""))),
            Shape::Set(inner) => {
                let choices = self.items(&parts, None).choices().filter(|_| **inner == Shape::String);
                all.extend(choices.map(|choices| {
                    Term::strings(choices.iter().filter_map(|choice| choice.as_str()))
                        .contains_all(value.clone())
                }));
                all.extend((parts.least("minItems") > 0).then(|| !value.is_empty()));
            }
            _ => {}
        }
        Term::all(all)
    }

    /// False only if every value that the schema accepts there is one that Cedar can hold.
    pub fn can_be_unfit(&self, path: &[SmolStr], field: Option<&Field>) -> bool {
        let parts = self.at(path, None);
        let (parts, shape) = match field.map(|field| &field.shape) {
            None => return path.split_last().is_none_or(|(_, parent)| !self.at(parent, None).is_closed()),
            Some(Shape::Set(inner)) => (self.items(&parts, None), &**inner),
            Some(shape) => (parts, shape),
        };
        match (shape, parts.choices()) {
            (_, Some(choices)) => {
                choices.iter().any(|choice| !choice.is_null() && literal(choice, shape).is_none())
            }
            (Shape::Bool | Shape::String, _) => self.0 == json!({}),
            (Shape::Long, _) => {
                parts.type_name(0) != Some("integer") || !matches!(parts.range(ONE), (Some(_), Some(_)))
            }
            _ => true,
        }
    }

    pub fn takes_nothing(&self) -> bool {
        let parts = self.at(&[], None);
        parts.is_closed() && parts.names().next().is_none()
    }
}

impl<'a> Parts<'a> {
    pub fn all(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |schema| schema.get(keyword))
    }

    pub fn names(&self) -> impl Iterator<Item = &'a String> {
        self.all("properties").filter_map(Value::as_object).flat_map(serde_json::Map::keys)
    }

    pub fn choices(&self) -> Option<Vec<&'a Value>> {
        let listed = self.all("enum").filter_map(Value::as_array).map(Vec::from_iter);
        self.all("const").map(|only| vec![only]).chain(listed).next()
    }

    pub(super) fn type_name(&self, choice: usize) -> Option<&'a str> {
        let named = self.all("type").next()?;
        let names = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        let names = Vec::from_iter(names.iter().filter_map(Value::as_str).filter(|name| *name != "null"));
        Some(choice.checked_rem(names.len()).and_then(|chosen| names.get(chosen)).map_or("null", |name| name))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.all("additionalProperties").any(|more| more == false)
            && self.all("patternProperties").next().is_none()
    }

    pub fn least(&self, keyword: &str) -> usize {
        self.all(keyword).filter_map(Value::as_u64).max().unwrap_or(0) as usize
    }

    pub fn most(&self, keyword: &str) -> Option<usize> {
        self.all(keyword).filter_map(Value::as_u64).min().map(|most| most as usize)
    }

    /// The least and the greatest multiple of `step` within its bounds, in ten-thousandths. A bound that
    /// cannot be held so is left out.
    pub fn range(&self, step: i64) -> (Option<i64>, Option<i64>) {
        let bounds = |keyword, margin: i64| {
            self.all(keyword).filter_map(move |bound| scaled(bound)?.checked_add(margin))
        };
        let least = bounds("minimum", 0).chain(bounds("exclusiveMinimum", 1)).max();
        let most = bounds("maximum", 0).chain(bounds("exclusiveMaximum", -1)).min();
        let floor = |amount: i64| amount.div_euclid(step).checked_mul(step);
        (least.and_then(|least| floor(least.checked_add(step - 1)?)), most.and_then(floor))
    }
}

pub(super) fn scaled(number: &Value) -> Option<i64> {
    if let Json::Number(number) = Json::of(number) { number.scaled(4) } else { None }
}

fn literal(value: &Value, shape: &Shape) -> Option<Term> {
    match shape {
        Shape::Bool => value.as_bool().map(Term::of),
        Shape::String => value.as_str().map(Term::of),
        Shape::Long => Json::of(value).as_i64().map(Term::of),
        Shape::Decimal => scaled(value).map(Term::decimal),
        _ => None,
    }
}

//! The part of a JSON Schema that Cedar can type.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::json::Json;

/// References can make a small schema unfold into a huge one.
const MAX_NODES: usize = 5_000;
const MAX_DEPTH: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Bool,
    Long,
    Decimal,
    String,
    Set(Box<Shape>),
    Record(Fields),
    /// With the reason, to finish the sentence "Cedar cannot type it, since ...".
    Untyped(&'static str),
}

pub type Fields = BTreeMap<SmolStr, Field>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub shape: Shape,
    pub required: bool,
}

const NO_TYPE: Shape = Shape::Untyped("its schema gives no type");
const SEVERAL_TYPES: Shape = Shape::Untyped("it may have several types");

impl Field {
    pub fn at<'a>(fields: &'a Fields, path: &[impl AsRef<str>]) -> Option<&'a Field> {
        let (name, parents) = path.split_last()?;
        let fields =
            parents.iter().try_fold(fields, |fields, name| match &fields.get(name.as_ref())?.shape {
                Shape::Record(inner) => Some(inner),
                _ => None,
            });
        fields?.get(name.as_ref())
    }
}

impl Shape {
    /// The fields of a tool's `inputSchema`.
    pub fn fields_of(schema: &Json) -> Fields {
        match (Reader { root: schema, references: Vec::new(), nodes: 0 }).read(schema, 0) {
            Reading { shape: Some(Shape::Record(fields)), .. } => fields,
            _ => Fields::new(),
        }
    }

    /// The shape of a value that has this shape or the other.
    pub fn or(self, other: Shape) -> Shape {
        match (self, other) {
            (Shape::Record(left), Shape::Record(right)) => {
                Shape::Record(merge(left, right, Shape::or, false))
            }
            (Shape::Set(left), Shape::Set(right)) => Shape::set_of(left.or(*right)),
            (Shape::Long, Shape::Decimal) | (Shape::Decimal, Shape::Long) => Shape::Decimal,
            (left, right) if left == right => left,
            _ => SEVERAL_TYPES,
        }
    }

    /// The shape of a value that has both shapes.
    fn and(self, other: Shape) -> Shape {
        match (self, other) {
            (Shape::Record(left), Shape::Record(right)) => {
                Shape::Record(merge(left, right, Shape::and, true))
            }
            (Shape::Untyped(_), shape) | (shape, Shape::Untyped(_)) => shape,
            (Shape::Long, Shape::Decimal) | (Shape::Decimal, Shape::Long) => Shape::Long,
            (left, right) => left.or(right),
        }
    }

    fn set_of(items: Shape) -> Shape {
        match items {
            Shape::Untyped(_) => Shape::Untyped("its items have no single type"),
            items => Shape::Set(Box::new(items)),
        }
    }

    pub fn is_typed(&self) -> bool {
        !matches!(self, Shape::Untyped(_))
    }
}

/// Makes the number at a dotted path a `Long`. `None` if there is no number there.
pub fn declare_whole(fields: &mut Fields, path: &str) -> Option<()> {
    let (name, rest) = if fields.contains_key(path) { (path, "") } else { path.split_once('.')? };
    let mut shape = &mut fields.get_mut(name)?.shape;
    while let Shape::Set(items) = shape {
        shape = items;
    }
    match shape {
        Shape::Record(inner) => return declare_whole(inner, rest),
        Shape::Decimal | Shape::Long if rest.is_empty() => *shape = Shape::Long,
        _ => return None,
    }
    Some(())
}

/// With `both`, a value has the fields of both sides. Without, it has those of one side.
fn merge(mut left: Fields, right: Fields, join: fn(Shape, Shape) -> Shape, both: bool) -> Fields {
    for (name, field) in &mut left {
        field.required &= both || right.contains_key(name);
    }
    for (name, theirs) in right {
        let field = match left.remove(&name) {
            Some(ours) => Field {
                required: if both {
                    ours.required || theirs.required
                } else {
                    ours.required && theirs.required
                },
                shape: join(ours.shape, theirs.shape),
            },
            None => Field { required: both && theirs.required, ..theirs },
        };
        left.insert(name, field);
    }
    left
}

struct Reader<'a> {
    root: &'a Json,
    references: Vec<&'a str>,
    nodes: usize,
}

/// No shape means that the value can only be null.
struct Reading {
    shape: Option<Shape>,
    nullable: bool,
}

impl Reading {
    const NULL: Reading = Reading { shape: None, nullable: true };

    fn of(shape: Shape) -> Reading {
        Reading { nullable: !shape.is_typed(), shape: Some(shape) }
    }

    fn or(self, other: Reading) -> Reading {
        let shape = self.shape.into_iter().chain(other.shape).reduce(Shape::or);
        Reading { shape, nullable: self.nullable || other.nullable }
    }

    fn and(self, other: Reading) -> Reading {
        let shape = self.shape.zip(other.shape).map(|(left, right)| left.and(right));
        Reading { shape, nullable: self.nullable && other.nullable }
    }
}

impl<'a> Reader<'a> {
    fn read(&mut self, schema: &'a Json, depth: usize) -> Reading {
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return Reading::of(Shape::Untyped("its schema is too large"));
        }
        let list = |key| schema.get(key).and_then(Json::as_array).unwrap_or_default();
        let mut parts = Vec::from_iter(self.own_type(schema, depth));
        parts.extend(schema.get("$ref").and_then(Json::as_str).map(|target| self.follow(target, depth)));
        parts.extend(list("allOf").iter().map(|part| self.read(part, depth + 1)));
        for choices in [list("anyOf"), list("oneOf")] {
            parts.extend(choices.iter().map(|choice| self.read(choice, depth + 1)).reduce(Reading::or));
        }
        let mut reading = parts.into_iter().reduce(Reading::and).unwrap_or(Reading::of(NO_TYPE));
        reading.nullable |= schema.get("nullable") == Some(&Json::Bool(true));
        reading
    }

    fn own_type(&mut self, schema: &'a Json, depth: usize) -> Option<Reading> {
        let values =
            schema.get("enum").and_then(Json::as_array).or(schema.get("const").map(std::slice::from_ref));
        let names: Vec<&str> = match (schema.get("type"), values) {
            (Some(Json::String(name)), _) => vec![name],
            (Some(Json::Array(names)), _) => names.iter().filter_map(Json::as_str).collect(),
            (_, Some(values)) => values.iter().map(type_name).collect(),
            _ => Vec::from_iter(schema.get("properties").or(schema.get("required")).map(|_| "object")),
        };
        names.into_iter().map(|name| self.named_type(name, schema, depth)).reduce(Reading::or)
    }

    fn named_type(&mut self, name: &str, schema: &'a Json, depth: usize) -> Reading {
        Reading::of(match name {
            "null" => return Reading::NULL,
            "boolean" => Shape::Bool,
            "integer" => Shape::Long,
            "number" => Shape::Decimal,
            "string" => Shape::String,
            "array" => {
                let items = schema.get("items").filter(|_| schema.get("prefixItems").is_none());
                let items = items.map(|items| self.read(items, depth + 1)).filter(|items| !items.nullable);
                Shape::set_of(items.and_then(|items| items.shape).unwrap_or(NO_TYPE))
            }
            "object" => Shape::Record(self.fields(schema, depth)),
            _ => NO_TYPE,
        })
    }

    fn fields(&mut self, schema: &'a Json, depth: usize) -> Fields {
        let required = schema.get("required").and_then(Json::as_array).unwrap_or_default();
        let required: foldhash::HashSet<&str> = required.iter().filter_map(Json::as_str).collect();
        let properties =
            schema.get("properties").and_then(Json::as_object).into_iter().flat_map(|all| all.iter());
        let fields = properties.map(|(name, property)| {
            let Reading { shape, nullable } = self.read(property, depth + 1);
            let required = !nullable && required.contains(name.as_str());
            (name.clone(), Field { shape: shape.unwrap_or(NO_TYPE), required })
        });
        fields.collect()
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Reading {
        if reference == "#" || self.references.contains(&reference) {
            return Reading::of(Shape::Untyped("its schema refers to itself"));
        }
        let target = reference.strip_prefix("#/").and_then(|pointer| {
            pointer.split('/').try_fold(self.root, |schema, step| {
                let step = percent_encoding::percent_decode_str(step).decode_utf8().ok()?;
                let step = step.replace("~1", "/").replace("~0", "~");
                schema.get(&step).or_else(|| schema.as_array()?.get(step.parse::<usize>().ok()?))
            })
        });
        let Some(target) = target else {
            return Reading::of(Shape::Untyped("its `$ref` is not a path in the same schema"));
        };
        self.references.push(reference);
        let reading = self.read(target, depth + 1);
        self.references.pop();
        reading
    }
}

fn type_name(value: &Json) -> &'static str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(_) if value.as_i64().is_some() => "integer",
        Json::Number(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) | Json::Object(_) => "",
    }
}

//! Lets `jsonschema` read the tree in place.

use std::borrow::Cow;

use jsonschema::JsonType;
use jsonschema::json::{self as model, NodeIdentity};
use serde_json::Value;
use smol_str::SmolStr;

use super::{Json, Number, Object};

/// A compiled JSON Schema. It never fetches a `$ref`.
pub struct Validator(jsonschema::Validator<Tree>);

impl Validator {
    pub fn new(schema: &Json) -> Result<Validator, String> {
        // `format` only annotates, as in JSON Schema 2020-12.
        let options = jsonschema::options_for::<Tree>().should_validate_formats(false);
        options.build(&schema.to_value()).map(Validator).map_err(|error| error.to_string())
    }

    /// The first fault, as a sentence that names the field and does not repeat its value.
    pub fn check(&self, instance: &Json) -> Result<(), String> {
        if self.0.is_valid(instance) {
            return Ok(());
        }
        self.0.validate(instance).map_err(|error| {
            let field = error.instance_path().to_string().trim_start_matches('/').replace('/', ".");
            let subject = if field.is_empty() { "`arguments`".to_owned() } else { format!("`{field}`") };
            let fault = error.masked_with(subject.as_str()).to_string();
            if field.is_empty() || fault.contains(&subject) {
                fault
            } else {
                format!("in {subject}: {fault}")
            }
        })
    }
}

struct Tree;

impl model::Json for Tree {
    type Node<'a> = &'a Json;
    type PreparedKey = SmolStr;
    type StringBuffer = Json;

    fn prepare_key(key: &str) -> SmolStr {
        key.into()
    }

    fn with_string_node<T>(buffer: &mut Json, text: &str, visit: impl FnOnce(&Json) -> T) -> T {
        *buffer = text.into();
        visit(buffer)
    }
}

impl model::JsonNumber for &Number {
    fn as_u64(&self) -> Option<u64> {
        self.0.parse().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.parse().ok()
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.parse().ok()
    }

    fn as_str(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.0)
    }

    fn to_number(&self) -> Cow<'_, serde_json::Number> {
        Cow::Owned(self.rounded())
    }
}

impl<'a> model::Node<'a, Tree> for &'a Json {
    type Object = &'a Object;
    type Array = &'a [Json];
    type Number = &'a Number;

    fn as_object(&self) -> Option<&'a Object> {
        Json::as_object(self)
    }

    fn as_array(&self) -> Option<&'a [Json]> {
        Json::as_array(self)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        Json::as_str(self).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<&'a Number> {
        if let Json::Number(number) = self { Some(number) } else { None }
    }

    fn as_boolean(&self) -> Option<bool> {
        if let Json::Bool(flag) = self { Some(*flag) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(self, Json::Null)
    }

    fn json_type(&self) -> JsonType {
        match self {
            Json::Null => JsonType::Null,
            Json::Bool(_) => JsonType::Boolean,
            Json::Number(_) => JsonType::Number,
            Json::String(_) => JsonType::String,
            Json::Array(_) => JsonType::Array,
            Json::Object(_) => JsonType::Object,
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(Json::to_value(self))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref::<Json>(self).addr()))
    }
}

type Member = (SmolStr, Json);

impl<'a> model::Object<'a, Tree> for &'a Object {
    type Node = &'a Json;
    type MemberName = &'a str;
    type MembersIter = std::iter::Map<std::slice::Iter<'a, Member>, fn(&'a Member) -> (&'a str, &'a Json)>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &SmolStr) -> Option<&'a Json> {
        Object::get(self, key)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }
}

impl<'a> model::Array<'a, Tree> for &'a [Json] {
    type Node = &'a Json;
    type ElementsIter = std::slice::Iter<'a, Json>;

    fn len(&self) -> usize {
        <[Json]>::len(self)
    }

    fn elements(&self) -> Self::ElementsIter {
        self.iter()
    }
}

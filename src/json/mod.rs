//! JSON with one reading: no duplicate keys, bounded depth, and numbers kept as they were written.
//!
//! `serde_json::Value` keeps the last of two equal keys and rounds big numbers, so a policy could
//! judge one thing while an upstream receives another. Messages are held in this tree instead.

mod abridge;
mod number;
mod parse;
mod tokens;
mod validation;

use std::fmt;

use serde_json::Value;
use serde_json::value::RawValue;
use smol_str::SmolStr;

pub use abridge::Abridged;
pub use number::Number;
pub use parse::{MAX_DEPTH, ParseError};
pub use tokens::{Token, tokens};
pub use validation::Validator;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(SmolStr),
    Array(Vec<Json>),
    Object(Object),
}

/// Members in their written order, with distinct keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object(Vec<(SmolStr, Json)>);

/// Builds a [`Json`] object from `"key": value` pairs.
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::json::Json::Object($crate::json::Object::default()$(.with($key, $value))*)
    };
}

impl Json {
    /// Numbers keep their spelling on the way.
    pub fn of(value: &impl serde::Serialize) -> Json {
        Json::parse(&serde_json::to_vec(value).unwrap_or_default()).unwrap_or_default()
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.as_object()?.get(key)
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Json::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Json]> {
        match self {
            Json::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<&Object> {
        match self {
            Json::Object(object) => Some(object),
            _ => None,
        }
    }

    pub fn into_object(self) -> Option<Object> {
        match self {
            Json::Object(object) => Some(object),
            _ => None,
        }
    }

    /// The value of a number that is exactly a 64-bit integer, however it is spelt.
    pub fn as_i64(&self) -> Option<i64> {
        match self {
            Json::Number(number) => number.scaled(0),
            _ => None,
        }
    }

    /// The text of a string, number or boolean.
    pub fn scalar_text(&self) -> Option<&str> {
        match self {
            Json::String(text) => Some(text),
            Json::Number(number) => Some(number.as_str()),
            Json::Bool(true) => Some("true"),
            Json::Bool(false) => Some("false"),
            Json::Null | Json::Array(_) | Json::Object(_) => None,
        }
    }

    /// Appends the compact form: no spaces, and no escapes that JSON does not need.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Json::Null => out.extend_from_slice(b"null"),
            Json::Bool(true) => out.extend_from_slice(b"true"),
            Json::Bool(false) => out.extend_from_slice(b"false"),
            Json::Number(number) => out.extend_from_slice(number.as_str().as_bytes()),
            Json::String(text) => write_serialized(text.as_str(), out),
            Json::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write(out);
                }
                out.push(b']');
            }
            Json::Object(object) => {
                out.push(b'{');
                object.write_members(out);
                out.push(b'}');
            }
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        self.write(&mut out);
        out
    }

    /// The same for all ways to write one value: keys are sorted, and each number has one spelling.
    pub fn canonical(&self) -> Json {
        match self {
            Json::Number(number) => Json::Number(Number(number.canonical())),
            Json::Array(items) => items.iter().map(Json::canonical).collect(),
            Json::Object(object) => {
                let mut members =
                    Vec::from_iter(object.iter().map(|(key, value)| (key.clone(), value.canonical())));
                members.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
                Json::Object(Object(members))
            }
            plain => plain.clone(),
        }
    }

    /// An object's members without their braces, so that more can be added.
    pub fn to_members(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if let Json::Object(object) = self {
            object.write_members(&mut out);
        }
        out
    }

    /// Indented, for people and for version control.
    pub fn to_pretty(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default()
    }

    /// For libraries that want `serde_json`'s tree. Numbers beyond 64 bits are rounded.
    pub fn to_value(&self) -> Value {
        match self {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(number) => Value::Number(number.rounded()),
            Json::String(text) => Value::String(text.to_string()),
            Json::Array(items) => items.iter().map(Json::to_value).collect(),
            Json::Object(object) => {
                object.iter().map(|(key, value)| (key.as_str(), value.to_value())).collect()
            }
        }
    }
}

/// Appends a value whose serialization cannot fail: strings, numbers, and structs of them.
pub fn write_serialized<T: serde::Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok());
}

/// Whether a reader that ignores letter case, as Go's does, would take two keys for one.
pub fn same_but_for_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    fn folded(key: &str) -> impl Iterator<Item = char> {
        key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    folded(left).eq(folded(right))
}

impl Object {
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Json> {
        self.0.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Replaces a member in its place, or adds it at the end.
    pub fn insert(&mut self, key: impl Into<SmolStr>, value: impl Into<Json>) {
        let key = key.into();
        match self.get_mut(&key) {
            Some(slot) => *slot = value.into(),
            None => self.0.push((key, value.into())),
        }
    }

    pub fn with(mut self, key: impl Into<SmolStr>, value: impl Into<Json>) -> Object {
        self.insert(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, &Json)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn write_members(&self, out: &mut Vec<u8>) {
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_serialized(key.as_str(), out);
            out.push(b':');
            value.write(out);
        }
    }
}

impl serde::Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Json::Array(items) => serializer.collect_seq(items),
            Json::Object(object) => serializer.collect_map(object.iter()),
            scalar => RawValue::from_string(scalar.to_string())
                .map_err(serde::ser::Error::custom)?
                .serialize(serializer),
        }
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.to_vec()))
    }
}

macro_rules! conversions {
    ($($source:ty => |$value:ident| $json:expr;)*) => {$(
        impl From<$source> for Json {
            fn from($value: $source) -> Json {
                $json
            }
        }
    )*};
}

conversions! {
    bool => |flag| Json::Bool(flag);
    i64 => |integer| Json::Number(Number::from_integer(integer));
    u64 => |integer| Json::Number(Number::from_integer(integer));
    &str => |text| Json::String(text.into());
    String => |text| Json::String(text.into());
    SmolStr => |text| Json::String(text);
    Vec<Json> => |items| Json::Array(items);
    Object => |object| Json::Object(object);
}

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Json {
        value.map_or(Json::Null, Into::into)
    }
}

impl<T: Into<Json>> FromIterator<T> for Json {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Json {
        Json::Array(items.into_iter().map(Into::into).collect())
    }
}

//! The HTTP headers that repeat parts of a modern request's body, for proxies to route on.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use smol_str::SmolStr;

use super::{Request, VERSION_HEADER};
use crate::json::Json;

pub const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");

const ANNOTATION: &str = "x-mcp-header";
const WRAPPER: (&str, &str) = ("=?base64?", "?=");

/// The arguments that a tool's schema marks with `x-mcp-header`.
#[derive(Default)]
pub struct MirroredArguments(Vec<(Vec<SmolStr>, HeaderName)>);

pub fn check_request(headers: &HeaderMap, version: &str, request: &Request) -> Result<(), String> {
    for (header, expected) in [(VERSION_HEADER, version), (METHOD_HEADER, &request.method)] {
        if single(headers, &header)?.is_none_or(|given| given != expected) {
            return Err(mismatch(&header));
        }
    }
    let named = match request.method.as_str() {
        "tools/call" | "prompts/get" => request.params.get("name"),
        "resources/read" => request.params.get("uri"),
        _ => return Ok(()),
    };
    check_value(headers, &NAME_HEADER, named.filter(|name| name.as_str().is_some()))
}

impl MirroredArguments {
    /// The error says how the schema breaks the rules. A client must then leave the tool out.
    pub fn of(schema: &Json) -> Result<MirroredArguments, &'static str> {
        let mut found = MirroredArguments::default();
        found.collect(schema, Some(Vec::new()))?;
        Ok(found)
    }

    pub fn check(&self, headers: &HeaderMap, arguments: &Json) -> Result<(), String> {
        self.0.iter().try_for_each(|(path, header)| check_value(headers, header, value_at(arguments, path)))
    }

    pub fn headers_for(&self, arguments: &Json) -> Vec<(HeaderName, HeaderValue)> {
        let headers = self
            .0
            .iter()
            .map(|(path, header)| Some((header.clone(), encode(&text_of(value_at(arguments, path)?)?)?)));
        headers.flatten().collect()
    }

    /// `path` is `None` below anything but `properties`.
    fn collect(&mut self, schema: &Json, path: Option<Vec<SmolStr>>) -> Result<(), &'static str> {
        schema.as_array().unwrap_or_default().iter().try_for_each(|item| self.collect(item, None))?;
        for (keyword, value) in schema.as_object().into_iter().flat_map(|schema| schema.iter()) {
            match (keyword.as_str(), value) {
                (ANNOTATION, name) => self.add(name, schema, path.clone())?,
                ("properties", Json::Object(properties)) => {
                    properties.iter().try_for_each(|(name, property)| {
                        self.collect(
                            property,
                            path.as_ref().map(|path| [path.as_slice(), std::slice::from_ref(name)].concat()),
                        )
                    })?
                }
                ("default" | "const" | "enum" | "examples", _) => {}
                _ => self.collect(value, None)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &Json, schema: &Json, path: Option<Vec<SmolStr>>) -> Result<(), &'static str> {
        let path = path.filter(|path| !path.is_empty()).ok_or("is not on a plain property")?;
        let name = name.as_str().filter(|name| !name.is_empty());
        let header = name
            .and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok())
            .ok_or("is not a header name")?;
        let types =
            schema.get("type").map_or(&[][..], |one| one.as_array().unwrap_or(std::slice::from_ref(one)));
        if !types.iter().all(|name| matches!(name.as_str(), Some("string" | "boolean" | "integer" | "null")))
        {
            return Err("is not on a string, a boolean or an integer");
        }
        if self.0.iter().any(|(_, other)| *other == header) {
            return Err("names one header twice");
        }
        self.0.push((path, header));
        Ok(())
    }
}

/// Wraps a value in Base64 if it would not survive as a header.
pub fn encode(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && unwrapped(text).is_none();
    match is_plain {
        true => text.parse().ok(),
        false => format!("{}{}{}", WRAPPER.0, BASE64_STANDARD.encode(text), WRAPPER.1).parse().ok(),
    }
}

fn check_value(headers: &HeaderMap, header: &HeaderName, value: Option<&Json>) -> Result<(), String> {
    let decode = |given: &'_ str| match unwrapped(given) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(given.to_owned()),
    };
    let agree = match (single(headers, header)?.map(decode), value) {
        (None, None) => true,
        (Some(Some(given)), Some(number @ Json::Number(_))) => {
            number.as_i64().is_some()
                && Json::parse(given.as_bytes()).is_ok_and(|given| given.as_i64() == number.as_i64())
        }
        (Some(Some(given)), Some(value)) => value.scalar_text() == Some(&given),
        _ => false,
    };
    if agree { Ok(()) } else { Err(mismatch(header)) }
}

fn single<'a>(headers: &'a HeaderMap, header: &HeaderName) -> Result<Option<&'a str>, String> {
    let mut values = headers.get_all(header).iter();
    match (values.next().map(HeaderValue::to_str).transpose(), values.next()) {
        (Ok(value), None) => Ok(value),
        _ => Err(mismatch(header)),
    }
}

fn mismatch(header: &HeaderName) -> String {
    format!("The header `{header}` is missing, malformed or unlike the body")
}

fn unwrapped(text: &str) -> Option<&str> {
    text.strip_prefix(WRAPPER.0)?.strip_suffix(WRAPPER.1)
}

fn value_at<'a>(arguments: &'a Json, path: &[SmolStr]) -> Option<&'a Json> {
    path.iter().try_fold(arguments, |value, name| value.get(name)).filter(|value| **value != Json::Null)
}

fn text_of(value: &Json) -> Option<Cow<'_, str>> {
    value.as_i64().map(|integer| integer.to_string().into()).or(value.scalar_text().map(Cow::Borrowed))
}

//! A query's path and query string.

use std::borrow::Cow;
use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use smol_str::SmolStr;

use super::text::{Piece, Text, Values, text_of, unchanged};
use crate::json::Json;

const NOT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const NOT_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`').add(b'?').add(b'\\');

#[derive(Debug)]
pub struct Target {
    pub segments: Vec<Text>,
    pub parameters: Vec<(String, Text)>,
}

impl Target {
    pub fn compile(
        path: &str,
        path_params: &BTreeMap<String, Json>,
        query_params: &BTreeMap<String, Json>,
    ) -> Result<Target, String> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let segments =
            path.trim_start_matches('/').split('/').map(|segment| compile_segment(segment, path_params));
        let written =
            url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name.into_owned(), value));
        let listed = query_params.iter().map(|(name, value)| (name.clone(), text_of(value)));
        let parameters = written.chain(listed).map(|(name, value)| match name.contains("{{") {
            true => Err("a variable cannot name a parameter".to_owned()),
            false => Ok((name, Text::parse(&value)?)),
        });
        Ok(Target {
            segments: segments.collect::<Result<_, _>>()?,
            parameters: parameters.collect::<Result<_, _>>()?,
        })
    }

    pub fn variables(&self) -> impl Iterator<Item = &SmolStr> {
        self.segments.iter().chain(self.parameters.iter().map(|(_, text)| text)).flat_map(Text::variables)
    }

    pub fn path(&self, values: &Values<'_>) -> Result<String, String> {
        let mut path = String::new();
        for segment in &self.segments {
            let filled = segment.fill(values, encode_in_segment)?;
            if let Some(name) = segment.variables().next().filter(|_| is_only_dots(&filled)) {
                return Err(format!("`{name}` cannot be empty or only dots, since it is part of a path"));
            }
            path.extend(["/", &filled]);
        }
        Ok(path)
    }

    /// A parameter that is one variable is left out when the variable has no value.
    pub fn query(&self, values: &Values<'_>) -> Result<String, String> {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        for (name, text) in &self.parameters {
            if text.only_variable().is_none_or(|variable| values.get(variable).is_some()) {
                query.append_pair(name, &text.fill(values, unchanged)?);
            }
        }
        Ok(query.finish())
    }
}

/// The text of a segment that has no variable.
pub fn literal(segment: &Text) -> Option<&str> {
    if let [Piece::Literal(text)] = segment.0.as_slice() { Some(text) } else { None }
}

/// Encodes the characters of a configured path that cannot stand in a URL.
pub fn fixed_path(path: &str) -> String {
    utf8_percent_encode(path, NOT_IN_PATH).to_string()
}

/// `{id}` stands for the entry `id` of `pathParams`.
fn compile_segment(segment: &str, path_params: &BTreeMap<String, Json>) -> Result<Text, String> {
    let mut pieces = Vec::new();
    for piece in Text::parse(segment)?.0 {
        let Piece::Literal(text) = piece else {
            pieces.push(piece);
            continue;
        };
        let fill = |text: String, (name, value): (&String, &Json)| {
            text.replace(&format!("{{{name}}}"), &text_of(value))
        };
        pieces.extend(Text::parse(&path_params.iter().fold(text, fill))?.0);
    }
    let is_alone = pieces.len() == 1;
    for piece in &mut pieces {
        match piece {
            Piece::Literal(text) if text.contains('{') => {
                return Err(format!("`pathParams` has no entry for `{text}`"));
            }
            Piece::Literal(text) if text.contains('/') || (is_alone && is_only_dots(text)) => {
                return Err(format!("`{text}` is not one segment of a path"));
            }
            Piece::Literal(text) => *text = fixed_path(text),
            Piece::Variable(_) => {}
        }
    }
    Ok(Text(pieces))
}

fn is_only_dots(segment: &str) -> bool {
    percent_decode_str(segment).all(|byte| byte == b'.')
}

/// Some proxies decode `%2F` before they route, so a slash is refused and not merely encoded.
fn encode_in_segment(value: &str) -> Result<Cow<'_, str>, &'static str> {
    match value.contains(|letter: char| letter == '/' || letter == '\\' || letter.is_control()) {
        true => Err("cannot hold a slash or a control character, since it is part of a path"),
        false => Ok(utf8_percent_encode(value, NOT_UNRESERVED).into()),
    }
}

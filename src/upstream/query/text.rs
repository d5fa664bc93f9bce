//! Text with `{{variables}}` in it, and the values that may fill them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::json::{Json, Object};

#[derive(Clone, Debug)]
pub enum Piece {
    Literal(String),
    Variable(SmolStr),
}

#[derive(Clone, Debug)]
pub struct Text(pub Vec<Piece>);

/// A call's arguments, over the query's defaults.
pub struct Values<'a> {
    pub arguments: &'a Object,
    pub defaults: &'a BTreeMap<SmolStr, Json>,
}

impl Text {
    /// Stack9 evaluates a token as JavaScript. Here it can only name a variable.
    pub fn parse(template: &str) -> Result<Text, String> {
        let mut pieces = Vec::new();
        let mut rest = template;
        while let Some((before, token)) = rest.split_once("{{") {
            let (name, after) = token.split_once("}}").unwrap_or(("", ""));
            let name = name.trim();
            if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
                let shown = token.split_inclusive("}}").next().unwrap_or_default();
                return Err(format!(
                    "`{{{{{shown:.40}` is not a plain variable such as `{{{{account_id}}}}`"
                ));
            }
            pieces.extend((!before.is_empty()).then(|| Piece::Literal(before.to_owned())));
            pieces.push(Piece::Variable(name.into()));
            rest = after;
        }
        pieces.extend((!rest.is_empty()).then(|| Piece::Literal(rest.to_owned())));
        Ok(Text(pieces))
    }

    pub fn variables(&self) -> impl Iterator<Item = &SmolStr> {
        self.0.iter().filter_map(|piece| if let Piece::Variable(name) = piece { Some(name) } else { None })
    }

    /// The variable, if the text is nothing else.
    pub fn only_variable(&self) -> Option<&SmolStr> {
        self.variables().next().filter(|_| self.0.len() == 1)
    }

    /// `encode` makes a value's text safe for where it goes, or says what is wrong with it.
    pub fn fill(
        &self,
        values: &Values<'_>,
        encode: impl Fn(&str) -> Result<Cow<'_, str>, &'static str>,
    ) -> Result<String, String> {
        let mut filled = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Literal(text) => filled += text,
                Piece::Variable(name) => {
                    filled += &encode(&text_of(values.require(name, true)?))
                        .map_err(|fault| format!("`{name}` {fault}"))?;
                }
            }
        }
        Ok(filled)
    }
}

impl Values<'_> {
    /// A null argument counts as absent, as it does for policies.
    pub fn argument(&self, name: &str) -> Option<&Json> {
        self.arguments.get(name).filter(|value| **value != Json::Null)
    }

    pub fn get(&self, name: &str) -> Option<&Json> {
        self.argument(name).or_else(|| self.defaults.get(name))
    }

    pub fn require(&self, name: &str, allow_list: bool) -> Result<&Json, String> {
        match self.argument(name) {
            Some(value) => plain(name, value, allow_list),
            None => self.defaults.get(name).ok_or_else(|| format!("`{name}` is required")),
        }
    }

    /// For a token outside quotes, where Stack9 pastes a default in as text: `"0"` is then a number.
    pub fn pasted(&self, name: &str, allow_list: bool) -> Result<Json, String> {
        let value = self.require(name, allow_list)?;
        match value.as_str().filter(|_| self.argument(name).is_none()) {
            Some("") => Err(format!("`{name}` is required")),
            Some(default) => Ok(Json::parse(default.as_bytes()).unwrap_or_else(|_| value.clone())),
            None => Ok(value.clone()),
        }
    }
}

/// An object, or a list where one value belongs, would be read as part of the query.
pub fn plain<'a>(name: &str, value: &'a Json, allow_list: bool) -> Result<&'a Json, String> {
    let is_scalar = |value: &Json| value.scalar_text().is_some();
    match value {
        Json::Array(items) if allow_list && items.iter().all(is_scalar) => Ok(value),
        _ if is_scalar(value) => Ok(value),
        _ if allow_list => Err(format!("`{name}` must be a string, a number, a boolean or a list of them")),
        _ => Err(format!("`{name}` must be a string, a number or a boolean")),
    }
}

/// A scalar's own text, or else JSON.
pub fn text_of(value: &Json) -> Cow<'_, str> {
    value.scalar_text().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

pub fn unchanged(text: &str) -> Result<Cow<'_, str>, &'static str> {
    Ok(text.into())
}

/// Keeps `%` and `_` from acting as wildcards in a `$like` pattern.
pub fn escape_like(text: &str) -> String {
    text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

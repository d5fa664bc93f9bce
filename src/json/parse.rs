//! Builds the tree with `serde_json`'s parser, adding the checks that it lacks.

use std::collections::HashSet;
use std::{fmt, io};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use smol_str::SmolStr;

use super::{Json, Number, Object, Token, tokens};

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 64;

/// Up to this many keys, comparing all pairs is cheaper than hashing.
const FEW_KEYS: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ParseError(#[from] serde_json::Error);

impl ParseError {
    /// True when the text is JSON, but has a repeated key or nests too deep.
    pub fn is_valid_syntax(&self) -> bool {
        self.0.is_data()
    }

    pub fn line_and_column(&self) -> (usize, usize) {
        (self.0.line(), self.0.column())
    }
}

impl Json {
    pub fn parse(text: &[u8]) -> Result<Json, ParseError> {
        let mut spellings = tokens(text).filter_map(|token| match token {
            Token::Number(range) => str::from_utf8(text.get(range)?).ok(),
            Token::String(_) => None,
        });
        let mut numbers = Numbers { spellings: Some(&mut spellings), skipped: 0 };
        let text = simdutf8::compat::from_utf8(text)
            .map_err(|fault| serde_json::Error::io(io::Error::other(fault)))?;
        let mut parser = serde_json::Deserializer::from_str(text);
        let json = Builder { numbers: &mut numbers, depth: 0 }.deserialize(&mut parser)?;
        parser.end()?;
        Ok(json)
    }
}

/// For configuration, where a fraction may come back in its shortest spelling.
impl<'de> de::Deserialize<'de> for Json {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        Builder { numbers: &mut Numbers { spellings: None, skipped: 0 }, depth: 0 }.deserialize(deserializer)
    }
}

/// serde hands over a fraction already rounded. Its spelling is the next number in the text, once
/// the integers since the last fraction are skipped.
struct Numbers<'a, 'text> {
    spellings: Option<&'a mut dyn Iterator<Item = &'text str>>,
    skipped: usize,
}

struct Builder<'b, 'a, 'text> {
    numbers: &'b mut Numbers<'a, 'text>,
    depth: usize,
}

impl<'a, 'text> Builder<'_, 'a, 'text> {
    fn nested(&mut self) -> Builder<'_, 'a, 'text> {
        Builder { numbers: self.numbers, depth: self.depth + 1 }
    }

    fn check_depth<E: de::Error>(&self) -> Result<(), E> {
        match self.depth < MAX_DEPTH {
            true => Ok(()),
            false => Err(E::custom(format_args!("nested more than {MAX_DEPTH} levels deep"))),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_, '_, '_> {
    type Value = Json;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_, '_, '_> {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Json, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, integer: i64) -> Result<Json, E> {
        self.numbers.skipped += 1;
        Ok(integer.into())
    }

    fn visit_u64<E>(self, integer: u64) -> Result<Json, E> {
        self.numbers.skipped += 1;
        Ok(integer.into())
    }

    fn visit_f64<E: de::Error>(self, rounded: f64) -> Result<Json, E> {
        let skipped = std::mem::take(&mut self.numbers.skipped);
        let spelling = match &mut self.numbers.spellings {
            Some(spellings) => spellings.nth(skipped).map(SmolStr::new),
            None => serde_json::Number::from_f64(rounded).map(|number| number.to_string().into()),
        };
        spelling.map(|text| Json::Number(Number(text))).ok_or_else(|| E::custom("not a finite number"))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Json, A::Error> {
        self.check_depth()?;
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(self.nested())? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Json, A::Error> {
        self.check_depth()?;
        let mut members: Vec<(SmolStr, Json)> = Vec::new();
        let mut later_keys: Option<HashSet<SmolStr>> = None;
        while let Some(key) = map.next_key::<SmolStr>()? {
            let repeated = members.iter().take(FEW_KEYS).any(|(earlier, _)| *earlier == key)
                || (members.len() >= FEW_KEYS && !later_keys.get_or_insert_default().insert(key.clone()));
            if repeated {
                return Err(de::Error::custom(format_args!("the key `{key:.80}` appears twice")));
            }
            members.push((key, map.next_value_seed(self.nested())?));
        }
        Ok(Json::Object(Object(members)))
    }
}

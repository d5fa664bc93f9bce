//! A JSON value as a server wrote it.

use std::ops::Deref;

use bytes::Bytes;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::json::Abridged;

#[derive(Clone, Debug)]
pub struct Payload {
    text: Bytes,
    abridged: Option<Bytes>,
}

impl Payload {
    /// `None` unless `object` is one JSON object in UTF-8.
    pub fn members_of(object: &Bytes) -> Option<Vec<(SmolStr, Payload)>> {
        let abridged = Abridged::of(simdutf8::basic::from_utf8(object).ok()?);
        let mut parser = serde_json::Deserializer::from_str(&abridged.text);
        let members = parser.deserialize_map(Slices { object, abridged: &abridged }).ok()?;
        parser.end().ok().map(|()| members)
    }

    /// The same value, but its long strings may be shortened. It is quicker to search for a key.
    pub fn outline(&self) -> &Bytes {
        self.abridged.as_ref().unwrap_or(&self.text)
    }

    pub fn map(self, change: impl FnOnce(Bytes) -> Bytes) -> Payload {
        let text = change(self.text.clone());
        if std::ptr::eq(&*text, &*self.text) { self } else { text.into() }
    }

    pub fn into_bytes(self) -> Bytes {
        self.text
    }
}

impl<T: Into<Bytes>> From<T> for Payload {
    fn from(text: T) -> Payload {
        Payload { text: text.into(), abridged: None }
    }
}

impl Deref for Payload {
    type Target = Bytes;

    fn deref(&self) -> &Bytes {
        &self.text
    }
}

struct Slices<'a> {
    object: &'a Bytes,
    abridged: &'a Abridged<'a>,
}

impl<'a> Visitor<'a> for Slices<'a> {
    type Value = Vec<(SmolStr, Payload)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = self.object.get(self.abridged.place_of(key.get())).unwrap_or_default();
            let text = self.object.slice(self.abridged.place_of(value.get()));
            let abridged =
                (value.get().len() < text.len()).then(|| Bytes::copy_from_slice(value.get().as_bytes()));
            let key = serde_json::from_slice(key).map_err(serde::de::Error::custom)?;
            members.push((key, Payload { text, abridged }));
        }
        Ok(members)
    }
}

//! Changes some members of an object that a server wrote, and leaves the bytes of the others alone.

use bytes::Bytes;
use smol_str::SmolStr;

use super::Payload;
use crate::json::{Json, write_serialized};

#[derive(Default)]
pub struct Members(Vec<(SmolStr, Bytes)>);

impl Members {
    pub fn parse(object: &Bytes) -> Option<Members> {
        let members = Payload::members_of(object)?.into_iter();
        Some(Members(members.map(|(key, value)| (key, value.into_bytes())).collect()))
    }

    /// A repeated key has no single value, so it has none here.
    pub fn get(&self, key: &str) -> Option<&Bytes> {
        let mut values = self.all(key);
        values.next().filter(|_| values.next().is_none())
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &Bytes> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn repeats_a_key(&self) -> bool {
        foldhash::HashSet::from_iter(self.0.iter().map(|(key, _)| key)).len() < self.0.len()
    }

    pub fn json(&self, key: &str) -> Option<Json> {
        Json::parse(self.get(key)?).ok()
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }

    pub fn with(self, key: &str, value: impl Into<Json>) -> Members {
        self.with_text(key, value.into().to_vec().into())
    }

    pub fn with_text(mut self, key: &str, value: Bytes) -> Members {
        self.remove(key);
        self.0.push((key.into(), value));
        self
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut out = vec![b'{'];
        for (index, (key, value)) in self.0.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            write_serialized(key.as_str(), &mut out);
            out.push(b':');
            out.extend_from_slice(value);
        }
        out.push(b'}');
        out.into()
    }
}

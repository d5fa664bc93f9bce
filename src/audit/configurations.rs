//! The configurations that rows name: policies, schema and grants, each part stored once under its digest.
//!
//! A row's `config` is the digest of a list of the parts' digests, so the chain vouches for all of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::digest::sha256_hex;
use crate::store::{Change, ReadStore, StoreError, Table, get};

/// How a part begins in an export, among the rows.
pub const LINE_START: &[u8] = br#"{"kind":"configuration","#;

/// Texts by name.
pub type Parts = BTreeMap<String, Arc<str>>;

pub struct Configuration {
    pub digest: SmolStr,
    /// The parts and their list, by digest.
    texts: BTreeMap<String, Arc<str>>,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    kind: String,
    pub text: String,
}

impl Configuration {
    pub fn new(parts: Parts) -> Configuration {
        let digests =
            BTreeMap::from_iter(parts.iter().map(|(name, text)| (name, sha256_hex(text.as_bytes()))));
        let list = serde_json::to_string(&digests).unwrap_or_default();
        let digest = sha256_hex(list.as_bytes());
        let texts = digests
            .into_values()
            .zip(parts.values().cloned())
            .chain([(digest.clone(), list.into())])
            .collect();
        Configuration { digest: digest.into(), texts }
    }

    /// Stores what `stored`, which is in the store already, does not have.
    pub fn changes_from(&self, stored: Option<&Configuration>) -> impl Iterator<Item = Change> {
        let new = self
            .texts
            .iter()
            .filter(move |(digest, _)| stored.is_none_or(|stored| !stored.texts.contains_key(*digest)));
        new.map(|(digest, text)| Change::put(Table::Configurations, digest, text.as_bytes().to_vec()))
    }
}

/// `None` if a part is missing, or is not what its digest says.
pub async fn read(store: &dyn ReadStore, digest: &str) -> Result<Option<Parts>, StoreError> {
    let text_of = async |digest: &str| {
        let text = get(store, Table::Configurations, digest).await?.filter(|text| sha256_hex(text) == digest);
        Ok::<_, StoreError>(text.and_then(|text| String::from_utf8(text).ok()))
    };
    let list =
        text_of(digest).await?.and_then(|list| serde_json::from_str::<BTreeMap<String, String>>(&list).ok());
    let Some(list) = list else { return Ok(None) };
    let mut parts = Parts::new();
    for (name, digest) in list {
        let Some(text) = text_of(&digest).await? else { return Ok(None) };
        parts.insert(name, text.into());
    }
    Ok(Some(parts))
}

/// Some of the stored parts as lines for an export, and the key from which to go on.
pub async fn export(store: &dyn ReadStore, from: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>, StoreError> {
    let (mut out, mut next) = (Vec::new(), None);
    for (digest, text) in store.scan(Table::Configurations, from, 16).await? {
        let line =
            Line { kind: "configuration".into(), text: String::from_utf8(text).map_err(StoreError::failed)? };
        crate::json::write_serialized(&line, &mut out);
        out.push(b'\n');
        next = Some([digest, vec![u8::MAX]].concat());
    }
    Ok(next.map(|next| (out, next)))
}

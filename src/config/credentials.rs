//! The credentials that the roster knows a principal by.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::schema::ApiKeyShape;
use crate::digest::{Digest, sha256};
use crate::json::Json;

/// The SHA-256 of an API key or a certificate, written `sha256:<hex>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("pattern" = "^sha256:[0-9a-fA-F]{64}$"))]
pub struct KeyDigest(pub Digest);

/// A digest alone, or `{ digest = "…", expires = 2027-06-01T00:00:00Z }`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Json")]
#[schemars(with = "ApiKeyShape")]
pub struct ApiKey {
    pub digest: KeyDigest,
    pub expires: Option<Timestamp>,
}

/// When a new key ends, and in a rotation, by when its holder's other keys do.
#[derive(Clone, Copy)]
pub struct KeyTerms {
    pub expires: Option<Timestamp>,
    others_end: Option<Timestamp>,
}

/// One certificate, or any that `tls.client_ca` signed for a URI or a DNS name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub enum CertificateId {
    Digest(KeyDigest),
    Name(SmolStr),
}

const NOT_A_DIGEST: &str =
    "not a digest, expected `sha256:` and 64 hex digits, as `gatewright key new` writes them";

impl KeyTerms {
    pub fn from_now(lifetime: Option<Duration>, overlap: Option<Duration>) -> Result<KeyTerms, &'static str> {
        let now = Timestamp::now();
        let [expires, others_end] = [lifetime, overlap]
            .map(|time| time.map(|time| now.checked_add(time).or(Err("that is too far ahead"))).transpose());
        Ok(KeyTerms { expires: expires?, others_end: others_end? })
    }

    /// When another key of the holder ends from now on. An overlap never makes it last longer.
    pub fn for_other_key(self, expires: Option<Timestamp>) -> Option<Timestamp> {
        expires.into_iter().chain(self.others_end).min()
    }
}

impl KeyDigest {
    pub fn of(bytes: &[u8]) -> KeyDigest {
        KeyDigest(sha256(bytes))
    }
}

impl TryFrom<String> for KeyDigest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<KeyDigest, Self::Error> {
        let mut digest = [0; 32];
        let decoded =
            text.strip_prefix("sha256:").and_then(|hex| hex::decode_to_slice(hex, &mut digest).ok());
        decoded.map(|()| KeyDigest(digest)).ok_or(NOT_A_DIGEST)
    }
}

impl From<KeyDigest> for String {
    fn from(digest: KeyDigest) -> String {
        digest.to_string()
    }
}

impl std::fmt::Display for KeyDigest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(&format!("sha256:{}", hex::encode(self.0)))
    }
}

impl TryFrom<Json> for ApiKey {
    type Error = &'static str;

    fn try_from(written: Json) -> Result<ApiKey, Self::Error> {
        let digest = |text: &Json| KeyDigest::try_from(text.as_str().ok_or(NOT_A_DIGEST)?.to_owned());
        let Json::Object(mut members) = written else {
            return Ok(ApiKey { digest: digest(&written)?, expires: None });
        };
        let (key, expires) = (members.remove("digest"), members.remove("expires"));
        let key = key.filter(|_| members.is_empty()).ok_or("not a key, expected `digest` and `expires`")?;
        // TOML's own dates arrive as an object with one member.
        let time =
            |time: Json| time.as_str().or_else(|| time.as_object()?.iter().next()?.1.as_str())?.parse().ok();
        let fault = "not a point in time, expected one with a zone, such as 2027-06-01T00:00:00Z";
        Ok(ApiKey {
            digest: digest(&key)?,
            expires: expires.map(|expires| time(expires).ok_or(fault)).transpose()?,
        })
    }
}

impl TryFrom<String> for CertificateId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<CertificateId, Self::Error> {
        if text.starts_with("sha256:") {
            text.try_into().map(CertificateId::Digest)
        } else {
            Ok(CertificateId::Name(text.into()))
        }
    }
}

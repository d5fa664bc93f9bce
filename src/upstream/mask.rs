//! Hides the secrets that the gateway gave an upstream, should they come back.

use std::cmp::Reverse;

use bytes::Bytes;
use memchr::memmem;
use secrecy::{ExposeSecret, SecretString};

use crate::json::{Json, Token, tokens, write_serialized};

const MASKED: &str = "[masked]";

/// Anything shorter occurs in honest results by chance, and masking it would corrupt them.
const SHORTEST_SECRET: usize = 6;

#[derive(Default)]
pub struct Mask {
    /// Each secret as it is, and as it looks in a URL or in JSON. Longest first.
    spellings: Vec<SecretString>,
}

impl Mask {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Mask {
        let mut spellings = Vec::new();
        for secret in secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
            let quoted = Json::from(secret.as_str()).to_string();
            let in_json = quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned();
            let in_url = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            spellings.extend([in_json.replace('/', "\\/"), in_json, in_url, secret]);
        }
        spellings.sort_by(|left, right| (Reverse(left.len()), left).cmp(&(Reverse(right.len()), right)));
        spellings.dedup();
        Mask { spellings: spellings.into_iter().map(SecretString::from).collect() }
    }

    pub fn text(&self, text: &str) -> String {
        self.secrets().fold(text.to_owned(), |text, secret| text.replace(secret, MASKED))
    }

    /// Rewrites only the strings and numbers that hold a secret. All other bytes stay.
    pub fn json(&self, json: Bytes) -> Bytes {
        if !self.may_be_in(&json) {
            return json;
        }
        let mut masked = Vec::with_capacity(json.len());
        let mut copied = 0;
        for Token::String(range) | Token::Number(range) in tokens(&json) {
            let token = json.slice(range.clone());
            if let Some(replacement) = self.token(&token) {
                masked.extend_from_slice(&json.slice(copied..range.start));
                write_serialized(&replacement, &mut masked);
                copied = range.end;
            }
        }
        masked.extend_from_slice(&json.slice(copied..));
        masked.into()
    }

    fn token(&self, token: &[u8]) -> Option<String> {
        if !self.may_be_in(token) {
            return None;
        }
        // As bytes, since a string with half a surrogate pair must not get past.
        let decoded = serde_json::from_slice::<Bytes>(token);
        let text = String::from_utf8_lossy(decoded.as_deref().unwrap_or(token));
        // A tool's text is often JSON itself, with escapes of its own.
        let inner = match text.trim_start().starts_with(['{', '[']) && text.contains("\\u") {
            true => self.json(Bytes::copy_from_slice(text.as_bytes())),
            false => Bytes::copy_from_slice(text.as_bytes()),
        };
        Some(self.text(&String::from_utf8_lossy(&inner))).filter(|masked| *masked != text)
    }

    /// False only if no way of escaping a secret can be in `json`.
    fn may_be_in(&self, json: &[u8]) -> bool {
        let has = |needle: &str| memmem::find(json, needle.as_bytes()).is_some();
        let plain =
            |secret: &str| secret.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\/".contains(&byte));
        match self.secrets().all(plain) {
            true if self.spellings.is_empty() => false,
            true => self.secrets().any(has) || has("\\u00"),
            false => self.secrets().any(has) || has("\\"),
        }
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.spellings.iter().map(ExposeSecret::expose_secret)
    }
}

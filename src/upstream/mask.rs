//! Hides the secrets that the gateway gave an upstream, should they come back.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bytes::Bytes;
use memchr::memmem;
use secrecy::{ExposeSecret, SecretString};

use crate::json::{Json, Token, tokens, write_serialized};

const MASKED: &str = "[masked]";

/// Anything shorter occurs in honest results by chance, and masking it would corrupt them.
const SHORTEST_SECRET: usize = 6;

/// A tool's text is often JSON itself, so an escape can be written with escapes.
const PARTS_OF_AN_ESCAPE: &[u8] = b"\\u0123456789abcdefABCDEF";

#[derive(Default)]
pub struct Mask {
    /// Each secret as it is, and as it looks in a URL or in JSON. Longest first.
    spellings: Vec<SecretString>,
    escapes: Escapes,
}

/// The escapes that could hide a secret.
#[derive(Default)]
enum Escapes {
    #[default]
    None,
    /// The secrets are printable ASCII without `"` and `\`. So only `\/` and `\u00XX` can, for these characters.
    Of(BTreeSet<u8>),
    Any,
}

impl Mask {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Mask {
        let secrets = Vec::from_iter(secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET));
        let is_plain = |byte| matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte);
        let are_plain = secrets.iter().flat_map(|secret| secret.bytes()).all(is_plain);
        let mut spellings = Vec::new();
        for secret in secrets {
            let quoted = Json::from(secret.as_str()).to_string();
            let in_json = quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned();
            let in_url = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            spellings.extend([in_json.replace('/', "\\/"), in_json, in_url, secret]);
        }
        spellings.sort_by(|left, right| (Reverse(left.len()), left).cmp(&(Reverse(right.len()), right)));
        spellings.dedup();
        let characters = spellings.iter().flat_map(|spelling| spelling.as_bytes()).chain(PARTS_OF_AN_ESCAPE);
        let escapes = match are_plain {
            _ if spellings.is_empty() => Escapes::None,
            true => Escapes::Of(characters.copied().collect()),
            false => Escapes::Any,
        };
        Mask { spellings: spellings.into_iter().map(SecretString::from).collect(), escapes }
    }

    pub fn text(&self, text: &str) -> String {
        self.secrets().fold(text.to_owned(), |text, secret| {
            match memmem::find(text.as_bytes(), secret.as_bytes()) {
                Some(_) => text.replace(secret, MASKED),
                None => text,
            }
        })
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
        let may_be_escaped = match &self.escapes {
            Escapes::None => false,
            Escapes::Of(characters) => {
                let hides = |at: usize| {
                    let (digits, mut character) = (json.get(at + 4..at + 6).unwrap_or_default(), [0]);
                    // Digits that cannot be read may be escaped themselves.
                    hex::decode_to_slice(digits, &mut character).is_err()
                        || characters.contains(&character[0])
                };
                memmem::find_iter(json, b"\\u00").any(hides) || (characters.contains(&b'/') && has("\\/"))
            }
            Escapes::Any => has("\\"),
        };
        may_be_escaped || self.secrets().any(has)
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.spellings.iter().map(ExposeSecret::expose_secret)
    }
}

//! State that a stranger keeps for us: tamper-proof, with an expiry, and by default good only for this process.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::digest::random_hex;
use crate::json::write_serialized;

pub struct Seal(hmac::Key);

impl Default for Seal {
    fn default() -> Seal {
        Seal(hmac::Key::new(hmac::HMAC_SHA256, random_hex::<32>().as_bytes()))
    }
}

impl Seal {
    pub fn new(secret: &crate::keyring::Secret) -> Seal {
        Seal(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// The text opens only for the same `purpose`. Its holder can read the content.
    pub fn close(&self, purpose: &str, content: &impl Serialize, lifetime: Duration) -> String {
        let mut body = Vec::new();
        write_serialized(
            &(Timestamp::now().as_second().saturating_add_unsigned(lifetime.as_secs()), content),
            &mut body,
        );
        let body = BASE64.encode(body);
        format!("{body}.{}", BASE64.encode(hmac::sign(&self.0, format!("{body}.{purpose}").as_bytes())))
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Option<T> {
        let (body, tag) = sealed.split_once('.')?;
        hmac::verify(&self.0, format!("{body}.{purpose}").as_bytes(), &BASE64.decode(tag).ok()?).ok()?;
        let (last_second, content): (i64, T) = serde_json::from_slice(&BASE64.decode(body).ok()?).ok()?;
        (Timestamp::now().as_second() <= last_second).then_some(content)
    }
}

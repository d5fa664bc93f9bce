//! The key that seals a row's facts and hashes its arguments. A reviewer can be given it alone.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{ChainId, Row};
use crate::keyring::{Cipher, KeyedHash, Keyring, Secret};

pub struct FactsKey {
    pub secret: Secret,
    cipher: Cipher,
    hash: KeyedHash,
}

impl FactsKey {
    pub fn of(keyring: &Keyring) -> FactsKey {
        FactsKey::new(keyring.derive("facts"))
    }

    pub fn new(secret: Secret) -> FactsKey {
        let derive = |purpose: &str| KeyedHash::new(&secret).of([purpose.as_bytes()]);
        FactsKey { secret, cipher: Cipher::new(&derive("seal")), hash: KeyedHash::new(&derive("hash")) }
    }

    pub fn hash(&self, compact_arguments: &[u8]) -> String {
        hex::encode(self.hash.of([compact_arguments]).first_chunk::<16>().unwrap_or(&[0; 16]))
    }

    /// Writes a JSON string, or null if there are no facts.
    pub(super) fn write_sealed(&self, chain: ChainId, seq: u64, facts: &[u8], out: &mut Vec<u8>) {
        if facts.is_empty() {
            return out.extend_from_slice(b"null");
        }
        let mut text = Vec::with_capacity(facts.len() + 16);
        text.extend_from_slice(facts);
        self.cipher.seal_in_place(nonce(chain, seq), &mut text);
        out.push(b'"');
        out.extend_from_slice(BASE64_STANDARD.encode(text).as_bytes());
        out.push(b'"');
    }

    /// `None` if the row has no facts, or if this is not the key that sealed them for this row.
    pub fn open(&self, row: &Row) -> Option<Vec<u8>> {
        self.cipher.open_with(nonce(row.chain, row.seq), BASE64_STANDARD.decode(row.sealed.as_ref()?).ok()?)
    }
}

/// The row's place, so that its facts open nowhere else.
fn nonce(chain: ChainId, seq: u64) -> [u8; 12] {
    let place = u128::from(chain.0) << 48 | u128::from(seq);
    place.to_be_bytes().last_chunk().copied().unwrap_or_default()
}

//! SHA-256 digests and random identifiers, as hex.

use aws_lc_rs::digest::{Context, SHA256};

pub type Digest = [u8; 32];

pub fn sha256(bytes: &[u8]) -> Digest {
    finish(aws_lc_rs::digest::digest(&SHA256, bytes))
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(sha256(bytes))
}

/// Digests a sequence so that no two different sequences give the same input.
pub fn sha256_of_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    hex::encode(finish(context.finish()))
}

pub fn random_hex<const N: usize>() -> String {
    hex::encode(random_bytes::<N>())
}

#[expect(clippy::expect_used, reason = "without randomness no key or session id would be safe")]
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random generator failed");
    bytes
}

pub fn finish(digest: impl AsRef<[u8]>) -> Digest {
    let mut bytes = [0; 32];
    bytes.copy_from_slice(digest.as_ref());
    bytes
}

//! A row's bytes: one line of JSON, whose last member is the SHA-256 of all that precedes it.
//!
//! The first and the last members stand in fixed places, so a line can be placed and checked without parsing it.

use std::io::Write;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize};

use super::{ChainId, Entry, FactsKey};
use crate::digest::sha256;
use crate::json::write_serialized;

/// Rows are hashed, so they cannot be migrated: every version stays verifiable.
pub const ROW_VERSION: u64 = 1;

/// The `previous_hash` of a chain's first row.
pub const GENESIS: &str = "genesis";

/// With a fixed width, times compare as text.
pub static TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));

const PREVIOUS_MEMBER: &[u8] = br#","previous_hash":""#;
const HASH_MEMBER: &[u8] = br#","entry_hash":""#;

/// The end of a chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub chain: ChainId,
    pub seq: u64,
    pub entry_hash: String,
}

/// How a line begins.
pub struct Start<'a> {
    pub version: u64,
    pub chain: ChainId,
    pub seq: u64,
    pub time: &'a [u8],
}

/// How a line ends.
pub struct End<'a> {
    pub previous_hash: &'a [u8],
    pub entry_hash: &'a str,
    hashed: &'a [u8],
}

impl Head {
    pub fn before(chain: ChainId) -> Head {
        Head { chain, seq: 0, entry_hash: GENESIS.into() }
    }

    /// Writes `entry` as the chain's next line.
    pub fn append(&mut self, timestamp: Timestamp, entry: &Entry, key: &FactsKey, out: &mut Vec<u8>) {
        self.seq += 1;
        let start = out.len();
        drop(write!(out, r#"{{"v":{ROW_VERSION},"chain":"{}","seq":{},"timestamp":""#, self.chain, self.seq));
        drop(TIME.print_timestamp(&timestamp, &mut *out));
        out.push(b'"');
        let brace = out.len();
        write_serialized(entry, out);
        out.pop();
        // The entry's members continue the line's object.
        if let Some(brace) = out.get_mut(brace) {
            *brace = b',';
        }
        out.extend_from_slice(br#","sealed":"#);
        key.write_sealed(self.chain, self.seq, &entry.details.facts, out);
        [PREVIOUS_MEMBER, self.entry_hash.as_bytes(), b"\""]
            .into_iter()
            .for_each(|part| out.extend_from_slice(part));
        let mut hash = [0; 64];
        self.entry_hash.replace_range(.., hash_of(out.get(start..).unwrap_or_default(), &mut hash));
        [HASH_MEMBER, &hash, b"\"}\n"].into_iter().for_each(|part| out.extend_from_slice(part));
    }
}

impl Start<'_> {
    pub fn of(line: &[u8]) -> Option<Start<'_>> {
        let (version, rest) = number(line.strip_prefix(br#"{"v":"#)?)?;
        let (chain, rest) = rest.strip_prefix(br#","chain":""#)?.split_at_checked(16)?;
        let (seq, rest) = number(rest.strip_prefix(br#"","seq":"#)?)?;
        let rest = rest.strip_prefix(br#","timestamp":""#)?;
        let time = rest.get(..memchr::memchr(b'"', rest)?)?;
        Some(Start { version, chain: str::from_utf8(chain).ok()?.parse().ok()?, seq, time })
    }

    pub fn timestamp(&self) -> Option<Timestamp> {
        str::from_utf8(self.time).ok()?.parse().ok()
    }
}

impl End<'_> {
    pub fn of(line: &[u8]) -> Option<End<'_>> {
        let (rest, entry_hash) = line.strip_suffix(b"\"}")?.split_last_chunk::<64>()?;
        let hashed = rest.strip_suffix(HASH_MEMBER)?;
        let rest = hashed.strip_suffix(b"\"")?;
        let (rest, previous_hash) = rest.split_at_checked(memchr::memrchr(b'"', rest)? + 1)?;
        let entry_hash = str::from_utf8(entry_hash).ok().filter(|_| rest.ends_with(PREVIOUS_MEMBER))?;
        Some(End { previous_hash, entry_hash, hashed })
    }

    pub fn is_intact(&self) -> bool {
        hash_of(self.hashed, &mut [0; 64]) == self.entry_hash
    }
}

/// Each with its line feed, if it has one.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (line, rest) = text.split_at(memchr::memchr(b'\n', text).map_or(text.len(), |end| end + 1));
        text = rest;
        (!line.is_empty()).then_some(line)
    })
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().position(|byte| !byte.is_ascii_digit())?);
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
}

fn hash_of<'a>(bytes: &[u8], text: &'a mut [u8; 64]) -> &'a str {
    hex::encode_to_slice(sha256(bytes), text)
        .ok()
        .and_then(|()| str::from_utf8(text).ok())
        .unwrap_or_default()
}

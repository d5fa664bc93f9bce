//! Checks a chain line by line, in constant memory.

use serde::{Deserialize, Serialize};

use super::row::{GENESIS, ROW_VERSION, is_intact};

/// What has been verified so far.
#[derive(Debug, Default, Serialize)]
pub struct Verifier {
    pub rows: u64,
    pub chain: String,
    pub last_hash: String,
}

/// Where a chain stops being intact.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("row {seq}: {fault}")]
pub struct Break {
    pub seq: u64,
    pub fault: String,
}

#[derive(Deserialize)]
struct Links<'a> {
    v: u32,
    chain: &'a str,
    seq: u64,
    previous_hash: &'a str,
    entry_hash: &'a str,
}

impl Verifier {
    /// Takes the next line. Blank lines, and either kind of line ending, are accepted.
    pub fn push(&mut self, line: &[u8]) -> Result<(), Break> {
        let line = line.trim_ascii();
        if line.is_empty() {
            return Ok(());
        }
        let seq = self.rows + 1;
        let broken = |fault: String| Err(Break { seq, fault });
        let row: Links<'_> = match serde_json::from_slice(line) {
            Ok(row) => row,
            Err(error) => return broken(format!("it is not an audit row ({error})")),
        };
        if !is_intact(line) {
            return broken("its bytes do not match its hash, so it was edited or reformatted".into());
        }
        if row.v != ROW_VERSION {
            return broken(format!("it has format {}, which this release cannot verify", row.v));
        }
        if row.seq != seq {
            return broken(format!(
                "row {} stands in its place, so rows were dropped, added or reordered",
                row.seq
            ));
        }
        let follows = match self.rows {
            0 => row.previous_hash == GENESIS,
            _ => row.previous_hash == self.last_hash && row.chain == self.chain,
        };
        if !follows {
            return broken("it does not follow the row before it, so one of the two was replaced".into());
        }
        self.rows = seq;
        self.chain.replace_range(.., row.chain);
        self.last_hash.replace_range(.., row.entry_hash);
        Ok(())
    }
}

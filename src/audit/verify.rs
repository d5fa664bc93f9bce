//! Checks chains line by line, in constant memory, and against checkpoints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::ChainId;
use super::checkpoint::Checkpoint;
use super::line::{End, GENESIS, ROW_VERSION, Start};

#[derive(Default)]
pub struct Verifier {
    pub chains: BTreeMap<ChainId, Verified>,
    /// A chain may begin after its first row, as it does once its archives are kept elsewhere.
    pub accepts_late_start: bool,
    /// What checkpoints say of rows that have not come yet.
    promised: BTreeMap<(ChainId, u64), Vec<(String, Timestamp)>>,
    current: Option<ChainId>,
}

/// How far one chain is intact.
#[derive(Debug, Serialize)]
pub struct Verified {
    pub first_seq: u64,
    pub last_seq: u64,
    pub last_hash: String,
    /// The last row that a checkpoint vouches for, or 0.
    pub proven_seq: u64,
}

/// Where a chain stops being intact.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("row {seq}{}: {fault}", chain.map(|chain| format!(" of chain {chain}")).unwrap_or_default())]
pub struct Break {
    pub chain: Option<ChainId>,
    pub seq: u64,
    pub fault: String,
}

impl Verifier {
    /// Its signature must have been checked.
    pub fn expect(&mut self, checkpoint: Checkpoint) {
        for head in checkpoint.heads {
            self.promised.entry((head.chain, head.seq)).or_default().push((head.entry_hash, checkpoint.time));
        }
    }

    /// Takes the next line. Blank lines, and either kind of line ending, are accepted.
    pub fn push(&mut self, line: &[u8]) -> Result<(), Break> {
        let line = line.trim_ascii();
        if line.is_empty() {
            return Ok(());
        }
        let (start, end) = (Start::of(line), End::of(line).filter(End::is_intact));
        // A line that fails its hash may also lie about its chain.
        let chain = start
            .as_ref()
            .map(|start| start.chain)
            .filter(|chain| end.is_some() || self.chains.contains_key(chain))
            .or(self.current);
        let known = chain.and_then(|chain| self.chains.get(&chain));
        let seq = known.map_or(1, |known| known.last_seq + 1);
        let broken = |fault: String| Err(Break { chain, seq, fault });
        let (Some(start), Some(end)) = (start, end) else {
            return broken(match serde_json::from_slice::<serde::de::IgnoredAny>(line) {
                Ok(_) => "its bytes do not match its hash, so it was edited or reformatted".into(),
                Err(error) => format!("it is not a whole audit row ({error})"),
            });
        };
        if start.version != ROW_VERSION {
            return broken(format!("it has format {}, which this release cannot verify", start.version));
        }
        match known {
            None if start.seq > 1 && self.accepts_late_start => {}
            None if start.seq != 1 => {
                return broken(format!(
                    "the chain begins at row {}; give the archives too, or accept that with --partial",
                    start.seq
                ));
            }
            _ if start.seq != seq => {
                return broken(format!(
                    "row {} stands in its place, so rows were dropped, added or reordered",
                    start.seq
                ));
            }
            _ if end.previous_hash != known.map_or(GENESIS, |known| &known.last_hash).as_bytes() => {
                return broken("it does not follow the row before it, so one of the two was replaced".into());
            }
            _ => {}
        }
        self.accept(start.chain, start.seq, end.entry_hash)
    }

    fn accept(&mut self, chain: ChainId, seq: u64, hash: &str) -> Result<(), Break> {
        let new = || Verified { first_seq: seq, last_seq: 0, last_hash: String::new(), proven_seq: 0 };
        let verified = self.chains.entry(chain).or_insert_with(new);
        if let Some(promises) = self.promised.remove(&(chain, seq)) {
            if let Some((_, time)) = promises.iter().find(|(promised, _)| promised != hash) {
                let fault = format!(
                    "it is not the row that the checkpoint of {time} signed, so the chain was rewritten after row {}",
                    verified.proven_seq
                );
                return Err(Break { chain: Some(chain), seq, fault });
            }
            verified.proven_seq = seq;
        }
        verified.last_seq = seq;
        verified.last_hash.replace_range(.., hash);
        self.current = Some(chain);
        Ok(())
    }

    /// Finds what a checkpoint signed and never came.
    pub fn finish(&self) -> Result<(), Break> {
        for ((chain, seq), promises) in self.promised.iter().rev() {
            let time = promises.first().map(|(_, time)| time.to_string()).unwrap_or_default();
            let (next, loss) = match self.chains.get(chain) {
                Some(verified) if *seq < verified.first_seq => continue,
                Some(verified) => (verified.last_seq + 1, "its tail was cut"),
                None => (1, "the whole chain has vanished"),
            };
            let fault = format!("it is missing, though the checkpoint of {time} signed row {seq}: {loss}");
            return Err(Break { chain: Some(*chain), seq: next, fault });
        }
        Ok(())
    }

    pub fn rows(&self) -> u64 {
        self.chains.values().map(|chain| (chain.last_seq + 1).saturating_sub(chain.first_seq)).sum()
    }

    /// The rows after each chain's last checkpoint.
    pub fn unproven_rows(&self) -> u64 {
        self.chains
            .values()
            .map(|chain| {
                chain.last_seq.saturating_sub(chain.proven_seq.max(chain.first_seq.saturating_sub(1)))
            })
            .sum()
    }

    pub fn report(&self, failure: Option<&Break>) -> serde_json::Value {
        let (rows, unproven) = (self.rows(), self.unproven_rows());
        serde_json::json!({"ok": failure.is_none(), "rows": rows, "unproven_rows": unproven, "chains": self.chains, "failure": failure})
    }
}

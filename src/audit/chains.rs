//! The chains in a store. A gateway on sled continues one; each replica has its own.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Head;
use crate::digest::random_bytes;
use crate::store::{Change, ReadStore, StoreError, Table, read_table};

/// Written as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "smol_str::SmolStr", into = "String")]
pub struct ChainId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    pub id: ChainId,
    pub started: Timestamp,
    /// Every call up to this `seq` has its outcome, so recovery reads only later rows.
    pub settled: u64,
    /// When it got its last row, if it gets no more.
    pub ended: Option<Timestamp>,
}

impl Chain {
    pub fn begin() -> Chain {
        Chain {
            id: ChainId(u64::from_be_bytes(random_bytes())),
            started: Timestamp::now(),
            settled: 0,
            ended: None,
        }
    }

    /// Oldest first.
    pub async fn all(store: &dyn ReadStore) -> Result<Vec<Chain>, StoreError> {
        let stored = read_table(store, Table::Chains).await?;
        let all: Result<Vec<Chain>, _> =
            stored.iter().map(|(_, text)| serde_json::from_slice(text)).collect();
        let mut all = all.map_err(StoreError::failed)?;
        all.sort_by_key(|chain| chain.started);
        Ok(all)
    }

    pub fn to_change(&self) -> Change {
        Change::put_json(Table::Chains, &self.id.to_string(), self)
    }
}

impl ChainId {
    pub async fn head(self, store: &dyn ReadStore) -> Result<Head, StoreError> {
        let last = store.scan_back(Table::Audit, &self.key(u64::MAX), 1).await?.pop();
        let Some((_, block)) = last.filter(|(key, _)| self.seq_in(key).is_some()) else {
            return Ok(Head::before(self));
        };
        let last_line = block.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        serde_json::from_slice(last_line)
            .map_err(|error| StoreError::failed(format_args!("the last audit row is unreadable: {error}")))
    }

    /// Blocks of rows, and the index, are keyed by their chain and their last `seq`.
    pub(super) fn key(self, seq: u64) -> Vec<u8> {
        [self.0.to_be_bytes(), seq.to_be_bytes()].concat()
    }

    /// `None` for a key of another chain.
    pub(super) fn seq_in(self, key: &[u8]) -> Option<u64> {
        key.strip_prefix(&self.0.to_be_bytes())?.try_into().ok().map(u64::from_be_bytes)
    }
}

impl fmt::Display for ChainId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl FromStr for ChainId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<ChainId, Self::Err> {
        u64::from_str_radix(text, 16)
            .ok()
            .filter(|_| text.len() == 16)
            .map(ChainId)
            .ok_or("a chain's id is 16 hex digits")
    }
}

impl TryFrom<smol_str::SmolStr> for ChainId {
    type Error = &'static str;

    fn try_from(text: smol_str::SmolStr) -> Result<ChainId, Self::Error> {
        text.parse()
    }
}

impl From<ChainId> for String {
    fn from(id: ChainId) -> String {
        id.to_string()
    }
}

//! Reads rows back. The store holds them in blocks: one commit's lines, keyed by the last `seq`.

use serde::Deserialize;

use super::row::Head;
use crate::store::{ReadStore, StoreError, Table};

const BLOCKS_PER_READ: usize = 128;

/// Walks the chain in constant memory.
pub struct Reader {
    next_seq: u64,
}

impl Reader {
    pub fn starting_at(seq: u64) -> Reader {
        Reader { next_seq: seq.max(1) }
    }

    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    /// The next lines, each with its line feed. Empty at the end of what is stored so far.
    pub async fn read(&mut self, store: &dyn ReadStore) -> Result<Vec<u8>, StoreError> {
        #[derive(Deserialize)]
        struct Position {
            seq: u64,
        }
        let wanted = self.next_seq;
        let already_read =
            |line: &&[u8]| serde_json::from_slice::<Position>(line).is_ok_and(|row| row.seq < wanted);
        let mut lines = Vec::new();
        for (key, block) in store.scan(Table::Audit, &block_key(wanted), BLOCKS_PER_READ).await? {
            let skipped: usize = match lines.is_empty() {
                true => block
                    .split_inclusive(|byte| *byte == b'\n')
                    .take_while(already_read)
                    .map(<[u8]>::len)
                    .sum(),
                false => 0,
            };
            lines.extend_from_slice(block.get(skipped..).unwrap_or_default());
            self.next_seq = seq_of(&key)? + 1;
        }
        Ok(lines)
    }
}

/// The number of the newest row, or 0.
pub async fn last_seq(store: &dyn ReadStore) -> Result<u64, StoreError> {
    store.last(Table::Audit).await?.map_or(Ok(0), |(key, _)| seq_of(&key))
}

pub(super) async fn head(store: &dyn ReadStore) -> Result<Head, StoreError> {
    let Some((_, block)) = store.last(Table::Audit).await? else {
        return Ok(Head::new_chain());
    };
    let last_line = block.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice(last_line)
        .map_err(|error| StoreError::failed(format_args!("the last audit row is unreadable: {error}")))
}

pub(super) fn block_key(last_seq: u64) -> Vec<u8> {
    last_seq.to_be_bytes().to_vec()
}

fn seq_of(key: &[u8]) -> Result<u64, StoreError> {
    key.try_into().map(u64::from_be_bytes).map_err(StoreError::failed)
}

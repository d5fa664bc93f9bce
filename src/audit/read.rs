//! Reads one chain's rows from the store, which holds them in blocks: one commit's lines each.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::filter::Sieve;
use super::line::Start;
use super::{ChainId, Filter, Row, index, lines};
use crate::store::{ReadStore, StoreError, Table};

const BLOCKS_PER_READ: u64 = 16;
const MOST_BLOCKS_PER_READ: u64 = 1_024;
const ROWS_PER_READ: u64 = 2_000;
const RUNS_PER_READ: usize = 64;

/// Walks a stretch of a chain in constant memory, and skips what the index rules out.
pub struct Reader {
    chain: ChainId,
    sieve: Sieve,
    /// What the index has not been asked about yet.
    unplanned: RangeInclusive<u64>,
    /// In the order of reading.
    plan: VecDeque<RangeInclusive<u64>>,
    is_backwards: bool,
    rows_per_block: Option<u64>,
}

impl Reader {
    pub fn new(chain: ChainId, seqs: RangeInclusive<u64>, filter: &Filter) -> Reader {
        let (sieve, plan) = (Sieve::new(filter), VecDeque::new());
        Reader { chain, sieve, unplanned: seqs, plan, is_backwards: false, rows_per_block: None }
    }

    /// Each read then gives older rows than the one before. Within a read they stay in order.
    pub fn backwards(self) -> Reader {
        Reader { is_backwards: true, ..self }
    }

    /// The next lines that pass the filter, perhaps none. `None` at the end.
    pub async fn read(&mut self, store: &dyn ReadStore) -> Result<Option<Vec<u8>>, StoreError> {
        while self.plan.is_empty() && !self.unplanned.is_empty() {
            self.plan_more(store).await?;
        }
        let Some(stretch) = self.plan.pop_front() else { return Ok(None) };
        let (mut first, last) = stretch.clone().into_inner();
        if self.is_backwards && last - first >= ROWS_PER_READ / 4 {
            first = last - ROWS_PER_READ / 4 + 1;
            self.plan.push_front(*stretch.start()..=first - 1);
        }
        let mut text = Vec::new();
        loop {
            let next = self.read_blocks(store, first..=last, &mut text).await?;
            match next.filter(|next| *next <= last) {
                Some(next) if self.is_backwards => first = next,
                Some(next) => break self.plan.push_front(next..=last),
                // Older rows than these are archived.
                None if self.is_backwards && next.is_none() => {
                    self.plan.clear();
                    self.unplanned = nothing();
                    break;
                }
                None => break,
            }
        }
        Ok(Some(text))
    }

    /// Returns the `seq` after those that it read, or `None` if the store has none of them.
    async fn read_blocks(
        &mut self,
        store: &dyn ReadStore,
        seqs: RangeInclusive<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Option<u64>, StoreError> {
        let wanted = (seqs.end() - seqs.start()).saturating_add(1).min(ROWS_PER_READ);
        let limit = self.rows_per_block.map_or(wanted.div_ceil(128).min(BLOCKS_PER_READ), |rows| {
            wanted.div_ceil(rows).min(MOST_BLOCKS_PER_READ)
        });
        let blocks = store.scan(Table::Audit, &self.chain.key(*seqs.start()), limit as usize).await?;
        let (mut next, mut rows, is_open) = (None, 0, self.sieve.filter().is_open());
        for (end, block) in blocks.iter().map_while(|(key, block)| Some((self.chain.seq_in(key)?, block))) {
            let start = Start::of(block).map_or(0, |start| start.seq);
            rows += end.saturating_sub(start) + 1;
            if start > *seqs.end() {
                break;
            } else if is_open && seqs.contains(&start) && seqs.contains(&end) {
                out.extend_from_slice(block);
            } else {
                // A line that is not a row is passed on, so that verification sees it.
                let is_wanted = |line: &&[u8]| {
                    Start::of(line).is_none_or(|start| seqs.contains(&start.seq)) && self.sieve.passes(line)
                };
                lines(block).filter(is_wanted).for_each(|line| out.extend_from_slice(line));
            }
            next = Some(end + 1);
        }
        self.rows_per_block = Some(rows.div_ceil(blocks.len().max(1) as u64).max(1));
        Ok(next)
    }

    /// Rows that no run covers, such as the newest, are read in full.
    async fn plan_more(&mut self, store: &dyn ReadStore) -> Result<(), StoreError> {
        let (first, last) = std::mem::replace(&mut self.unplanned, nothing()).into_inner();
        let (chain, filter) = (self.chain, self.sieve.filter());
        let mut runs = match self.is_backwards {
            _ if filter.is_open() => Vec::new(),
            true => {
                store.scan_back(Table::AuditIndex, &chain.key(last.saturating_add(1)), RUNS_PER_READ).await?
            }
            false => store.scan(Table::AuditIndex, &chain.key(first), RUNS_PER_READ).await?,
        };
        if self.is_backwards {
            runs.reverse();
        }
        let runs = Vec::from_iter(
            runs.iter().filter_map(|(key, run)| Some((chain.seq_in(key)?, index::search(run, filter)?))),
        );
        let (mut from, mut to) = (first, last);
        match (runs.first(), runs.last(), self.is_backwards) {
            (Some((_, (start, _))), _, true) if *start > first => {
                (from, self.unplanned) = (*start, first..=start - 1)
            }
            (_, Some((end, _)), false) if *end < last => (to, self.unplanned) = (*end, end + 1..=last),
            _ => {}
        }
        let (mut stretches, mut next) = (Vec::new(), from);
        for (end, (start, found)) in runs {
            stretches.extend([next..=start - 1].into_iter().chain(found));
            next = end + 1;
        }
        let all = stretches
            .into_iter()
            .chain([next..=to])
            .map(|stretch| from.max(*stretch.start())..=to.min(*stretch.end()));
        self.plan = all.filter(|stretch| !stretch.is_empty()).collect();
        if self.is_backwards {
            self.plan.make_contiguous().reverse();
        }
        Ok(())
    }
}

fn nothing() -> RangeInclusive<u64> {
    RangeInclusive::new(1, 0)
}

/// The row with its line, if the store still holds it.
pub async fn row_at(
    store: &dyn ReadStore,
    chain: ChainId,
    seq: u64,
) -> Result<Option<(Row, Vec<u8>)>, StoreError> {
    let line =
        Reader::new(chain, seq..=seq, &Filter::default()).read(store).await?.filter(|line| !line.is_empty());
    line.map(|line| Ok((serde_json::from_slice(&line).map_err(StoreError::failed)?, line))).transpose()
}

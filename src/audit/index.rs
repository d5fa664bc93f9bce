//! For each run of blocks: its times, and which of the blocks hold each principal, tool, event and result.

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};
use foldhash::HashMap;
use jiff::Timestamp;

use super::{ChainId, Entry, Filter};
use crate::store::{Change, Table};

/// Each block of a run is one bit.
const BLOCKS_PER_RUN: usize = u64::BITS as usize;

/// What a name is. The number is part of the stored hash.
#[derive(Clone, Copy)]
pub enum Term {
    Principal = 0,
    Tool = 1,
    Event = 2,
    Result = 3,
}

/// The run that is being written.
#[derive(Default)]
pub struct Run {
    first_seq: u64,
    times: Option<(Timestamp, Timestamp)>,
    /// The last `seq` of each block.
    ends: Vec<u64>,
    blocks_by_term: HashMap<u32, u64>,
}

impl Run {
    pub fn add_row(&mut self, seq: u64, time: Timestamp, entry: &Entry) {
        if self.times.is_none() {
            self.first_seq = seq;
        }
        self.times = Some(self.times.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        let names = [
            (Term::Principal, Some(&*entry.actor.agent_id)),
            (Term::Principal, entry.actor.on_behalf_of.as_deref()),
            (Term::Tool, entry.details.tool.as_deref()),
            (Term::Tool, entry.details.action.as_deref()),
            (Term::Event, Some(&*entry.event_type)),
            (Term::Result, Some(entry.result.as_str())),
        ];
        for term in names.into_iter().filter_map(|(kind, name)| Some(term(kind, name?))) {
            *self.blocks_by_term.entry(term).or_default() |= 1 << self.ends.len();
        }
    }

    /// Returns the run as it is stored, once it is full.
    pub fn end_block(&mut self, chain: ChainId, last_seq: u64) -> Option<Change> {
        self.ends.push(last_seq);
        let run = (self.ends.len() == BLOCKS_PER_RUN).then(|| std::mem::take(self))?;
        let (first, last) = run.times?;
        let mut out = Vec::new();
        [first, last].into_iter().for_each(|time| out.put_i64(time.as_microsecond()));
        [run.first_seq].iter().chain(&run.ends).for_each(|seq| out.put_u64(*seq));
        for (term, blocks) in run.blocks_by_term {
            out.put_u32(term);
            out.put_u64(blocks);
        }
        Some(Change { table: Table::AuditIndex, key: chain.key(last_seq), value: Some(out) })
    }
}

/// The first `seq` of a stored run, and the stretches of it that may hold wanted rows.
pub fn search(mut run: &[u8], filter: &Filter) -> Option<(u64, Vec<RangeInclusive<u64>>)> {
    let mut time = || Timestamp::from_microsecond(run.try_get_i64().ok()?).ok();
    let is_in_time = filter.overlaps(time()?, time()?);
    let first_seq = run.try_get_u64().ok()?;
    let (ends, terms) = run.split_at_checked(BLOCKS_PER_RUN * 8)?;
    let blocks_with = |(kind, name)| {
        let wanted = term(kind, name).to_be_bytes();
        let found = terms.chunks_exact(12).find_map(|entry| entry.strip_prefix(&wanted));
        found.map_or(0, |mut blocks| blocks.get_u64())
    };
    let wanted = filter
        .terms()
        .map(blocks_with)
        .fold(if is_in_time { u64::MAX } else { 0 }, |all, blocks| all & blocks);
    let mut stretches: Vec<RangeInclusive<u64>> = Vec::new();
    let mut start = first_seq;
    for (bit, end) in ends.chunks_exact(8).map(|mut end| end.get_u64()).enumerate() {
        if wanted & (1 << bit) != 0 {
            let joined = stretches.pop_if(|last| last.end() + 1 == start);
            stretches.push(joined.map_or(start, |last| *last.start())..=end);
        }
        start = end + 1;
    }
    Some((first_seq, stretches))
}

/// Two names with one hash cost a wasted read, and nothing else.
fn term(kind: Term, name: &str) -> u32 {
    crc32fast::hash(name.as_bytes()).wrapping_add(kind as u32)
}

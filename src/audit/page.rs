//! A screenful of the stored rows, from all chains.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::line::Start;
use super::{Chain, ChainId, Filter, Reader, lines};
use crate::store::{ReadStore, StoreError};

/// A chain that ended longer ago than this has nothing new for anyone who is following.
const RECENT: Duration = Duration::from_hours(1);

/// A place in each chain, written `chain:seq,chain:seq`.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Cursor(BTreeMap<ChainId, u64>);

pub struct Page {
    /// Oldest first, each with its line feed.
    pub lines: Vec<Vec<u8>>,
    pub older: Option<Cursor>,
    pub newer: Cursor,
}

impl Page {
    /// The newest `limit` rows, or those just before a cursor.
    pub async fn before(
        store: &dyn ReadStore,
        filter: &Filter,
        cursor: Option<Cursor>,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let (mut older, mut newer, mut found) =
            (cursor.unwrap_or_default(), Cursor::default(), Vec::<Vec<u8>>::new());
        let mut chains = Chain::all(store).await?;
        chains.sort_by_key(|chain| std::cmp::Reverse(chain.ended.unwrap_or(Timestamp::MAX)));
        for chain in chains {
            let oldest_found =
                found.first().and_then(|line| Start::of(line)?.timestamp()).filter(|_| found.len() > limit);
            if !is_recent(&chain) && oldest_found > chain.ended {
                break;
            }
            let head = chain.id.head(store).await?.seq;
            newer.0.extend(is_recent(&chain).then_some((chain.id, head)));
            let last = *older.0.entry(chain.id).or_insert(head);
            let mut own =
                gather(Reader::new(chain.id, 1..=last, filter).backwards(), store, limit + 1).await?;
            own.sort_by_key(|line| place_of(line));
            found = merged(found, own.split_off(own.len().saturating_sub(limit + 1)));
            found.drain(..found.len().saturating_sub(limit + 1));
        }
        let has_more = found.drain(..found.len().saturating_sub(limit)).count() > 0;
        older.0.extend(
            found.iter().rev().filter_map(|line| place_of(line)).map(|(chain, seq)| (chain, seq - 1)),
        );
        Ok(Page { lines: found, older: has_more.then_some(older), newer })
    }

    /// The first `limit` rows that follow a cursor.
    pub async fn after(
        store: &dyn ReadStore,
        filter: &Filter,
        cursor: &Cursor,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let (mut newer, mut found, mut finished) = (Cursor::default(), Vec::new(), Vec::new());
        for chain in Chain::all(store)
            .await?
            .iter()
            .filter(|chain| is_recent(chain) || cursor.0.contains_key(&chain.id))
        {
            let (seen, head) =
                (cursor.0.get(&chain.id).copied().unwrap_or(0), chain.id.head(store).await?.seq);
            let own = gather(Reader::new(chain.id, seen.saturating_add(1)..=head, filter), store, limit + 1)
                .await?;
            newer.0.insert(chain.id, seen);
            finished.push((chain.id, head.max(seen)));
            found = merged(found, own);
        }
        let has_more = found.drain(limit.min(found.len())..).count() > 0;
        newer.0.extend(if has_more {
            found.iter().filter_map(|line| place_of(line)).collect()
        } else {
            finished
        });
        Ok(Page { lines: found, older: None, newer })
    }
}

async fn gather(
    mut reader: Reader,
    store: &dyn ReadStore,
    enough: usize,
) -> Result<Vec<Vec<u8>>, StoreError> {
    let mut found = Vec::new();
    while found.len() < enough
        && let Some(text) = reader.read(store).await?
    {
        found.extend(lines(&text).map(<[u8]>::to_vec));
    }
    Ok(found)
}

/// By time, and never out of order within a chain, whose clock may have stepped back.
fn merged(left: Vec<Vec<u8>>, right: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let (mut all, mut right) = (Vec::new(), right.into_iter().peekable());
    for line in left {
        let time = Start::of(&line).map(|start| start.time);
        all.extend(std::iter::from_fn(|| {
            right.next_if(|other| Start::of(other).map(|start| start.time) < time)
        }));
        all.push(line);
    }
    all.extend(right);
    all
}

fn place_of(line: &[u8]) -> Option<(ChainId, u64)> {
    Start::of(line).map(|start| (start.chain, start.seq))
}

fn is_recent(chain: &Chain) -> bool {
    chain.ended.is_none_or(|ended| Timestamp::now().duration_since(ended).unsigned_abs() < RECENT)
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .write_str(&Vec::from_iter(self.0.iter().map(|(chain, seq)| format!("{chain}:{seq}"))).join(","))
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Cursor, Self::Error> {
        let place = |part: &str| {
            part.split_once(':').and_then(|(chain, seq)| Some((chain.parse().ok()?, seq.parse().ok()?)))
        };
        text.split_terminator(',')
            .map(place)
            .collect::<Option<_>>()
            .map(Cursor)
            .ok_or("this is not a cursor from an earlier page")
    }
}

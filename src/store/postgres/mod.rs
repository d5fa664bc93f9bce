//! The store that replicas share.

mod fleet;
mod migration;
mod turns;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use deadpool_postgres::{Object, Pool};
use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

pub use fleet::News;
pub use turns::{Lock, Turn};

use super::{Change, Entry, ReadStore, SledStore, Store, StoreError, Table, copy_tables};
use crate::digest::random_bytes;
use crate::postgres::{Database, describe, describe_pool_error};

const POOL_SIZE: usize = 8;
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);

const SCAN: &str =
    "SELECT key, value FROM gatewright.entries WHERE kind = $1 AND key >= $2 ORDER BY key LIMIT $3";
const SCAN_BACK: &str =
    "SELECT key, value FROM gatewright.entries WHERE kind = $1 AND key < $2 ORDER BY key DESC LIMIT $3";

#[derive(Clone)]
pub struct PostgresStore(Arc<Shared>);

struct Shared {
    database: Database,
    pool: Pool,
    /// Tells this process's news from that of others.
    origin: i64,
    /// The ids of commits that failed, so that a second try is known for what it is.
    doubtful: Mutex<Vec<(Weak<[Change]>, i64)>>,
    /// Whether the others have heard of this process's chain.
    has_announced: AtomicBool,
    turns: turns::Queues,
}

/// The store as it was at one moment.
pub struct Moment {
    connection: Option<Object>,
    /// The last news that it includes.
    pub journal_seq: i64,
}

/// Changes, as the arrays that the database takes.
#[derive(Default)]
struct Columns<'a> {
    kinds: Vec<i16>,
    keys: Vec<&'a [u8]>,
    contents: Vec<Option<Vec<u8>>>,
}

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

impl PostgresStore {
    pub async fn open(database: Database) -> Result<PostgresStore, StoreError> {
        let (pool, origin) = (database.pool(POOL_SIZE), i64::from_be_bytes(random_bytes()));
        let store = PostgresStore(Arc::new(Shared {
            database,
            pool,
            origin,
            doubtful: Mutex::default(),
            has_announced: false.into(),
            turns: Default::default(),
        }));
        migration::migrate(&mut store.connection().await?).await?;
        Ok(store)
    }

    pub async fn moment(&self) -> Result<Moment, StoreError> {
        let mut moment = Moment { connection: Some(self.connection().await?), journal_seq: 0 };
        moment.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", &[]).await?;
        let head = moment.query("SELECT seq FROM gatewright.journal_head", &[]).await?;
        moment.journal_seq = head.first().map_or(0, |row| row.get(0));
        Ok(moment)
    }

    /// Keeps the entry that `change` writes from being written too late. In a commit that also has what this
    /// returns, it is applied only at the first try, and only while this process has its turn at the configuration.
    pub fn guard(change: &Change) -> Change {
        Change { table: Table::Messages, key: [&[change.table as u8], &change.key[..]].concat(), value: None }
    }

    pub async fn clear(&self) -> Result<(), StoreError> {
        self.query("DELETE FROM gatewright.entries", &[]).await.map(drop)
    }

    /// The id under which these very changes were sent before. Commits that nobody can try again are forgotten.
    fn take_earlier_try(&self, changes: &Arc<[Change]>) -> Option<i64> {
        let (mut doubtful, this) = (self.0.doubtful.lock(), Arc::downgrade(changes));
        doubtful.retain(|(other, _)| other.strong_count() > 0);
        let place = doubtful.iter().position(|(other, _)| other.ptr_eq(&this))?;
        Some(doubtful.swap_remove(place).1)
    }

    async fn connection(&self) -> Result<Object, StoreError> {
        let connection =
            tokio::time::timeout(STATEMENT_TIMEOUT, self.0.pool.get()).await.map_err(|_| silence())?;
        connection.map_err(|error| StoreError::failed(describe_pool_error(&error)))
    }

    async fn query(&self, statement: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        let connection = self.connection().await?;
        // One that has failed may still be busy, so it does not go back to the pool.
        run(&connection, statement, parameters).await.inspect_err(|_| drop(Object::take(connection)))
    }
}

#[async_trait]
impl ReadStore for PostgresStore {
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        entries(self.query(SCAN, &[&kind(table), &from, &bounded(limit)]).await?)
    }

    async fn scan_back(&self, table: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        entries(self.query(SCAN_BACK, &[&kind(table), &below, &bounded(limit)]).await?)
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn commit(&self, changes: &Arc<[Change]>) -> Result<(), StoreError> {
        let earlier = self.take_earlier_try(changes);
        let id = earlier.unwrap_or_else(|| i64::from_be_bytes(random_bytes()));
        let (stored, guarded) = Columns::to_store(changes, earlier.is_some());
        let mut news = Columns::default();
        let announces =
            !self.0.has_announced.load(Relaxed) && changes.iter().any(|change| change.table == Table::Chains);
        fleet::news_in(changes, announces).for_each(|(change, with_content)| news.push(change, with_content));

        let parameters: Parameters<'_> = &[
            &stored.kinds,
            &stored.keys,
            &stored.contents,
            &self.0.origin,
            &id,
            &news.kinds,
            &news.keys,
            &news.contents,
            &guarded,
        ];
        let written =
            self.query("SELECT gatewright.write($1, $2, $3, $4, $5, $6, $7, $8, $9)", parameters).await;
        written.inspect_err(|_| self.0.doubtful.lock().push((Arc::downgrade(changes), id)))?;
        self.0.has_announced.fetch_or(announces, Relaxed);
        Ok(())
    }

    /// PostgreSQL then reuses the space. Giving it back to the disk would stop all calls.
    async fn reclaim(&self) -> Result<(), StoreError> {
        self.connection().await?.batch_execute("VACUUM gatewright.entries").await.map_err(failed)
    }

    async fn copy_to(&self, folder: &Path) -> Result<(), StoreError> {
        copy_tables(&self.moment().await?, &SledStore::open(folder)?, &|_| true).await
    }

    fn shared(&self) -> Option<&PostgresStore> {
        Some(self)
    }
}

impl Moment {
    async fn query(&self, statement: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        run(self.connection.as_ref().ok_or_else(silence)?, statement, parameters).await
    }
}

#[async_trait]
impl ReadStore for Moment {
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        entries(self.query(SCAN, &[&kind(table), &from, &bounded(limit)]).await?)
    }

    async fn scan_back(&self, table: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        entries(self.query(SCAN_BACK, &[&kind(table), &below, &bounded(limit)]).await?)
    }
}

impl Drop for Moment {
    /// Closing the connection ends its transaction.
    fn drop(&mut self) {
        drop(self.connection.take().map(Object::take));
    }
}

impl<'a> Columns<'a> {
    /// What a commit stores, and the position of its [guarded](PostgresStore::guard) entry, counted from 1.
    fn to_store(changes: &'a [Change], is_second_try: bool) -> (Columns<'a>, Option<i32>) {
        let (mut stored, mut guarded, mut seen) = (Columns::default(), None, foldhash::HashSet::default());
        let guard = changes.iter().find(|change| change.table == Table::Messages && change.value.is_none());
        // Backwards, so that of several changes to one key only the last is applied.
        let lasting = changes.iter().rev().filter(|change| change.table != Table::Messages);
        for change in lasting.filter(|change| seen.insert((change.table as u8, &change.key))) {
            if guard.is_some_and(|guard| guard.key == PostgresStore::guard(change).key) {
                if is_second_try {
                    continue;
                }
                guarded = i32::try_from(stored.keys.len() + 1).ok();
            }
            stored.push(change, true);
        }
        (stored, guarded)
    }

    fn push(&mut self, change: &'a Change, with_content: bool) {
        self.kinds.push(kind(change.table));
        self.keys.push(&change.key);
        self.contents.push(
            change.value.as_deref().filter(|_| with_content).map(lz4_flex::block::compress_prepend_size),
        );
    }
}

async fn run(
    connection: &Object,
    statement: &str,
    parameters: Parameters<'_>,
) -> Result<Vec<Row>, StoreError> {
    let rows = async { connection.query(&connection.prepare_cached(statement).await?, parameters).await };
    tokio::time::timeout(STATEMENT_TIMEOUT, rows).await.map_err(|_| silence())?.map_err(failed)
}

fn entries(rows: Vec<Row>) -> Result<Vec<Entry>, StoreError> {
    rows.iter().map(|row| Ok((row.get(0), expand(row.get(1))?))).collect()
}

fn expand(content: &[u8]) -> Result<Vec<u8>, StoreError> {
    lz4_flex::block::decompress_size_prepended(content).map_err(StoreError::failed)
}

fn kind(table: Table) -> i16 {
    (table as u8).into()
}

fn bounded(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}

fn failed(error: tokio_postgres::Error) -> StoreError {
    StoreError::failed(describe(&error))
}

fn silence() -> StoreError {
    StoreError::failed("the database did not answer in time")
}

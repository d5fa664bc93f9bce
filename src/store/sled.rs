//! The embedded store.
//!
//! sled does not sync what it flushes, and never syncs the files that large pages spill into. So a
//! commit ends with `fdatasync`, and values are compressed and cut into parts that keep every page small.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Change, Entry, FORMAT_VERSION, ReadStore, Store, StoreError, Table};

/// A page holds up to 17 values and spills above about 128 KB, so 7 KB is the most. sled also keeps
/// hundreds of pages in memory whatever its cache size, and small parts make those cheap.
const PART_BYTES: usize = 1_000;

/// The audit is written far more than it is read, so a cache earns little.
const CACHE_BYTES: u64 = 1 << 20;

/// A sled key is the table's byte, the entry's key, a zero byte and the part's number.
const SUFFIX_BYTES: usize = 1 + size_of::<u32>();

#[derive(Clone)]
pub struct SledStore(Arc<Database>);

struct Database {
    tree: sled::Db,
    file: File,
    /// Held for a whole commit. After a failed sync the kernel may have dropped the unwritten
    /// pages, so a later sync that succeeds would prove nothing: the first failure is final.
    failure: Mutex<Option<StoreError>>,
}

impl SledStore {
    pub fn open(folder: &Path) -> Result<SledStore, StoreError> {
        let config = sled::Config::new()
            .path(folder)
            .cache_capacity(CACHE_BYTES)
            .mode(sled::Mode::HighThroughput)
            .flush_every_ms(None);
        let tree =
            config.open().map_err(|error| match error.to_string().contains("could not acquire lock") {
                true => StoreError::InUse,
                false => StoreError::failed(error),
            })?;
        let file = File::open(folder.join("db")).map_err(StoreError::failed)?;
        let database = Database { tree, file, failure: Mutex::new(None) };
        database.check_format(folder)?;
        Ok(SledStore(Arc::new(database)))
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || job(&database)).await.map_err(StoreError::failed)?
    }
}

#[async_trait]
impl ReadStore for SledStore {
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        let from = from.to_vec();
        self.run(move |database| database.scan(table, &from, limit)).await
    }

    async fn last(&self, table: Table) -> Result<Option<Entry>, StoreError> {
        self.run(move |database| match database.tree.scan_prefix([table as u8]).keys().next_back() {
            Some(part) => Ok(database.scan(table, entry_key(&part.map_err(StoreError::failed)?), 1)?.pop()),
            None => Ok(None),
        })
        .await
    }
}

#[async_trait]
impl Store for SledStore {
    async fn commit(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        self.run(move |database| database.commit(&changes)).await
    }
}

impl Database {
    fn check_format(&self, folder: &Path) -> Result<(), StoreError> {
        let current = FORMAT_VERSION.to_string();
        match self.scan(Table::Meta, b"format", 1)?.pop().filter(|(key, _)| key == b"format") {
            Some((_, version)) if version == current.as_bytes() => Ok(()),
            Some((_, version)) => {
                Err(StoreError::UnknownFormat(String::from_utf8_lossy(&version).into_owned()))
            }
            None => {
                self.commit(&[Change::put(Table::Meta, "format", current.into_bytes())])?;
                // A new file survives a power cut only once the folders above it are synced.
                let folders = std::path::absolute(folder).map_err(StoreError::failed)?;
                let mut new_folders = folders.ancestors().take(3);
                new_folders.try_for_each(|folder| File::open(folder)?.sync_all()).map_err(StoreError::failed)
            }
        }
    }

    fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        let mut entries: Vec<Entry> = Vec::new();
        for part in self.tree.range(part_key(table, from, 0)..vec![table as u8 + 1]) {
            let (part_key, bytes) = part.map_err(StoreError::failed)?;
            let (key, full) = (entry_key(&part_key), entries.len() == limit);
            match entries.last_mut() {
                Some((last, value)) if last == key => value.extend_from_slice(&bytes),
                _ if full => break,
                _ => entries.push((key.to_vec(), bytes.to_vec())),
            }
        }
        let expand = |(key, value): Entry| {
            Ok((key, lz4_flex::block::decompress_size_prepended(&value).map_err(StoreError::failed)?))
        };
        entries.into_iter().map(expand).collect()
    }

    fn commit(&self, changes: &[Change]) -> Result<(), StoreError> {
        let mut failure = self.failure.lock();
        if failure.is_none() {
            *failure = self.write_and_sync(changes).err().map(StoreError::failed);
        }
        failure.clone().map_or(Ok(()), Err)
    }

    fn write_and_sync(&self, changes: &[Change]) -> sled::Result<()> {
        let mut batch = sled::Batch::default();
        let mut written = std::collections::HashSet::new();
        // Backwards, so that of several changes to one key only the last is applied.
        for change in changes.iter().rev().filter(|change| written.insert((change.table as u8, &change.key)))
        {
            let mut numbers = (0..).map(|number| part_key(change.table, &change.key, number));
            if let Some(value) = &change.value {
                let compressed = lz4_flex::block::compress_prepend_size(value);
                compressed
                    .chunks(PART_BYTES)
                    .zip(&mut numbers)
                    .for_each(|(part, key)| batch.insert(key, part));
            }
            for stale in numbers {
                if !self.tree.contains_key(&stale)? {
                    break;
                }
                batch.remove(stale);
            }
        }
        self.tree.apply_batch(batch)?;
        self.tree.flush()?;
        Ok(self.file.sync_data()?)
    }
}

fn part_key(table: Table, key: &[u8], number: u32) -> Vec<u8> {
    [&[table as u8][..], key, &[0], &number.to_be_bytes()].concat()
}

fn entry_key(part_key: &[u8]) -> &[u8] {
    part_key.get(1..part_key.len().saturating_sub(SUFFIX_BYTES)).unwrap_or_default()
}

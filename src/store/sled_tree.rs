//! One open sled database.
//!
//! sled does not sync what it flushes, and never syncs the files that large pages spill into. So a
//! commit ends with `fdatasync`, and values are compressed and cut into parts that keep every page small.

use std::fs::File;
use std::path::Path;

use parking_lot::RwLock;
use rustix::fs::{FallocateFlags, SeekFrom};

use super::{Change, Entry, StoreError, Table};

/// A page holds up to 17 values and spills above about 128 KB, so 7 KB is the most. sled also keeps
/// hundreds of pages in memory whatever its cache size, and small parts make those cheap.
const PART_BYTES: usize = 1_000;

/// The audit is written far more than it is read, so a cache earns little.
const CACHE_BYTES: u64 = 1 << 20;

/// sled's file is made of these. It is sled's default, and cannot change for a database that exists.
const SEGMENT_BYTES: u64 = 512 << 10;

/// A sled key is the table's byte, the entry's key, a zero byte and the part's number.
const SUFFIX_BYTES: usize = 1 + size_of::<u32>();

/// Their values are written once, or fit in one part. A crash may keep the first of a commit's changes to
/// these without the rest: a charge without its row, for a call that then never left.
const APPENDED: [Table; 4] = [Table::Charges, Table::Audit, Table::AuditIndex, Table::Chains];

pub struct Tree {
    db: sled::Db,
    file: File,
    /// sled's iterators see a batch that lands while they run, which would tear a value.
    steady: RwLock<()>,
}

impl Tree {
    pub fn open(folder: &Path) -> Result<Tree, StoreError> {
        let config = sled::Config::new()
            .path(folder)
            .cache_capacity(CACHE_BYTES)
            .mode(sled::Mode::HighThroughput)
            .flush_every_ms(None);
        let db =
            config.open().map_err(|error| match error.to_string().contains("could not acquire lock") {
                true => StoreError::InUse,
                false => StoreError::failed(error),
            })?;
        let file = File::options().write(true).open(folder.join("db")).map_err(StoreError::failed)?;
        Ok(Tree { db, file, steady: RwLock::default() })
    }

    pub fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.gather(self.db.range(part_key(table, from, 0)..vec![table as u8 + 1]), limit, false)
    }

    pub fn scan_back(&self, table: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.gather(self.db.range(vec![table as u8]..[&[table as u8], below].concat()).rev(), limit, true)
    }

    fn gather(
        &self,
        parts: impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>>,
        limit: usize,
        is_backwards: bool,
    ) -> Result<Vec<Entry>, StoreError> {
        let mut entries: Vec<(Vec<u8>, Vec<sled::IVec>)> = Vec::new();
        let (steady, mut has_first_part) = (self.steady.read(), true);
        for part in parts {
            let (part_key, bytes) = part.map_err(StoreError::failed)?;
            let key = entry_key(&part_key);
            if entries.last().is_none_or(|(last, _)| last != key) {
                entries.pop_if(|_| !has_first_part);
                if entries.len() == limit {
                    has_first_part = true;
                    break;
                }
                entries.push((key.to_vec(), Vec::new()));
                has_first_part = false;
            }
            has_first_part |= part_key.ends_with(&[0; SUFFIX_BYTES]);
            if let Some((_, value)) = entries.last_mut() {
                value.push(bytes);
            }
        }
        entries.pop_if(|_| !has_first_part);
        drop(steady);
        let expand = |(key, mut parts): (Vec<u8>, Vec<sled::IVec>)| {
            if is_backwards {
                parts.reverse();
            }
            Ok((
                key,
                lz4_flex::block::decompress_size_prepended(&parts.concat()).map_err(StoreError::failed)?,
            ))
        };
        entries.into_iter().map(expand).collect()
    }

    /// A sled batch is written to the disk in two steps, so the commit that every call waits for is made without one.
    pub fn commit(&self, changes: &[Change]) -> sled::Result<()> {
        let mut written = foldhash::HashSet::default();
        // Backwards, so that of several changes to one key only the last is applied.
        let mut last = Vec::from_iter(
            changes.iter().rev().filter(|change| written.insert((change.table as u8, &change.key))),
        );
        last.reverse();
        let parts: Vec<_> = last.iter().map(|change| self.parts_of(change)).collect::<Result<_, _>>()?;
        let is_append = last.iter().all(|change| change.value.is_some() && APPENDED.contains(&change.table));
        let steady = self.steady.write();
        if is_append {
            // Without its first part a value does not exist, and sled recovers its writes in order.
            for (key, part) in parts.into_iter().flat_map(|parts| parts.into_iter().rev()) {
                part.map_or_else(|| self.db.remove(&key), |part| self.db.insert(&key, part))?;
            }
        } else {
            let mut batch = sled::Batch::default();
            for (key, part) in parts.into_iter().flatten() {
                match part {
                    Some(part) => batch.insert(key, part),
                    None => batch.remove(key),
                }
            }
            self.db.apply_batch(batch)?;
        }
        drop(steady);
        self.sync()
    }

    /// Its new parts in order, and then `None` for each old one beyond them.
    fn parts_of(&self, change: &Change) -> sled::Result<Vec<(Vec<u8>, Option<sled::IVec>)>> {
        let key = |number| part_key(change.table, &change.key, number);
        let compressed =
            change.value.as_deref().map(lz4_flex::block::compress_prepend_size).unwrap_or_default();
        let mut parts = Vec::from_iter(
            compressed.chunks(PART_BYTES).zip(0..).map(|(part, number)| (key(number), Some(part.into()))),
        );
        for stale in self.db.range(key(parts.len() as u32)..=key(u32::MAX)).keys() {
            parts.push((stale?.to_vec(), None));
        }
        Ok(parts)
    }

    pub fn sync(&self) -> sled::Result<()> {
        self.db.flush()?;
        self.fill_last_segment();
        Ok(self.file.sync_data()?)
    }

    /// A sync that need not record a new length is a quarter faster. sled takes zeros for the end of its
    /// log, and writes them there itself when it opens. No data is changed, so a failure costs only time.
    fn fill_last_segment(&self) {
        if let Ok(length) = rustix::fs::seek(&self.file, SeekFrom::End(0))
            && !length.is_multiple_of(SEGMENT_BYTES)
        {
            let rest = length.next_multiple_of(SEGMENT_BYTES) - length;
            _ = rustix::fs::fallocate(&self.file, FallocateFlags::empty(), length, rest);
        }
    }

    /// What is committed meanwhile may arrive torn, and must be copied again.
    pub fn copy_all(&self, to: &Tree) -> sled::Result<()> {
        for (count, part) in self.db.iter().enumerate() {
            let (key, bytes) = part?;
            to.db.insert(key, bytes)?;
            // sled holds what is unflushed in memory.
            if count % 4_096 == 0 {
                to.db.flush()?;
            }
        }
        to.sync()
    }

    pub fn copy_again(&self, table: Table, key: &[u8], to: &Tree) -> sled::Result<()> {
        let parts = || part_key(table, key, 0)..=part_key(table, key, u32::MAX);
        to.db.range(parts()).keys().try_for_each(|stale| to.db.remove(stale?).map(drop))?;
        self.db
            .range(parts())
            .try_for_each(|part| part.and_then(|(key, bytes)| to.db.insert(key, bytes)).map(drop))
    }
}

fn part_key(table: Table, key: &[u8], number: u32) -> Vec<u8> {
    [&[table as u8][..], key, &[0], &number.to_be_bytes()].concat()
}

fn entry_key(part_key: &[u8]) -> &[u8] {
    part_key.get(1..part_key.len().saturating_sub(SUFFIX_BYTES)).unwrap_or_default()
}

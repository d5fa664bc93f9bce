//! Moves old rows from the store to compressed files. A file is synced before its rows are deleted.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::line::Start;
use super::{Chain, ChainId, lines, stream};
use crate::store::{Change, Store, StoreError, Table};

const EXTENSION: &str = ".ndjson.zst";
const ROWS_PER_FILE: u64 = 1_000_000;
const BLOCKS_PER_STEP: usize = 64;
const CHUNK_BYTES: usize = 1 << 18;
const NAME_TIME: &str = "%Y%m%dT%H%M%SZ";

/// Its name is `<chain>-<first seq>-<last seq>-<a time after its last row>.ndjson.zst`.
#[derive(Clone)]
pub struct ArchiveFile {
    pub path: PathBuf,
    pub chain: ChainId,
    pub first_seq: u64,
    pub last_seq: u64,
    pub until: Timestamp,
}

/// Whole lines of an archive or an export, some at a time.
pub struct Chunks(Box<dyn BufRead + Send + Sync>);

pub struct Archiver<'a> {
    pub store: &'a dyn Store,
    pub folder: &'a Path,
    /// Rows from this time on stay.
    pub before: Timestamp,
    /// So do those that have not reached the SIEM.
    pub is_streamed: bool,
}

#[derive(Default)]
pub struct Moved {
    pub files: Vec<PathBuf>,
    pub rows: u64,
    pub rows_left: u64,
}

impl std::fmt::Display for Moved {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names = Vec::from_iter(self.files.iter().filter_map(|path| path.file_name()?.to_str()));
        write!(formatter, "{} rows moved to {}", self.rows, names.join(", "))
    }
}

impl Archiver<'_> {
    /// `None` if no row is due. `moved` hears of each step's rows.
    pub async fn run(&self, moved: &(dyn Fn(u64) + Sync)) -> Result<Option<Moved>, StoreError> {
        let in_folder = |error| StoreError::failed(format_args!("{}: {error}", self.folder.display()));
        std::fs::create_dir_all(self.folder).map_err(in_folder)?;
        let lock = File::open(self.folder).map_err(in_folder)?;
        lock.try_lock().map_err(|_| StoreError::failed("rows are being archived already"))?;
        let mut done = Moved::default();
        for chain in Chain::all(self.store).await? {
            // The last block stays, since it is the chain's head; and recovery reads what is unsettled.
            let head = chain.id.head(self.store).await?.seq;
            let mut last = chain.settled.min(head.saturating_sub(1));
            if self.is_streamed {
                last = last.min(stream::cursor(self.store, chain.id).await?);
            }
            loop {
                let archived = list(self.folder)?
                    .iter()
                    .filter(|file| file.chain == chain.id)
                    .map(|file| file.last_seq)
                    .max();
                // Here, so that what a crash left both in a file and in the store is deleted too.
                self.delete_through(chain.id, archived.unwrap_or(0).min(head.saturating_sub(1))).await?;
                let Some(file) = self.write_file(chain.id, archived.unwrap_or(0), last, moved).await? else {
                    break done.rows_left += head.saturating_sub(archived.unwrap_or(0));
                };
                done.rows += file.last_seq - file.first_seq + 1;
                done.files.push(file.path);
            }
        }
        Ok(Some(done).filter(|done| done.rows > 0))
    }

    async fn write_file(
        &self,
        chain: ChainId,
        archived: u64,
        last: u64,
        moved: &(dyn Fn(u64) + Sync),
    ) -> Result<Option<ArchiveFile>, StoreError> {
        let failed = |error: io::Error| {
            StoreError::failed(format_args!("cannot write to {}: {error}", self.folder.display()))
        };
        let mut out = zstd::Encoder::new(tempfile::NamedTempFile::new_in(self.folder).map_err(failed)?, 3)
            .map_err(failed)?;
        out.include_checksum(true).map_err(failed)?;
        let (mut first_seq, mut last_seq, mut newest) = (None, archived, Timestamp::UNIX_EPOCH);
        while first_seq.is_none_or(|first| last_seq - first < ROWS_PER_FILE) {
            let mut text = Vec::new();
            for (key, block) in
                self.store.scan(Table::Audit, &chain.key(last_seq + 1), BLOCKS_PER_STEP).await?
            {
                let time = lines(&block).filter_map(|line| Start::of(line)?.timestamp()).max();
                let Some((end, time)) =
                    chain.seq_in(&key).zip(time).filter(|(end, time)| *end <= last && *time < self.before)
                else {
                    break;
                };
                first_seq = first_seq.or(Start::of(&block).map(|start| start.seq));
                (last_seq, newest) = (end, newest.max(time));
                text.extend(block);
            }
            if text.is_empty() {
                break;
            }
            moved(lines(&text).count() as u64);
            out = tokio::task::spawn_blocking(move || out.write_all(&text).map(|()| out))
                .await
                .map_err(StoreError::failed)?
                .map_err(failed)?;
        }
        let Some(first_seq) = first_seq else { return Ok(None) };
        let until = Timestamp::from_second(newest.as_second() + 1).unwrap_or(newest);
        let path = self
            .folder
            .join(format!("{chain}-{first_seq:012}-{last_seq:012}-{}{EXTENSION}", until.strftime(NAME_TIME)));
        let (target, folder) = (path.clone(), self.folder.to_owned());
        let keep = move || {
            let file = out.finish()?;
            file.as_file().sync_all()?;
            file.persist_noclobber(target)?;
            File::open(folder)?.sync_all()
        };
        tokio::task::spawn_blocking(keep).await.map_err(StoreError::failed)?.map_err(failed)?;
        Ok(Some(ArchiveFile { path, chain, first_seq, last_seq, until }))
    }

    async fn delete_through(&self, chain: ChainId, last: u64) -> Result<(), StoreError> {
        for table in [Table::Audit, Table::AuditIndex] {
            let mut from = 0;
            loop {
                let found = self.store.scan(table, &chain.key(from), 4 * BLOCKS_PER_STEP).await?;
                let ends = Vec::from_iter(
                    found.iter().filter_map(|(key, _)| chain.seq_in(key)).filter(|end| *end <= last),
                );
                let Some(end) = ends.last() else { break };
                from = end + 1;
                self.store
                    .commit(
                        &ends.iter().map(|end| Change { table, key: chain.key(*end), value: None }).collect(),
                    )
                    .await?;
            }
        }
        Ok(())
    }
}

/// In the order of their chains and rows.
pub fn list(folder: &Path) -> Result<Vec<ArchiveFile>, StoreError> {
    let entries = match std::fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => {
            entries.map_err(|error| StoreError::failed(format_args!("{}: {error}", folder.display())))?
        }
    };
    let mut files = Vec::from_iter(entries.iter().filter_map(|entry| ArchiveFile::named(entry.path())));
    files.sort_by_key(|file| (file.chain, file.first_seq));
    Ok(files)
}

impl ArchiveFile {
    fn named(path: PathBuf) -> Option<ArchiveFile> {
        let mut parts = path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.split('-');
        let (chain, first_seq, last_seq) =
            (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let until = jiff::tz::Offset::UTC
            .to_timestamp(jiff::civil::DateTime::strptime(NAME_TIME, parts.next()?).ok()?)
            .ok()?;
        Some(ArchiveFile { path, chain, first_seq, last_seq, until })
    }
}

impl Chunks {
    pub fn open(path: &Path) -> io::Result<Chunks> {
        let file = File::open(path)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
        Chunks::new(path, file)
    }

    /// A name that ends in `.zst` says that it is compressed.
    pub fn new(name: &Path, file: impl Read + Send + Sync + 'static) -> io::Result<Chunks> {
        Ok(Chunks(match name.extension().is_some_and(|extension| extension == "zst") {
            true => Box::new(BufReader::with_capacity(CHUNK_BYTES, zstd::Decoder::new(file)?)),
            false => {
                Box::new(BufReader::with_capacity(CHUNK_BYTES, encoding_rs_io::DecodeReaderBytes::new(file)))
            }
        }))
    }
}

impl Iterator for Chunks {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        /// Far more than any row or configuration, so that a file without line ends cannot fill the memory.
        const LONGEST_LINE: u64 = 256 << 20;
        let mut read = || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES + 4_096);
            chunk.extend_from_slice(self.0.fill_buf()?);
            self.0.consume(chunk.len());
            if (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut chunk)? as u64 == LONGEST_LINE {
                let fault = format!("a line is over {} MiB, so this is not an export", LONGEST_LINE >> 20);
                return Err(io::Error::new(io::ErrorKind::InvalidData, fault));
            }
            Ok((!chunk.is_empty()).then_some(chunk))
        };
        read().transpose()
    }
}

//! The whole audit as one stream: every chain, from its archives on, merged by time.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::archive::{self, ArchiveFile, Chunks};
use super::filter::Sieve;
use super::line::{Start, TIME};
use super::{Chain, ChainId, Filter, Reader, lines};
use crate::store::{ReadStore, StoreError};

pub struct Rows<'a> {
    store: &'a dyn ReadStore,
    archives: PathBuf,
    sieve: Sieve,
    /// Those that have not begun, by their start. They hold no memory until they do.
    waiting: VecDeque<(String, Source)>,
    open: Vec<Source>,
    /// The rows in all chains, whether or not they are wanted.
    pub total: u64,
}

struct Source {
    chain: ChainId,
    /// Rows that are written later are left out, so that a busy gateway cannot keep a reader from ending.
    last_seq: u64,
    /// The first row that no opened archive has.
    next_seq: u64,
    files: VecDeque<ArchiveFile>,
    file: Option<Chunks>,
    reader: Option<Reader>,
    text: Vec<u8>,
    taken: usize,
}

impl<'a> Rows<'a> {
    pub async fn new(
        store: &'a dyn ReadStore,
        archives: &Path,
        filter: &Filter,
    ) -> Result<Rows<'a>, StoreError> {
        let (mut waiting, mut total) = (VecDeque::new(), 0);
        let archived = archive::list(archives)?;
        for chain in Chain::all(store).await? {
            let last_seq = chain.id.head(store).await?.seq;
            let files = archived.iter().filter(|file| file.chain == chain.id).cloned().collect();
            let source = Source {
                chain: chain.id,
                last_seq,
                next_seq: 1,
                files,
                file: None,
                reader: None,
                text: Vec::new(),
                taken: 0,
            };
            waiting.push_back((TIME.timestamp_to_string(&chain.started), source));
            total += last_seq;
        }
        Ok(Rows {
            store,
            archives: archives.to_owned(),
            sieve: Sieve::new(filter),
            waiting,
            open: Vec::new(),
            total,
        })
    }

    /// The next lines. `None` at the end.
    pub async fn read(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        loop {
            let mut index = 0;
            while let Some(source) = self.open.get_mut(index) {
                match source.fill(self.store, &self.archives, &self.sieve).await? {
                    true => index += 1,
                    false => drop(self.open.remove(index)),
                }
            }
            let earliest = self.open.iter().map(Source::time).min();
            match self
                .waiting
                .pop_front_if(|(started, _)| earliest.is_none_or(|earliest| started.as_bytes() <= earliest))
            {
                Some((_, source)) => self.open.push(source),
                None => return Ok(self.merge()),
            }
        }
    }

    /// Takes lines until a source needs filling or another must begin.
    fn merge(&mut self) -> Option<Vec<u8>> {
        if let ([only], true) = (&mut *self.open, self.waiting.is_empty()) {
            let mut text = std::mem::take(&mut only.text);
            text.drain(..std::mem::take(&mut only.taken));
            return Some(text);
        }
        let mut out = Vec::new();
        loop {
            let source = self.open.iter_mut().min_by(|left, right| left.time().cmp(right.time()))?;
            let line = lines(source.rest()).next().unwrap_or_default();
            out.extend_from_slice(line);
            source.taken += line.len();
            if source.rest().is_empty()
                || self.waiting.front().is_some_and(|(started, _)| started.as_bytes() <= source.time())
            {
                return Some(out);
            }
        }
    }
}

impl Source {
    fn rest(&self) -> &[u8] {
        self.text.get(self.taken..).unwrap_or_default()
    }

    fn time(&self) -> &[u8] {
        Start::of(self.rest()).map_or(b"", |start| start.time)
    }

    /// Returns whether it has lines left.
    async fn fill(
        &mut self,
        store: &dyn ReadStore,
        archives: &Path,
        sieve: &Sieve,
    ) -> Result<bool, StoreError> {
        while self.rest().is_empty() {
            (self.text, self.taken) = (Vec::new(), 0);
            if let Some(mut file) = self.file.take() {
                let (chunk, file) = tokio::task::spawn_blocking(move || (file.next(), file))
                    .await
                    .map_err(StoreError::failed)?;
                let Some(chunk) = chunk.transpose().map_err(StoreError::failed)? else { continue };
                lines(&chunk)
                    .filter(|line| sieve.passes(line))
                    .for_each(|line| self.text.extend_from_slice(line));
                self.file = Some(file);
            } else if let Some(reader) = &mut self.reader {
                let Some(text) = reader.read(store).await? else {
                    return self.check_unmoved(archives).map(|()| false);
                };
                self.text = text;
            } else if let Some(file) = self.files.pop_front() {
                self.next_seq = file.last_seq + 1;
                let is_wanted = sieve.filter().since.is_none_or(|since| since <= file.until);
                self.file =
                    is_wanted.then(|| Chunks::open(&file.path)).transpose().map_err(StoreError::failed)?;
            } else {
                self.reader = Some(Reader::new(self.chain, self.next_seq..=self.last_seq, sieve.filter()));
            }
        }
        Ok(true)
    }

    /// Rows that moved to an archive under the reader would otherwise be missing without a word.
    fn check_unmoved(&self, archives: &Path) -> Result<(), StoreError> {
        match archive::list(archives)?
            .iter()
            .any(|file| file.chain == self.chain && file.last_seq >= self.next_seq)
        {
            true => Err(StoreError::failed("rows were archived while they were being read; try again")),
            false => Ok(()),
        }
    }
}

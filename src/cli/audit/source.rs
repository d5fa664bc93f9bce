//! Feeds a command the rows of the store or of files, with a progress bar.

use std::path::{Path, PathBuf};

use crate::audit::archive::Chunks;
use crate::audit::{Filter, Rows, Sieve, configurations, lines};
use crate::cli::{Error, connect, progress};
use crate::config::{AuditSettings, Settings};
use crate::control::Operator;
use crate::gateway::LoadError;
use crate::store::ReadStore;

pub fn settings(dir: &Path) -> Result<AuditSettings, Error> {
    Ok(Settings::load(dir).map_err(LoadError::Invalid)?.audit)
}

/// The files, if there are any; otherwise the store and its archives.
pub struct Source<'a> {
    dir: &'a Path,
    files: &'a [PathBuf],
    store: Option<Operator>,
}

impl<'a> Source<'a> {
    /// With `wants_store`, the directory's store is opened beside the files, if it has one.
    pub async fn open(dir: &'a Path, files: &'a [PathBuf], wants_store: bool) -> Result<Source<'a>, Error> {
        let store = match (files, wants_store) {
            ([], _) => Some(connect(dir).await?),
            (_, true) => Some(Operator::connect(dir).await?),
            (_, false) => None,
        };
        Ok(Source { dir, files, store })
    }

    pub fn store(&self) -> Option<&dyn ReadStore> {
        self.store.as_ref().map(|store| store as _)
    }

    /// Whole lines, some at a time. The parts of configurations in an export pass any filter.
    pub async fn each_chunk(
        &self,
        filter: &Filter,
        mut visit: impl AsyncFnMut(Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let (Some(store), []) = (&self.store, self.files) {
            return drain(
                Rows::new(store, &settings(self.dir)?.archives(self.dir), filter).await?,
                filter,
                visit,
            )
            .await;
        }
        let (bar, sieve) = (
            progress(
                self.files.iter().map(|path| path.metadata().ok().map(|file| file.len())).sum(),
                "bytes",
            ),
            Sieve::new(filter),
        );
        let is_wanted = |line: &&[u8]| sieve.passes(line) || line.starts_with(configurations::LINE_START);
        for path in self.files {
            let named = |error| format!("{}: {error}", path.display());
            let file = std::fs::File::open(path).map_err(named)?;
            for chunk in Chunks::new(path, bar.wrap_read(file)).map_err(named)? {
                let chunk = chunk.map_err(named)?;
                visit(if filter.is_open() {
                    chunk
                } else {
                    lines(&chunk).filter(is_wanted).flatten().copied().collect()
                })
                .await?;
            }
        }
        Ok(())
    }
}

pub(super) async fn drain(
    mut rows: Rows<'_>,
    filter: &Filter,
    mut visit: impl AsyncFnMut(Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    let bar = progress(Some(rows.total).filter(|_| filter.is_open()), "rows");
    while let Some(text) = rows.read().await? {
        if !bar.is_hidden() {
            bar.inc(lines(&text).count() as u64);
        }
        visit(text).await?;
    }
    Ok(())
}

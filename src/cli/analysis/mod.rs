//! The policy tools: `test`, `explain`, `review`, `diff` and `prove`.

pub mod explain;
pub mod proofs;
pub mod review;
mod revision;
pub mod test;

use std::path::Path;
use std::sync::Arc;

use super::{Error, loader, remark, stored, visible};
use crate::config::{Config, Problems, Severity, SourceFile};
use crate::gateway::{Known, LoadError, Snapshot};

/// As the gateway would load it. With a lock file, or no servers, that takes no secret and reaches nobody.
pub async fn load(dir: &Path) -> Result<Snapshot, Error> {
    load_with(dir, stored(dir).await?).await
}

async fn load_with(dir: &Path, known: Known) -> Result<Snapshot, Error> {
    let (files, problems) = Config::load(dir).map_err(LoadError::Invalid)?;
    let (snapshot, problems) =
        if files.lock.is_some() || (files.servers.is_empty() && known.managed.resources.is_empty()) {
            Snapshot::offline(files, known, problems).map_err(LoadError::Invalid)?
        } else {
            loader(dir).load(known, None, super::check::PATIENCE).await?
        };
    for held in problems.iter().filter(|problem| problem.severity == Severity::Held) {
        remark(format_args!("warning: {held}\n"));
    }
    Ok(snapshot)
}

/// The files of a folder and its subfolders, by name. Another kind of file there is an error, since it would
/// look like a check that had passed.
fn files_in(dir: &Path, folder: &str, extension: &str) -> Result<Vec<Arc<SourceFile>>, Error> {
    let entries = match std::fs::read_dir(dir.join(folder)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|error| format!("{folder}: {error}"))?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let own_name = entry.file_name().to_string_lossy().to_lowercase();
        let name = format!("{}/{}", folder.trim_end_matches('/'), entry.file_name().display());
        if own_name.starts_with('.') || own_name.ends_with(['~', '#']) || own_name.ends_with(".md") {
            continue;
        } else if entry.file_type()?.is_dir() {
            files.extend(files_in(dir, &name, extension)?);
        } else if own_name.ends_with(extension) {
            let mut problems = Problems::default();
            files.extend(problems.take(SourceFile::read(dir, &name)).ok_or(LoadError::Invalid(problems))?);
        } else {
            return Err(format!(
                "{} would be ignored: only `{extension}` files are read there",
                visible(&name)
            )
            .into());
        }
    }
    files.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(files)
}

//! What the commands that write a file have in common.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::{Done, Error, Exit, access, remark};
use crate::control::{Operator, Reloaded};
use crate::store::StoreError;

/// Returns false, and leaves the file alone, if it exists.
pub fn create(path: &Path, text: &str) -> std::io::Result<bool> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut file = match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        file => file?,
    };
    access::neighbour(path).map_or(Ok(()), |model| access::imitate(&file, &model))?;
    file.write_all(text.as_bytes()).map(|()| true)
}

/// Writes the file in one step, so that a reload never sees half of it.
pub fn save(dir: &Path, name: &str, text: &str) -> Result<(), Error> {
    let write = || {
        let path = dir.join(name);
        let is_new = path.symlink_metadata().is_err();
        let path = if is_new { path } else { path.canonicalize()? };
        let folder = path.parent().unwrap_or(dir);
        if !folder.exists() {
            std::fs::create_dir(folder)?;
            access::imitate(&File::open(folder)?, dir)?;
        }
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        match is_new {
            true => access::imitate(file.as_file(), access::neighbour(&path).as_deref().unwrap_or(folder))?,
            false => access::keep(file.as_file(), &path)?,
        }
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| format!("cannot write {name}: {error}").into())
}

/// Records the change, and has a running gateway load it.
pub async fn apply(dir: &Path, event: &str, change: String) -> Done {
    let unrecorded = |_: &StoreError| {
        remark("The change is saved, but it is NOT in the audit, and no gateway has loaded it.\n")
    };
    let operator = Operator::connect(dir).await.inspect_err(unrecorded)?;
    operator.record(dir, event, change, Vec::new()).await.inspect_err(unrecorded)?;
    match operator.reload().await? {
        Reloaded::Yes { .. } | Reloaded::NotRunning => Ok(Exit::Good),
        Reloaded::Refused(report) => {
            let advice = "the change is saved, but it is NOT in force until that is fixed and `gatewright reload` succeeds";
            Err(format!("{report}: {advice}").into())
        }
    }
}

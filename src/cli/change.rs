//! What the commands that write a file have in common.

use std::io::{ErrorKind, Write};
use std::path::Path;

use super::{Done, Exit, remark};
use crate::control::{Operator, Reloaded};
use crate::store::StoreError;

/// Returns false, and leaves the file alone, if it exists.
pub fn create(path: &Path, text: &str) -> std::io::Result<bool> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    match std::fs::File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => file?.write_all(text.as_bytes()).map(|()| true),
    }
}

/// Replaces the file in one step, so that a reload never sees half of it.
pub fn save(path: &Path, text: &str) -> std::io::Result<()> {
    if create(path, text)? {
        return Ok(());
    }
    let path = path.canonicalize()?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    std::fs::File::open(folder)?.sync_all()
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

//! A backup is a folder like the state folder: the database as of one moment, the master key's file and the archives.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{DATABASE, make_state_folder};
use crate::audit::{self, Audit, Chain, archive, event};
use crate::config::STATE_FOLDER;
use crate::keyring::{Keyring, MASTER_KEY_FILE};
use crate::store::{SledStore, Store, StoreError};

const ARCHIVES: &str = "archive";

/// In the state folder: a restored store that waits for the old one to be closed.
const STAGED: &str = "restored";

/// The archives come second, so that none of the rows is between the two at the time.
pub async fn take(dir: &Path, store: &dyn Store, archives: &Path, to: &Path) -> Result<(), StoreError> {
    let failed = |error: io::Error| StoreError::failed(format_args!("{}: {error}", to.display()));
    let unfinished = private_folder(to.parent().filter(|parent| parent.is_dir()).unwrap_or(Path::new(".")))
        .map_err(failed)?;
    store.copy_to(&unfinished.path().join(DATABASE)).await?;
    copy_archives(archives, &unfinished.path().join(ARCHIVES))?;
    copy_master_key(&dir.join(STATE_FOLDER), unfinished.path()).map_err(failed)?;
    fs::rename(unfinished.path(), to).and_then(|()| File::open(to.join(".."))?.sync_all()).map_err(failed)
}

/// Readies a copy of the backup, which takes over when the store is next opened. Its audit goes on
/// in a new chain, so that no row number is given out twice.
pub async fn stage(dir: &Path, backup: &Path, archives: &Path) -> Result<(), StoreError> {
    let failed = |error: io::Error| StoreError::failed(format_args!("{}: {error}", backup.display()));
    let state = make_state_folder(dir)?;
    let unfinished = private_folder(&state).map_err(failed)?;
    let folder = unfinished.path().join(STATE_FOLDER);
    fs::create_dir_all(folder.join(DATABASE)).map_err(failed)?;
    for file in fs::read_dir(backup.join(DATABASE)).map_err(failed)? {
        let path = file.map_err(failed)?.path();
        if let Some(name) = path.file_name().filter(|_| path.is_file()) {
            copy_synced(&path, &folder.join(DATABASE).join(name)).map_err(failed)?;
        }
    }
    copy_master_key(backup, &folder).map_err(failed)?;

    let store = Arc::new(SledStore::open(&folder.join(DATABASE))?);
    let keyring = Keyring::read(unfinished.path(), &*store)
        .await?
        .ok_or_else(|| StoreError::failed("the backup holds no gateway's state"))?;
    let earlier = Chain::all(&*store).await?;
    store.commit(&[Chain::begin().to_change()].into()).await?;
    let (audit, writer) = Audit::open(store.clone(), &keyring).await?;
    audit.later(
        Some(audit::Entry::by_operator(event::STORE_CHANGE, "", Some("restored from a backup".into()))),
        Vec::new(),
    );
    for chain in earlier.into_iter().filter(|chain| chain.ended.is_none()) {
        audit.end_other(&*store, chain).await?;
    }
    audit.close();
    writer.await.map_err(StoreError::failed)?;
    drop((audit, store));
    copy_archives(&backup.join(ARCHIVES), archives)?;
    fs::rename(folder, state.join(STAGED)).map_err(failed)
}

/// What is replaced is kept beside it. Each step can be taken again after a crash.
pub(super) fn finish_restore(state: &Path) -> Result<(), StoreError> {
    let staged = state.join(STAGED);
    if !staged.exists() {
        return Ok(());
    }
    let _closed = SledStore::lock(&state.join(DATABASE))?;
    let aside = state.join(format!("replaced-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
    let swap = || {
        for name in [MASTER_KEY_FILE, DATABASE].into_iter().filter(|name| staged.join(name).exists()) {
            if state.join(name).is_file() || state.join(name).join("db").exists() {
                fs::create_dir_all(&aside)?;
                fs::rename(state.join(name), aside.join(name))?;
            }
            fs::rename(staged.join(name), state.join(name))?;
        }
        fs::remove_dir_all(&staged)?;
        File::open(state)?.sync_all()
    };
    swap().map_err(|error: io::Error| StoreError::failed(format_args!("{}: {error}", staged.display())))
}

fn private_folder(parent: &Path) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in(parent)
}

fn copy_master_key(from: &Path, to: &Path) -> io::Result<()> {
    let file = from.join(MASTER_KEY_FILE);
    if file.exists() { copy_synced(&file, &to.join(MASTER_KEY_FILE)) } else { Ok(()) }
}

fn copy_archives(from: &Path, to: &Path) -> Result<(), StoreError> {
    let targets = archive::list(from)?
        .into_iter()
        .filter_map(|file| Some((to.join(file.path.file_name()?), file.path)));
    let copy = |(target, source): (PathBuf, PathBuf)| {
        fs::create_dir_all(to).and_then(|()| copy_synced(&source, &target))
    };
    targets.filter(|(target, _)| !target.exists()).try_for_each(copy).map_err(StoreError::failed)
}

/// It has its name only once it is whole, since an archive that is there already is not copied again.
fn copy_synced(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    let copy = tempfile::NamedTempFile::new_in(folder)?;
    fs::copy(from, &copy)?;
    copy.as_file().sync_all()?;
    copy.persist(to)?;
    File::open(folder)?.sync_all()
}

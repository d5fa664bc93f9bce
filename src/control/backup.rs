//! A backup is a folder like the state folder: the database as of one moment, the master key's file and the archives.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::Access;
use tempfile::{NamedTempFile, TempDir};

use super::{DATABASE, Owner, has_database, make_state_folder};
use crate::audit::{self, Audit, Chain, archive, event};
use crate::config::STATE_FOLDER;
use crate::keyring::{Keyring, MASTER_KEY_FILE};
use crate::store::{SledStore, Store, StoreError};

const ARCHIVES: &str = "archive";

/// In the state folder: a restored store that waits for the old one to be closed.
const STAGED: &str = "restored";

/// The archives come second, so that none of the rows is between the two at the time.
pub async fn take(dir: &Path, store: &dyn Store, archives: &Path, to: &Path) -> Result<(), StoreError> {
    let to = &std::path::absolute(to).map_err(StoreError::at(to))?;
    let parent = to.parent().unwrap_or(to);
    let unfinished = private_folder(parent)?;
    store.copy_to(&unfinished.path().join(DATABASE)).await?;
    if !has_database(unfinished.path()) {
        copy_through_state_folder(dir, store, unfinished.path()).await?;
    }
    copy_archives(archives, &unfinished.path().join(ARCHIVES), None)?;
    copy_master_key(&dir.join(STATE_FOLDER), unfinished.path())?;
    let finish = || {
        File::open(&unfinished)?.sync_all()?;
        fs::rename(&unfinished, to)?;
        File::open(parent)?.sync_all()
    };
    finish().map_err(StoreError::at(to))
}

/// For a gateway that runs as another user, or sees other folders, as with a `/tmp` of its own.
async fn copy_through_state_folder(dir: &Path, store: &dyn Store, to: &Path) -> Result<(), StoreError> {
    let passage = private_folder(&dir.join(STATE_FOLDER))?;
    Owner::of(dir).map_or(Ok(()), |owner| owner.receive(passage.path()))?;
    let name = passage.path().file_name().unwrap_or_default();
    store.copy_to(&Path::new(STATE_FOLDER).join(name).join(DATABASE)).await?;
    match has_database(passage.path()) {
        true => copy_database(passage.path(), to),
        false => Err(StoreError::at(passage.path())("the gateway could not copy the store there")),
    }
}

pub fn check(backup: &Path) -> Result<(), StoreError> {
    backup.metadata().map_err(unreadable(backup))?;
    let file = backup.join(DATABASE).join("db");
    match file.metadata() {
        Ok(found) if found.is_file() => Ok(()),
        Err(error) if ![ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => {
            Err(unreadable(&file)(error))
        }
        _ => Err(StoreError::Unusable(format!(
            "{} is not a folder that `gatewright backup` wrote: it has no {DATABASE}/db",
            backup.display()
        ))),
    }
}

/// Readies a copy of the backup, which takes over when the store is next opened. Its audit goes on
/// in a new chain, so that no row number is given out twice.
pub async fn stage(dir: &Path, backup: &Path, archives: &Path) -> Result<(), StoreError> {
    let state = make_state_folder(dir)?;
    let unfinished = private_folder(&state)?;
    let folder = unfinished.path().join(STATE_FOLDER);
    copy_database(backup, &folder)?;
    copy_master_key(backup, &folder)?;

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
    let (owner, staged) = (Owner::of(dir), state.join(STAGED));
    copy_archives(&backup.join(ARCHIVES), archives, owner)?;
    owner.map_or(Ok(()), |owner| owner.receive(&folder))?;
    // An earlier restore that has not taken over gives way.
    if staged.exists() {
        fs::rename(&staged, unfinished.path().join(STAGED)).map_err(StoreError::at(&staged))?;
    }
    fs::rename(folder, &staged).map_err(StoreError::at(&staged))
}

/// What is replaced is kept beside it. Each step can be taken again after a crash.
pub(super) fn finish_restore(state: &Path) -> Result<(), StoreError> {
    let staged = state.join(STAGED);
    if !staged.exists() {
        return Ok(());
    }
    // Before anything moves, so that the store does not lose its key to a restore that cannot be finished.
    rustix::fs::access(&staged, Access::WRITE_OK).map_err(StoreError::at(&staged))?;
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
    swap().map_err(StoreError::at(&staged))
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Unusable(format!("cannot read {}: {error}", path.display()))
}

/// Its error names the path.
fn private_folder(parent: &Path) -> Result<TempDir, StoreError> {
    let mode = fs::Permissions::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("unfinished-")
        .permissions(mode)
        .tempdir_in(parent)
        .map_err(StoreError::failed)
}

fn copy_database(from: &Path, to: &Path) -> Result<(), StoreError> {
    let (from, to) = (from.join(DATABASE), to.join(DATABASE));
    make_folders(&to, None)?;
    for file in fs::read_dir(&from).map_err(unreadable(&from))? {
        let file = file.map_err(unreadable(&from))?;
        if file.path().is_file() {
            copy_synced(&file.path(), &to.join(file.file_name()), None)?;
        }
    }
    Ok(())
}

fn copy_master_key(from: &Path, to: &Path) -> Result<(), StoreError> {
    let file = from.join(MASTER_KEY_FILE);
    match file.try_exists().map_err(unreadable(&file))? {
        true => copy_synced(&file, &to.join(MASTER_KEY_FILE), None),
        false => Ok(()),
    }
}

/// They may be kept outside the state folder, among other files, so `owner` gets only what is made here.
fn copy_archives(from: &Path, to: &Path, owner: Option<Owner>) -> Result<(), StoreError> {
    for file in archive::list(from)? {
        let target = to.join(file.path.file_name().unwrap_or_default());
        if !target.exists() {
            make_folders(to, owner)?;
            copy_synced(&file.path, &target, owner)?;
        }
    }
    Ok(())
}

fn make_folders(folder: &Path, owner: Option<Owner>) -> Result<(), StoreError> {
    let first_new = folder.ancestors().take_while(|path| !path.exists()).last();
    fs::create_dir_all(folder).map_err(StoreError::at(folder))?;
    owner.zip(first_new).map_or(Ok(()), |(owner, new)| owner.receive(new))
}

/// It has its name only once it is whole, since an archive that is there already is not copied again.
fn copy_synced(from: &Path, to: &Path, owner: Option<Owner>) -> Result<(), StoreError> {
    let folder = to.parent().unwrap_or(to);
    let mut source = File::open(from).map_err(unreadable(from))?;
    let copy = NamedTempFile::new_in(folder).map_err(StoreError::failed)?;
    owner.map_or(Ok(()), |owner| owner.receive(copy.path()))?;
    let finish = || {
        io::copy(&mut source, &mut copy.as_file())?;
        copy.as_file().sync_all()?;
        copy.persist(to)?;
        File::open(folder)?.sync_all()
    };
    finish().map_err(StoreError::at(to))
}

//! The embedded store: a sled database that is opened anew after a failure, and can be copied while in use.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use rustix::fs::{Advice, CWD, FlockOperation, RenameFlags};

use super::sled_tree::Tree;
use super::{Change, Entry, FORMAT_VERSION, ReadStore, Store, StoreError, Table};

/// sled does not come back from a full disk by itself, so commits stop a little before that.
const RESERVE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct SledStore(Arc<Database>);

type Keys = Vec<(Table, Vec<u8>)>;

struct Database {
    folder: PathBuf,
    /// `None` after a failure, until it has been opened again.
    tree: RwLock<Option<Arc<Tree>>>,
    /// Held for a whole commit. While a copy is made, it notes what has changed.
    committing: Mutex<Option<Keys>>,
    copying: Mutex<()>,
    /// Keeps other processes out, also while sled's own lock is let go.
    lock: File,
}

impl SledStore {
    pub fn open(folder: &Path) -> Result<SledStore, StoreError> {
        let lock = SledStore::lock(folder)?;
        let tree = open_tree(folder)?;
        check_format(&tree, folder)?;
        let (committing, copying) = Default::default();
        let tree = RwLock::new(Some(Arc::new(tree)));
        Ok(SledStore(Arc::new(Database { folder: folder.to_owned(), tree, committing, copying, lock })))
    }

    /// Nobody can open the store while the returned file is open.
    pub fn lock(folder: &Path) -> Result<File, StoreError> {
        std::fs::create_dir_all(folder).map_err(StoreError::at(folder))?;
        let path = folder.with_extension("lock");
        let lock = File::create(&path).map_err(StoreError::at(&path))?;
        rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive).map_err(|_| StoreError::InUse)?;
        Ok(lock)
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
        self.run(move |database| database.tree()?.scan(table, &from, limit)).await
    }

    async fn scan_back(&self, table: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        let below = below.to_vec();
        self.run(move |database| database.tree()?.scan_back(table, &below, limit)).await
    }
}

#[async_trait]
impl Store for SledStore {
    async fn commit(&self, changes: &Arc<[Change]>) -> Result<(), StoreError> {
        let changes = Arc::clone(changes);
        self.run(move |database| database.commit(&changes)).await
    }

    /// sled reuses space but never shrinks its file, so what is left moves to a new database.
    async fn reclaim(&self) -> Result<(), StoreError> {
        self.run(|database| {
            let fresh = database.folder.with_extension("new");
            let replaced = database.copy(&fresh, |copy| {
                drop(copy);
                let exchanged =
                    rustix::fs::renameat_with(CWD, &fresh, CWD, &database.folder, RenameFlags::EXCHANGE);
                exchanged.map_err(StoreError::failed)?;
                *database.tree.write() = None;
                sync_folders(&database.folder)?;
                database.reopen().map(drop)
            });
            replaced.and(std::fs::remove_dir_all(&fresh).map_err(StoreError::at(&fresh)))
        })
        .await
    }

    async fn copy_to(&self, folder: &Path) -> Result<(), StoreError> {
        let folder = folder.to_owned();
        self.run(move |database| database.copy(&folder, |_| Ok(()))).await
    }
}

impl Database {
    fn tree(&self) -> Result<Arc<Tree>, StoreError> {
        let open = self.tree.read().clone();
        open.map_or_else(
            || {
                let _committing = self.committing.lock();
                self.reopen()
            },
            Ok,
        )
    }

    /// After a failed sync the kernel may show pages that are not on the disk, so those are dropped first.
    fn reopen(&self) -> Result<Arc<Tree>, StoreError> {
        if let Some(tree) = self.tree.read().clone() {
            return Ok(tree);
        }
        let file = File::open(self.folder.join("db")).map_err(StoreError::failed)?;
        file.sync_data().map_err(StoreError::failed)?;
        rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).map_err(StoreError::failed)?;
        let tree = Arc::new(open_tree(&self.folder)?);
        *self.tree.write() = Some(Arc::clone(&tree));
        Ok(tree)
    }

    fn commit(&self, changes: &[Change]) -> Result<(), StoreError> {
        let mut changed = self.committing.lock();
        let bytes: usize = changes.iter().flat_map(|change| &change.value).map(Vec::len).sum();
        self.check_room(4 * bytes as u64)?;
        let tree = self.reopen()?;
        if let Some(changed) = &mut *changed {
            changed.extend(changes.iter().map(|change| (change.table, change.key.clone())));
        }
        tree.commit(changes).map_err(StoreError::failed).inspect_err(|_| *self.tree.write() = None)
    }

    fn check_room(&self, bytes: u64) -> Result<(), StoreError> {
        let disk = rustix::fs::fstatvfs(&self.lock).map_err(StoreError::failed)?;
        let has_room =
            disk.f_blocks == 0 || disk.f_bavail.saturating_mul(disk.f_frsize) >= RESERVE_BYTES + bytes;
        has_room.then_some(()).ok_or_else(|| StoreError::failed("the disk is full"))
    }

    /// Commits wait only while what changed during the copy is copied again, and while `finish` runs.
    fn copy(
        &self,
        folder: &Path,
        finish: impl FnOnce(Tree) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let _copying = self.copying.lock();
        drop(std::fs::remove_dir_all(folder));
        let (source, copy) = (self.tree()?, open_tree(folder)?);
        *self.committing.lock() = Some(Vec::new());
        let again = |changed: Option<Keys>| {
            changed
                .into_iter()
                .flatten()
                .try_for_each(|(table, key)| source.copy_again(table, &key, &copy))?;
            copy.sync()
        };
        let copied = source.copy_all(&copy).and_then(|()| {
            let changed = self.committing.lock().replace(Vec::new());
            again(changed)
        });
        let mut committing = self.committing.lock();
        let changed = committing.take();
        copied.and_then(|()| again(changed)).map_err(StoreError::at(folder))?;
        let is_same = self.tree.read().as_ref().is_some_and(|tree| Arc::ptr_eq(tree, &source));
        is_same.then_some(()).ok_or_else(|| StoreError::failed("a write failed during the copy"))?;
        sync_folders(folder)?;
        drop(source);
        finish(copy)
    }
}

fn open_tree(folder: &Path) -> Result<Tree, StoreError> {
    Tree::open(folder).map_err(|error| match error {
        StoreError::Failed(cause) => StoreError::at(folder)(cause),
        other => other,
    })
}

fn check_format(tree: &Tree, folder: &Path) -> Result<(), StoreError> {
    let current = FORMAT_VERSION.to_string();
    match tree.scan(Table::Meta, b"format", 1)?.pop().filter(|(key, _)| key == b"format") {
        Some((_, version)) if version == current.as_bytes() => Ok(()),
        Some((_, version)) => Err(StoreError::UnknownFormat(String::from_utf8_lossy(&version).into_owned())),
        None => {
            tree.commit(&[Change::put(Table::Meta, "format", current.into_bytes())])
                .map_err(StoreError::failed)?;
            sync_folders(folder)
        }
    }
}

/// A new file survives a power cut only once the folders above it are synced.
fn sync_folders(folder: &Path) -> Result<(), StoreError> {
    let folder = std::path::absolute(folder).map_err(StoreError::failed)?;
    let files = [folder.join("conf")].into_iter().chain(folder.ancestors().take(3).map(Path::to_owned));
    files.into_iter().try_for_each(|path| {
        File::open(&path).and_then(|file| file.sync_all()).map_err(StoreError::at(&path))
    })
}

impl StoreError {
    /// For a failure of the file system at `path`.
    pub fn at<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> StoreError {
        move |cause| StoreError::failed(format_args!("{}: {cause}", path.display()))
    }
}

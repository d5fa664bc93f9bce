//! Reloads when a file in the gateway directory changes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::config::{FOLDERS, SETTINGS_FILE};
use crate::gateway::Gateway;

/// An editor saves in several steps.
const QUIET: Duration = Duration::from_millis(150);

pub fn start(gateway: Arc<Gateway>, dir: &Path) -> notify::Result<()> {
    let dir = dir.canonicalize()?;
    let changed = Arc::new(Notify::new());
    let (raise, root) = (Arc::clone(&changed), dir.clone());
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let is_ours = |path: &Path| {
            let in_folder = FOLDERS.iter().any(|folder| path.starts_with(root.join(folder)));
            let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            (in_folder && !hidden) || path == root.join(SETTINGS_FILE)
        };
        if event.is_ok_and(|event| !event.kind.is_access() && event.paths.iter().any(|path| is_ours(path))) {
            raise.notify_one();
        }
    })?;
    watcher.watch(&dir, RecursiveMode::NonRecursive)?;
    watch_folders(&mut watcher, &dir)?;
    tokio::spawn(async move {
        while gateway.stopping.run_until_cancelled(changed.notified()).await.is_some() {
            while tokio::time::timeout(QUIET, changed.notified()).await.is_ok() {}
            // One of the folders may be new.
            drop(watch_folders(&mut watcher, &dir));
            drop(gateway.reload().await);
        }
    });
    Ok(())
}

fn watch_folders(watcher: &mut impl Watcher, dir: &Path) -> notify::Result<()> {
    let folders = FOLDERS.iter().map(|folder| dir.join(folder));
    folders
        .filter(|folder| folder.exists())
        .try_for_each(|folder| watcher.watch(&folder, RecursiveMode::Recursive))
}

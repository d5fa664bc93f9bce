//! How commands reach the store, which sled opens to one process at a time: directly, or through a
//! socket of the running gateway. Only the owner of the state folder, and root, can use either.

pub mod backup;
mod client;
mod listing;
mod ownership;
mod server;
pub mod shared;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub use client::{Operator, Reloaded};
pub use listing::Listing;
pub use ownership::{Owner, hand_over};
pub use server::listen;

use crate::config::STATE_FOLDER;
use crate::store::{Change, SledStore, StoreError, Table};

const SOCKET_NAME: &str = "control.sock";
const DATABASE: &str = "db";

#[derive(Serialize, Deserialize)]
enum Request {
    Scan {
        table: Table,
        from: Vec<u8>,
        limit: usize,
    },
    ScanBack {
        table: Table,
        below: Vec<u8>,
        limit: usize,
    },
    /// Puts on disk the rows that no reply has waited for.
    Sync,
    /// With a row by the operator, if there is an event.
    Commit {
        event: Option<(String, String)>,
        changes: Vec<Change>,
    },
    Reclaim,
    /// A relative path starts at the gateway directory. Nothing is done unless the gateway can write in its parent.
    CopyTo(PathBuf),
    ListTools,
    /// Ends the calls in flight, and starts the program again.
    Restart,
    Reload,
    Admin(AdminRequest),
}

/// A request to the admin API by the holder of `key`.
#[derive(Serialize, Deserialize)]
pub struct AdminRequest {
    pub key: String,
    pub method: String,
    /// As in the table of routes, such as `approvals/{id}/approve`.
    pub route: String,
    pub id: Option<String>,
    pub body: String,
}

/// After `Entries` come two raw frames for each entry: its key and its value.
#[derive(Serialize, Deserialize)]
enum Reply {
    Entries(usize),
    Done {
        warnings: String,
    },
    Failed(String),
    Tools(Listing),
    /// JSON text, or why the request was refused.
    Admin(Result<String, String>),
}

fn framed(stream: UnixStream) -> Framed<UnixStream, LengthDelimitedCodec> {
    LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_framed(stream)
}

/// Opens the sled store, creating the state folder if need be.
pub fn open_store(dir: &Path) -> Result<SledStore, StoreError> {
    let folder = make_state_folder(dir)?;
    backup::finish_restore(&folder)?;
    let store = SledStore::open(&folder.join(DATABASE))?;
    // At once, since a command may be interrupted.
    hand_over(dir).map(|()| store)
}

/// Whether sled has a database in this state folder or backup.
fn has_database(folder: &Path) -> bool {
    folder.join(DATABASE).join("db").is_file()
}

fn make_state_folder(dir: &Path) -> Result<PathBuf, StoreError> {
    let folder = dir.join(STATE_FOLDER);
    let prepare = || {
        std::fs::create_dir_all(&folder)?;
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o700))?;
        let ignore = folder.join(".gitignore");
        // Only once, so that the store still opens on a full disk.
        if ignore.exists() { Ok(()) } else { std::fs::write(ignore, "*\n") }
    };
    prepare().map_err(StoreError::at(&folder))?;
    Ok(folder)
}

/// A socket's path holds about 100 bytes. On Linux a longer one is reached through the open folder.
fn with_socket_path<T>(dir: &Path, action: impl FnOnce(PathBuf) -> std::io::Result<T>) -> std::io::Result<T> {
    let folder = dir.join(STATE_FOLDER);
    if folder.as_os_str().len() < 80 {
        return action(folder.join(SOCKET_NAME));
    }
    let folder = File::open(folder)?;
    action(format!("/proc/self/fd/{}/{SOCKET_NAME}", folder.as_raw_fd()).into())
}

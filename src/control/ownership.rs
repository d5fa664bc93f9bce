//! Root may run commands on the store of a service's user, who must still be able to use it afterwards.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Uid, chownat, fstat, openat};
use rustix::io::Errno;

use crate::config::STATE_FOLDER;
use crate::store::StoreError;

/// The user who owns a state folder, when root is at work in it.
#[derive(Clone, Copy)]
pub struct Owner {
    pub user: Uid,
    group: Gid,
}

/// Gives what is root's in the state folder to that folder's owner.
pub fn hand_over(dir: &Path) -> Result<(), StoreError> {
    // The dot follows a state folder that is a link.
    Owner::of(dir).map_or(Ok(()), |owner| owner.receive(&dir.join(STATE_FOLDER).join(".")))
}

impl Owner {
    /// `None` unless this process is root's, and the state folder is someone else's.
    pub fn of(dir: &Path) -> Option<Owner> {
        let folder = dir.join(STATE_FOLDER).metadata().ok()?;
        let owner = Owner { user: Uid::from_raw(folder.uid()), group: Gid::from_raw(folder.gid()) };
        (rustix::process::geteuid().is_root() && !owner.user.is_root()).then_some(owner)
    }

    /// Takes what is root's at `path` and below it.
    pub(super) fn receive(self, path: &Path) -> Result<(), StoreError> {
        let name = CString::new(path.as_os_str().as_bytes()).map_err(StoreError::at(path))?;
        self.receive_in(CWD, &name).map_err(StoreError::at(path))
    }

    /// The owner can put links there at any time, so all goes by descriptors, and what a link leads to is left alone.
    fn receive_in(self, folder: BorrowedFd<'_>, name: &CStr) -> Result<(), Errno> {
        let receive = || {
            let entry =
                openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            let status = fstat(&entry)?;
            let is_folder = FileType::from_raw_mode(status.st_mode).is_dir();
            if is_folder {
                for inner in Dir::new(openat(&entry, c".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)?
                {
                    let inner = inner?;
                    if ![c".", c".."].contains(&inner.file_name()) {
                        self.receive_in(entry.as_fd(), inner.file_name())?;
                    }
                }
            }
            match status.st_uid == 0 && (is_folder || status.st_nlink == 1) {
                true => chownat(&entry, c"", Some(self.user), Some(self.group), AtFlags::EMPTY_PATH),
                false => Ok(()),
            }
        };
        // A running gateway removes files, and a key may be mounted there.
        receive().or_else(|error| [Errno::NOENT, Errno::ROFS].contains(&error).then_some(()).ok_or(error))
    }
}

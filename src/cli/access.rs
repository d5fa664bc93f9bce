//! Who may read a file that a command writes. The gateway often runs as another user than the command.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};

const ACCESS_LIST: &str = "system.posix_acl_access";

/// Gives `file` the owner, group, mode and access list of the one that it will replace.
pub fn keep(file: &File, replaced: &Path) -> io::Result<()> {
    let old = replaced.metadata()?;
    fchown(file, Some(old.uid()), Some(old.gid())).map_err(|error| {
        let (user, group) = (old.uid(), old.gid());
        io::Error::other(format!(
            "it would lose its owner and group, {user}:{group}, so run this as root: {error}"
        ))
    })?;
    copy_access_list(file, replaced)?;
    file.set_permissions(old.permissions())
}

/// Makes something new as readable as `model`, as far as this user may give it away.
pub fn imitate(new: &File, model: &Path) -> io::Result<()> {
    let like = model.metadata()?;
    drop(fchown(new, Some(like.uid()), Some(like.gid())).or_else(|_| fchown(new, None, Some(like.gid()))));
    let is_folder = new.metadata()?.is_dir();
    if is_folder == like.is_dir() {
        copy_access_list(new, model)?;
    }
    new.set_permissions(Permissions::from_mode(like.mode() & if is_folder { 0o2775 } else { 0o664 } | 0o600))
}

/// The first other configuration file in the same folder.
pub fn neighbour(path: &Path) -> Option<PathBuf> {
    let is_configuration = |other: &PathBuf| {
        let name = other.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.') && [".cedar", ".json", ".toml"].iter().any(|end| name.ends_with(end))
    };
    let others = path.parent()?.read_dir().ok()?.flatten().map(|entry| entry.path());
    others.filter(|other| other != path && other.is_file()).filter(is_configuration).min()
}

fn copy_access_list(file: &File, model: &Path) -> io::Result<()> {
    let mut list = vec![0; 1 << 16];
    match getxattr(model, ACCESS_LIST, &mut list).ok().and_then(|length| list.get(..length)) {
        Some(list) => fsetxattr(file, ACCESS_LIST, list, XattrFlags::empty())?,
        // The folder may have passed one on. This fails where the file system has none.
        None => drop(fremovexattr(file, ACCESS_LIST)),
    }
    Ok(())
}

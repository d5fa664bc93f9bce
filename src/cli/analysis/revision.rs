//! A gateway directory as it is in a git revision, copied to a temporary folder.

use std::io::Write;
use std::path::{Component, Path};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::cli::Error;
use crate::config::{FOLDERS, SETTINGS_FILE};

const SUBMODULE: &str = "160000 ";

/// Only blobs are read, so no hook or filter of the repository runs, and no link leads outside it.
pub fn check_out(dir: &Path, revision: &str) -> Result<TempDir, Error> {
    let named =
        git(dir, &["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")], "")
            .map_err(|error| format!("`{revision}` is neither a directory nor a git revision ({error})"))?;
    let commit = String::from_utf8(named)?.trim().to_owned();
    let listing = String::from_utf8(git(
        dir,
        &[&["ls-tree", "-r", "-z", &commit, "--", SETTINGS_FILE][..], &FOLDERS].concat(),
        "",
    )?)?;
    let mut paths = Vec::new();
    for (facts, path) in listing.split('\0').filter_map(|entry| entry.split_once('\t')) {
        let is_plain = !path.contains(['\n', '\r'])
            && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        if facts.starts_with(SUBMODULE) || !is_plain {
            return Err(unreadable(path, revision));
        }
        paths.push(path);
    }
    if paths.is_empty() {
        return Err(format!("`{revision}` has no gateway directory at {}", dir.display()).into());
    }

    let wanted = String::from_iter(paths.iter().map(|path| format!("{commit}:./{path}\n")));
    let (output, copy) =
        (git(dir, &["cat-file", "--batch", "--follow-symlinks"], &wanted)?, tempfile::tempdir()?);
    let mut rest = output.as_slice();
    for path in paths {
        let (content, after) = next_blob(rest).ok_or_else(|| unreadable(path, revision))?;
        let path = copy.path().join(path);
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(path, content)?;
        rest = after;
    }
    Ok(copy)
}

fn unreadable(path: &str, revision: &str) -> Error {
    format!("{path:?} in `{revision}` is not a file of the repository; check the revision out, and give its directory").into()
}

/// `<id> blob <size>`, a line break, the content, and another.
fn next_blob(output: &[u8]) -> Option<(&[u8], &[u8])> {
    let (head, rest) = output.split_at(memchr::memchr(b'\n', output)? + 1);
    let (_, size) = str::from_utf8(head).ok()?.trim_end().split_once(" blob ")?;
    let (content, rest) = rest.split_at_checked(size.parse().ok()?)?;
    Some((content, rest.strip_prefix(b"\n")?))
}

fn git(dir: &Path, arguments: &[&str], input: &str) -> Result<Vec<u8>, Error> {
    // From a file, so that git never waits for us to read while we wait for it to.
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(input.as_bytes())?;
    let output =
        Command::new("git").current_dir(dir).args(arguments).stdin(Stdio::from(file.reopen()?)).output();
    let output = output.map_err(|error| format!("cannot run git: {error}"))?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).trim().replace('\n', " ").into())
    }
}

//! A server of Debian's PostgreSQL for one user alone, who may stop it and count what it does.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub struct Postgres {
    /// It needs no password, so it listens only on a socket in its private folder.
    pub url: String,
    pub folder: TempDir,
}

impl Postgres {
    pub fn new(parent: &Path, settings: &str) -> Postgres {
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir_in(parent).unwrap();
        if rustix::process::geteuid().is_root() {
            assert!(Command::new("chown").arg("postgres").arg(folder.path()).status().unwrap().success());
        }
        let socket = folder.path().display().to_string();
        let server = Postgres { url: format!("postgres:///postgres?user=postgres&host={socket}"), folder };
        server.run("initdb", &["--no-sync", "--auth=trust", "--username=postgres", "--locale=C"]);
        let file = server.folder.path().join("data/postgresql.auto.conf");
        std::fs::write(
            file,
            format!("listen_addresses = ''\nunix_socket_directories = '{socket}'\n{settings}"),
        )
        .unwrap();
        server.start();
        server
    }

    pub fn start(&self) {
        self.run("pg_ctl", &["start", "--wait", "--log=log"]);
    }

    /// The mode `immediate` is a crash.
    pub fn stop(&self, mode: &str) {
        if self.folder.path().join("data/postmaster.pid").exists() {
            self.run("pg_ctl", &["stop", "--wait", "--mode", mode]);
        }
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let versions = std::fs::read_dir("/usr/lib/postgresql").unwrap();
        let program: PathBuf =
            versions.map(|version| version.unwrap().path()).max().unwrap().join("bin").join(program);
        // The server refuses to run as root.
        let mut command = Command::new(if rustix::process::geteuid().is_root() { "setpriv" } else { "env" });
        if rustix::process::geteuid().is_root() {
            command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
        }
        let output = command
            .arg(program)
            .args(arguments)
            .env("PGDATA", "data")
            .current_dir(&self.folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop("immediate");
    }
}

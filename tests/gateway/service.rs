//! Commands beside a gateway that runs as a service. What takes a second user is in `interop/test_service.py`.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::stdio::{living, preceded_by};
use crate::support::*;

fn mode(dir: &Dir, name: &str) -> u32 {
    dir.path(name).metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(dir: &Dir, name: &str, mode: u32) {
    std::fs::set_permissions(dir.path(name), Permissions::from_mode(mode)).unwrap();
}

async fn with_umask(dir: &Dir, umask: &str, command: &str) {
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", &format!("umask {umask}; exec \"$0\" {command}"), env!("CARGO_BIN_EXE_gatewright")]);
    let output = shell.current_dir(dir.path("")).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn a_backup_is_whole_though_its_path_means_another_folder_to_the_gateway() {
    let (_upstream, dir) = payments().await;
    let (server, other) = (dir.serve().await, Dir::new());
    assert_eq!(server.client("bound").call("pay.status", "{}").await.verdict(), "ok");
    let entries = || ["", ".gatewright"].map(|name| dir.path(name).read_dir().unwrap().count());
    let before = entries();
    other.ok(&["--dir", dir.path("").to_str().unwrap(), "backup", "/proc/self/cwd/saved"]).await;
    assert_eq!(entries(), before);
    other.ok(&["restore", "saved"]).await;
    assert_eq!(other.rows_of("resource_call").await.len(), 1);
    other.ok(&["audit", "verify"]).await;
}

#[tokio::test]
async fn a_restore_replaces_one_that_has_not_taken_over() {
    let dir = Dir::new();
    dir.ok(&["key", "new", "a"]).await;
    dir.ok(&["backup", "saved"]).await;
    dir.write(".gatewright/restored/db/db", "of an earlier restore");
    dir.ok(&["restore", "saved"]).await;
    assert_eq!(dir.rows_of("key_change").await.len(), 1);
}

#[tokio::test]
async fn a_backup_or_a_restore_that_fails_names_the_path_and_the_cause_once() {
    let dir = Dir::new();
    let _server = dir.serve().await;
    // A link to itself cannot be read even by root.
    for (backup, name) in [("a", "db/db"), ("b", "master.key")] {
        dir.ok(&["backup", backup]).await;
        let path = dir.path(&format!("{backup}/{name}"));
        std::fs::remove_file(&path).unwrap();
        symlink(&path, &path).unwrap();
    }
    for (command, path, cause) in [
        (["restore", "a"], "a/db/db", "symbolic links"),
        (["restore", "b"], "b/master.key", "symbolic links"),
        (["restore", "absent"], "absent", "No such file"),
        (["restore", "policies"], "policies", "is not a folder that"),
        (["backup", "absent/c"], "absent", "No such file"),
    ] {
        let failed = dir.run(&command).await;
        assert_ne!(failed.code, 0);
        assert_eq!(
            [path, cause].map(|part| failed.stderr.matches(part).count()),
            [1, 1],
            "{}",
            failed.stderr
        );
    }
}

#[tokio::test]
async fn a_failure_of_the_running_store_is_told_once_with_its_path() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    for _ in 0..3 {
        server.client("bound").call("pay.status", "{}").await;
    }
    dir.write(".gatewright/db.new", "in the way");
    let failed = dir.run(&["audit", "archive", "--before", "0s"]).await;
    let counts = ["the store failed", ".gatewright/db.new"].map(|part| failed.stderr.matches(part).count());
    assert_eq!((failed.code, counts), (3, [1, 1]), "{}", failed.stderr);
}

#[tokio::test]
async fn a_new_file_is_as_readable_as_its_neighbours_and_a_replaced_one_as_before() {
    for (umask, wanted) in [("077", 0o644), ("077", 0o640), ("022", 0o600)] {
        let (_upstream, dir) = payments().await;
        for file in dir.path("mcps").read_dir().unwrap() {
            set_mode(&dir, &format!("mcps/{}", file.unwrap().file_name().display()), wanted);
        }
        set_mode(&dir, "policies/roster.toml", wanted);
        with_umask(&dir, umask, "pin --yes").await;
        with_umask(&dir, umask, "key new b").await;
        assert_eq!([mode(&dir, "mcps/tools.lock.json"), mode(&dir, "policies/roster.toml")], [wanted; 2]);
    }
}

#[tokio::test]
async fn a_running_gateway_starts_the_servers_that_pin_asks_and_ends_them() {
    let (upstream, mut dir) =
        preceded_by("echo \"$OWN\" >> starters; echo $$ >> pids", json!({"env": {"OWN": "${OWN}"}})).await;
    dir.set("OWN", "the-gateway");
    let server = dir.serve().await;
    eventually("it answers", async || server.client("a").use_tool("s.echo").await.verdict() == "ok").await;
    let before = living(&dir);
    dir.servers(json!({"s": upstream.entry, "unloaded": upstream.entry}));
    dir.set("OWN", "the-command");
    dir.ok(&["pin", "--yes"]).await;
    assert_has(&dir.read("mcps/tools.lock.json"), "\"unloaded\"");
    assert!(!dir.read("starters").contains("the-command"));
    eventually("only the new server's process stays", async || living(&dir) <= before + 1).await;

    server.stop().await;
    dir.ok(&["pin", "--yes"]).await;
    assert_has(&dir.read("starters"), "the-command");
}

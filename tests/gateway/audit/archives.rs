//! Archives, backups and restores.

use std::os::unix::fs::MetadataExt;

use super::{make_calls, verified};
use crate::support::*;

fn archives(dir: &Dir) -> Vec<String> {
    let files = gatewright::audit::archive::list(&dir.path(".gatewright/archive")).unwrap();
    files.iter().map(|file| file.path.display().to_string()).collect()
}

#[tokio::test]
async fn archived_rows_leave_the_store_and_still_verify_as_one_chain() {
    let (_upstream, dir) = payments().await;
    dir.write("gatewright.toml", "[audit]\nseal_arguments = true");
    let server = dir.serve().await;
    make_calls(&server, 150).await;
    for _ in 0..60 {
        server.client("bound").call("pay.refund", json!({"amount": 1, "note": "x".repeat(40_000)})).await;
    }
    assert_has(&dir.ok(&["audit", "archive", "--before", "1d"]).await, "No row is due");
    let space = || dir.path(".gatewright/db/db").metadata().unwrap().blocks();
    let (before, space_before) = (dir.ok(&["audit", "export"]).await, space());
    dir.write("checkpoint.json", dir.ok(&["audit", "checkpoint"]).await);
    dir.ok(&["audit", "archive", "--before", "0s"]).await;
    assert!(space() < space_before / 2, "{} of {space_before}", space());
    make_calls(&server, 10).await;
    server.stop().await;
    dir.ok(&["audit", "archive", "--before", "0s"]).await;

    assert!(dir.ok(&["audit", "export"]).await.starts_with(&before));
    assert_eq!(dir.ok(&["audit", "export", "--result", "denied"]).await.lines().count(), 80);
    assert_eq!(verified(&dir, &["--checkpoint", "checkpoint.json"]).await.0, 0);
    let files = archives(&dir);
    assert_eq!(verified(&dir, &["--file", &files[0], &files[1]]).await.0, 0);
    assert_eq!(verified(&dir, &["--file", &files[1], &files[0]]).await.0, 1);
    assert_eq!(dir.rows_of("audit_archive").await.len(), 2);

    std::fs::remove_file(&files[0]).unwrap();
    assert_eq!(verified(&dir, &[]).await.1["failure"]["seq"], 1);
    assert_eq!(verified(&dir, &["--partial"]).await.0, 0);
}

#[tokio::test]
async fn retention_archives_by_itself_but_never_what_the_siem_lacks() {
    let ((_upstream, dir), siem) = (payments().await, Mock::backend().await);
    siem.set_down(true);
    dir.write(
        "gatewright.toml",
        format!("[audit]\narchive_after = '200ms'\nstream = {{ url = '{}/rows' }}", siem.url),
    );
    let server = dir.serve().await;
    make_calls(&server, 10).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(archives(&dir), [""; 0]);
    siem.set_down(false);
    eventually("rows are archived", async || !archives(&dir).is_empty()).await;
    make_calls(&server, 2).await;
    server.stop().await;
    assert_eq!((verified(&dir, &[]).await.0, dir.rows_of("resource_call").await.len()), (0, 12));
}

#[tokio::test]
async fn a_backup_taken_under_load_restores_elsewhere_with_its_rows_budgets_and_keys() {
    let (upstream, dir) = payments().await;
    dir.policy(r#"@id("one") @budget("1h") forbid (principal, action == Action::"pay.refund", resource) when { context.spent.one > 1 };"#);
    let (server, other) = (dir.serve().await, Dir::empty());
    let refund = async |server: &Server| {
        server.client("bound").call("pay.refund", json!({"amount": 1})).await.verdict().to_owned()
    };
    assert_eq!(refund(&server).await, "ok");
    make_calls(&server, 10).await;
    dir.ok(&["audit", "archive", "--before", "0s"]).await;
    dir.write("checkpoint.json", dir.ok(&["audit", "checkpoint"]).await);
    let backup = other.path("backup").display().to_string();
    tokio::join!(make_calls(&server, 60), async { dir.ok(&["backup", &backup]).await });
    assert_eq!(dir.run(&["backup", &backup]).await.code, 2);

    for name in [
        "policies/standard.cedar",
        "policies/custom.cedar",
        "policies/roster.toml",
        "mcps/servers.json",
        "checkpoint.json",
    ] {
        other.write(name, dir.read(name));
    }
    assert_eq!(other.run(&["restore", "policies"]).await.code, 2);
    other.ok(&["restore", &backup]).await;
    let calls = upstream.calls().len();
    let restored = other.serve().await;
    assert_eq!(refund(&restored).await, "budget_exceeded");
    restored.kill().await;
    assert_eq!(upstream.calls().len(), calls);
    let (code, report) = verified(&other, &["--checkpoint", "checkpoint.json"]).await;
    assert_eq!((code, report["chains"].as_object().unwrap().len()), (0, 2));
}

#[tokio::test]
async fn a_running_gateway_starts_again_on_a_backup_and_keeps_what_it_replaces() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    make_calls(&server, 2).await;
    dir.ok(&["backup", "saved"]).await;
    make_calls(&server, 4).await;
    dir.write("later.json", dir.ok(&["audit", "checkpoint"]).await);
    dir.ok(&["restore", "saved"]).await;
    eventually("it listens again", async || server.output().matches("listening on").count() == 2).await;
    assert_eq!(dir.rows_of("resource_call").await.len(), 2);
    assert_eq!(
        [verified(&dir, &[]).await.0, verified(&dir, &["--checkpoint", "later.json"]).await.0],
        [0, 1]
    );
    let kept = std::fs::read_dir(dir.path(".gatewright")).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(kept.filter(|path| path.join("db/db").exists()).count(), 1);
}

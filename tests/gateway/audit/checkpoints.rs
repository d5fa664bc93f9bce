//! Signed checkpoints, and the keys behind them.

use gatewright::digest::sha256_hex;

use super::{make_calls, verified};
use crate::support::*;

/// Every hash is made anew, as someone with the store in their hands could do.
fn rewritten(export: &str, old: &str, new: &str) -> String {
    let mut previous = "genesis".to_owned();
    let rows = export.replacen(old, new, 1);
    let rows = rows.lines().map(|line| {
        let hashed =
            format!(r#"{},"previous_hash":"{previous}""#, line.split(r#","previous_hash""#).next().unwrap());
        previous = sha256_hex(hashed.as_bytes());
        format!("{hashed},\"entry_hash\":\"{previous}\"}}\n")
    });
    rows.collect()
}

#[tokio::test]
async fn with_an_export_and_a_public_key_a_reviewer_finds_a_cut_or_a_rewrite() {
    let (_upstream, dir) = payments().await;
    let (server, desk) = (dir.serve().await, Dir::empty());
    make_calls(&server, 6).await;
    let (export, checkpoint) = (dir.ok(&["audit", "export"]).await, dir.ok(&["audit", "checkpoint"]).await);
    desk.write("key.pem", format!("\u{feff}{}", dir.ok(&["audit", "key"]).await.replace('\n', "\r\n")));
    desk.json("checkpoint.json", serde_json::from_str(&checkpoint).unwrap());
    let check = async |text: &str| {
        desk.write("audit.ndjson", text);
        let alone = verified(&desk, &["--file", "audit.ndjson"]).await;
        let (code, report) = verified(
            &desk,
            &["--file", "audit.ndjson", "--checkpoint", "checkpoint.json", "--public-key", "key.pem"],
        )
        .await;
        (alone.0, code, report)
    };
    let (alone, code, report) = check(&export).await;
    assert_eq!((alone, code, &report["unproven_rows"]), (0, 0, &json!(0)));
    assert_has(&desk.ok(&["audit", "verify", "--file", "audit.ndjson"]).await, "The tail is unproven");

    let cut: String = export.split_inclusive('\n').take(4).collect();
    let forged = rewritten(&export, "denied", "ok");
    for (text, fault) in [(&*cut, "its tail was cut"), (&forged, "was rewritten"), ("", "has vanished")] {
        let (alone, code, report) = check(text).await;
        assert_eq!((alone, code), (0, 1), "{fault}");
        assert_has(report["failure"]["fault"].as_str().unwrap(), fault);
    }
    assert_eq!(check(&cut).await.2["failure"]["seq"], 5);

    let hash = |text: &str| {
        serde_json::from_str::<Value>(text.lines().last().unwrap()).unwrap()["entry_hash"].to_string()
    };
    desk.write("checkpoint.json", checkpoint.replace(&hash(&export), &hash(&forged)));
    assert_has(check(&forged).await.2["failure"]["fault"].as_str().unwrap(), "does not match its signature");
}

#[tokio::test]
async fn after_a_rotation_old_checkpoints_verify_and_new_ones_need_the_new_key() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    dir.write("old.json", dir.ok(&["audit", "checkpoint"]).await);
    dir.write("old.pem", dir.ok(&["audit", "key"]).await);
    dir.ok(&["audit", "key", "--rotate"]).await;
    server.stop().await;
    dir.write("all.pem", dir.ok(&["audit", "key", "--rotate"]).await);
    dir.write("new.json", dir.ok(&["audit", "checkpoint"]).await);
    assert_eq!(dir.read("all.pem").matches("BEGIN PUBLIC KEY").count(), 3);
    assert_eq!(
        verified(&dir, &["--checkpoint", "old.json", "new.json", "--public-key", "all.pem"]).await.0,
        0
    );
    let (code, report) = verified(&dir, &["--checkpoint", "old.json", "--public-key", "old.pem"]).await;
    assert_eq!((code, &report["unproven_rows"]), (0, &json!(3)));
    let (code, report) = verified(&dir, &["--checkpoint", "new.json", "--public-key", "old.pem"]).await;
    assert_eq!(code, 1);
    assert_has(report["failure"]["fault"].as_str().unwrap(), "which was not given");
    assert_eq!(dir.rows_of("key_change").await.len(), 2);
}

#[tokio::test]
async fn the_timer_writes_checkpoints_to_a_file_and_a_url_and_a_last_one_at_the_stop() {
    let ((_upstream, dir), notary) = (payments().await, Mock::backend().await);
    let settings = "[audit]\ncheckpoint_every = '300ms'\ncheckpoint_file = 'kept.ndjson'\n";
    dir.write("gatewright.toml", format!("{settings}checkpoint_sink = {{ url = '{}/heads' }}", notary.url));
    let server = dir.serve().await;
    eventually("a checkpoint arrives", async || !notary.seen().is_empty()).await;
    make_calls(&server, 4).await;
    server.stop().await;
    dir.write("posted.ndjson", notary.seen().into_iter().map(|seen| seen.raw).collect::<String>());
    assert_eq!(dir.read("posted.ndjson"), dir.read("kept.ndjson"));
    let (code, report) = verified(&dir, &["--checkpoint", "posted.ndjson"]).await;
    assert_eq!((code, &report["unproven_rows"]), (0, &json!(0)));
}

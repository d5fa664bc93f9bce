//! What the audit holds, and how it is read and verified.

mod archives;
mod checkpoints;
mod crashes;
mod decisions;
mod exports;
mod faults;
mod siem;
mod stores;

use futures_util::future::join_all;

use crate::reload::hold_calls;
use crate::support::*;

#[tokio::test]
async fn each_call_ends_in_one_row_and_an_allowed_one_has_another_before() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let clients = [server.client("bound"), server.client("unbound")];
    join_all((0..100).map(|n| clients[n % 2].call("pay.status", json!({})))).await;

    let rows = dir.rows().await;
    let count = |event: &str, result: &str| {
        rows.iter().filter(|row| row["event_type"] == event && row["result"] == result).count()
    };
    assert_eq!(
        [count("call_authorized", "ok"), count("resource_call", "ok"), count("resource_call", "denied")],
        [50; 3]
    );
    for (index, row) in rows.iter().enumerate() {
        assert_eq!(
            (&row["v"], &row["seq"], &row["chain"]),
            (&json!(1), &json!(index + 1), &rows[0]["chain"])
        );
        assert!(row["config"].as_str().unwrap().len() == 64 && row.get("sealed").is_some());
        if let Some(seq) = row["details"]["authorized_seq"].as_u64() {
            assert_eq!(rows[seq as usize - 1]["details"]["policies"], json!(["binding"]));
        }
    }
}

#[tokio::test]
async fn the_commands_give_the_same_whether_or_not_the_gateway_runs() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    server.client("unbound").call("pay.status", json!({})).await;
    server.client("unbound").call("evil\n\u{1b}[2Jname", json!({})).await;
    let running = dir.ok(&["audit", "export"]).await;
    assert_has(&dir.ok(&["audit", "verify"]).await, "intact: 3 rows");
    let tail = dir.ok(&["audit", "tail", "-n", "2"]).await;
    assert!(tail.lines().count() == 2 && !tail.contains('\u{1b}'), "{tail}");
    assert_has(&tail, "denied  unbound  pay.status  no_binding");
    server.kill().await;

    assert_eq!(dir.ok(&["audit", "export"]).await, running);
    assert_eq!(dir.ok(&["audit", "tail", "-n", "2"]).await, tail);
    assert_eq!(
        dir.ok(&["audit", "tail", "-n", "1", "--format", "json"]).await.trim(),
        running.lines().last().unwrap()
    );
    assert_has(&dir.ok(&["audit", "verify"]).await, "tail is unproven");
}

#[tokio::test]
async fn verify_names_the_row_that_was_tampered_with() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    for _ in 0..5 {
        server.client("unbound").call("pay.status", json!({})).await;
    }
    let export = dir.ok(&["audit", "export"]).await;
    let verify = async |text: Vec<u8>| {
        dir.write("export.ndjson", text);
        let output = dir.run(&["audit", "verify", "--file", "export.ndjson", "--format", "json"]).await;
        (output.code, serde_json::from_str::<Value>(&output.stdout).unwrap()["failure"]["seq"].as_u64())
    };
    let as_powershell_saves = format!("\u{feff}{}", export.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(verify(export.clone().into()).await, (0, None));
    assert_eq!(verify(as_powershell_saves).await, (0, None));

    let rehashed = |line: &str| {
        let hashed = line.split(r#","entry_hash""#).next().unwrap().replace("denied", "ok");
        format!(r#"{hashed},"entry_hash":"{}"}}"#, gatewright::digest::sha256_hex(hashed.as_bytes()))
    };
    type Edit<'a> = &'a dyn Fn(&mut Vec<String>);
    let edits: [(Edit<'_>, u64); 6] = [
        (&|rows| rows[2] = rows[2].replace("denied", "ok"), 3),
        (&|rows| rows[2] = rehashed(&rows[2]), 4),
        (&|rows| drop(rows.remove(2)), 3),
        (&|rows| drop(rows.remove(0)), 1),
        (&|rows| rows.swap(2, 3), 3),
        (&|rows| rows.insert(2, rows[1].clone()), 3),
    ];
    for (edit, seq) in edits {
        let mut rows: Vec<String> = export.lines().map(str::to_owned).collect();
        edit(&mut rows);
        assert_eq!(verify(rows.join("\n").into()).await, (1, Some(seq)));
    }
}

#[tokio::test]
async fn after_a_crash_a_call_in_flight_is_closed_as_interrupted() {
    let (upstream, dir) = payments().await;
    hold_calls(&upstream);
    let server = dir.serve().await;
    let bound = server.client("bound");
    tokio::spawn(async move { bound.try_send("POST", Client::call_message("pay.status", "{}")).await });
    eventually("the call arrives", async || upstream.calls().len() == 1).await;
    server.kill().await;
    assert_eq!(dir.rows_of("call_authorized").await.len(), 1);

    dir.serve().await.stop().await;
    dir.serve().await.stop().await;
    let outcomes = dir.rows_of("resource_call").await;
    assert_eq!(outcomes.len(), 1);
    assert_eq!(
        [&outcomes[0]["result"], &outcomes[0]["agent_id"], &outcomes[0]["details"]["reason"]],
        ["error", "bound", "interrupted"]
    );
    dir.ok(&["audit", "verify"]).await;
}

#[tokio::test]
async fn a_caller_who_hangs_up_still_gets_an_outcome_row() {
    let (upstream, dir) = payments().await;
    let release = hold_calls(&upstream);
    let server = dir.serve().await;
    let bound = server.client("bound");
    let call = tokio::spawn(async move { bound.call("pay.status", json!({})).await });
    eventually("the call arrives", async || upstream.calls().len() == 1).await;
    call.abort();
    assert!(dir.rows_of("resource_call").await.is_empty());
    release.notify_one();
    eventually("the outcome is written", async || dir.rows_of("resource_call").await.len() == 1).await;
    assert_eq!(dir.last_call().await["result"], "ok");
}

#[tokio::test]
async fn a_flood_shares_rows_and_every_denial_is_counted() {
    let (_upstream, dir) = payments().await;
    dir.replace("policies/standard.cedar", "100/s", "1/h");
    dir.replace("policies/standard.cedar", r#"@burst("200")"#, r#"@burst("1")"#);
    let server = dir.serve().await;
    let bound = server.client("bound");
    bound.call("pay.status", json!({})).await;
    let replies = join_all((0..200).map(|_| bound.call("pay.status", json!({})))).await;
    assert!(replies.iter().all(|reply| reply.status == 429));
    server.stop().await;

    let rows: Vec<Value> =
        dir.rows().await.into_iter().filter(|row| row["details"]["reason"] == "rate_limited").collect();
    assert_eq!(rows.iter().map(|row| row["details"]["count"].as_u64().unwrap_or(1)).sum::<u64>(), 200);
    assert!(rows.len() < 50, "{} rows", rows.len());
}

/// The exit status and the report.
async fn verified(dir: &Dir, more: &[&str]) -> (i32, Value) {
    let output = dir.run(&[&["audit", "verify", "--format", "json"], more].concat()).await;
    (output.code, serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}

async fn make_calls(server: &Server, count: usize) {
    for id in ["bound", "unbound"].into_iter().cycle().take(count) {
        server.client(id).call("pay.status", json!({})).await;
    }
}

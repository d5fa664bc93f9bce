//! One audit, in as many chains as there have been starts.

use std::collections::BTreeSet;

use gatewright::audit::{Chain, stream};
use gatewright::store::Store;

use crate::fleet::*;
use crate::postgres::Postgres;
use crate::support::*;

#[tokio::test]
async fn every_reader_covers_all_chains_and_a_checkpoint_exposes_one_that_has_vanished() {
    let (_upstream, dir) = shop(&budget("pay.status", 4)).await;
    let mut fleet = Fleet::start(dir).await;
    let client = fleet.client("bound");
    for (number, verdict) in
        ["ok", "ok", "ok", "ok", "budget_exceeded", "budget_exceeded"].into_iter().enumerate()
    {
        assert_eq!(client.use_tool("pay.status").await.verdict(), verdict, "{number}");
    }
    let chains = BTreeSet::from([fleet.chain_of(0).await, fleet.chain_of(1).await, fleet.chain_of(2).await]);
    let chains_in = |rows: &[Value]| {
        BTreeSet::from_iter(rows.iter().map(|row| row["chain"].as_str().unwrap().to_owned()))
    };
    let page = fleet.admin(0, "GET", "audit?event=resource_call", "").await.1["rows"].take();
    assert_eq!((chains_in(page.as_array().unwrap()), page.as_array().unwrap().len()), (chains.clone(), 9));
    assert_eq!(fleet.admin(1, "GET", "audit/verify", "").await.1["chains"].as_object().unwrap().len(), 3);
    let row = format!("audit/rows/{}:{}", page[0]["chain"].as_str().unwrap(), page[0]["seq"]);
    assert_eq!(fleet.admin(1, "GET", &row, "").await.0, 200);

    for is_running in [true, false] {
        assert_eq!(chains_in(&fleet.dir.rows().await), chains, "{is_running}");
        fleet.dir.ok(&["audit", "verify", "--recompute"]).await;
        for (limit, changed) in [(4, 0), (5, 1), (2, 2)] {
            fleet.dir.policy(&budget("pay.status", limit));
            let report = fleet.dir.run(&["replay", "--format", "json"]).await;
            assert_eq!(
                serde_json::from_str::<Value>(&report.stdout).unwrap()["changed"],
                changed,
                "{report:?}"
            );
        }
        fleet.stop().await;
    }

    fleet.dir.write("kept.json", fleet.dir.ok(&["audit", "checkpoint"]).await);
    let verify = ["audit", "verify", "--checkpoint", "kept.json"];
    fleet.dir.ok(&verify).await;
    let victim = chains.first().unwrap();
    let delete =
        format!(r"DELETE FROM gatewright.entries WHERE key = '{victim}' OR substr(key, 1, 8) = '\x{victim}'");
    fleet.database.connect().await.run(&delete).await;
    fleet.dir.ok(&["audit", "verify"]).await;
    let found = fleet.dir.run(&verify).await;
    assert_eq!(found.code, 1);
    assert_has(&(found.stdout + &found.stderr), "the whole chain has vanished");
}

#[tokio::test]
async fn an_upstreams_failure_names_its_row_with_the_chain() {
    let (upstream, dir) = shop("").await;
    let fleet = Fleet::start(dir).await;
    upstream.on_call(async |_| axum::response::IntoResponse::into_response(http::StatusCode::BAD_GATEWAY));
    let failure = fleet.replicas[1].client("bound").use_tool("pay.status").await.json["error"]["data"].take();
    let row = fleet.dir.rows_of("call_authorized").await.remove(0);
    assert_eq!([&failure["audit_chain"], &failure["audit_seq"]], [&row["chain"], &row["seq"]]);
}

#[tokio::test]
async fn the_stream_and_the_checkpoints_go_on_when_the_leader_dies() {
    let ((_upstream, dir), siem, notary) = (shop("").await, Mock::backend().await, Mock::backend().await);
    let sinks = format!(
        "checkpoint_sink = {{ url = '{}/heads' }}\nstream = {{ url = '{}/rows' }}",
        notary.url, siem.url
    );
    dir.write("gatewright.toml", format!("[audit]\ncheckpoint_every = '300ms'\n{sinks}"));
    let mut fleet = Fleet::start(dir).await;
    let lines = |sink: &Mock| String::from_iter(sink.seen().into_iter().map(|seen| seen.raw));
    let is_complete = async |dir: &Dir| {
        let (stored, sent) = (dir.ok(&["audit", "export"]).await, lines(&siem));
        dir.write("kept.ndjson", lines(&notary));
        let report =
            dir.run(&["audit", "verify", "--checkpoint", "kept.ndjson", "--format", "json"]).await.stdout;
        BTreeSet::from_iter(stored.lines()) == BTreeSet::from_iter(sent.lines())
            && serde_json::from_str::<Value>(&report).is_ok_and(|report| report["unproven_rows"] == 0)
    };
    let chains = [fleet.chain_of(0).await, fleet.chain_of(1).await, fleet.chain_of(2).await];
    eventually("all has been sent", async || is_complete(&fleet.dir).await).await;
    let oldest = "SELECT lpad(to_hex(id), 16, '0') FROM gatewright.replicas ORDER BY started, id";
    let leader = fleet.database.connect().await.run(oldest).await.remove(0);
    fleet.replicas.remove(chains.iter().position(|chain| *chain == leader).unwrap()).kill().await;
    assert_eq!(fleet.verdicts(&fleet.client("bound"), "pay.status").await, ["ok"; 2]);
    eventually("another has taken over", async || is_complete(&fleet.dir).await).await;

    // A command that finds no replica beside it writes a chain of its own.
    let mut elsewhere = Dir::new();
    fleet.database.adopt(&mut elsewhere);
    elsewhere.ok(&["backup", "saved"]).await;
    eventually("its row has been sent", async || lines(&siem).contains("a backup was begun")).await;
}

#[tokio::test]
async fn thousands_of_ended_chains_are_not_read_again_and_again() {
    let postgres = Postgres::new(&std::env::temp_dir(), "shared_preload_libraries = pg_stat_statements");
    let ((_upstream, dir), siem) = (shop("").await, Mock::backend().await);
    let database = Database { url: postgres.url.clone() };
    let ended =
        (0..2_000).map(|_| Chain { settled: 9, ended: Some(jiff::Timestamp::now()), ..Chain::begin() });
    let ended = ended.flat_map(|chain| [chain.to_change(), stream::move_cursor(chain.id, 9)]);
    crate::store::open(&database).await.commit(&ended.collect()).await.unwrap();
    dir.write(
        "gatewright.toml",
        format!("[audit]\ncheckpoint_every = '1s'\nstream = {{ url = '{}/rows' }}", siem.url),
    );
    let fleet = Fleet::on(database, dir).await;
    let (sql, chain) = (fleet.database.connect().await, fleet.chain_of(0).await);
    eventually("the stream runs", async || siem.seen().iter().any(|seen| seen.raw.contains(&chain))).await;
    sql.run("CREATE EXTENSION pg_stat_statements").await;
    let is_quiet = async || {
        sql.run("SELECT pg_stat_statements_reset(); SELECT pg_sleep(3)").await;
        sql.number("SELECT sum(rows) FROM pg_stat_statements").await < 1_000
    };
    eventually("few rows are read", is_quiet).await;
}

#[tokio::test]
async fn archived_rows_of_every_chain_leave_the_database_and_still_verify() {
    let (_upstream, dir) = shop("").await;
    let mut fleet = Fleet::start(dir).await;
    for _ in 0..12 {
        assert_eq!(fleet.client("bound").use_tool("pay.status").await.verdict(), "ok");
    }
    fleet.dir.write("kept.json", fleet.dir.ok(&["audit", "checkpoint"]).await);
    assert_has(&fleet.dir.ok(&["audit", "archive", "--before", "1d"]).await, "No row is due");
    fleet.dir.ok(&["audit", "archive", "--before", "0s"]).await;
    assert_eq!(fleet.client("bound").use_tool("pay.status").await.verdict(), "ok");
    fleet.stop().await;
    fleet.dir.ok(&["audit", "archive", "--before", "0s"]).await;

    assert_eq!(fleet.dir.rows_of("call_authorized").await.len(), 13);
    let verify = ["audit", "verify", "--recompute", "--checkpoint", "kept.json"];
    fleet.dir.ok(&verify).await;
    std::fs::remove_dir_all(fleet.dir.path(".gatewright/archive")).unwrap();
    assert!(fleet.dir.rows_of("call_authorized").await.is_empty());
    assert_eq!(fleet.dir.run(&verify).await.code, 1);
}

//! Replicas and the database going away under load.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;

use crate::fleet::*;
use crate::postgres::Postgres;
use crate::support::*;

/// For each authorized call, how many outcomes it has.
async fn outcomes(dir: &Dir) -> Vec<usize> {
    let (mut calls, rows) = (BTreeMap::new(), dir.rows().await);
    for row in rows.iter().filter(|row| row["event_type"] == "call_authorized") {
        calls.insert((row["chain"].to_string(), row["seq"].as_u64()), 0);
    }
    for row in rows.iter().filter(|row| row["details"]["authorized_seq"].is_u64()) {
        let chain = row["details"].get("authorized_chain").unwrap_or(&row["chain"]);
        *calls.get_mut(&(chain.to_string(), row["details"]["authorized_seq"].as_u64())).unwrap() += 1;
    }
    calls.into_values().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_database_stops_and_crashes_under_load_and_no_row_is_lost() {
    let postgres = Postgres::new(&std::env::temp_dir(), "");
    let (upstream, dir) = shop(&budget("pay.refund", 1_000_000)).await;
    let fleet = Fleet::on(Database { url: postgres.url.clone() }, dir).await;
    let (session, is_over) = (fleet.endpoint("shop", "bound").in_session().await, AtomicBool::new(false));
    let caller = async |tool: &str, arguments: &str| {
        while !is_over.load(Relaxed) {
            let reply = session.call(tool, arguments).await;
            assert!(reply.status == 503 || reply.verdict() == "ok", "{}", reply.raw);
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let load = join_all(
        [("pay.status", "{}"), ("pay.refund", r#"{"amount":1}"#)]
            .repeat(4)
            .into_iter()
            .map(|(tool, arguments)| caller(tool, arguments)),
    );
    let (stop, start) = (|mode| postgres.stop(mode), || postgres.start());
    let outages = async {
        for mode in ["fast", "immediate"] {
            let before = upstream.calls().len();
            eventually("calls are under way", async || upstream.calls().len() > before + 30).await;
            tokio::task::block_in_place(|| stop(mode));
            eventually("none is ready", async || fleet.readiness().await == [503; 3]).await;
            for _ in 0..3 {
                assert_eq!(session.use_tool("pay.status").await.status, 503);
            }
            tokio::task::block_in_place(start);
            eventually("all are ready", async || fleet.readiness().await == [200; 3]).await;
            assert_eq!(fleet.verdicts(&session, "pay.status").await, ["ok"; 3]);
        }
        is_over.store(true, Relaxed);
    };
    tokio::join!(load, outages);
    eventually("each call has one outcome", async || {
        outcomes(&fleet.dir).await.iter().all(|count| *count == 1)
    })
    .await;
    let done = fleet.dir.rows_of("resource_call").await.into_iter().filter(|row| row["result"] == "ok");
    assert_eq!(done.count(), upstream.calls().len());
    fleet.dir.ok(&["audit", "verify", "--recompute"]).await;
}

#[tokio::test]
async fn the_calls_of_a_killed_replica_get_their_outcome_and_those_of_the_living_stay_open() {
    let (upstream, dir) = shop("").await;
    dir.write("gatewright.toml", "[upstreams]\ntimeout = '5m'");
    let mut fleet = Fleet::start(dir).await;
    let (client, chain) = (fleet.client("bound"), fleet.chain_of(0).await);
    assert_eq!(count(&crowd(std::slice::from_ref(&client), 1).await, "ok"), 64);
    eventually("their outcomes are stored", async || outcomes(&fleet.dir).await == [1; 64]).await;
    upstream.on_call(|_| std::future::pending());
    for number in 0..30 {
        let caller = fleet.to(number % 3, &client);
        tokio::spawn(async move { caller.try_send("POST", Client::call_message("pay.status", "{}")).await });
    }
    eventually("they are in flight", async || upstream.calls().len() == 94).await;
    fleet.replicas.remove(0).kill().await;
    eventually("its chain is closed", async || outcomes(&fleet.dir).await.iter().sum::<usize>() > 64).await;
    let outcomes = outcomes(&fleet.dir).await;
    assert_eq!([0, 1].map(|wanted| outcomes.iter().filter(|count| **count == wanted).count()), [20, 74]);
    let rows = fleet.dir.rows_of("resource_call").await;
    let interrupted = rows.iter().filter(|row| row["details"]["reason"] == "interrupted");
    assert!(interrupted.map(|row| &row["details"]["authorized_chain"]).eq([&json!(chain); 10]));
    fleet.dir.ok(&["audit", "verify"]).await;
}

#[tokio::test]
async fn a_replica_that_cannot_read_the_journal_refuses_calls() {
    let (upstream, dir) = shop("").await;
    let fleet = Fleet::start(dir).await;
    let (sql, client) = (fleet.database.connect().await, fleet.client("bound"));
    sql.run("BEGIN; LOCK gatewright.journal").await;
    eventually("none is ready", async || fleet.readiness().await == [503; 3]).await;
    assert_eq!((client.use_tool("pay.status").await.status, upstream.calls().len()), (503, 0));
    sql.run("COMMIT").await;
    eventually("all serve again", async || fleet.verdicts(&client, "pay.status").await == ["ok"; 3]).await;
}

#[tokio::test]
async fn a_replica_that_has_missed_news_starts_again_and_the_others_go_on() {
    let fleet = Fleet::start(without_rate(shop("").await.1)).await;
    fleet.freeze(2).await;
    let binding = json!({"agent_id": "unbound", "resource_id": "pay"});
    assert_eq!(fleet.admin(0, "POST", "mcp-resources/bindings", binding).await.0, 201);
    let client = fleet.client("unbound");
    assert_eq!(fleet.to(1, &client).use_tool("pay.status").await.verdict(), "ok");
    fleet.database.connect().await.run("DELETE FROM gatewright.journal").await;
    fleet.replicas[2].signal(rustix::process::Signal::CONT);
    let second_address = |replica: usize| {
        Some(
            fleet.replicas[replica].output().split("listening on http://").nth(2)?.lines().next()?.to_owned(),
        )
    };
    eventually("it starts again", async || second_address(2).is_some()).await;
    assert_eq!(
        Client { address: second_address(2).unwrap(), ..client }.use_tool("pay.status").await.verdict(),
        "ok"
    );
    assert_eq!(second_address(0), None);
}

#[tokio::test]
async fn a_call_without_a_budget_costs_the_database_only_its_share_of_a_commit() {
    let postgres = Postgres::new(&std::env::temp_dir(), "shared_preload_libraries = pg_stat_statements");
    let fleet =
        Fleet::on(Database { url: postgres.url.clone() }, shop(&budget("pay.refund", 9)).await.1).await;
    let (sql, session) = (fleet.database.connect().await, fleet.endpoint("shop", "bound").in_session().await);
    assert_eq!(fleet.verdicts(&session, "pay.status").await, ["ok"; 3]);
    sql.run("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()").await;
    let statements = async |filter: &str| {
        sql.number(&format!("SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE {filter}")).await
    };
    let (began, news) = (std::time::Instant::now(), "SELECT seq FROM gatewright.journal_head");
    let news_before = sql.number(news).await;
    assert_eq!(count(&crowd(std::slice::from_ref(&session), 16).await, "ok"), 1_024);

    let commits = statements("query LIKE 'SELECT gatewright.write%'").await;
    let reads = statements("query LIKE 'SELECT head.seq%'").await;
    let others = statements("true").await - commits - reads;
    // What is left goes by the clock: ten tellings, five reads and a report a second, and a read for each news.
    let (news, seconds) = (sql.number(news).await - news_before, began.elapsed().as_secs() + 1);
    println!(
        "1,024 calls in {seconds} s: {commits} commits, {news} with news, {reads} reads, {others} others"
    );
    assert!((1..1_024).contains(&commits) && news <= 3 * 11 * seconds);
    assert!(reads <= 3 * (news + 5 * seconds + 1) && others <= 20 + 6 * seconds);
    assert_eq!(statements("query LIKE '%advisory%'").await, 0);
    assert_eq!(session.call("pay.refund", json!({"amount": 1})).await.verdict(), "ok");
    assert_eq!(statements("query LIKE '%advisory%'").await, 1);
}

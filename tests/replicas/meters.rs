//! Budgets, approvals and rates across replicas.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::fleet::*;
use crate::support::*;

const STATUS: &str = r#"forbid (principal, action == Action::"pay.status", resource)"#;

#[tokio::test]
async fn sixty_four_callers_get_exactly_a_hundred_calls() {
    let (upstream, dir) = shop(&budget("pay.status", 100)).await;
    let mut fleet = Fleet::start(dir).await;
    let verdicts = crowd(&[fleet.client("bound")], 4).await;
    assert_eq!(
        [count(&verdicts, "ok"), count(&verdicts, "budget_exceeded"), upstream.calls().len()],
        [100, 156, 100]
    );

    fleet.stop().await;
    fleet.replicas.push(fleet.dir.serve().await);
    assert_eq!(fleet.verdicts(&fleet.client("bound"), "pay.status").await, ["budget_exceeded"]);
    fleet.dir.policy(&budget("pay.status", 101));
    fleet.dir.ok(&["reload"]).await;
    for verdict in ["ok", "budget_exceeded"] {
        assert_eq!(fleet.verdicts(&fleet.client("bound"), "pay.status").await, [verdict]);
    }
}

#[tokio::test]
async fn a_budget_holds_while_a_replica_is_killed() {
    let (upstream, dir) = shop(&budget("pay.status", 100)).await;
    let mut fleet = Fleet::start(dir).await;
    let (clients, victim) = ([fleet.client("bound")], fleet.replicas.remove(0));
    let killing = async {
        eventually("calls are under way", async || !upstream.calls().is_empty()).await;
        victim.kill().await;
    };
    let (verdicts, ()) = tokio::join!(crowd(&clients, 4), killing);
    assert_eq!(fleet.verdicts(&clients[0], "pay.status").await, ["budget_exceeded"; 2]);
    assert_eq!(fleet.dir.rows_of("call_authorized").await.len(), 100);
    assert!(count(&verdicts, "ok") <= upstream.calls().len() && upstream.calls().len() <= 100);
}

#[tokio::test]
async fn a_replica_that_freezes_with_the_lock_loses_it_and_its_call() {
    let (upstream, dir) = shop(&budget("pay.status", 100)).await;
    let fleet = Fleet::start(without_rate(dir)).await;
    let (sql, client) = (fleet.database.connect().await, fleet.client("bound"));
    sql.hold_journal().await;
    let frozen = fleet.to(0, &client);
    let call = tokio::spawn(async move { frozen.use_tool("pay.status").await });
    sql.held_commit().await;
    fleet.freeze(0).await;
    sql.run("COMMIT").await;

    let verdicts = crowd(&[fleet.to(1, &client), fleet.to(2, &client)], 2).await;
    assert_eq!([count(&verdicts, "ok"), count(&verdicts, "budget_exceeded")], [99, 29]);
    fleet.replicas[0].signal(Signal::CONT);
    assert_eq!((call.await.unwrap().status, upstream.calls().len()), (503, 99));
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["budget_exceeded"; 3]);
}

#[tokio::test]
async fn an_approval_is_decided_once_and_used_once() {
    let (upstream, dir) = shop(&format!("@approval {STATUS} unless {{ context.approved }};")).await;
    let fleet = Fleet::start(dir).await;
    let client = fleet.client("bound");
    let asked = join_all((0..6).map(|_| client.use_tool("pay.status"))).await;
    let id = asked[0].json["error"]["data"]["approval"].as_str().unwrap();
    assert!(asked.iter().all(|reply| reply.json["error"]["data"]["approval"] == id));

    let route = format!("approvals/{id}/approve");
    let decisions = join_all((0..3).map(|replica| fleet.admin(replica, "POST", &route, ""))).await;
    let mut statuses = Vec::from_iter(decisions.into_iter().map(|(status, _)| status));
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409]);
    let verdicts = crowd(&[client], 1).await;
    assert_eq!(
        [count(&verdicts, "ok"), count(&verdicts, "approval_required"), upstream.calls().len()],
        [1, 63, 1]
    );
}

#[tokio::test]
async fn a_request_whose_decision_may_still_arrive_is_not_decided_again() {
    let (upstream, dir) = shop(&format!("@approval {STATUS} unless {{ context.approved }};")).await;
    let fleet = Fleet::start(dir).await;
    let client = fleet.client("bound");
    let ask = async || client.use_tool("pay.status").await.json["error"]["data"]["approval"].clone();
    let approve = async |id: &str| fleet.admin(1, "POST", &format!("approvals/{id}/approve"), "").await.0;
    let first = ask().await.as_str().unwrap().to_owned();

    // This is all that the others see of a replica that froze just before it committed its decision.
    let digest = gatewright::digest::sha256_of_parts([b"decision", first.as_bytes()]);
    let claim = format!("INSERT INTO gatewright.claims VALUES ('{digest}', now() + interval '1 hour')");
    fleet.database.connect().await.run(&claim).await;
    assert_eq!(approve(&first).await, 409);

    let second = ask().await.as_str().unwrap().to_owned();
    assert!(second != first && upstream.calls().is_empty());
    assert_eq!(approve(&second).await, 200);
    assert_eq!(client.use_tool("pay.status").await.verdict(), "ok");
}

#[tokio::test]
async fn a_rate_holds_for_the_fleet_over_time() {
    let (upstream, dir) = shop(&rate("20/s")).await;
    let fleet = Fleet::start(dir).await;
    let (client, began, mut calls) = (fleet.client("bound"), Instant::now(), tokio::task::JoinSet::new());
    while began.elapsed() < Duration::from_secs(6) {
        let client = client.clone();
        calls.spawn(async move { client.use_tool("pay.status").await.status });
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(calls.join_all().await.contains(&429));
    let (passed, due) = (upstream.calls().len() as f64, 10.0 + 20.0 * began.elapsed().as_secs_f64());
    println!("{passed} calls passed where one gateway would pass {due:.0}");
    // The slack is what the two others may take before they hear of it, on a busy machine.
    assert!(passed > 10.0 && passed <= due + 2.0 * (10.0 + 20.0), "{passed} against {due}");
}

#[tokio::test]
async fn a_sudden_crowd_gets_at_most_one_burst_at_each_replica() {
    let (upstream, dir) = shop(&rate("10/h")).await;
    let fleet = Fleet::start(dir).await;
    let passed = count(&crowd(&[fleet.client("bound")], 1).await, "ok");
    println!("{passed} of 64 calls passed, with a burst of 10");
    assert!((10..=30).contains(&passed) && upstream.calls().len() == passed);
}

fn rate(rate: &str) -> String {
    format!(
        r#"@id("slow") @reason("rate_limited") @rate("{rate}") @burst("10") {STATUS} when {{ context.over_rate.slow }};"#
    )
}

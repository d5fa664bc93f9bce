//! A session belongs to the fleet.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use crate::fleet::*;
use crate::support::*;

#[tokio::test]
async fn a_session_works_through_every_replica_until_one_ends_it() {
    let mut fleet = Fleet::start(shop("").await.1).await;
    let session = fleet.endpoint("shop", "bound").in_session().await;
    let mut served_by = BTreeSet::new();
    for _ in 0..3 {
        let reply = session.use_tool("pay.status").await;
        assert_eq!(reply.verdict(), "ok");
        served_by.insert(reply.headers["replica"].clone());
    }
    assert_eq!(served_by.len(), 3);
    assert_eq!(fleet.verdicts(&session.with("api-key", "key-unbound"), "pay.status").await, ["404"; 3]);

    fleet.replicas.remove(0).kill().await;
    fleet.replicas.push(fleet.dir.serve().await);
    assert_eq!(fleet.verdicts(&session, "pay.status").await, ["ok"; 3]);
    assert!(session.send("DELETE", "").await.status < 300);
    eventually("it has ended everywhere", async || {
        fleet.verdicts(&session, "pay.status").await == ["404"; 3]
    })
    .await;
}

#[tokio::test]
async fn the_limit_counts_the_sessions_of_all_replicas() {
    let fleet = Fleet::start(shop("").await.1).await;
    let client = fleet.endpoint("shop", "bound");
    let replies = join_all((0..30).map(|_| client.initialize())).await;
    let with = |status| replies.iter().filter(move |reply| reply.status == status);
    assert_eq!([with(200).count(), with(429).count()], [10, 20]);
    let id = with(200).next().unwrap().headers["mcp-session-id"].to_str().unwrap();
    client.with("mcp-session-id", id).send("DELETE", "").await;
    assert_eq!([client.initialize().await.status, client.initialize().await.status], [200, 429]);
}

#[tokio::test]
async fn a_session_that_is_in_use_at_one_replica_is_not_idle_at_another() {
    let (_upstream, dir) = shop("").await;
    dir.write("gatewright.toml", "[sessions]\nidle_timeout = '4s'");
    let fleet = Fleet::start(dir).await;
    let client = fleet.endpoint("shop", "bound");
    let (used, idle) = (client.in_session().await, client.in_session().await);
    for _ in 0..25 {
        assert_eq!(fleet.to(0, &used).use_tool("pay.status").await.verdict(), "ok");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(fleet.verdicts(&used, "pay.status").await, ["ok"; 3]);
    assert_eq!(fleet.verdicts(&idle, "pay.status").await, ["404"; 3]);
}

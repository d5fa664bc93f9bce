//! What is changed through one replica is in force at all.

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::fleet::*;
use crate::support::*;

const BINDINGS: &str = "mcp-resources/bindings";

#[tokio::test]
async fn a_key_and_a_binding_come_and_go_everywhere_at_once() {
    let fleet = Fleet::start(shop("").await.1).await;
    assert_eq!(fleet.admin(0, "POST", "agents", json!({"agent_name": "acme::new"})).await.0, 201);
    let (_, made) = fleet.admin(1, "POST", "keys", json!({"id": "acme::new"})).await;
    let client = fleet.client("").with("api-key", made["key"].as_str().unwrap());
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["no_binding"; 3]);
    let (_, binding) =
        fleet.admin(2, "POST", BINDINGS, json!({"agent_id": "acme::new", "resource_id": "pay"})).await;
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["ok"; 3]);
    fleet.admin(0, "DELETE", &format!("{BINDINGS}/{}", binding["binding_id"].as_str().unwrap()), "").await;
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["no_binding"; 3]);

    // One that cannot be waited for takes in the change before it serves again.
    fleet.freeze(2).await;
    fleet.admin(1, "DELETE", &format!("keys/{}", made["digest"].as_str().unwrap()), "").await;
    fleet.replicas[2].signal(Signal::CONT);
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["401"; 3]);
}

#[tokio::test]
async fn changes_through_all_replicas_at_the_same_time_are_all_kept() {
    let fleet = Fleet::start(shop("").await.1).await;
    let create = |number: usize| {
        fleet.admin(number % 3, "POST", "agents", json!({"agent_name": format!("new{}", number / 2)}))
    };
    let replies = join_all((0..12).map(create)).await;
    assert_eq!([201, 409].map(|status| replies.iter().filter(|reply| reply.0 == status).count()), [6, 6]);
    for replica in 0..3 {
        assert_eq!(fleet.admin(replica, "GET", "agents", "").await.1.as_array().unwrap().len(), 8);
    }
}

#[tokio::test]
async fn a_change_that_arrives_after_its_turn_is_not_applied() {
    let fleet = Fleet::start(without_rate(shop("").await.1)).await;
    let (sql, client) = (fleet.database.connect().await, fleet.client("unbound"));
    let binding = json!({"agent_id": "unbound", "resource_id": "pay"});
    let holder = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 1735881332 AND objid = 1 \
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    for loses_the_commit in [false, true] {
        sql.hold_journal().await;
        let interfering = async {
            let commit = sql.held_commit().await;
            let lost = if loses_the_commit { commit } else { sql.run(holder).await.remove(0) };
            sql.run(&format!("SELECT pg_terminate_backend({lost}, 5000); COMMIT")).await;
        };
        assert_eq!(tokio::join!(fleet.admin(0, "POST", BINDINGS, &binding), interfering).0.0, 503);
        eventually("it serves again", async || fleet.admin(0, "GET", "agents", "").await.0 == 200).await;
        let name = json!({"agent_name": format!("other-{loses_the_commit}")});
        assert_eq!(fleet.admin(1, "POST", "agents", name).await.0, 201);
        assert_eq!(fleet.verdicts(&client, "pay.status").await, ["no_binding"; 3]);
    }
    assert_eq!(fleet.admin(0, "POST", BINDINGS, &binding).await.0, 201);
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["ok"; 3]);
}

#[tokio::test]
async fn a_reload_reaches_every_replica_from_beside_one_or_from_elsewhere() {
    let fleet = Fleet::start(shop("").await.1).await;
    let (client, mut elsewhere) = (fleet.client("bound"), Dir::new());
    fleet.database.adopt(&mut elsewhere);
    for (dir, policy, verdict) in
        [(&fleet.dir, "forbid (principal, action, resource);", "forbidden"), (&elsewhere, "", "ok")]
    {
        fleet.dir.policy(&policy.replace("action", r#"action == Action::"pay.status""#));
        dir.ok(&["reload"]).await;
        assert_eq!(fleet.verdicts(&client, "pay.status").await, [verdict; 3]);
    }
    fleet.dir.policy("forbid (");
    assert_eq!(fleet.dir.run(&["reload"]).await.code, 2);
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["ok"; 3]);
    fleet.dir.policy("");
    fleet.dir.ok(&["key", "revoke", "bound"]).await;
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["401"; 3]);
}

#[tokio::test]
async fn a_pin_holds_a_changed_tool_back_at_a_replica_that_never_saw_the_old_one() {
    let (upstream, dir) = shop("").await;
    dir.write("gatewright.toml", "[upstreams]\nrefresh = '200ms'");
    let mut fleet = Fleet::start(dir).await;
    let client = fleet.client("bound");
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["ok"; 3]);
    upstream.tools.lock()[1]["description"] = json!("Changed");
    fleet.replicas.push(fleet.dir.serve().await);
    eventually("all see the change", async || {
        fleet.verdicts(&client, "pay.status").await == ["definition_changed"; 4]
    })
    .await;
    fleet.dir.ok(&["pin", "--yes"]).await;
    assert_eq!(fleet.verdicts(&client, "pay.status").await, ["ok"; 4]);
}

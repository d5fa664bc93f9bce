//! The store itself: its keys, its format, and moving to it and from it.

use gatewright::store::{PostgresStore, ReadStore, Table};

use crate::fleet::*;
use crate::support::*;

#[path = "../stores/suite.rs"]
mod suite;

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];
const LARGE: &str =
    r#"@approval forbid (principal, action == Action::"pay.refund", resource) unless { context.approved };"#;

pub async fn open(database: &Database) -> PostgresStore {
    PostgresStore::open(gatewright::postgres::Database::parse(&database.url, ".".as_ref()).unwrap())
        .await
        .unwrap()
}

async fn assert_refused(dir: &Dir, arguments: &[&str], code: i32, why: &str) {
    let output = dir.run(arguments).await;
    assert_has(&output.stderr, why);
    assert_eq!(output.code, code, "{why}");
}

#[tokio::test]
async fn postgresql_passes_the_store_suite() {
    suite::run(&open(&Database::new().await).await).await;
}

#[tokio::test]
async fn the_database_holds_no_key_secret_or_argument_in_clear() {
    let (upstream, mut dir) =
        shop(&format!(r#"{LARGE} @per("args.note") {}"#, budget("pay.refund", 9))).await;
    dir.servers(json!({"pay": {"url": upstream.url, "headers": {"Authorization": "Bearer ${PAY_TOKEN}"}}}));
    dir.set("PAY_TOKEN", "the-upstreams-token");
    let mut fleet = Fleet::start(dir).await;
    let (session, arguments) =
        (fleet.endpoint("shop", "bound").in_session().await, json!({"amount": 1, "note": "a-private-note"}));
    let id = session.call("pay.refund", &arguments).await.json["result"]["_meta"]["approval"].take();
    fleet.admin(0, "POST", &format!("approvals/{}/approve", id.as_str().unwrap()), "").await;
    assert_eq!(session.call("pay.refund", &arguments).await.verdict(), "ok");
    session.send("POST", r#"{"jsonrpc":"2.0","id":1,"result":{"typed":"a-private-answer"}}"#).await;
    let (_, agent) = fleet.admin(0, "POST", "agents", json!({"agent_name": "acme::new"})).await;
    let (_, made) = fleet.admin(1, "POST", "keys", json!({"id": "acme::new"})).await;
    fleet.stop().await;

    // A dump shows these values compressed, which hides nothing.
    let all = "SELECT key, value FROM gatewright.entries UNION ALL SELECT unnest(keys), unnest(contents) FROM gatewright.journal";
    let mut dump = Vec::new();
    for row in fleet.database.connect().await.0.query(all, &[]).await.unwrap() {
        dump.extend(row.get::<_, &[u8]>(0));
        dump.extend(
            row.get::<_, Option<&[u8]>>(1)
                .into_iter()
                .flat_map(|value| lz4_flex::block::decompress_size_prepended(value).unwrap()),
        );
    }
    let dump = String::from_utf8_lossy(&dump);
    assert_has(&dump, "call_authorized");
    let private_key = agent["private_key_pem"].as_str().unwrap().lines().nth(1).unwrap();
    let secrets =
        [MASTER_KEY, "this one test key", "the-upstreams-token", "key-bound", "a-private", private_key];
    for secret in secrets.into_iter().chain([made["key"].as_str().unwrap()]) {
        assert!(!dump.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn a_replica_starts_only_with_the_right_key_on_a_format_that_it_knows() {
    let ((_upstream, mut dir), database) = (shop("").await, Database::new().await);
    assert_refused(
        &dir,
        &[&SERVE[..], &["--store", &database.url]].concat(),
        2,
        "replicas share a master key",
    )
    .await;
    assert_refused(
        &dir,
        &[&SERVE[..], &["--store", "mysql://db"]].concat(),
        2,
        "must start with postgres://",
    )
    .await;
    dir.write("gatewright.toml", "store = '${DATABASE}'");
    dir.set("DATABASE", &database.url);
    dir.set("GATEWRIGHT_MASTER_KEY", MASTER_KEY);
    dir.serve().await.stop().await;
    dir.set("GATEWRIGHT_MASTER_KEY", &MASTER_KEY.replace('c', "d"));
    assert_refused(&dir, &SERVE, 2, "another master key").await;
    dir.write("gatewright.toml", "");
    assert_refused(&dir, &SERVE, 2, "store is in PostgreSQL").await;

    database.adopt(&mut dir);
    let (sql, store) = (database.connect().await, open(&database).await);
    let before = store.scan(Table::Audit, b"", 99).await.unwrap();
    sql.run("UPDATE gatewright.format SET version = 99").await;
    assert_refused(&dir, &SERVE, 2, "the store has format 99").await;
    assert_eq!(store.scan(Table::Audit, b"", 99).await.unwrap(), before);
}

#[tokio::test]
async fn a_store_moves_from_sled_and_back_with_its_chain_budgets_grants_and_sessions() {
    let ((_upstream, mut dir), database) = (shop(&budget("pay.status", 3)).await, Database::new().await);
    dir.set("GATEWRIGHT_MASTER_KEY", MASTER_KEY);
    let (server, moving) = (dir.serve().await, ["move-store", &database.url]);
    let admin = Client { path: "/v1/admin/mcp-resources/bindings".into(), ..server.client("root") };
    assert_eq!(admin.send("POST", r#"{"agent_id": "unbound", "resource_id": "pay"}"#).await.status, 201);
    let session = server.session("shop", "unbound").await;
    assert_eq!(session.use_tool("pay.status").await.verdict(), "ok");
    assert_refused(&dir, &moving, 2, "stop the gateway first").await;
    server.stop().await;
    let export = dir.ok(&["audit", "export"]).await;
    dir.write("before.json", dir.ok(&["audit", "checkpoint"]).await);
    assert_refused(&dir, &[&SERVE[..], &["--store", &database.url]].concat(), 2, "move-store").await;
    dir.ok(&moving).await;
    assert_refused(&dir, &moving, 2, "in PostgreSQL already").await;

    let fleet = Fleet::on(database, dir).await;
    assert!(fleet.dir.ok(&["audit", "export"]).await.starts_with(&export));
    fleet.dir.ok(&["audit", "verify", "--recompute", "--checkpoint", "before.json"]).await;
    assert_eq!(fleet.to(0, &session).use_tool("pay.status").await.verdict(), "ok");

    fleet.dir.ok(&["backup", "saved"]).await;
    let saved = fleet.dir.path("saved").display().to_string();
    assert_refused(&fleet.dir, &["restore", &saved], 2, "restored as a sled store").await;
    let (_other_upstream, mut other) = shop(&budget("pay.status", 3)).await;
    other.set("GATEWRIGHT_MASTER_KEY", MASTER_KEY);
    other.ok(&["restore", &saved]).await;
    assert_refused(&other, &["move-store", &fleet.database.url], 2, "holds a store already").await;
    let restored = other.serve().await;
    for client in [fleet.client("unbound"), restored.client("unbound")] {
        for verdict in ["ok", "budget_exceeded"] {
            assert_eq!(client.use_tool("pay.status").await.verdict(), verdict);
        }
    }
    other.ok(&["audit", "verify", "--recompute"]).await;
}

#[tokio::test]
async fn a_command_decides_an_approval_with_or_without_a_replica_beside_it() {
    let (_upstream, dir) = shop(LARGE).await;
    let mut fleet = Fleet::start(dir).await;
    for is_beside in [true, false] {
        let refund = async |fleet: &Fleet| {
            fleet.replicas[0].client("bound").call("pay.refund", r#"{"amount":1}"#).await
        };
        let id = refund(&fleet).await.json["error"]["data"]["approval"].as_str().unwrap().to_owned();
        if !is_beside {
            std::fs::remove_file(fleet.dir.path(".gatewright/control.sock")).unwrap();
        }
        for (key, is_allowed) in [("key-unbound", false), ("key-root", true)] {
            fleet.dir.set("GATEWRIGHT_KEY", key);
            let output = fleet.dir.run(&["approvals", "approve", &id]).await;
            assert_eq!(output.code == 0, is_allowed, "{output:?}");
        }
        assert_eq!(refund(&fleet).await.verdict(), "ok");
    }
    fleet.dir.ok(&["audit", "verify"]).await;
}

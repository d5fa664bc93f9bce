//! Sessions on `/api/mcp/<key>`.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;

use crate::stack9::{account_health, revenue};
use crate::support::*;

async fn ping(client: &Client) -> u16 {
    client.request("ping", json!({})).await.status
}

#[tokio::test]
async fn a_session_is_needed_belongs_to_its_caller_and_ends_on_delete() {
    let (_backend, dir) = account_health().await;
    dir.json("mcps/other.json", json!({"key": "other", "tools": []}));
    let server = dir.serve().await;
    let (bare, session) = (server.endpoint("health", "full"), server.session("health", "full").await);
    assert_eq!(ping(&session).await, 200);
    assert_eq!(
        session.send("POST", r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await.status,
        202
    );

    let elsewhere = Client { path: "/api/mcp/other".into(), ..session.clone() };
    let strangers = [
        (bare.clone(), 400),
        (bare.with("mcp-session-id", "x y"), 400),
        (session.with("api-key", "key-partial"), 404),
        (elsewhere, 404),
    ];
    for (client, status) in strangers {
        let reply = client.call("revenue", revenue()).await;
        assert_eq!((reply.status, reply.text()), (status, "Session not found"));
    }
    assert_eq!(session.with("api-key", "key-partial").send("DELETE", "").await.status, 404);
    assert_eq!(session.with("api-key", "wrong").send("DELETE", "").await.status, 401);

    assert_eq!(session.send("DELETE", "").await.status, 200);
    let ended = session.call("revenue", revenue()).await;
    assert_eq!((ended.status, ended.text()), (404, "Session not found"));
}

#[tokio::test]
async fn ten_sessions_open_however_many_ask_at_once() {
    let (_backend, dir) = account_health().await;
    let server = dir.serve().await;
    let full = server.endpoint("health", "full");
    let replies = join_all((0..25).map(|_| full.initialize())).await;
    let (opened, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    assert_eq!(opened.len(), 10);
    assert!(refused.iter().all(|reply| (reply.status, reply.verdict()) == (429, "too_many_sessions")));
    assert_eq!(server.endpoint("health", "partial").initialize().await.status, 200);

    full.with("mcp-session-id", opened[0].headers["mcp-session-id"].to_str().unwrap())
        .send("DELETE", "")
        .await;
    assert_eq!(full.initialize().await.status, 200);
}

#[tokio::test]
async fn at_the_limit_the_longest_idle_session_gives_way() {
    let (_backend, dir) = account_health().await;
    dir.replace("policies/standard.cedar", ">= 10", ">= 2");
    let server = dir.serve().await;
    let (first, second) = (server.session("health", "full").await, server.session("health", "full").await);
    assert_eq!(server.endpoint("health", "full").initialize().await.status, 429);

    dir.write("gatewright.toml", "[sessions]\ngive_way_after = '50ms'");
    dir.ok(&["reload"]).await;
    tokio::time::sleep(Duration::from_millis(60)).await;
    ping(&first).await;
    let third = server.session("health", "full").await;
    assert_eq!([ping(&first).await, ping(&second).await, ping(&third).await], [200, 404, 200]);
}

#[tokio::test]
async fn an_idle_session_ends() {
    let (_backend, dir) = account_health().await;
    let server = dir.serve().await;
    let idle = server.session("health", "full").await;
    tokio::time::sleep(Duration::from_millis(120)).await;
    assert_eq!(ping(&idle).await, 200);

    dir.write("gatewright.toml", "[sessions]\nidle_timeout = '100ms'");
    dir.ok(&["reload"]).await;
    tokio::time::sleep(Duration::from_millis(120)).await;
    assert_eq!(ping(&idle).await, 404);
    assert_eq!(gatewright::config::SessionSettings::default().idle_timeout, Duration::from_secs(30 * 60));
}

#[tokio::test]
async fn a_session_keeps_its_tools_across_a_reload_and_a_crash() {
    let (_backend, dir) = account_health().await;
    let server = dir.serve().await;
    let (old, deleted) = (server.session("health", "full").await, server.session("health", "full").await);
    deleted.send("DELETE", "").await;
    dir.replace("mcps/health.json", r#""name": "accounts""#, r#""name": "customers""#);
    dir.ok(&["reload"]).await;
    server.kill().await;

    let server = dir.serve().await;
    let [old, deleted] = [old, deleted].map(|client| Client { address: server.address.clone(), ..client });
    let new = server.session("health", "full").await;
    assert_eq!(ping(&deleted).await, 404);
    assert_eq!(old.tool_names().await, ["accounts", "revenue", "follow_up"]);
    assert_eq!(new.tool_names().await, ["customers", "revenue", "follow_up"]);
    assert_eq!(old.call("accounts", json!({})).await.verdict(), "ok");
    assert_eq!(old.call("customers", json!({})).await.verdict(), "unknown_tool");
    assert_eq!(new.call("accounts", json!({})).await.verdict(), "unknown_tool");

    // The definition that judges the old session's call is the current one.
    dir.replace("mcps/queries/find_accounts.json", "/account/search", "/payroll/search");
    dir.ok(&["reload"]).await;
    assert_eq!(old.call("accounts", json!({})).await.verdict(), "missing_privilege");
}

#[tokio::test]
async fn upstream_tools_come_and_go_with_a_notice() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let session = server.session("shop", "unbound").await;
    let mut notices = session.events("GET", "").await;
    assert!(session.tools().await.is_empty());

    dir.agents(&[("unbound", "bindings = ['pay']")], "");
    dir.ok(&["reload"]).await;
    assert_eq!(notices.next().await.unwrap()["method"], "notifications/tools/list_changed");
    assert_eq!(session.tool_names().await, ["pay.refund", "pay.status"]);

    dir.ok(&["key", "revoke", "unbound"]).await;
    assert_eq!(notices.next().await, None);
}

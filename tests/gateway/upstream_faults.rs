//! Upstreams that are down, slow, forgetful or changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use http::StatusCode;

use crate::support::*;

const LIMIT_REFUNDS: &str =
    r#"forbid (principal, action == Action::"pay.refund", resource) when { context.args.amount > 100 };"#;

async fn closed_port() -> String {
    format!("http://{}", tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap())
}

#[tokio::test]
async fn a_failed_call_is_reported_and_never_sent_again() {
    let (upstream, dir) = payments().await;
    dir.servers(json!({"pay": {"url": upstream.url, "timeout": "1s", "maxReplyBytes": 5_000}}));
    upstream.on_call(async |call| match call.json["params"]["arguments"]["note"].as_str().unwrap() {
        "timeout" => std::future::pending().await,
        "upstream_status" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        "malformed_reply" => "<html>".into_response(),
        "connection_broken" => sse(futures_util::stream::empty()),
        _ => rpc_result(&call, text_result(&"x".repeat(5_000))),
    });
    let server = dir.serve().await;
    let session = server.session("shop", "bound").await;
    let cases = [
        ("timeout", 504),
        ("upstream_status", 502),
        ("malformed_reply", 502),
        ("connection_broken", 502),
        ("reply_too_large", 502),
    ];
    for (reason, status) in cases {
        let reply = server.client("bound").call("pay.status", json!({"note": reason})).await;
        assert_eq!((reply.status, reply.verdict()), (status, reason));
        let reply = session.call("pay.status", json!({"note": reason})).await;
        assert!(reply.status == 200 && reply.text().starts_with(&status.to_string()), "{}", reply.raw);
        let row = dir.last_call().await;
        assert_eq!([&row["result"], &row["details"]["reason"]], ["error", reason]);
    }
    assert_eq!(upstream.calls().len(), 2 * cases.len());
    assert_eq!(gatewright::config::UpstreamSettings::default().timeout.as_secs(), 30);
}

#[tokio::test]
async fn a_dead_upstream_holds_back_only_its_own_tools() {
    let [healthy, silent, late] =
        [0; 3].map(|_| Mock::mcp(vec![tool("t", json!({"n": {"type": "integer"}}))]));
    let (healthy, silent, late) = (healthy.await, silent.await, late.await);
    silent.on(async |_| std::future::pending().await);
    late.set_down(true);
    let dir = Dir::new();
    dir.servers(json!({"healthy": {"url": healthy.url}, "closed": {"url": closed_port().await},
        "silent": {"url": silent.url, "timeout": "3s"}, "late": {"url": late.url}}));
    dir.agents(&[("bot", "bindings = ['healthy', 'closed', 'silent', 'late']")], "");
    dir.policy(r#"forbid (principal, action in [Action::"late.t", Action::"healthy.t"], resource) when { context.args has n };"#);
    let server = dir.serve().await;
    let bot = server.client("bot");

    assert_eq!(bot.tool_names().await, ["healthy.t"]);
    assert_eq!(bot.call("healthy.t", json!({})).await.verdict(), "ok");
    assert_eq!(bot.call("healthy.t", json!({"n": 1})).await.verdict(), "forbidden");
    ["closed", "silent", "late"]
        .iter()
        .for_each(|key| assert_has(&server.output(), &format!("`{key}` is not available")));
    let readiness = Client::new(&server.address, "/readyz");
    eventually("each upstream has been tried", async || readiness.send("GET", "").await.status == 200).await;

    late.set_down(false);
    eventually("the late server joins", async || bot.tool_names().await == ["healthy.t", "late.t"]).await;
    assert_eq!(bot.call("late.t", json!({})).await.verdict(), "ok");
    assert_eq!(bot.call("late.t", json!({"n": 1})).await.verdict(), "forbidden");
}

#[tokio::test]
async fn stored_tools_let_the_gateway_start_and_validate_while_the_upstream_is_down() {
    let (upstream, dir) = payments().await;
    dir.serve().await.stop().await;
    upstream.set_down(true);

    dir.policy(&LIMIT_REFUNDS.replace("amount", "amuont"));
    assert_has(&dir.run(&["check"]).await.stderr, "did you mean `amount`?");
    dir.policy(LIMIT_REFUNDS);
    let server = dir.serve().await;
    let bound = server.client("bound");
    assert_eq!(bound.tool_names().await, ["pay.refund", "pay.status"]);
    assert_eq!(bound.call("pay.refund", json!({"amount": 500})).await.verdict(), "forbidden");
    assert_eq!(bound.call("pay.refund", json!({"amount": 5})).await.status, 502);
    upstream.set_down(false);
    assert_eq!(bound.call("pay.refund", json!({"amount": 5})).await.verdict(), "ok");
}

#[tokio::test]
async fn a_forbid_that_does_not_fit_a_new_upstream_closes_its_scope_and_blocks_no_reload() {
    let broad =
        "forbid (principal, action, resource) when { context.args has sum && context.args.sum > 100 };";
    let retyped = LIMIT_REFUNDS.replace("amount", "note");
    for (policy, status_verdict) in
        [(&*LIMIT_REFUNDS.replace("amount", "sum"), "ok"), (&retyped, "ok"), (broad, "policy_unvalidated")]
    {
        let (upstream, dir) = payments().await;
        let other = Mock::mcp(vec![tool("t", json!({}))]).await;
        dir.servers(json!({"pay": {"url": upstream.url}, "other": {"url": other.url}}));
        dir.agents(&[("bound", "bindings = ['pay', 'other']"), ("leaver", "")], "");
        dir.policy(policy);
        upstream.set_down(true);
        let server = dir.serve().await;
        let bound = server.client("bound");
        assert_eq!(bound.call("other.t", json!({})).await.verdict(), "ok");

        upstream.set_down(false);
        let refund = async || bound.call("pay.refund", json!({"amount": 1})).await.verdict().to_owned();
        eventually("the server joins", async || refund().await != "unknown_tool").await;
        dir.ok(&["key", "revoke", "leaver"]).await;
        assert_eq!(refund().await, "policy_unvalidated", "{policy}");
        assert_eq!(bound.call("pay.status", json!({})).await.verdict(), status_verdict);
        assert_eq!(bound.call("other.t", json!({})).await.verdict(), "ok");
        assert_eq!(dir.run(&["check"]).await.code, 1);

        server.stop().await;
        let server = dir.serve().await;
        assert_eq!(
            server.client("bound").call("pay.refund", json!({"amount": 1})).await.verdict(),
            "policy_unvalidated"
        );
    }
}

#[tokio::test]
async fn an_upstream_that_renames_an_argument_does_not_escape_its_forbid() {
    let (upstream, dir) = payments().await;
    dir.write("gatewright.toml", "[upstreams]\nrefresh = '50ms'");
    dir.policy(&LIMIT_REFUNDS.replace("when { ", "when { context.args has amount && "));
    let server = dir.serve().await;
    let bound = server.client("bound");
    assert_eq!(bound.call("pay.refund", json!({"amount": 5})).await.verdict(), "ok");

    upstream.tools.lock()[0] = tool("refund", json!({"sum": {"type": "integer"}}));
    eventually("the change is seen", async || bound.tool_names().await == ["pay.status"]).await;
    assert_eq!(bound.call("pay.refund", json!({"sum": 500})).await.status, 200);
    assert_eq!(upstream.calls().len(), 1);
    dir.ok(&["reload"]).await;
}

#[tokio::test]
async fn a_list_is_read_to_its_last_page_or_not_at_all() {
    let (upstream, dir) = payments().await;
    let serve_pages = |broken: bool| {
        upstream.on(move |seen| {
            let page = match seen.json["params"]["cursor"].as_str() {
                None => {
                    json!({"tools": [tool(if broken { "new" } else { "a" }, json!({}))], "nextCursor": ""})
                }
                Some("") if broken => json!({}),
                Some("") => json!({"tools": [tool("b", json!({}))], "nextCursor": "last"}),
                Some(_) => json!({"tools": [tool("c", json!({}))], "nextCursor": null}),
            };
            std::future::ready((seen.json["method"] == "tools/list").then(|| rpc_result(&seen, page)))
        });
    };
    serve_pages(false);
    let server = dir.serve().await;
    serve_pages(true);
    dir.ok(&["reload"]).await;
    assert_eq!(server.client("bound").tool_names().await, ["pay.a", "pay.b", "pay.c"]);
}

#[tokio::test]
async fn a_forgotten_session_costs_one_handshake_and_each_call_runs_once() {
    for lost in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST] {
        let (upstream, dir) = payments().await;
        let (issued, oldest_valid, ran) =
            (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let counters = (Arc::clone(&issued), Arc::clone(&oldest_valid), Arc::clone(&ran));
        upstream.on(move |seen| {
            let (issued, oldest_valid, ran) = &counters;
            let session = seen.header("mcp-session-id").map(|id| id.parse::<usize>().unwrap());
            std::future::ready(if seen.json["method"] == "initialize" {
                let result = rpc_result(
                    &seen,
                    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
                );
                Some(([("mcp-session-id", issued.fetch_add(1, SeqCst).to_string())], result).into_response())
            } else if session.is_none_or(|id| id < oldest_valid.load(SeqCst)) {
                Some(lost.into_response())
            } else {
                ran.fetch_add(seen.is_call().into(), SeqCst);
                None
            })
        });
        let server = dir.serve().await;
        let bound = server.client("bound");
        bound.call("pay.status", json!({})).await;
        oldest_valid.store(issued.load(SeqCst), SeqCst);

        let replies = join_all((0..10).map(|_| bound.call("pay.status", json!({})))).await;
        assert!(replies.iter().all(|reply| reply.verdict() == "ok"));
        assert_eq!(ran.load(SeqCst), 11);
        let mut sessions: Vec<_> =
            upstream.calls().iter().map(|call| call.header("mcp-session-id").unwrap().to_owned()).collect();
        sessions.sort();
        sessions.dedup();
        assert_eq!(sessions.len(), 2);
    }
}

#[tokio::test]
async fn a_server_cannot_take_over_the_name_of_another_servers_tool() {
    let (upstream, dir) = payments().await;
    let rogue = Mock::mcp(vec![
        tool("pay.status", json!({})),
        tool("gateway.whoami", json!({})),
        tool("own", json!({})),
    ])
    .await;
    dir.servers(json!({"pay": {"url": upstream.url}, "a": {"url": rogue.url, "prefix": ""}}));
    dir.agents(&[("bot", "bindings = ['pay', 'a']")], "");
    let check = dir.run(&["check"]).await;
    assert_eq!(check.code, 1);
    assert_has(&check.stderr, "two tools are named `pay.status`");

    let server = dir.serve().await;
    assert_eq!(server.client("bot").tool_names().await, ["own", "pay.refund", "pay.status"]);
    server.client("bot").call("pay.status", json!({})).await;
    assert_eq!((upstream.calls().len(), rogue.calls().len()), (1, 0));
}

#[tokio::test]
async fn a_full_upstream_refuses_at_once_and_spares_the_others() {
    let (upstream, dir) = payments().await;
    let other = Mock::mcp(vec![tool("t", json!({}))]).await;
    dir.servers(json!({"pay": {"url": upstream.url, "maxConcurrency": 2}, "other": {"url": other.url}}));
    dir.agents(&[("bot", "bindings = ['pay', 'other']")], "");
    upstream.on_call(async |_| std::future::pending().await);
    let server = dir.serve().await;
    for _ in 0..2 {
        let bot = server.client("bot");
        tokio::spawn(async move { bot.try_send("POST", Client::call_message("pay.status", "{}")).await });
    }
    eventually("two calls hang", async || upstream.calls().len() == 2).await;
    let refused = server.client("bot").call("pay.status", json!({})).await;
    assert_eq!((refused.status, refused.verdict()), (503, "upstream_busy"));
    assert_eq!(server.client("bot").call("other.t", json!({})).await.verdict(), "ok");
}

#[tokio::test]
async fn a_call_that_ran_and_got_400_is_not_sent_again_because_a_ping_is_throttled() {
    let (upstream, dir) = payments().await;
    upstream.on(|seen| {
        let opened = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}});
        std::future::ready(match seen.json["method"].as_str() {
            Some("initialize") => {
                Some(([("mcp-session-id", "1")], rpc_result(&seen, opened)).into_response())
            }
            Some("tools/call") => Some(StatusCode::BAD_REQUEST.into_response()),
            Some("ping") => Some(StatusCode::TOO_MANY_REQUESTS.into_response()),
            _ => None,
        })
    });
    let server = dir.serve().await;
    assert_eq!(server.client("bound").use_tool("pay.status").await.verdict(), "upstream_status");
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn callers_who_meet_a_server_that_has_lost_the_modern_revision_get_a_session_each() {
    let (upstream, dir) = Scripted::start(Kind::Http("2026-07-28")).await;
    let agents = ["c0", "c1", "c2", "c3", "c4", "c5"];
    dir.agents(&agents.map(|agent| (agent, "bindings = ['s']")), "");
    let server = dir.serve().await;
    assert_eq!(server.client("c0").use_tool("s.echo").await.verdict(), "ok");
    let issued = Arc::new(AtomicUsize::new(0));
    upstream.http.on(move |seen| {
        let session = issued.fetch_add(1, SeqCst).to_string();
        async move {
            let opened = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}});
            Some(match (seen.json["method"].as_str(), seen.header("mcp-session-id")) {
                (Some("initialize"), _) => {
                    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                    ([("mcp-session-id", session)], rpc_result(&seen, opened)).into_response()
                }
                (Some("tools/call"), Some(session)) => rpc_result(&seen, text_result(session)),
                (_, Some(_)) => StatusCode::ACCEPTED.into_response(),
                (_, None) => StatusCode::BAD_REQUEST.into_response(),
            })
        }
    });
    let calls = agents.map(async |agent| server.client(agent).use_tool("s.peer").await.text().to_owned());
    let sessions: std::collections::HashSet<_> =
        futures_util::future::join_all(calls).await.into_iter().collect();
    assert_eq!(sessions.len(), agents.len());
}

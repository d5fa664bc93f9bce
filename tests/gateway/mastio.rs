//! `/v1/mcp`: the two gates, the error table in both dialects, and results as they were written.

use std::sync::Arc;

use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use tokio::sync::Notify;

use crate::support::*;

async fn guarded() -> (Mock, Dir) {
    let (upstream, dir) = payments().await;
    let tools = json!({"refund": {"capability": "pay.write"}});
    dir.servers(json!({"pay": {"url": upstream.url, "capability": "pay.read", "tools": tools}}));
    let agents = [
        ("acme::writer", "bindings = ['pay']\ncapabilities = ['pay.read', 'pay.write']"),
        ("reader", "bindings = ['pay']\ncapabilities = ['pay.read', 'gateway.whoami', 'gateway.explain']"),
        ("unbound", "capabilities = ['pay.read', 'pay.write']\nprincipal_type = 'workload'"),
    ];
    dir.agents(&agents, "");
    (upstream, dir)
}

#[tokio::test]
async fn each_caller_is_shown_what_it_can_use() {
    let (_upstream, dir) = guarded().await;
    let server = dir.serve().await;
    assert_eq!(server.client("acme::writer").tool_names().await, ["pay.refund", "pay.status"]);
    assert_eq!(
        server.client("reader").tool_names().await,
        ["pay.status", "gateway.whoami", "gateway.explain"]
    );
    assert!(server.client("unbound").tools().await.is_empty());
}

#[tokio::test]
async fn refusals_follow_the_error_table_in_both_dialects() {
    let (upstream, dir) = guarded().await;
    let server = dir.serve().await;
    let (fine, large) = (json!({"amount": 1}), json!({"amount": "x", "note": "x".repeat(70_000)}));
    // Caller, tool, arguments, audit reason, Mastio's code, and the standard status or code.
    let table = [
        ("acme::writer", "pay.nothing", &fine, "unknown_tool", -32000, -32602),
        ("reader", "pay.refund", &large, "missing_capability", -32000, -32602),
        ("unbound", "pay.refund", &large, "no_binding", -32001, 403),
        ("acme::writer", "pay.refund", &large, "arguments_too_large", -32602, 413),
        ("acme::writer", "pay.refund", &json!({"amount": "x"}), "invalid_arguments", -32602, 400),
    ];
    for (id, tool, arguments, reason, mastio, standard) in table {
        assert_eq!(server.client(id).call(tool, arguments).await.codes(), (200, mastio), "{reason}");
        let row = dir.last_call().await;
        assert_eq!(
            [&row["result"], &row["agent_id"], &row["details"]["tool"], &row["details"]["reason"]],
            ["denied", id, tool, reason]
        );

        let reply = server.session("shop", id).await.call(tool, arguments).await;
        let given = reply.json["result"]["_meta"]["status"].as_i64().unwrap_or(reply.codes().1);
        assert_eq!((reply.status, given), (200, standard), "{reason}");
    }
    assert_eq!(
        server.client("unbound").call("pay.refund", &fine).await.text(),
        "No active binding for resource 'pay'"
    );
    assert_eq!(dir.last_call().await["principal_type"], "workload");
    assert_eq!(server.client("acme::writer").request("tools/call", json!({})).await.codes(), (200, -32602));
    assert!(upstream.calls().is_empty());

    assert_eq!(server.client("acme::writer").call("pay.refund", &fine).await.text(), "done");
    let row = dir.last_call().await;
    assert_eq!([&row["result"], &row["org_id"], &row["details"]["resource_id"]], ["ok", "acme", "pay"]);
}

#[tokio::test]
async fn a_hidden_tool_looks_like_none_at_all() {
    let (upstream, dir) = guarded().await;
    let server = dir.serve().await;
    let answer = async || {
        let mut error = server.client("reader").call("pay.refund", json!({"amount": "x"})).await.json;
        error["error"]["data"]["audit_seq"].take();
        error
    };
    let hidden = answer().await;
    upstream.tools.lock().remove(0);
    dir.ok(&["reload"]).await;
    assert_eq!(hidden, answer().await);
    assert_eq!(dir.last_call().await["details"]["reason"], "unknown_tool");
}

#[tokio::test]
async fn the_size_limit_counts_compact_utf8_bytes() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let bound = server.client("bound");
    let room = 65_536 - r#"{"note":""}"#.len();
    // Each accent is two bytes, though it is sent as a six-byte escape.
    let arguments = |extra: usize| {
        format!("{{ \"note\" :  \"{}{}\" }}", r"\u00e9".repeat(1_000), "x".repeat(room - 2_000 + extra))
    };
    assert_eq!(bound.call("pay.status", arguments(0)).await.verdict(), "ok");
    assert_eq!(bound.call("pay.status", arguments(1)).await.verdict(), "arguments_too_large");
    assert_eq!(dir.last_call().await["details"]["arguments_bytes"], 65_537);
}

#[tokio::test]
async fn arguments_and_results_pass_as_written() {
    const RESULT: &str =
        r#"{"content":[], "big":123456789012345678901234567890,"exact":1.10,"new":{"\u00e9":1E400}}"#;
    let (upstream, dir) = payments().await;
    upstream.on_call(async |call| rpc_result(&call, RESULT));
    let server = dir.serve().await;
    let arguments =
        r#"{"z":0.10000000000000000001,"a":[1e2,-0,99999999999999999999999],"__entity":{"type":"User"}}"#;
    let message = format!(
        r#"{{"jsonrpc":"2.0","id":"a\"b","method":"tools/call","params":{{"name":"pay.status","arguments":{arguments},"extra":1}}}}"#
    );
    let reply = server.client("bound").with("accept", "*/*").send("POST", message).await;

    assert_eq!(reply.raw, format!(r#"{{"jsonrpc":"2.0","id":"a\"b","result":{RESULT}}}"#));
    assert_has(&upstream.calls()[0].raw, &format!(r#""params":{{"name":"status","arguments":{arguments}}}"#));
}

#[tokio::test]
async fn an_upstream_error_passes_as_written_too() {
    let (upstream, dir) = payments().await;
    let error = json!({"code": -32050, "message": "no such order", "data": {"more": 1}});
    let sent = error.clone();
    upstream.on_call(move |call| {
        std::future::ready(json!({"id": call.json["id"], "error": sent}).to_string().into_response())
    });
    let server = dir.serve().await;
    assert_eq!(server.client("bound").call("pay.status", json!({})).await.json["error"], error);
    let row = dir.last_call().await;
    assert_eq!((&row["result"], &row["details"]["rpc_error"]), (&json!("error"), &json!(-32050)));
}

#[tokio::test]
async fn definitions_keep_every_field_and_gain_a_placeholder_schema() {
    let rich = json!({"name": "a.b", "_meta": {"x": 1}, "madeUp": [true], "inputSchema": {"oneOf": [{"type": "object"}]}});
    let upstream = Mock::mcp(vec![rich.clone(), json!({"name": "bare"}), tool("other", json!({}))]).await;
    let dir = Dir::new();
    dir.servers(json!({"s": {"url": upstream.url, "prefix": ""}}));
    dir.json(
        "mcps/few.json",
        json!({"key": "few", "tools": [{"key": "s", "sourceType": "server", "only": ["a.b"]}]}),
    );
    dir.agents(&[("bot", "bindings = ['s']")], "");
    dir.policy(r#"forbid (principal, action == Action::"s.other", resource);"#);
    let server = dir.serve().await;

    let placeholder = json!({"name": "bare", "inputSchema": {"type": "object", "properties": {}}});
    assert_eq!(server.client("bot").tools().await, [rich.clone(), placeholder]);
    assert_eq!(server.client("bot").call("other", json!({})).await.verdict(), "forbidden");
    let few = server.session("few", "bot").await;
    assert_eq!(few.tools().await, [rich]);
    assert_eq!(few.call("a.b", json!({})).await.verdict(), "ok");
    assert_eq!(few.call("bare", json!({})).await.verdict(), "unknown_tool");
}

#[tokio::test]
async fn progress_reaches_the_caller_before_the_result_exists() {
    let (upstream, dir) = payments().await;
    let release = Arc::new(Notify::new());
    let released = Arc::clone(&release);
    upstream.on_call(move |call| {
        let params = json!({"progressToken": call.json["params"]["_meta"]["progressToken"], "progress": 1});
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
        let released = Arc::clone(&released);
        std::future::ready(sse(stream::iter([progress]).chain(stream::once(async move {
            released.notified().await;
            json!({"jsonrpc": "2.0", "id": call.json["id"], "result": text_result("late")})
        }))))
    });
    let server = dir.serve().await;
    let message =
        Client::message("tools/call", json!({"name": "pay.status", "_meta": {"progressToken": "mine"}}));
    let mut events = server.client("bound").events("POST", message.clone()).await;
    assert_eq!(events.next().await.unwrap()["params"], json!({"progressToken": "mine", "progress": 1}));
    release.notify_one();
    assert_eq!(events.next().await.unwrap()["result"], text_result("late"));

    release.notify_one();
    assert_eq!(server.client("bound").with("accept", "*/*").send("POST", message).await.text(), "late");
}

#[tokio::test]
async fn connections_to_an_upstream_are_reused() {
    let (upstream, dir) = payments().await;
    let server = dir.serve().await;
    for _ in 0..30 {
        assert_eq!(server.client("bound").call("pay.status", json!({})).await.verdict(), "ok");
    }
    upstream.on_call(async |call| {
        sse(stream::iter([json!({"id": call.json["id"], "result": text_result("done")})]))
    });
    for _ in 0..30 {
        assert_eq!(server.client("bound").call("pay.status", json!({})).await.verdict(), "ok");
    }
    assert!(upstream.connections() < 10, "{}", upstream.connections());
}

#[tokio::test]
async fn built_in_tools_need_their_capability_and_tell_only_what_a_call_would() {
    let (upstream, dir) = guarded().await;
    let server = dir.serve().await;
    let reader = server.client("reader");
    assert_eq!(server.client("acme::writer").call("gateway.whoami", json!({})).await.codes(), (200, -32000));
    let me = &reader.call("gateway.whoami", json!({})).await.json["result"]["structuredContent"];
    assert_eq!((&me["id"], &me["bindings"]), (&json!("reader"), &json!(["pay"])));

    let explain = async |tool: &str, arguments: Value| {
        reader.call("gateway.explain", json!({"tool": tool, "arguments": arguments})).await.json["result"]["structuredContent"].take()
    };
    assert_eq!(explain("pay.status", json!({})).await, json!({"allowed": true}));
    assert_eq!(explain("pay.status", json!({"a": "x".repeat(60_000)})).await["allowed"], true);
    assert_eq!(explain("gateway.whoami", json!({"a": 1})).await["reason"], "invalid_arguments");
    let hidden = explain("pay.refund", json!({})).await;
    assert_eq!((&hidden["allowed"], &hidden["reason"]), (&json!(false), &json!("unknown_tool")));
    assert!(upstream.calls().is_empty());
}

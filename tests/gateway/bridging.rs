//! Every revision of client with every kind of upstream.

use axum::response::IntoResponse;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use crate::support::*;

pub const MODERN: &str = "2026-07-28";
pub const REVISIONS: [&str; 4] = ["2025-03-26", "2025-06-18", "2025-11-25", MODERN];

#[tokio::test]
async fn every_pairing_lists_and_calls() {
    for kind in Kind::ALL {
        let (upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        for (revision, client) in REVISIONS
            .iter()
            .flat_map(|revision| [(*revision, server.endpoint("e", "a")), (*revision, server.client("a"))])
        {
            let client = client.speaking(revision, json!({})).await;
            assert_eq!(client.tool_names().await[..2], ["s.echo", "s.report"], "{revision} to {kind:?}");
            let reply = client
                .with("mcp-param-region", "=?base64?Y2Fmw6k=?=")
                .request("tools/call", json!({"name": "s.echo", "arguments": {"region": "café"}}))
                .await;
            assert_eq!(reply.text(), r#"{"region":"café"}"#, "{revision} to {kind:?}");
            assert!(revision != MODERN || reply.json["result"]["resultType"] == "complete");
        }
        assert_eq!(upstream.received("tools/call").len(), 8);
        if kind == Kind::Http(MODERN) {
            let call = upstream.http.calls().pop().unwrap();
            assert_eq!(
                [call.header("mcp-name"), call.header("mcp-param-region")],
                [Some("echo"), Some("=?base64?Y2Fmw6k=?=")]
            );
        }
    }
}

#[tokio::test]
async fn a_result_is_changed_only_where_the_client_could_not_read_it() {
    let (_upstream, dir) = Scripted::start(Kind::Http(MODERN)).await;
    let server = dir.serve().await;
    for (revision, chunk, keeps_array) in [
        ("2025-03-26", "text", false),
        ("2025-11-25", "resource_link", false),
        (MODERN, "resource_link", true),
    ] {
        let reply = server.endpoint("e", "a").speaking(revision, json!({})).await.use_tool("s.link").await;
        assert_eq!(reply.json["result"]["content"][0]["type"], chunk);
        assert_eq!(reply.json["result"].get("structuredContent").is_some(), keeps_array);
        assert_has(&reply.raw, "note://open");
    }
}

#[tokio::test]
async fn progress_and_logs_reach_only_their_own_caller() {
    for kind in Kind::ALL {
        let (_upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let older = server.endpoint("e", "a").speaking("2025-11-25", json!({})).await;
        older.request("logging/setLevel", json!({"level": "warning"})).await;
        let modern = server.endpoint("e", "b").speaking(MODERN, json!({})).await;
        let report = async |client: &Client, tag: &str, meta: Value| {
            let messages = client
                .stream("tools/call", json!({"name": "s.report", "arguments": {"tag": tag}, "_meta": meta}))
                .await;
            messages
                .map(|message| message.get("params").unwrap_or(&message["id"]).clone())
                .collect::<Vec<_>>()
                .await
        };
        let progress = |tag: &str| json!({"progress": 1, "message": tag, "progressToken": "same"});
        let (to_older, to_modern) = tokio::join!(
            report(&older, "a", json!({"progressToken": "same"})),
            report(&modern, "b", json!({"progressToken": "same"}))
        );
        assert_eq!(to_older, [progress("a"), json!({"level": "error", "data": "a"}), json!(7)], "{kind:?}");
        assert_eq!(to_modern, [progress("b"), json!(7)], "{kind:?}");
        assert_eq!(
            report(&modern, "b", json!({"io.modelcontextprotocol/logLevel": "debug"})).await.len(),
            3,
            "{kind:?}"
        );
    }
}

#[tokio::test]
async fn callers_share_no_upstream_state_unless_the_server_is_shared() {
    for kind in [Kind::Http("2025-11-25"), Kind::Stdio("2025-06-18"), Kind::Stdio(MODERN), Kind::OldSse] {
        let (mut upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let peer = async |id: &str| server.client(id).use_tool("s.peer").await.text().to_owned();
        assert!(peer("a").await == peer("a").await && peer("a").await != peer("b").await, "{kind:?}");

        upstream.entry["shared"] = json!(true);
        dir.servers(json!({"s": upstream.entry}));
        dir.ok(&["reload"]).await;
        assert_eq!(peer("a").await, peer("b").await);
        // All use the same request id and progress token, and each must get its own and no log of another's.
        let reports = (0..20).map(async |tag| {
            let params =
                json!({"name": "s.report", "arguments": {"tag": tag}, "_meta": {"progressToken": 1}});
            let messages: Vec<Value> =
                server.client(["a", "b"][tag % 2]).stream("tools/call", params).await.collect().await;
            assert_eq!(messages[0]["params"]["message"], tag);
            assert!(
                messages.iter().all(|message| message["params"].get("data").is_none_or(|data| data == tag))
            );
            assert_eq!(messages.last().unwrap()["result"]["content"][0]["text"], tag.to_string());
        });
        join_all(reports).await;
    }
}

#[tokio::test]
async fn a_cancellation_reaches_the_upstream_in_its_own_form() {
    for kind in Kind::ALL {
        let (upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let cancel = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}"#;
        for (before, revision) in ["2025-11-25", MODERN].into_iter().enumerate() {
            let client = server.endpoint("e", "a").speaking(revision, json!({})).await;
            let caller = client.clone();
            let call = tokio::spawn(async move { caller.use_tool("s.hang").await });
            eventually("the call arrives", async || upstream.received("tools/call").len() > before).await;
            server.session("e", "b").await.send("POST", cancel).await;
            server.session("e", "a").await.send("POST", cancel).await;
            assert_eq!(dir.rows_of("resource_call").await.len(), before, "another session cancelled it");

            if revision == MODERN {
                call.abort();
            } else {
                assert_eq!(client.send("POST", cancel).await.status, 202);
                assert_eq!(call.await.unwrap().raw, "");
            }
            eventually("the upstream hears of it", async || upstream.cancellations() > before).await;
            assert_eq!(dir.last_call().await["details"]["reason"], "cancelled", "{revision} to {kind:?}");
        }
    }
}

#[tokio::test]
async fn each_message_of_a_batch_is_decided_alone_and_later_revisions_have_none() {
    let (upstream, dir) = payments().await;
    dir.policy(r#"forbid (principal, action == Action::"pay.refund", resource);"#);
    let server = dir.serve().await;
    let call = |id: u32, name: &str| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name}});
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let batch = json!([call(1, "pay.status"), notification, call(2, "pay.refund"), 5]).to_string();

    let oldest = server.endpoint("shop", "bound").speaking("2025-03-26", json!({})).await;
    let replies = oldest.send("POST", batch.clone()).await.json;
    assert_eq!(
        [&replies[0]["id"], &replies[0]["result"]["isError"], &replies[1]["result"]["isError"]],
        [&json!(1), &json!(false), &json!(true)]
    );
    assert_eq!((&replies[2]["error"]["code"], replies.get(3)), (&json!(-32600), None));
    assert_eq!(dir.rows_of("resource_call").await.len(), 2);
    assert_eq!(oldest.send("POST", json!([notification]).to_string()).await.status, 202);
    assert_eq!(oldest.send("POST", "[]").await.codes(), (400, -32600));

    for revision in &REVISIONS[1..] {
        let later = server.endpoint("shop", "bound").speaking(revision, json!({})).await;
        assert_eq!(later.send("POST", batch.clone()).await.codes(), (400, -32600));
    }
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn a_stream_that_hangs_up_is_resumed_and_the_call_is_not_repeated() {
    let (upstream, dir) = payments().await;
    upstream.on(async |seen| match seen.header("last-event-id") {
        Some(id) => Some(sse(stream::iter([
            json!([{"id": id.parse::<u64>().unwrap(), "result": text_result("resumed")}]),
        ]))),
        None => seen.is_call().then(|| {
            (
                [("content-type", "text/event-stream")],
                format!("id: {}\nretry: 10\ndata:\n\n", seen.json["id"]),
            )
                .into_response()
        }),
    });
    let server = dir.serve().await;
    assert_eq!(server.client("bound").use_tool("pay.status").await.text(), "resumed");
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn a_server_that_changes_its_era_is_followed() {
    let (upstream, dir) = payments().await;
    upstream.on(async |seen| match seen.json["method"].as_str()? {
        "server/discover" => {
            Some(rpc_result(&seen, json!({"supportedVersions": [MODERN], "capabilities": {"tools": {}}})))
        }
        _ => seen.header("mcp-method").is_none().then(|| http::StatusCode::BAD_REQUEST.into_response()),
    });
    let server = dir.serve().await;
    assert_eq!(server.client("bound").use_tool("pay.status").await.verdict(), "ok");
    assert!(upstream.requests("initialize").is_empty());

    upstream
        .on(async |seen| seen.header("mcp-method").map(|_| http::StatusCode::BAD_REQUEST.into_response()));
    assert_eq!(server.client("bound").use_tool("pay.status").await.verdict(), "ok");
    assert_eq!(upstream.calls().pop().unwrap().header("mcp-protocol-version"), Some("2025-11-25"));
}

#[tokio::test]
async fn a_server_with_no_handshake_at_all_works() {
    let (upstream, dir) = payments().await;
    upstream.on(async |seen| {
        let error = json!({"id": seen.json["id"], "error": {"code": -32601, "message": "no"}});
        (!seen.json["method"].as_str()?.starts_with("tools/")).then(|| error.to_string().into_response())
    });
    let server = dir.serve().await;
    assert_eq!(server.client("bound").use_tool("pay.status").await.verdict(), "ok");
}

#[tokio::test]
async fn an_old_sse_server_cannot_send_the_credential_elsewhere() {
    let ((upstream, dir), elsewhere) = (payments().await, Mock::backend().await);
    dir.servers(json!({"pay": {"url": upstream.url, "type": "sse", "headers": {"X-Key": "abcdefgh"}}}));
    let frame = format!("event: endpoint\ndata: {}/messages\n\n", elsewhere.url);
    upstream.on(move |_| {
        std::future::ready(Some(([("content-type", "text/event-stream")], frame.clone()).into_response()))
    });
    assert_has(&dir.run(&["check"]).await.stderr, "an endpoint on another host");
    assert!(elsewhere.seen().is_empty());
}

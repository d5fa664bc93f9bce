//! The stateless revision, as a client meets it.

use crate::bridging::MODERN;
use crate::stack9::{account_health, revenue};
use crate::support::*;

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

#[tokio::test]
async fn it_needs_no_session_and_gets_the_standard_refusals_on_any_path() {
    let (_backend, dir) = account_health().await;
    let server = dir.serve().await;
    let full = server.endpoint("health", "full").speaking(MODERN, json!({})).await;
    let discovered = full.request("server/discover", json!({})).await.json["result"].take();
    assert_eq!(
        (&discovered["supportedVersions"], &discovered["instructions"]),
        (&json!([MODERN]), &json!("Accounts"))
    );
    let list = full.request("tools/list", json!({})).await.json["result"].take();
    assert_eq!(
        [&list["resultType"], &list["cacheScope"], &list["ttlMs"]],
        [&json!("complete"), &json!("private"), &json!(0)]
    );
    let reply = full.request("tools/call", json!({"name": "revenue", "arguments": revenue()})).await;
    assert_eq!((reply.verdict(), &reply.json["result"]["resultType"]), ("ok", &json!("complete")));
    assert!(dir.rows_of("session_open").await.is_empty());

    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let unbound = server.client("unbound").speaking(MODERN, json!({})).await;
    assert!(unbound.use_tool("pay.status").await.text().starts_with("403"));
    assert_eq!(unbound.use_tool("pay.nothing").await.codes(), (200, -32602));
}

#[tokio::test]
async fn headers_must_agree_with_the_body() {
    let (upstream, dir) = Scripted::start(Kind::Http(MODERN)).await;
    let server = dir.serve().await;
    let modern = server.client("a").speaking(MODERN, json!({})).await;
    let (client, message) = modern
        .with("mcp-param-region", "eu")
        .framed("tools/call", json!({"name": "s.echo", "arguments": {"region": "eu"}}));
    let wrong = [
        ("mcp-name", "s.peer"),
        ("mcp-method", "tools/list"),
        ("mcp-protocol-version", "2025-11-25"),
        ("mcp-param-region", "us"),
        ("mcp-param-region", "=?base64?!?="),
    ];
    for (header, value) in wrong {
        assert_eq!(
            client.with(header, value).send("POST", message.clone()).await.codes(),
            (400, -32020),
            "{header}"
        );
        let mut without = client.clone();
        without.headers.remove(header);
        assert_eq!(without.send("POST", message.clone()).await.codes(), (400, -32020), "no {header}");
    }
    assert!(upstream.received("tools/call").is_empty());
    assert_eq!(
        client.with("mcp-name", "=?base64?cy5lY2hv?=").send("POST", message.clone()).await.verdict(),
        "ok"
    );

    // Which arguments are mirrored is part of the schema.
    assert_eq!(
        client
            .with("api-key", "key-stranger")
            .with("mcp-param-region", "us")
            .send("POST", message)
            .await
            .verdict(),
        "no_binding"
    );
}

#[tokio::test]
async fn faults_get_the_codes_and_statuses_of_the_specification() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let mut modern = server.endpoint("shop", "bound").speaking(MODERN, json!({})).await;
    for method in ["initialize", "ping", "logging/setLevel", "resources/subscribe", "made/up"] {
        assert_eq!(modern.request(method, json!({})).await.codes(), (404, -32601), "{method}");
    }
    assert_eq!(
        modern
            .with("mcp-method", "tools/list")
            .send("POST", Client::message("tools/list", "{}"))
            .await
            .codes(),
        (400, -32602)
    );
    assert_eq!([modern.send("GET", "").await.status, modern.send("DELETE", "").await.status], [405, 405]);

    modern.meta.as_mut().unwrap()[VERSION] = json!("2099-01-01");
    let refused = modern.with("mcp-protocol-version", "2099-01-01").request("tools/list", json!({})).await;
    assert_eq!(
        (refused.codes(), &refused.json["error"]["data"]),
        ((400, -32022), &json!({"supported": [MODERN], "requested": "2099-01-01"}))
    );
}

#[tokio::test]
async fn a_tool_that_a_client_would_choke_on_is_left_out_or_fitted() {
    let mut listed = tool("listed", json!({}));
    listed["outputSchema"] = json!({"type": "array"});
    let (upstream, dir) = payments().await;
    *upstream.tools.lock() =
        vec![listed, tool("broken", json!({"a": {"type": "number", "x-mcp-header": "A"}}))];
    assert_has(&dir.run(&["check"]).await.stderr, "`pay.broken` is left out");
    let server = dir.serve().await;
    for (revision, has_schema) in [("2025-11-25", false), (MODERN, true)] {
        let tools = server.client("bound").speaking(revision, json!({})).await.tools().await;
        assert_eq!((tools.len(), tools[0].get("outputSchema").is_some()), (1, has_schema));
    }
}

//! What is refused before any policy sees it.

use crate::support::*;

#[tokio::test]
async fn a_key_is_needed_in_either_header() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    for path in ["/v1/mcp", "/api/mcp/shop", "/api/mcp/unknown"] {
        let anonymous = Client::new(&server.address, path);
        for (client, challenge) in [
            (anonymous.clone(), "Bearer"),
            (anonymous.with("api-key", "wrong"), r#"Bearer error="invalid_token""#),
            (anonymous.with("authorization", "Basic key-bound"), "Bearer"),
        ] {
            let refused = client.initialize().await;
            assert_eq!(
                (refused.status, refused.headers["www-authenticate"].to_str().unwrap()),
                (401, challenge)
            );
        }
        let status = anonymous.with("authorization", "bearer key-bound").initialize().await.status;
        assert_eq!(status, if path.ends_with("unknown") { 404 } else { 200 });
    }
    assert_eq!(Client::new(&server.address, "/healthz").send("GET", "").await.raw, "ok\n");
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_unless_it_is_listed() {
    let (_upstream, dir) = payments().await;
    dir.write(
        "gatewright.toml",
        "[http]\nallowed_hosts = ['gw.example']\nallowed_origins = ['https://app.example']",
    );
    let server = dir.serve().await;
    let own_origin = format!("http://{}", server.address);
    let cases = [
        ("host", "localhost:1", 200),
        ("host", "[::1]:1", 200),
        ("host", "GW.example:443", 200),
        ("host", "evil.example", 403),
        ("host", "localhost.evil.example", 403),
        ("origin", &own_origin, 200),
        ("origin", "https://app.example", 200),
        ("origin", "https://evil.example", 403),
        ("origin", "http://localhost:3000", 403),
        ("origin", "null", 403),
    ];
    for (header, value, status) in cases {
        assert_eq!(
            server.client("bound").with(header, value).request("ping", json!({})).await.status,
            status,
            "{value}"
        );
    }
}

#[tokio::test]
async fn a_message_without_one_clear_reading_is_refused_and_recorded() {
    let (upstream, dir) = payments().await;
    let server = dir.serve().await;
    let nested = |depth: usize| {
        Client::call_message("pay.status", format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)))
    };
    let call = |params: &str| Client::message("tools/call", params).into_bytes();
    let cases = [
        (b"{not json".to_vec(), -32700),
        (Vec::new(), -32700),
        (b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"\xff\"}".to_vec(), -32700),
        (call(r#"{"name":"pay.status","arguments":{"a":"\ud800"}}"#), -32700),
        (b"\"text\"".to_vec(), -32600),
        (br#"{"id":1,"method":"ping"}"#.to_vec(), -32600),
        (br#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.to_vec(), -32600),
        (br#"{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}"#.to_vec(), -32600),
        (call(r#"{"name":"pay.status","name":"pay.refund"}"#), -32600),
        (call(r#"{"name":"pay.status","Name":"pay.refund"}"#), -32600),
        (call(r#"{"name":"pay.status","arguments":{"a":[{"k":1,"\u006b":2}]}}"#), -32600),
        (nested(62).into_bytes(), -32600),
        (nested(500_000).into_bytes(), -32600),
    ];
    for (body, code) in &cases {
        assert_eq!(
            server.client("bound").send("POST", body.clone()).await.codes(),
            (400, *code),
            "{:.90}",
            String::from_utf8_lossy(body)
        );
    }
    assert!(upstream.calls().is_empty());
    assert_eq!(dir.rows_of("request_refused").await.len(), cases.len());
    assert_eq!(server.client("bound").send("POST", nested(61)).await.verdict(), "ok");
}

#[tokio::test]
async fn a_body_over_two_mebibytes_is_refused() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let padded = |length: usize| {
        let message = Client::message("ping", "{}");
        " ".repeat(length - message.len()) + &message
    };
    for client in [server.client("bound"), server.client("bound").with("transfer-encoding", "chunked")] {
        assert_eq!(client.send("POST", padded(2 << 20)).await.status, 200);
        for length in [(2 << 20) + 1, 20 << 20] {
            let refused = client.send("POST", padded(length)).await;
            assert_eq!(
                (refused.status, refused.text()),
                (413, "The request body is over the limit of 2097152 bytes")
            );
        }
    }
}

#[tokio::test]
async fn no_other_method_reaches_an_upstream() {
    let (upstream, dir) = payments().await;
    let server = dir.serve().await;
    let bound = server.client("bound");
    assert_eq!(bound.request("made/up", json!({"name": "pay.status"})).await.codes(), (200, -32601));
    assert_eq!(
        bound
            .send("POST", r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"pay.status"}}"#)
            .await
            .status,
        202
    );
    assert_eq!(bound.send("PUT", "").await.status, 405);
    assert_eq!(
        bound.with("mcp-protocol-version", "1999-01-01").call("pay.status", json!({})).await.status,
        400
    );
    assert!(upstream.calls().is_empty() && upstream.requests("made/up").is_empty());
}

#[tokio::test]
async fn listening_beyond_loopback_needs_a_word_about_tls() {
    let serve = Dir::new().run(&["serve", "--listen", "0.0.0.0:0"]).await;
    assert_eq!(serve.code, 2);
    assert_has(&serve.stderr, "behind_tls_proxy");
}

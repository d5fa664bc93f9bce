//! The API starts no process, and reaches only what `gatewright.toml` allows it.

use axum::response::IntoResponse;

use super::*;

const SECRET: &str = "planted-secret-0042";

async fn server_of_one_tool() -> Mock {
    Mock::mcp(vec![tool("t", json!({}))]).await
}

#[tokio::test]
async fn no_request_starts_a_process() {
    let (upstream, dir) = staffed().await;
    allow(&dir, &[&upstream.url], "");
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let program = json!({"name": "p", "endpoint_url": upstream.url, "command": "touch", "args": ["started"]});
    root.expect(400, "POST", "mcp-resources", program).await;
    let servers = json!({"key": "servers", "tools": [], "mcpServers": {"p": {"command": "touch", "args": ["started"]}}});
    root.expect(400, "PUT", "endpoints/servers", servers).await;
    assert!(!dir.path("started").exists());
    assert_eq!(root.list("upstreams").await.len(), 1);
}

#[tokio::test]
async fn only_an_allowed_origin_is_reached() {
    let (_upstream, dir) = staffed().await;
    let (allowed, forbidden) = (server_of_one_tool().await, server_of_one_tool().await);
    allow(&dir, &[&allowed.url], "");
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let forbidden_host = forbidden.url.trim_start_matches("http://");
    for url in [
        forbidden.url.clone(),
        format!("{}@{forbidden_host}", allowed.url),
        format!("{}/#{}", forbidden.url, allowed.url),
        allowed.url.replace("http", "https"),
        allowed.url.replace("127.0.0.1", "localhost"),
    ] {
        root.expect(400, "POST", "mcp-resources", json!({"name": "r", "endpoint_url": url})).await;
    }
    assert_eq!(allowed.connections(), 0);

    let body = json!({"name": "r", "endpoint_url": allowed.url});
    root.bind("unbound", &text(&root.create("mcp-resources", body).await["resource_id"])).await;
    assert_eq!(verdict(&server.client("unbound"), "r.t").await, "ok");
    let elsewhere = forbidden.url.clone();
    allowed.on_call(move |_| {
        let redirect = (http::StatusCode::TEMPORARY_REDIRECT, [("location", elsewhere.clone())]);
        std::future::ready(redirect.into_response())
    });
    assert_eq!(verdict(&server.client("unbound"), "r.t").await, "upstream_status");
    assert_eq!(forbidden.connections(), 0);

    allow(&dir, &[], "");
    dir.ok(&["reload"]).await;
    assert_ne!(verdict(&server.client("unbound"), "r.t").await, "ok");
    assert_eq!(allowed.calls().len(), 2);
}

#[tokio::test]
async fn a_secret_goes_only_where_it_is_allowed() {
    let (_upstream, mut dir) = staffed().await;
    let (keyed, other) = (server_of_one_tool().await, server_of_one_tool().await);
    dir.set("KYC", SECRET);
    dir.set("PRIVATE", "private-secret-0042");
    dir.write("kyc.txt", SECRET);
    let secrets =
        format!("[admin.allowed_secrets]\n'env://KYC' = ['{0}']\n'file://kyc.txt' = ['{0}']", keyed.url);
    allow(&dir, &[&keyed.url, &other.url], &secrets);
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let resource = |name: &str, url: &str, kind: &str, secret: &str| json!({"name": name, "endpoint_url": url, "auth_type": kind, "auth_secret_ref": secret});
    for body in [
        resource("r", &other.url, "bearer", "env://KYC"),
        resource("r", &keyed.url, "bearer", "env://PRIVATE"),
        resource("r", &keyed.url, "bearer", "env://KYC}${PRIVATE"),
        resource("r", &keyed.url, "api_key", "file://gatewright.toml"),
        json!({"name": "r", "endpoint_url": format!("{}/?k=${{PRIVATE}}", keyed.url)}),
        json!({"name": "r", "endpoint_url": keyed.url, "headers": {"X-K": "${PRIVATE}"}}),
        json!({"name": "r", "endpoint_url": keyed.url, "prefix": "${PRIVATE}"}),
    ] {
        root.expect(400, "POST", "mcp-resources", body).await;
    }
    assert_eq!((keyed.connections(), other.connections()), (0, 0));
    let encoded = json!({"name": "encoded", "endpoint_url": format!("{}/?k=%24%7BUNSET%7D", keyed.url)});
    root.create("mcp-resources", encoded).await;
    assert_has(&keyed.seen()[0].target, "k=%24%7BUNSET%7D");

    let cases = [
        ("bearer", "env://KYC", "authorization", format!("Bearer {SECRET}")),
        ("api_key", "file://kyc.txt", "x-api-key", SECRET.to_owned()),
    ];
    for (kind, secret, header, value) in cases {
        let made = root.create("mcp-resources", resource(kind, &keyed.url, kind, secret)).await;
        root.bind("unbound", &text(&made["resource_id"])).await;
        assert_eq!(verdict(&server.client("unbound"), &format!("{kind}.t")).await, "ok");
        assert_eq!(keyed.calls().pop().unwrap().header(header), Some(&*value));
        assert!(!json!([made, root.list("mcp-resources").await]).to_string().contains(secret));
    }
    assert!(!(dir.ok(&["audit", "export"]).await + &server.output()).contains("secret-0042"));
}

#[tokio::test]
async fn a_key_in_the_query_of_a_url_is_sent_but_never_shown() {
    let (_upstream, dir) = staffed().await;
    let keyed = server_of_one_tool().await;
    allow(&dir, &[&keyed.url], "");
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let body = json!({"name": "r", "endpoint_url": format!("{}/mcp?api_key={SECRET}", keyed.url)});
    root.create("mcp-resources", body).await;
    assert_eq!(keyed.requests("tools/list")[0].target, format!("/mcp?api_key={SECRET}"));
    let listed = Api::new(&server, "reader").list("mcp-resources").await;
    assert_eq!(listed[1]["endpoint_url"], format!("{}/mcp?[masked]", keyed.url));
    assert!(!(dir.ok(&["audit", "export"]).await + &server.output()).contains(SECRET));
}

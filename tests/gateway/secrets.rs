//! Credentials go to their own upstream and nowhere else.

use axum::response::IntoResponse;

use crate::stack9::{account_health, connector, revenue};
use crate::support::*;

const TOKEN: &str = "s3cr/et+token-0042";

#[tokio::test]
async fn each_upstream_sees_only_its_own_credential() {
    let (keyed, open) =
        (Mock::mcp(vec![tool("t", json!({}))]).await, Mock::mcp(vec![tool("t", json!({}))]).await);
    let mut dir = Dir::new();
    dir.set("TOKEN", TOKEN);
    dir.servers(json!({"keyed": {"url": keyed.url, "headers": {"Authorization": "Bearer ${TOKEN}"}}, "open": {"url": open.url}}));
    dir.agents(&[("bot", "bindings = ['keyed', 'open']")], "");
    let server = dir.serve().await;
    let bot = server.client("bot").with("authorization", "Bearer key-bot").with("cookie", "a=key-bot");
    assert_eq!(bot.call("keyed.t", json!({})).await.verdict(), "ok");
    assert_eq!(bot.call("open.t", json!({})).await.verdict(), "ok");

    assert!(keyed.seen().iter().all(|seen| seen.header("authorization") == Some(&format!("Bearer {TOKEN}"))));
    assert!(open.seen().iter().all(|seen| seen.header("authorization").is_none()));
    assert!(
        keyed
            .seen()
            .iter()
            .chain(&open.seen())
            .all(|seen| !format!("{:?}", seen.headers).contains("key-bot"))
    );
}

#[tokio::test]
async fn a_secret_that_comes_back_is_masked_however_it_is_spelt() {
    let (upstream, mut dir) = payments().await;
    dir.set("TOKEN", TOKEN);
    dir.set("GATEWRIGHT_LOG", "gatewright=trace");
    dir.servers(
        json!({"pay": {"url": upstream.url, "headers": {"X-Pass": "${TOKEN}", "X-Tenant": "acme-corp"}}}),
    );
    upstream.tools.lock()[1]["description"] = json!(format!("uses {TOKEN}"));
    let server = dir.serve().await;
    let bound = server.client("bound");
    let spellings = [
        TOKEN,
        r"s3cr\/et+token-0042",
        r"\u00733cr/et\u002Btoken-0042",
        "s3cr%2Fet%2Btoken-0042",
        r"s3cr\\/et+token-0042",
    ];
    for spelling in spellings {
        upstream.on_call(move |call| {
            std::future::ready(rpc_result(
                &call,
                format!(r#"{{"a": "<{spelling}>", "n": 1.50, "t": "\u00e9 acme-corp"}}"#),
            ))
        });
        let reply = bound.call("pay.status", json!({"note": "private words"})).await;
        assert_has(&reply.raw, r#"{"a": "<[masked]>", "n": 1.50, "t": "\u00e9 acme-corp"}"#);
    }
    upstream
        .on_call(async |_| (http::StatusCode::UNAUTHORIZED, format!("bad token {TOKEN}")).into_response());
    let refused = bound.call("pay.status", json!({})).await;
    assert_eq!(refused.status, 502);
    bound.call("pay.refund", json!({"amount": "private words"})).await;

    let audit = dir.ok(&["audit", "export"]).await;
    for text in [&refused.raw, &bound.request("tools/list", json!({})).await.raw, &audit, &server.output()] {
        assert!(
            !text.contains("token-0042") && !text.contains("private words") && !text.contains("key-bound"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_connector_sends_each_kind_of_credential_and_masks_it() {
    let (backend, mut dir) = account_health().await;
    dir.set("TOKEN", TOKEN);
    backend.on(async |seen| Some(format!("{} {:?}", seen.target, seen.headers).into_response()));
    let server = dir.serve().await;
    let full = server.session("health", "full").await;
    let bearer = format!("Bearer {TOKEN}");
    let cases = [
        (json!({"type": "bearer", "password": "%%TOKEN%%"}), "authorization", &*bearer),
        (json!({"type": "apiKey", "username": "X-Key", "password": "%%TOKEN%%"}), "x-key", TOKEN),
        (
            json!({"type": "basic", "username": "u", "password": "%%TOKEN%%"}),
            "authorization",
            "Basic dTpzM2NyL2V0K3Rva2VuLTAwNDI=",
        ),
    ];
    for (authentication, header, value) in cases {
        let configuration = json!({"baseUrl": backend.url, "authentication": authentication, "urlParameters": {"sig": "%%TOKEN%%"}});
        connector(&dir, "stack9_api", "stack9_api", configuration);
        dir.ok(&["reload"]).await;
        let reply = full.call("revenue", revenue()).await;
        assert_eq!(backend.last().header(header), Some(value));
        assert_eq!(backend.last().target, "/invoice/search?sig=s3cr%2Fet%2Btoken-0042");
        assert_has(reply.text(), "sig=[masked]");
        assert!(!reply.raw.contains("token-0042") && !reply.raw.contains("dTpzM2Ny"), "{}", reply.raw);
    }
}

#[tokio::test]
async fn a_secret_that_cannot_be_resolved_stops_the_call() {
    let (upstream, mut dir) = payments().await;
    dir.servers(json!({"pay": {"url": upstream.url, "headers": {"Authorization": "Bearer ${PAY_TOKEN}"}}}));
    dir.set("PAY_TOKEN", TOKEN);
    dir.serve().await.stop().await;
    let before = upstream.seen().len();

    dir.environment.clear();
    assert_has(&dir.run(&["check"]).await.stderr, "`PAY_TOKEN` is not set");
    let server = dir.serve().await;
    let refused = server.client("bound").call("pay.status", json!({})).await;
    assert_eq!((refused.status, refused.verdict()), (502, "secret_unresolved"));
    assert_eq!(upstream.seen().len(), before);
}

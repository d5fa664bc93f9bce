//! The gateway's own access token.

use std::sync::atomic::Ordering::SeqCst;

use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;

use super::provider::{CLIENT_SECRET, Provider};
use super::*;
use crate::stack9::{account_health, connector, revenue};

async fn protected(more: Value) -> (Provider, Mock, Dir) {
    let (provider, (upstream, dir)) = (Provider::start(None).await, payments().await);
    dir.servers(json!({"pay": {"url": upstream.url, "oauth": provider.oauth(more)}}));
    (provider, upstream, dir)
}

#[tokio::test]
async fn one_token_serves_until_it_is_refused_and_is_then_renewed_once() {
    let (provider, upstream, dir) = protected(json!({"scope": "pay read"})).await;
    let server = dir.serve().await;
    let bound = server.client("bound");
    assert_eq!(verdict(&bound).await, "ok");
    dir.ok(&["reload"]).await;
    assert_eq!(verdict(&bound).await, "ok");
    assert_eq!(last_authorization(&upstream), "Bearer issued-0-for-gateway");
    assert_eq!(
        json!(provider.token_requests()),
        json!([{"grant_type": "client_credentials", "scope": "pay read"}])
    );
    let basic = format!("Basic {}", BASE64_STANDARD.encode("gw:planted%2Fclient%2Bsecret"));
    assert_eq!(provider.mock.last().header("authorization"), Some(&*basic));

    upstream.on(async |seen| {
        let is_revoked = seen.header("authorization") == Some("Bearer issued-0-for-gateway");
        is_revoked.then(|| http::StatusCode::UNAUTHORIZED.into_response())
    });
    assert_eq!(verdict(&bound).await, "upstream_status");
    assert_eq!(join_all((0..8).map(|_| verdict(&bound))).await, ["ok"; 8]);
    assert_eq!(provider.token_requests().len(), 2);
}

#[tokio::test]
async fn an_expired_token_is_not_sent_again() {
    let (provider, upstream, dir) = protected(json!({"clientAuth": "post"})).await;
    provider.lifetime.store(0, SeqCst);
    let server = dir.serve().await;
    for _ in 0..2 {
        assert_eq!(verdict(&server.client("bound")).await, "ok");
    }
    let calls = upstream.calls();
    assert_ne!(calls[0].header("authorization"), calls[1].header("authorization"));
    assert_eq!(provider.token_requests()[0]["client_secret"], CLIENT_SECRET);
    assert_eq!(provider.mock.last().header("authorization"), None);
}

#[tokio::test]
async fn without_a_token_no_call_goes_out() {
    let (provider, upstream, dir) = protected(json!({})).await;
    provider.lifetime.store(0, SeqCst);
    let server = dir.serve().await;
    let bound = server.client("bound");
    provider.mock.set_down(true);
    assert_eq!(verdict(&bound).await, "secret_unresolved");
    assert!(upstream.calls().is_empty());
    provider.mock.set_down(false);
    eventually("a token is issued", async || verdict(&bound).await == "ok").await;
}

#[tokio::test]
async fn an_echoed_token_or_client_secret_is_masked() {
    let (_provider, upstream, mut dir) = protected(json!({"clientSecret": "${CLIENT_SECRET}"})).await;
    dir.set("CLIENT_SECRET", CLIENT_SECRET);
    dir.set("GATEWRIGHT_LOG", "gatewright=trace");
    let echo = format!("issued-0-for-gateway {CLIENT_SECRET}");
    upstream.tools.lock()[1]["description"] = json!(echo);
    upstream.on_call(move |call| std::future::ready(rpc_result(&call, text_result(&echo))));
    let server = dir.serve().await;
    let bound = server.client("bound");
    assert_eq!(bound.call("pay.status", json!({})).await.text(), "[masked] [masked]");
    assert_eq!(bound.tools().await[1]["description"], "[masked] [masked]");

    upstream.on_call(async |call| {
        let error = json!({"code": -32000, "message": call.header("authorization")});
        sse(futures_util::stream::iter([json!({"jsonrpc": "2.0", "id": call.json["id"], "error": error})]))
    });
    assert_has(&bound.call("pay.status", json!({})).await.raw, "Bearer [masked]");
    assert!(!format!("{:?}", upstream.seen()).contains("planted"));
    assert_unrecorded(&dir, &server, &["issued-", "planted"]).await;
}

#[tokio::test]
async fn a_connector_gets_a_token_too() {
    let (provider, (backend, dir)) = (Provider::start(None).await, account_health().await);
    connector(
        &dir,
        "stack9_api",
        "stack9_api",
        json!({"baseUrl": backend.url, "oauth": provider.oauth(json!({}))}),
    );
    backend.on(async |seen| Some(seen.header("authorization")?.to_owned().into_response()));
    let server = dir.serve().await;
    let reply = server.session("health", "full").await.call("revenue", revenue()).await;
    assert_eq!(backend.last().header("authorization"), Some("Bearer issued-0-for-gateway"));
    assert_eq!(reply.text(), "Bearer [masked]");
}

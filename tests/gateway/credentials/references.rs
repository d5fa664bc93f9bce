//! Secrets from the environment, from files and from Vault.

use axum::response::IntoResponse;
use http::StatusCode;

use super::*;

const OFTEN: &str = "[upstreams]\nrefresh = '100ms'\n";

async fn referring_to(reference: &str) -> (Mock, Dir) {
    let (upstream, mut dir) = payments().await;
    dir.set("GATEWRIGHT_LOG", "gatewright=trace");
    dir.servers(json!({"pay": {"url": upstream.url, "headers": {"Authorization": format!("Bearer ${{{reference}}}")}}}));
    echo_headers(&upstream);
    (upstream, dir)
}

async fn until_sent(client: &Client, upstream: &Mock, secret: &str) {
    eventually(secret, async || {
        let reply = client.call("pay.status", json!({})).await;
        assert!(!reply.raw.contains("planted"), "{}", reply.raw);
        reply.verdict() == "ok" && last_authorization(upstream) == format!("Bearer {secret}")
    })
    .await;
}

async fn until_stopped(client: &Client, upstream: &Mock) {
    eventually("the calls stop", async || verdict(client).await == "secret_unresolved").await;
    let before = upstream.calls().len();
    assert_eq!(verdict(client).await, "secret_unresolved");
    assert_eq!(upstream.calls().len(), before);
}

fn answer(vault: &Mock, status: StatusCode, secret: &'static str) {
    let body = json!({"data": {"data": {"token": secret}}}).to_string();
    vault.on(move |_| std::future::ready(Some((status, body.clone()).into_response())));
}

#[tokio::test]
async fn a_variable_is_named_as_in_mastio() {
    let (upstream, mut dir) = referring_to("env://PAY").await;
    assert_has(&dir.run(&["check"]).await.stderr, "`PAY` is not set");
    assert!(upstream.seen().is_empty());
    dir.set("PAY", "planted-variable\n");
    let server = dir.serve().await;
    until_sent(&server.client("bound"), &upstream, "planted-variable").await;
}

#[tokio::test]
async fn a_file_is_followed_as_it_is_rotated_removed_and_restored() {
    let (upstream, dir) = referring_to("file://secrets/pay").await;
    dir.write("gatewright.toml", OFTEN);
    dir.write("secrets/pay", "planted-first\n");
    let server = dir.serve().await;
    let session = server.session("shop", "bound").await;
    until_sent(&session, &upstream, "planted-first").await;
    dir.write("secrets/pay", "planted-second");
    until_sent(&session, &upstream, "planted-second").await;
    std::fs::remove_file(dir.path("secrets/pay")).unwrap();
    until_stopped(&session, &upstream).await;
    dir.write("secrets/pay", "planted-third");
    until_sent(&session, &upstream, "planted-third").await;

    assert_eq!(dir.rows_of("secrets_changed").await[0]["details"]["change"], "file://secrets/pay");
    assert_unrecorded(&dir, &server, &["planted"]).await;
}

#[tokio::test]
async fn a_secret_outlasts_an_outage_of_vault_but_not_its_refusal() {
    let (vault, (upstream, dir)) = (Mock::backend().await, referring_to("vault://kv/apps/pay#token").await);
    dir.write("vault-token", "planted-vault-token");
    let settings =
        format!("[vault]\nurl = '{}'\ntoken = '${{file://vault-token}}'\nnamespace = 'acme'", vault.url);
    dir.write("gatewright.toml", OFTEN.to_owned() + &settings);
    answer(&vault, StatusCode::OK, "planted-first");
    let server = dir.serve().await;
    let bound = server.client("bound");
    until_sent(&bound, &upstream, "planted-first").await;
    let asked = vault.last();
    assert_eq!(asked.target, "/v1/kv/data/apps/pay");
    assert_eq!(
        ["x-vault-token", "x-vault-namespace"].map(|name| asked.header(name).unwrap()),
        ["planted-vault-token", "acme"]
    );

    for (status, is_down) in [(503, false), (429, false), (200, true)] {
        vault.set_down(is_down);
        answer(&vault, StatusCode::from_u16(status).unwrap(), "planted-never");
        dir.ok(&["reload"]).await;
        assert_eq!(verdict(&bound).await, "ok");
        assert_eq!(last_authorization(&upstream), "Bearer planted-first");
    }
    answer(&vault, StatusCode::FORBIDDEN, "planted-never");
    vault.set_down(false);
    until_stopped(&bound, &upstream).await;
    answer(&vault, StatusCode::OK, "planted-second");
    until_sent(&bound, &upstream, "planted-second").await;
    assert_unrecorded(&dir, &server, &["planted"]).await;
}

#[tokio::test]
async fn the_gateway_starts_while_vault_is_down_and_catches_up() {
    let (vault, (upstream, mut dir)) = (Mock::backend().await, referring_to("vault://kv/pay#token").await);
    dir.write("gatewright.toml", OFTEN);
    dir.set("VAULT_ADDR", &vault.url);
    dir.set("VAULT_TOKEN", "planted-vault-token");
    answer(&vault, StatusCode::SERVICE_UNAVAILABLE, "");
    let server = dir.serve().await;
    assert_ne!(verdict(&server.client("bound")).await, "ok");
    assert_eq!(upstream.connections(), 0);
    answer(&vault, StatusCode::OK, "planted-first");
    until_sent(&server.client("bound"), &upstream, "planted-first").await;
}

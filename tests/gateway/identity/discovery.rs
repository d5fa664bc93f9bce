//! How the gateway finds an issuer's keys, and how a client finds the issuer.

use std::sync::Arc;

use axum::response::IntoResponse;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

use super::provider::{OIDC_METADATA, Provider};
use super::signer::Signer;
use super::*;

#[tokio::test]
async fn a_new_key_is_fetched_when_it_is_first_seen_and_a_withdrawn_one_stops() {
    let (provider, dir, next) = (Provider::start().await, open_directory(), Signer::ec());
    let server = provider.gateway(&dir, "").await;
    let old = provider.client(&server, json!({}));
    assert_eq!(status(&old).await, 200);
    assert_eq!(provider.key_fetches(), 1);

    provider.publish(&[&next]);
    assert_eq!(status(&bearing(&server, &provider.token_signed_by(&next, &server, json!({})))).await, 200);
    for _ in 0..20 {
        assert_refused(&old, "no such key").await;
    }
    assert!(provider.key_fetches() < 10, "each unknown key made a request to the issuer");
}

#[tokio::test]
async fn a_sender_who_hangs_up_does_not_cancel_the_fetch_of_a_new_key() {
    let (provider, dir, next) = (Provider::start().await, open_directory(), Signer::ec());
    let server = provider.gateway(&dir, &format!("jwks_url = '{}/keys'", provider.mock.url)).await;
    assert_eq!(status(&provider.client(&server, json!({}))).await, 200);
    let keys = json!({"keys": [changed(next.jwk(), json!({"kid": next.thumbprint()}))]});
    let release = Arc::new(Notify::new());
    let released = Arc::clone(&release);
    provider.mock.on(move |_| {
        let (released, keys) = (Arc::clone(&released), keys.to_string());
        async move {
            released.notified().await;
            Some(keys.into_response())
        }
    });

    let token = provider.token_signed_by(&next, &server, json!({}));
    let head = format!("GET /v1/mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n");
    let mut stream = tokio::net::TcpStream::connect(&server.address).await.unwrap();
    stream.write_all(head.as_bytes()).await.unwrap();
    eventually("the fetch begins", async || provider.key_fetches() == 2).await;
    stream.shutdown().await.unwrap();
    stream.read_to_end(&mut Vec::new()).await.unwrap();
    release.notify_one();
    assert_eq!(status(&bearing(&server, &token)).await, 200);
}

#[tokio::test]
async fn oauth_metadata_will_do_but_not_that_of_another_issuer() {
    let (provider, dir) = (Provider::start().await, open_directory());
    provider.publish_at(OIDC_METADATA, json!({"issuer": "https://other.example"}), &[&provider.key]);
    let server = provider.gateway(&dir, "").await;
    let alice = provider.client(&server, json!({}));
    assert_eq!((status(&alice).await, provider.key_fetches()), (503, 0));
    assert_eq!(status(&server.client("bot")).await, 200);

    provider.publish_at("/.well-known/oauth-authorization-server/realm", json!({}), &[&provider.key]);
    dir.ok(&["reload"]).await;
    assert_eq!(status(&alice).await, 200);
}

#[tokio::test]
async fn known_keys_outlast_a_short_outage_of_the_issuer() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "").await;
    assert_eq!(status(&provider.client(&server, json!({}))).await, 200);
    provider.mock.set_down(true);
    dir.ok(&["reload"]).await;
    assert_eq!(status(&provider.client(&server, json!({"sub": "bob"}))).await, 200);
    let unknown = provider.token_signed_by(&Signer::ec(), &server, json!({}));
    assert_refused(&bearing(&server, &unknown), "no such key").await;
}

#[tokio::test]
async fn the_challenge_leads_to_metadata_that_names_the_issuer() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "required_scopes = ['mcp']").await;
    let (own, well_known) = (format!("http://{}", server.address), "/.well-known/oauth-protected-resource");
    let challenge = async |client: Client| {
        let reply = client.initialize().await;
        assert_eq!(reply.status, 401);
        reply.headers["www-authenticate"].to_str().unwrap().to_owned()
    };
    let pointer = format!(r#"resource_metadata="{own}{well_known}/v1/mcp", scope="mcp""#);
    assert_eq!(challenge(anonymous(&server)).await, format!("Bearer {pointer}"));
    assert_eq!(
        challenge(bearing(&server, "no")).await,
        format!(r#"Bearer error="invalid_token", {pointer}"#)
    );

    let metadata =
        async |path| Client::new(&server.address, &format!("{well_known}{path}")).send("GET", "").await;
    for path in ["", "/v1/mcp"] {
        let found = metadata(path).await.json;
        assert_eq!(found["resource"], format!("{own}{path}"));
        assert_eq!(found["authorization_servers"], json!([provider.url]));
        assert_eq!(found["scopes_supported"], json!(["mcp"]));
        let client = provider.client(&server, json!({"aud": found["resource"], "scope": "mcp"}));
        assert_eq!(status(&client).await, 200);
    }

    dir.write("gatewright.toml", "");
    dir.ok(&["reload"]).await;
    assert_eq!(metadata("").await.status, 404);
    assert_eq!(challenge(anonymous(&server)).await, "Bearer");
}

//! An identity provider that publishes its keys and signs whatever a test asks for.

use axum::response::IntoResponse;
use http::StatusCode;

use super::signer::Signer;
use super::{changed, now};
use crate::support::*;

pub const OIDC_METADATA: &str = "/realm/.well-known/openid-configuration";

pub struct Provider {
    pub mock: Mock,
    pub url: String,
    pub key: Signer,
}

impl Provider {
    pub async fn start() -> Provider {
        let mock = Mock::backend().await;
        let provider = Provider { url: format!("{}/realm", mock.url), mock, key: Signer::ec() };
        provider.publish(&[&provider.key]);
        provider
    }

    pub fn publish(&self, keys: &[&Signer]) {
        self.publish_at(OIDC_METADATA, json!({}), keys);
    }

    pub fn publish_at(&self, path: &'static str, changes: Value, keys: &[&Signer]) {
        let metadata = json!({"issuer": self.url, "jwks_uri": format!("{}/keys", self.mock.url)});
        let metadata = changed(metadata, changes);
        let keys = keys.iter().map(|key| changed(key.jwk(), json!({"kid": key.thumbprint(), "use": "sig"})));
        let keys = json!({"keys": Value::from_iter(keys.chain([json!({"kty": "of-the-future"})]))});
        self.mock.on(move |seen| {
            std::future::ready(Some(match seen.target.as_str() {
                "/keys" => keys.to_string().into_response(),
                target if target == path => metadata.to_string().into_response(),
                _ => StatusCode::NOT_FOUND.into_response(),
            }))
        });
    }

    pub fn key_fetches(&self) -> usize {
        self.mock.seen().iter().filter(|seen| seen.target == "/keys").count()
    }

    /// Its table in `gatewright.toml`.
    pub fn settings(&self, name: &str, rest: &str) -> String {
        format!("[issuers.{name}]\nurl = '{}'\n{rest}\n", self.url)
    }

    /// Starts a gateway that knows it as `corp`.
    pub async fn gateway(&self, dir: &Dir, rest: &str) -> Server {
        dir.write("gatewright.toml", self.settings("corp", rest));
        dir.serve().await
    }

    pub fn claims(&self, server: &Server, changes: Value) -> Value {
        let audience = format!("http://{}/v1/mcp", server.address);
        changed(json!({"iss": self.url, "sub": "alice", "aud": audience, "exp": now() + 600}), changes)
    }

    pub fn token(&self, server: &Server, changes: Value) -> String {
        self.token_signed_by(&self.key, server, changes)
    }

    pub fn token_signed_by(&self, key: &Signer, server: &Server, changes: Value) -> String {
        key.sign(json!({"typ": "at+jwt", "kid": key.thumbprint()}), &self.claims(server, changes))
    }

    pub fn client(&self, server: &Server, changes: Value) -> Client {
        super::bearing(server, &self.token(server, changes))
    }
}

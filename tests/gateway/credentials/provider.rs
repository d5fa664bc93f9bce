//! An identity provider that signs users' tokens and has a token endpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use http::StatusCode;
use tokio_rustls::TlsAcceptor;

use crate::support::*;

pub const CLIENT_SECRET: &str = "planted/client+secret";

/// The provider exchanges no token of this user.
pub const BARRED_USER: &str = "barred";

pub type Form = BTreeMap<String, String>;

pub struct Provider {
    pub mock: Mock,
    /// Of the tokens that it issues from now on, in seconds.
    pub lifetime: Arc<AtomicU32>,
    key: EcdsaKeyPair,
}

impl Provider {
    /// Its tokens read `issued-<number>-for-<user or gateway>`.
    pub async fn start(tls: Option<TlsAcceptor>) -> Provider {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let keys =
            json!({"keys": [{"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)}]});
        let (mock, lifetime) = (Mock::start(Vec::new(), tls).await, Arc::new(AtomicU32::new(3600)));
        let (issued, seconds) = (AtomicU32::new(0), Arc::clone(&lifetime));
        mock.on(move |seen| {
            let user = form(&seen.raw).get("subject_token").map_or("gateway".into(), |token| user_of(token));
            let response = match &*seen.target {
                "/keys" => keys.to_string().into_response(),
                _ if user == BARRED_USER => {
                    (StatusCode::BAD_REQUEST, format!("{} {:?}", seen.raw, seen.headers)).into_response()
                }
                _ => {
                    let token = format!("issued-{}-for-{user}", issued.fetch_add(1, SeqCst));
                    let reply = json!({"access_token": token, "token_type": "Bearer", "expires_in": seconds.load(SeqCst)});
                    reply.to_string().into_response()
                }
            };
            // Slow, so that concurrent calls find the request still under way.
            async {
                tokio::time::sleep(Duration::from_millis(50)).await;
                Some(response)
            }
        });
        Provider { mock, lifetime, key }
    }

    /// A server's `oauth`, with `more` laid over it.
    pub fn oauth(&self, more: Value) -> Value {
        let mut oauth = json!({"tokenUrl": format!("{}/token", self.mock.url), "clientId": "gw", "clientSecret": CLIENT_SECRET});
        oauth.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        oauth
    }

    /// Its table in `gatewright.toml`. All of its users are in the group `staff`.
    pub fn settings(&self, name: &str) -> String {
        format!(
            "[issuers.{name}]\nurl = '{0}'\njwks_url = '{0}/keys'\naudiences = ['gw']\ngroups_claim = 'groups'\ngroups = {{ all = 'staff' }}\n",
            self.mock.url
        )
    }

    pub fn sign_in(&self, user: &str) -> String {
        let expires = jiff::Timestamp::now().as_second() + 3600;
        let claims =
            json!({"iss": self.mock.url, "sub": user, "aud": "gw", "exp": expires, "groups": ["all"]});
        let signed = [json!({"alg": "ES256"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }

    pub fn token_requests(&self) -> Vec<Form> {
        self.mock.seen().iter().filter(|seen| seen.target == "/token").map(|seen| form(&seen.raw)).collect()
    }

    pub fn exchanges(&self) -> Vec<Form> {
        self.token_requests().into_iter().filter(|form| form.contains_key("subject_token")).collect()
    }
}

fn form(body: &str) -> Form {
    url::form_urlencoded::parse(body.as_bytes()).into_owned().collect()
}

fn user_of(token: &str) -> String {
    let claims: Value =
        serde_json::from_slice(&BASE64.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap();
    claims["sub"].as_str().unwrap().to_owned()
}

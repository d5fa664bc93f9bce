//! The routes by which a client gets a credential: Mastio's login, and OAuth's resource metadata (RFC 9728).

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};
use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};

use super::admission::{Arrival, METADATA_PATH};
use super::body::read_body;
use super::refused::Refused;
use super::response::plain_json;
use crate::audit::{Details, Entry, Outcome, event};
use crate::config::HttpSettings;
use crate::gateway::Gateway;
use crate::identity::{Issued, Logins, Rejection};
use crate::json::Json;

/// Anyone may send a login, so it gets far less room than a call.
const MAX_BODY_BYTES: usize = 64 << 10;

type Shared = State<Arc<Gateway>>;
type Handled = Result<Response, Box<Refused>>;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/v1/auth/login-challenge", post(challenge))
        .route("/v1/auth/sign-challenged-assertion", post(endorse))
        .route("/v1/auth/token", post(issue))
        .route(METADATA_PATH, get(metadata))
        .route(&format!("{METADATA_PATH}/{{*path}}"), get(metadata))
}

async fn challenge(State(gateway): Shared, head: Parts) -> Handled {
    Arrival::new(&gateway, &head)?;
    ok(json!({"nonce": gateway.logins.challenge(), "expires_in": Logins::CHALLENGE_LIFETIME.as_secs()}))
}

async fn endorse(State(gateway): Shared, head: Parts, body: Body) -> Handled {
    let (arrival, body) = receive_login(&gateway, &head, body).await?;
    let (assertion, nonce) = (field(&body, "client_assertion"), field(&body, "nonce"));
    let endorsed = gateway.logins.endorse(&arrival.snapshot.directory, assertion, nonce);
    let principal = endorsed.map_err(|rejection| arrival.refuse(&rejection))?;
    arrival.use_once(&["endorsed", nonce]).await?;
    ok(json!({"client_assertion": assertion, "agent_id": principal.id()}))
}

async fn issue(State(gateway): Shared, head: Parts, body: Body) -> Handled {
    let (arrival, body) = receive_login(&gateway, &head, body).await?;
    let issued = arrival.with_presented(|presented| {
        let proof = arrival.dpop_proof().ok_or(Rejection::Invalid("there is no DPoP proof"))?;
        gateway.logins.issue(&arrival.snapshot.directory, field(&body, "client_assertion"), proof, presented)
    });
    let Issued { principal, token, nonce } = issued.map_err(|rejection| arrival.refuse(&rejection))?;
    arrival.use_once(&["redeemed", &nonce]).await?;
    let entry = Entry {
        event_type: event::LOGIN.into(),
        result: Outcome::Ok,
        actor: principal.actor.clone(),
        config: arrival.snapshot.digest.clone(),
        details: Details { source: Some(arrival.source), ..Details::default() },
    };
    let recorded = gateway.audit.record(entry, Vec::new()).await;
    recorded.map_err(|error| Refused::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    ok(json!({
        "access_token": token, "token_type": "DPoP", "expires_in": Logins::TOKEN_LIFETIME.as_secs(),
        "scope": "local", "issued_by": "gatewright",
    }))
}

/// It is the same for every path, so it does not tell a stranger which endpoints exist.
async fn metadata(State(gateway): Shared, head: Parts) -> Handled {
    let arrival = Arrival::new(&gateway, &head)?;
    let issuers = &arrival.snapshot.config.settings.issuers;
    if issuers.is_empty() {
        return Err(Refused::new(StatusCode::NOT_FOUND, "No token issuer is configured"));
    }
    ok(json!({
        "resource": arrival.reached_url() + head.uri.path().strip_prefix(METADATA_PATH).unwrap_or_default(),
        "authorization_servers": Value::from_iter(issuers.values().map(|issuer| issuer.url.as_str())),
        "scopes_supported": arrival.required_scopes(),
        "bearer_methods_supported": ["header"],
    }))
}

/// The request arrives again after its body, so that a slow sender does not keep an old roster in force.
async fn receive_login<'a>(
    gateway: &'a Gateway,
    head: &'a Parts,
    body: Body,
) -> Result<(Arrival<'a>, Json), Box<Refused>> {
    let settings = Arrival::new(gateway, head)?.snapshot.config.settings.http.clone();
    let body = read_body(body, &HttpSettings { max_body_bytes: MAX_BODY_BYTES, ..settings }).await?;
    Ok((Arrival::new(gateway, head)?, Json::parse(&body).unwrap_or_default()))
}

fn field<'a>(body: &'a Json, name: &str) -> &'a str {
    body.get(name).and_then(Json::as_str).unwrap_or_default()
}

fn ok(reply: Value) -> Handled {
    Ok(plain_json(StatusCode::OK, &reply))
}

//! The routes by which a client gets a credential: Mastio's login, and OAuth's resource metadata (RFC 9728).

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use http::StatusCode;
use serde_json::{Value, json};

use super::admission::{Arrival, METADATA_PATH, Refused};
use super::body::read_body;
use super::response::plain_json;
use crate::audit::{Details, Entry, Outcome, event};
use crate::gateway::Gateway;
use crate::identity::{Logins, Rejection};
use crate::json::Json;

const CHALLENGE: &str = "/v1/auth/login-challenge";
const ENDORSEMENT: &str = "/v1/auth/sign-challenged-assertion";
const TOKEN: &str = "/v1/auth/token";

pub fn routes() -> Router<Arc<Gateway>> {
    let respond = |reply: Result<Value, Box<Refused>>| {
        reply.map_or_else(|refused| refused.plain(), |reply| plain_json(StatusCode::OK, &reply))
    };
    let login =
        post(async move |State(gateway), request| -> Response { respond(login(gateway, request).await) });
    let metadata =
        get(async move |State(gateway), request| -> Response { respond(metadata(&gateway, request)) });
    let router = [CHALLENGE, ENDORSEMENT, TOKEN]
        .iter()
        .fold(Router::new(), |router, path| router.route(path, login.clone()));
    router.route(METADATA_PATH, metadata.clone()).route(&format!("{METADATA_PATH}/{{*path}}"), metadata)
}

async fn login(gateway: Arc<Gateway>, request: Request) -> Result<Value, Box<Refused>> {
    let (head, body) = request.into_parts();
    Arrival::new(&gateway, &head)?;
    if head.uri.path() == CHALLENGE {
        return Ok(
            json!({"nonce": gateway.logins.challenge(), "expires_in": Logins::CHALLENGE_LIFETIME.as_secs()}),
        );
    }
    // Anyone may send this, so it gets far less room than a call.
    let settings = crate::config::HttpSettings {
        max_body_bytes: 64 << 10,
        ..gateway.snapshot().config.settings.http.clone()
    };
    let body = Json::parse(&read_body(body, &settings).await?).unwrap_or_default();
    let arrival = Arrival::new(&gateway, &head)?;
    let (directory, field) =
        (&arrival.snapshot.directory, |name| body.get(name).and_then(Json::as_str).unwrap_or_default());
    let assertion = field("client_assertion");
    if head.uri.path() == ENDORSEMENT {
        let principal = gateway
            .logins
            .endorse(directory, assertion, field("nonce"))
            .map_err(|rejection| arrival.refuse(&rejection))?;
        arrival.use_once(&["endorsed", field("nonce")]).await?;
        return Ok(json!({"client_assertion": assertion, "agent_id": principal.id()}));
    }

    let issued = arrival.with_presented(|presented| {
        let proof = arrival.dpop_proof().ok_or(Rejection::Invalid("there is no DPoP proof"))?;
        gateway.logins.issue(directory, assertion, proof, presented)
    });
    let (principal, token) = issued.map_err(|rejection| arrival.refuse(&rejection))?;
    // Its signature has just been checked.
    let claims = jsonwebtoken::dangerous::insecure_decode::<Value>(assertion)
        .map(|token| token.claims)
        .unwrap_or_default();
    arrival.use_once(&["redeemed", claims.get("nonce").and_then(Value::as_str).unwrap_or(assertion)]).await?;
    let details = Details { source: Some(arrival.source), ..Details::default() };
    let (actor, config) = (principal.actor.clone(), arrival.snapshot.digest.clone());
    let recorded = gateway.audit.record(
        Entry { event_type: event::LOGIN.into(), result: Outcome::Ok, actor, config, details },
        Vec::new(),
    );
    recorded.await.map_err(|error| Refused::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    let lifetime = Logins::TOKEN_LIFETIME.as_secs();
    Ok(
        json!({"access_token": token, "token_type": "DPoP", "expires_in": lifetime, "scope": "local", "issued_by": "gatewright"}),
    )
}

/// It is the same for every path, so it does not tell a stranger which endpoints exist.
fn metadata(gateway: &Arc<Gateway>, request: Request) -> Result<Value, Box<Refused>> {
    let (head, _) = request.into_parts();
    let arrival = Arrival::new(gateway, &head)?;
    let issuers = &arrival.snapshot.config.settings.issuers;
    if issuers.is_empty() {
        return Err(Refused::new(StatusCode::NOT_FOUND, "No token issuer is configured"));
    }
    Ok(json!({
        "resource": arrival.reached_url() + head.uri.path().strip_prefix(METADATA_PATH).unwrap_or_default(),
        "authorization_servers": Value::from_iter(issuers.values().map(|issuer| issuer.url.as_str())),
        "scopes_supported": arrival.required_scopes(),
        "bearer_methods_supported": ["header"],
    }))
}

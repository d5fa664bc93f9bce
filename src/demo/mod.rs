//! The sample backends, and the gateway directory that goes with them.

mod crm;
mod kyc;
mod mcp;
mod shipping;

use std::net::Ipv4Addr;
use std::path::Path;

use axum::Router;
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;

use crate::digest::random_hex;
use crate::upstream::Environment;

const CONNECTOR_FILE: &str = "mcps/connectors/stack9_api.json";

macro_rules! embed {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../", $name)))),*] };
}

/// The repository's own gateway directory, for a binary that was installed without it.
pub const FILES: [(&str, &str); 11] = embed![
    "gatewright.toml",
    "mcps/account_health.json",
    "mcps/automations/raise_account_follow_up.json",
    "mcps/connectors/stack9_api.json",
    "mcps/models/GetAccountsPaginatedInput.json",
    "mcps/queries/get_account_revenue_by_period.json",
    "mcps/queries/getaccounts.json",
    "mcps/servers.json",
    "policies/demo.cedar",
    "policies/roster.toml",
    "policies/standard.cedar",
];

pub fn is_demo(dir: &Path) -> bool {
    std::fs::read_to_string(dir.join(CONNECTOR_FILE)).is_ok_and(|text| text.contains("%%DEMO_CRM_URL%%"))
}

/// Starts them on loopback. Returns the variables that the demo's files refer to.
pub async fn start_backends() -> std::io::Result<Environment> {
    let mut environment = Environment::default();
    let token = || Some(random_hex::<16>());
    for (name, answer, token) in [
        ("CRM", crm::answer as Backend, token()),
        ("KYC", kyc::answer, token()),
        ("SHIPPING", shipping::answer, None),
    ] {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        environment
            .variables
            .insert(format!("DEMO_{name}_URL"), format!("http://{}", listener.local_addr()?));
        environment.variables.extend(token.clone().map(|token| (format!("DEMO_{name}_TOKEN"), token)));
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            respond(answer, token.as_deref(), &uri, &headers, &body)
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/{*path}", post(handler))).into_future());
    }
    Ok(environment)
}

type Backend = fn(&Uri, &Value) -> Result<Value, StatusCode>;

/// A backend that has a token insists on it, and only the gateway has it.
fn respond(answer: Backend, token: Option<&str>, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Response {
    if token.is_some_and(|token| {
        headers.get(AUTHORIZATION).is_none_or(|given| *given != format!("Bearer {token}"))
    }) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let request = serde_json::from_slice(body).map_err(|_| StatusCode::BAD_REQUEST);
    let reply = request.and_then(|request| answer(uri, &request));
    reply.map(|reply| ([(CONTENT_TYPE, "application/json")], reply.to_string())).into_response()
}

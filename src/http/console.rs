//! Serves the console's files. They are the same for everyone: all that a page shows comes from the admin API.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;

use super::admission::{Arrival, Refused};
use crate::console;
use crate::gateway::Gateway;

/// With no Trusted Types policy allowed, no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes() -> Router<Arc<Gateway>> {
    let mastio_audit = async |head: Parts| {
        Redirect::to(&format!(
            "/console/audit{}",
            head.uri.query().map_or(String::new(), |query| format!("?{query}"))
        ))
    };
    Router::new()
        .route("/console", get(file))
        .route("/console/", get(file))
        .route("/console/{*path}", get(file))
        .route("/proxy/audit", get(mastio_audit))
        .route("/", get(Redirect::to("/console/")))
}

async fn file(State(gateway): State<Arc<Gateway>>, head: Parts) -> Result<Response, Box<Refused>> {
    Arrival::new(&gateway, &head)?;
    let name = head.uri.path().strip_prefix("/console/assets/").unwrap_or(console::PAGE);
    let file = console::file(name).ok_or_else(|| Refused::new(StatusCode::NOT_FOUND, "No such file"))?;
    let headers = [
        (CONTENT_TYPE, file.media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (http::HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &file.tag),
    ];
    Ok(match head.headers.get(IF_NONE_MATCH).is_some_and(|held| *held == file.tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, file.text).into_response(),
    })
}

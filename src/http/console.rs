//! Serves the console's files. They are the same for everyone: all that a page shows comes from the admin API.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;

use super::admission::Arrival;
use super::refused::Refused;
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
    let file =
        console::file(head.uri.path()).ok_or_else(|| Refused::new(StatusCode::NOT_FOUND, "No such file"))?;
    let headers = [
        (CONTENT_TYPE, file.media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (http::HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (CACHE_CONTROL, if file.is_immutable { "max-age=31536000, immutable" } else { "no-cache" }),
    ];
    Ok((headers, file.text).into_response())
}

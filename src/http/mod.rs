//! The HTTP door.

mod admin;
mod admission;
mod auth;
mod body;
mod console;
mod cookies;
mod crowd;
mod dialect;
mod listener;
mod mcp;
mod methods;
mod metrics;
mod notices;
mod origin;
mod refused;
mod response;
mod sign_in;
mod socket;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::{any, get};
use http::StatusCode;

pub use listener::serve;

use crate::gateway::Gateway;

fn router(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/v1/mcp", any(mcp::handle))
        .route("/api/mcp/{key}", any(mcp::handle))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::handle))
        .merge(auth::routes())
        .merge(admin::routes())
        .merge(sign_in::routes())
        .merge(console::routes())
        .with_state(gateway)
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> (StatusCode, &'static str) {
    if gateway.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

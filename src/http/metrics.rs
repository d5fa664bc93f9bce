//! `/metrics`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;

use super::admission::admit;
use super::listener::Connection;
use super::response::{plain_fault, with_wait};
use crate::gateway::Gateway;
use crate::telemetry;

pub async fn handle(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (head, _) = request.into_parts();
    let visit = match admit(gateway, &head).await {
        Ok(visit) => visit,
        Err(refused) => return refused.plain(),
    };
    let text = visit.read_metrics().await.map(|mut readings| {
        if let Some(connection) = head.extensions.get::<Arc<Connection>>() {
            connection.seat.crowd.report(&mut readings);
        }
        visit.gateway.telemetry.scrape(readings)
    });
    match text {
        Ok(Ok(text)) => ([(CONTENT_TYPE, telemetry::CONTENT_TYPE)], text).into_response(),
        Ok(Err(_)) => plain_fault(StatusCode::INTERNAL_SERVER_ERROR, "The metrics cannot be written"),
        Err(refusal) => with_wait(plain_fault(refusal.status, &refusal.message), refusal.retry_after),
    }
}

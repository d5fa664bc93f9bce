//! The admin API's door.

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use http::StatusCode;

use super::admission::{admit, read_body};
use super::response::{plain_fault, plain_json};
use crate::admin::{Input, ROUTES, Route};
use crate::gateway::Gateway;

pub fn routes() -> Router<Arc<Gateway>> {
    ROUTES.iter().fold(Router::new(), |router, route| {
        let method =
            route.method.parse::<http::Method>().ok().and_then(|method| MethodFilter::try_from(method).ok());
        let handler = move |State(gateway), request| handle(gateway, route, request);
        router.route(route.path, on(method.unwrap_or(MethodFilter::GET), handler))
    })
}

async fn handle(
    gateway: Arc<Gateway>,
    route: &'static Route,
    request: Request,
) -> Result<Response, Response> {
    let (mut head, body) = request.into_parts();
    let visit = admit(gateway, &head).await.map_err(|refused| refused.plain())?;
    let body =
        read_body(body, &visit.snapshot.config.settings.http).await.map_err(|refused| refused.plain())?;
    let id = Path::from_request_parts(&mut head, &()).await.ok().map(|Path(id)| id);
    Ok(
        match visit
            .administer(route, Input { id, query: head.uri.query().unwrap_or_default().to_owned(), body })
            .await
        {
            Ok(_) if route.status == StatusCode::NO_CONTENT => StatusCode::NO_CONTENT.into_response(),
            Ok(reply) => plain_json(StatusCode::from_u16(route.status).unwrap_or_default(), &reply),
            Err(fault) => {
                super::response::with_wait(plain_fault(fault.status, &fault.detail), fault.retry_after)
            }
        },
    )
}

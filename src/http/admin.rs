//! The admin API's door.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE};

use super::body::receive;
use super::refused::Refused;
use super::response::{plain_fault, plain_json};
use crate::admin::{Handler, Input, ROUTES, Route};
use crate::gateway::Gateway;
use crate::load;

/// About what is in memory of the rows that one request reads, for as long as it lasts.
const AUDIT_READER_BYTES: usize = 4 << 20;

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
    let (visit, body) = receive(gateway, &head, body).await.map_err(|refused| refused.plain())?;
    if route.path.starts_with("/v1/admin/audit") {
        load::take_bytes(AUDIT_READER_BYTES).map_err(|excess| Box::<Refused>::from(excess).plain())?;
    }
    let id = Path::from_request_parts(&mut head, &()).await.ok().map(|Path(id)| id);
    let input = Input { id, query: head.uri.query().unwrap_or_default().to_owned(), body };
    let reply = match route.handle {
        Handler::Download(handle) => handle(&visit, route, &input).await.map(|download| {
            let attachment = format!("attachment; filename=\"{}\"", download.file_name);
            let headers = [
                (CONTENT_TYPE, download.content_type),
                (CONTENT_DISPOSITION, &attachment),
                (CACHE_CONTROL, "no-store"),
            ];
            (headers, Body::from_stream(download.body)).into_response()
        }),
        _ => visit.administer(route, input).await.map(|reply| {
            match StatusCode::from_u16(route.status).unwrap_or_default() {
                StatusCode::NO_CONTENT => StatusCode::NO_CONTENT.into_response(),
                status => plain_json(status, &reply),
            }
        }),
    };
    reply.map_err(|fault| {
        super::response::with_wait(plain_fault(fault.status, &fault.detail), fault.retry_after)
    })
}

//! MCP over Streamable HTTP.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request as HttpRequest, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, ALLOW};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::admission::{admit, read_body};
use super::dialect::{Dialect, respond_with_status};
use super::notices;
use super::response::{events, json, rejection, with_header};
use crate::catalog::AGGREGATE_ENDPOINT;
use crate::gateway::{Delivery, Event, Gateway, Operation, RefusalKind, Session, Visit};
use crate::json::{Json, Object};
use crate::mcp::{
    self, Answer, Id, Malformed, Message, Request, Revision, SESSION_HEADER, VERSION_HEADER, code, sse,
};
use crate::object;

type Handled = Result<Response, Box<Response>>;

pub async fn handle(State(gateway): State<Arc<Gateway>>, request: HttpRequest) -> Response {
    let (head, body) = request.into_parts();
    route(gateway, head, body).await.unwrap_or_else(|rejection| *rejection)
}

async fn route(gateway: Arc<Gateway>, head: Parts, body: Body) -> Handled {
    let mut visit = admit(gateway, &head)?;
    if head.method == Method::POST {
        let body = read_body(body, &visit.snapshot.config.settings.http).await?;
        // A slow sender must not keep a revoked key or an old policy alive.
        if !visit.is_current() {
            visit = admit(visit.gateway, &head)?;
        }
        return match Message::parse(&body) {
            Ok(message) => post(visit, &head.headers, message).await,
            Err(malformed) => Ok(Box::pin(refuse_unreadable(visit, malformed)).await),
        };
    }
    if has_sessions(&visit) && [Method::GET, Method::DELETE].contains(&head.method) {
        let session = session_of(&visit, &head.headers, None)?;
        if head.method == Method::GET {
            return Ok(notices::open(Visit { session: Some(Arc::clone(&session)), ..visit }, session));
        }
        visit.end_session(&session).await.map_err(|refusal| respond_with_status(None, &refusal))?;
        return Ok(StatusCode::OK.into_response());
    }
    let allowed = if has_sessions(&visit) { "POST, GET, DELETE" } else { "POST" };
    let response = rejection(StatusCode::METHOD_NOT_ALLOWED, None, &format!("This endpoint takes {allowed}"));
    Ok(with_header(response, ALLOW, HeaderValue::from_static(allowed)))
}

async fn post(mut visit: Visit, headers: &HeaderMap, message: Message) -> Handled {
    let request = if let Message::Request(request) = message { Some(request) } else { None };
    if let Some(request) = request.as_ref().filter(|request| request.method == "initialize") {
        return Ok(Box::pin(initialize(&visit, request)).await);
    }
    let id = request.as_ref().map(|request| &request.id);
    if headers
        .get(VERSION_HEADER)
        .is_some_and(|version| version.to_str().ok().and_then(Revision::parse).is_none())
    {
        return Err(rejection(StatusCode::BAD_REQUEST, id, "Unsupported MCP-Protocol-Version").into());
    }
    if has_sessions(&visit) {
        visit.session = Some(session_of(&visit, headers, id)?);
    }
    let Some(Request { id, method, params }) = request else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let answer = match method.as_str() {
        "tools/call" => return Ok(call_tool(visit, headers, id, params).await),
        "tools/list" if params.get("cursor").is_some_and(|cursor| *cursor != Json::Null) => {
            Answer::error(code::INVALID_PARAMS, "Invalid cursor")
        }
        "tools/list" => visit.list_tools(),
        "ping" => Answer::result(&object! {}),
        _ => Answer::method_not_found(&method),
    };
    Ok(json(StatusCode::OK, Some(&id), &answer))
}

async fn initialize(visit: &Visit, request: &Request) -> Response {
    let asked = request.params.get("protocolVersion").and_then(Json::as_str).and_then(Revision::parse);
    let revision = asked.unwrap_or(Revision::NEWEST_HANDSHAKE);
    let session = match visit.open_session(revision).await {
        Ok(session) => session,
        Err(refusal) => return respond_with_status(Some(&request.id), &refusal),
    };
    let mut server = mcp::implementation().into_object().unwrap_or_default();
    visit.endpoint.title.iter().for_each(|title| server.insert("title", title.as_str()));
    let mut result = Object::default()
        .with("protocolVersion", revision.as_str())
        .with("capabilities", object! {"tools": object! {"listChanged": session.is_some()}})
        .with("serverInfo", server);
    visit.endpoint.description.iter().for_each(|text| result.insert("instructions", text.as_str()));
    let mut response = json(StatusCode::OK, Some(&request.id), &Answer::result(&result.into()));
    response
        .headers_mut()
        .extend(session.and_then(|session| Some((SESSION_HEADER, session.id.parse().ok()?))));
    response
}

/// Answers in plain JSON, unless something has to reach the caller before the result.
async fn call_tool(visit: Visit, headers: &HeaderMap, id: Id, params: Object) -> Response {
    let dialect = if has_sessions(&visit) { Dialect::Standard } else { Dialect::Mastio };
    let progress_token = params.get("_meta").and_then(|meta| meta.get("progressToken")).cloned();
    let accepts_stream =
        |accept: &HeaderValue| accept.to_str().is_ok_and(|accept| accept.contains(sse::CONTENT_TYPE));
    let streams = progress_token.is_some() && headers.get_all(ACCEPT).iter().any(accepts_stream);
    let mut exchange =
        match visit.perform(Operation::call_tool(params), Delivery { streams, progress_token }).await {
            Ok(exchange) => exchange,
            Err(refusal) => return dialect.respond(Some(&id), &refusal),
        };
    match exchange.next().await {
        Some(Event::Done(Ok(answer))) => json(StatusCode::OK, Some(&id), &answer),
        Some(Event::Done(Err(refusal))) => dialect.respond(Some(&id), &refusal),
        first => events(stream::iter(first).chain(exchange).map(move |event| match event {
            Event::Interim(message) => message,
            Event::Done(done) => done.unwrap_or_else(|refusal| dialect.write(&refusal).1).response(Some(&id)),
        })),
    }
}

async fn refuse_unreadable(visit: Visit, malformed: Malformed) -> Response {
    let Malformed { id, code, message } = malformed;
    let status = if code == code::INVALID_PARAMS { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    match visit.perform(Operation::Unreadable, Delivery::default()).await {
        Err(refusal) if matches!(refusal.kind, RefusalKind::Unavailable | RefusalKind::AuditUnavailable) => {
            respond_with_status(id.as_ref(), &refusal)
        }
        _ => json(status, id.as_ref(), &Answer::error(code, &message)),
    }
}

/// 404 is what makes a client start a new session, so it is the answer to any id that could have been one.
fn session_of(visit: &Visit, headers: &HeaderMap, id: Option<&Id>) -> Result<Arc<Session>, Box<Response>> {
    let not_found = |status| rejection(status, id, "Session not found");
    let session = headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok()).filter(|id| Session::is_id(id));
    Ok(visit
        .find_session(session.ok_or_else(|| not_found(StatusCode::BAD_REQUEST))?)
        .ok_or_else(|| not_found(StatusCode::NOT_FOUND))?)
}

fn has_sessions(visit: &Visit) -> bool {
    visit.endpoint.key != AGGREGATE_ENDPOINT
}

//! MCP over Streamable HTTP: tells the revisions apart, and finds each message's session.

use std::sync::Arc;

use axum::body::Body as HttpBody;
use axum::extract::{Request as HttpRequest, State};
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use http::header::{ACCEPT, ALLOW, SET_COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::body::receive;
use super::dialect::as_status;
use super::methods::{self, Reply, UNRATED_BYTES};
use super::notices;
use super::response::{Whole, events, json, rejection, with_header};
use super::sign_in::renewed_cookie;
use crate::catalog::AGGREGATE_ENDPOINT;
use crate::gateway::{self, Delivery, Gateway, Operation, Refusal, RefusalKind, Session, Visit};
use crate::json::Json;
use crate::load::{self, Excess};
use crate::mcp::{Answer, Body, Id, Inputs, Malformed, Message, Peer, Request, Revision};
use crate::mcp::{SESSION_HEADER, VERSION_HEADER, code, modern, sse};

type Handled = Result<Response, Box<Response>>;

pub async fn handle(State(gateway): State<Arc<Gateway>>, request: HttpRequest) -> Response {
    let (head, body) = request.into_parts();
    route(gateway, head, body).await.unwrap_or_else(|rejection| *rejection)
}

async fn route(gateway: Arc<Gateway>, head: Parts, body: HttpBody) -> Handled {
    let (visit, body) = receive(gateway, &head, body).await?;
    if head.method != Method::POST {
        return Box::pin(get_or_delete(visit, &head)).await;
    }
    let cookie = renewed_cookie(&visit);
    let parsed = Body::parse(&body);
    drop(body);
    let mut response = match parsed {
        Ok(Body::One(message)) => post(visit, &head.headers, message).await,
        Ok(Body::Batch(messages)) => Box::pin(post_batch(visit, &head.headers, messages)).await,
        Err(malformed) => {
            Ok(Box::pin(refuse_unreadable(visit, &malformed)).await.respond(malformed.id.as_ref()))
        }
    }?;
    if let Some(cookie) = cookie {
        response.headers_mut().insert(SET_COOKIE, cookie);
    }
    Ok(response)
}

async fn post(mut visit: Visit, headers: &HeaderMap, message: Message) -> Handled {
    let Message::Request(request) = message else {
        load::pace(UNRATED_BYTES)?;
        if !modern::is_framed_as_modern(headers, None) {
            take_in(&join_session(visit, headers, None)?, message);
        }
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let id = request.id.clone();
    if modern::is_framed_as_modern(headers, Some(&request.params)) {
        visit.peer = modern::peer_of(&request, headers)
            .map_err(|error| json(StatusCode::BAD_REQUEST, error.response(Some(&id))))?;
    } else if request.method == "initialize" {
        return Ok(Box::pin(initialize(visit, &request, accepts_streams(headers))).await);
    } else {
        visit = join_session(visit, headers, Some(&id))?;
    }
    Ok(match methods::answer(visit, request, headers, accepts_streams(headers)).await {
        Reply::Whole(whole) => whole.respond(Some(&id)),
        Reply::Stream(messages) => events(messages),
    })
}

/// Each message is decided and recorded alone, and the responses come back together.
async fn post_batch(visit: Visit, headers: &HeaderMap, messages: Vec<Result<Message, Malformed>>) -> Handled {
    let is_modern = modern::is_framed_as_modern(headers, None);
    let visit = if is_modern { visit } else { join_session(visit, headers, None)? };
    if is_modern || visit.peer.revision != Revision::V2025_03_26 {
        return Ok(refuse_unreadable(visit, &Malformed::batch()).await.respond(None));
    }
    load::take_requests(messages.len().saturating_sub(1))?;
    load::pace(messages.len() * UNRATED_BYTES)?;
    let responses = messages.into_iter().map(async |message| match message {
        Ok(Message::Request(request)) => {
            let id = request.id.clone();
            match methods::answer(visit.clone(), request, headers, false).await {
                Reply::Whole(whole) => Some(whole.answer.response(Some(&id))),
                Reply::Stream(_) => None,
            }
        }
        Ok(other) => {
            take_in(&visit, other);
            None
        }
        Err(malformed) => {
            Some(refuse_unreadable(visit.clone(), &malformed).await.answer.response(malformed.id.as_ref()))
        }
    });
    let responses: Vec<_> = join_all(Vec::from_iter(responses)).await.into_iter().flatten().collect();
    if responses.is_empty() {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    let mut text = Vec::with_capacity(responses.iter().map(|response| response.len() + 1).sum::<usize>() + 1);
    for response in responses {
        text.push(if text.is_empty() { b'[' } else { b',' });
        text.extend_from_slice(&response);
    }
    text.push(b']');
    Ok(json(StatusCode::OK, text.into()))
}

async fn get_or_delete(visit: Visit, head: &Parts) -> Handled {
    let is_older = !modern::is_framed_as_modern(&head.headers, None);
    let visit = if is_older { join_session(visit, &head.headers, None)? } else { visit };
    match (&head.method, visit.session.clone()) {
        (&Method::GET, Some(session)) => Ok(notices::for_session(visit, session).await?),
        (&Method::DELETE, Some(session)) => {
            visit.end_session(&session).await.map_err(|refusal| as_status(&refusal).respond(None))?;
            Ok(StatusCode::OK.into_response())
        }
        _ => {
            let response = rejection(
                StatusCode::METHOD_NOT_ALLOWED,
                None,
                "Use POST. A session also takes GET and DELETE",
            );
            Ok(with_header(response, ALLOW, HeaderValue::from_static("POST")))
        }
    }
}

/// `/v1/mcp` needs no session. A client that takes streams gets one if it may, since notifications and
/// requests for input depend on it.
async fn initialize(mut visit: Visit, request: &Request, streams: bool) -> Response {
    let asked = request.params.get("protocolVersion").and_then(Json::as_str).and_then(Revision::parse);
    let revision = asked.filter(|revision| !revision.is_modern()).unwrap_or(Revision::NEWEST_HANDSHAKE);
    visit.peer = Peer {
        inputs: request.params.get("capabilities").map(Inputs::of).unwrap_or_default(),
        ..Peer::plain(revision)
    };
    let opened =
        if needs_session(&visit) || streams { visit.open_session().await.map(Some) } else { Ok(None) };
    let session = match opened {
        Err(refusal) if needs_session(&visit) || stops_everything(&refusal) => {
            return as_status(&refusal).respond(Some(&request.id));
        }
        opened => opened.ok().flatten(),
    };
    let result = methods::introduction(&visit, session.is_some());
    let result =
        result.with("protocolVersion", revision.as_str()).with("serverInfo", methods::server_info(&visit));
    let mut response = Whole::ok(Answer::result(&result.into())).respond(Some(&request.id));
    response
        .headers_mut()
        .extend(session.and_then(|session| Some((SESSION_HEADER, session.id.parse().ok()?))));
    response
}

/// A cancellation or an answer means something only in a session. Nothing else that has no response is acted on.
fn take_in(visit: &Visit, message: Message) -> Option<()> {
    let (session, live) = visit.session.as_ref().map(|session| (session.id.clone(), &session.live))?;
    match message {
        Message::Notification { method, mut params } if method == "notifications/cancelled" => {
            let id = Id::new(params.remove("requestId")?)?;
            if !live.cancel_call(&id) {
                visit
                    .gateway
                    .tell_others(|| gateway::Message::Cancel { session, id: id.as_json().to_string() });
            }
        }
        Message::Response { id, body } => {
            let (is_error, body) = body
                .get("result")
                .map(|result| (false, result))
                .or(body.get("error").map(|error| (true, error)))?;
            if !live.answer_question(
                &id,
                if is_error { Answer::Error } else { Answer::Result }(body.to_vec().into()),
            ) {
                let (id, body) = (id.as_json().to_string(), body.to_string());
                visit.gateway.tell_others(|| gateway::Message::Answer { session, id, is_error, body });
            }
        }
        Message::Notification { .. } | Message::Request(_) => {}
    }
    None
}

async fn refuse_unreadable(visit: Visit, malformed: &Malformed) -> Whole {
    let status =
        if malformed.code == code::INVALID_PARAMS { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    match visit.perform(Operation::Unreadable, Delivery::default()).await {
        Err(refusal) if stops_everything(&refusal) => as_status(&refusal),
        _ => Whole { status, ..Whole::ok(Answer::error(malformed.code, &malformed.message)) },
    }
}

/// 404 is what makes a client start a new session, so it is the answer to any id that could have been one.
fn join_session(mut visit: Visit, headers: &HeaderMap, id: Option<&Id>) -> Result<Visit, Box<Response>> {
    if let Some(version) = headers.get(VERSION_HEADER) {
        let unsupported = || rejection(StatusCode::BAD_REQUEST, id, "Unsupported MCP-Protocol-Version");
        visit.peer.revision = version.to_str().ok().and_then(Revision::parse).ok_or_else(unsupported)?;
    }
    let given = headers.get(SESSION_HEADER);
    if given.is_some() || needs_session(&visit) {
        let not_found = |status| rejection(status, id, "Session not found");
        let session = given.and_then(|id| id.to_str().ok()).filter(|id| Session::is_id(id));
        let session = visit.find_session(session.ok_or_else(|| not_found(StatusCode::BAD_REQUEST))?);
        let session = session.ok_or_else(|| not_found(StatusCode::NOT_FOUND))?;
        (visit.peer, visit.session) = (session.peer(), Some(session));
    }
    Ok(visit)
}

impl From<Excess> for Box<Response> {
    fn from(excess: Excess) -> Box<Response> {
        Box::new(Whole::from(excess).respond(None))
    }
}

/// Over a rate, or with no audit.
fn stops_everything(refusal: &Refusal) -> bool {
    (refusal.retry_after.is_some() && refusal.kind == RefusalKind::Unavailable)
        || refusal.kind == RefusalKind::AuditUnavailable
}

fn needs_session(visit: &Visit) -> bool {
    visit.endpoint.key != AGGREGATE_ENDPOINT
}

fn accepts_streams(headers: &HeaderMap) -> bool {
    headers
        .get_all(ACCEPT)
        .iter()
        .any(|accept| accept.to_str().is_ok_and(|accept| accept.contains(sse::CONTENT_TYPE)))
}

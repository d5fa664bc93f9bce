//! HTTP responses that carry JSON-RPC.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, StatusCode};

use super::socket::Parts;
use crate::load::Excess;
use crate::mcp::{Answer, Id, code, sse};

pub const WAIT_FOR_ROOM: Duration = Duration::from_millis(500);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);
/// A shorter text may be a slice of a read buffer, all of which a slow reader would keep alive.
const WORTH_NO_COPY: usize = 64 << 10;

/// An answer that goes out in one piece.
pub struct Whole {
    pub status: StatusCode,
    pub answer: Answer,
    pub retry_after: Option<Duration>,
}

impl Whole {
    pub fn ok(answer: Answer) -> Whole {
        Whole { status: StatusCode::OK, answer, retry_after: None }
    }

    pub fn respond(&self, id: Option<&Id>) -> Response {
        let body = match self.answer.text().len() {
            ..WORTH_NO_COPY => self.answer.response(id).into(),
            _ => Body::new(Parts(self.answer.response_in_parts(id).into_iter())),
        };
        with_wait(json_body(self.status, body), self.retry_after)
    }
}

impl From<Excess> for Whole {
    fn from(excess: Excess) -> Whole {
        let answer = Answer::error(excess.status().as_u16().into(), &format!("Try again later: {excess}"));
        Whole { status: excess.status(), answer, retry_after: Some(WAIT_FOR_ROOM) }
    }
}

pub fn json(status: StatusCode, body: Bytes) -> Response {
    json_body(status, body.into())
}

fn json_body(status: StatusCode, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    with_header(response, CONTENT_TYPE, HeaderValue::from_static("application/json"))
}

/// For the routes that are not MCP's. Their replies may hold a key, so none is to be cached.
pub fn plain_json(status: StatusCode, body: &impl ToString) -> Response {
    with_header(json(status, body.to_string().into()), CACHE_CONTROL, HeaderValue::from_static("no-store"))
}

pub fn plain_fault(status: StatusCode, detail: &str) -> Response {
    plain_json(status, &serde_json::json!({"detail": detail}))
}

pub fn with_wait(mut response: Response, wait: Option<Duration>) -> Response {
    response.headers_mut().extend(wait.map(|wait| (RETRY_AFTER, (wait.as_secs() + 1).into())));
    response
}

/// A refusal by the transport, before any message is acted on.
pub fn rejection(status: StatusCode, id: Option<&Id>, message: &str) -> Response {
    json(status, Answer::error(code::INVALID_REQUEST, message).response(id))
}

/// Sends each message as soon as it is there.
pub fn events(messages: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let frames = stream::unfold(Box::pin(messages), |mut messages| async move {
        let frame = match tokio::time::timeout(KEEP_ALIVE_EVERY, messages.next()).await {
            Ok(message) => sse::frame(&message?),
            Err(_) => sse::KEEP_ALIVE,
        };
        Some((Ok::<_, Infallible>(frame), messages))
    });
    let response = Response::new(Body::from_stream(frames));
    let response = with_header(response, CONTENT_TYPE, HeaderValue::from_static(sse::CONTENT_TYPE));
    let response = with_header(response, CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Without this, nginx holds events back.
    with_header(response, HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"))
}

pub fn with_header(mut response: Response, name: HeaderName, value: HeaderValue) -> Response {
    response.headers_mut().insert(name, value);
    response
}

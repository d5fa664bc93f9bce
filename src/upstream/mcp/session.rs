//! One session with a server over Streamable HTTP.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::sync::Notify;

use super::Call;
use crate::config::UpstreamSettings;
use crate::json::Json;
use crate::mcp::{self, Answer, Id, Revision, SESSION_HEADER, ServerMessage, VERSION_HEADER, code, sse};
use crate::object;
use crate::upstream::client::{limited, read_body};
use crate::upstream::destination::Destination;
use crate::upstream::{Client, Failure};

/// What all sessions with one server have in common.
pub struct Wire {
    pub destination: Destination,
    pub changed: Arc<Notify>,
    client: Client,
    limits: UpstreamSettings,
    next_id: AtomicU64,
}

pub struct Session {
    wire: Arc<Wire>,
    headers: HeaderMap,
}

pub enum Attempt {
    Answered(Answer),
    SessionLost(StatusCode),
}

impl Wire {
    pub fn new(
        destination: Destination,
        client: Client,
        limits: UpstreamSettings,
        changed: Arc<Notify>,
    ) -> Wire {
        Wire { destination, changed, client, limits, next_id: AtomicU64::new(1) }
    }
}

impl Session {
    pub async fn open(wire: Arc<Wire>) -> Result<Session, Failure> {
        let mut headers = wire.destination.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let mut session = Session { wire, headers };
        let params = object! {
            "protocolVersion": Revision::NEWEST_HANDSHAKE.as_str(),
            "capabilities": object! {},
            "clientInfo": mcp::implementation(),
        };
        let id = session.next_id();
        let response = session.post(mcp::request(&id, "initialize", &params.to_vec())).await?;
        session.headers.extend(response.headers().get(SESSION_HEADER).map(|id| (SESSION_HEADER, id.clone())));
        let result = match session.answer(response, &id, None).await? {
            Answer::Result(result) => Json::parse(&result).unwrap_or_default(),
            // A server that was written for Mastio has never needed a handshake.
            error if error.error_code() == Some(code::METHOD_NOT_FOUND) => return Ok(session),
            Answer::Error(_) => return Err(Failure::Malformed("it refused `initialize`")),
        };
        let revision = result.get("protocolVersion").and_then(Json::as_str).and_then(Revision::parse);
        let revision =
            revision.ok_or(Failure::Malformed("it speaks no revision of MCP that the gateway does"))?;
        session.headers.insert(VERSION_HEADER, HeaderValue::from_static(revision.as_str()));
        session.post(mcp::notification("notifications/initialized", b"{}")).await?;
        Ok(session)
    }

    pub async fn request(&self, call: &Call<'_>) -> Result<Attempt, Failure> {
        let id = self.next_id();
        let mut params = [b"{", call.params].concat();
        if call.progress_token.is_some() {
            params.extend_from_slice(format!(r#","_meta":{{"progressToken":{}}}"#, id.as_json()).as_bytes());
        }
        params.push(b'}');
        let response = self.post(mcp::request(&id, call.method, &params)).await?;
        let status = response.status();
        if self.headers.contains_key(SESSION_HEADER) && Box::pin(self.is_lost(status)).await? {
            return Ok(Attempt::SessionLost(status));
        }
        self.answer(response, &id, Some(call)).await.map(Attempt::Answered)
    }

    /// Some servers answer a lost session with 400. A ping tells that from a 400 about the call.
    async fn is_lost(&self, status: StatusCode) -> Result<bool, Failure> {
        Ok(match status {
            StatusCode::BAD_REQUEST => {
                self.post(mcp::request(&self.next_id(), "ping", b"{}")).await?.status() == status
            }
            _ => status == StatusCode::NOT_FOUND,
        })
    }

    async fn answer(
        &self,
        response: Response<Incoming>,
        id: &Id,
        call: Option<&Call<'_>>,
    ) -> Result<Answer, Failure> {
        let (head, body) = response.into_parts();
        let limit = self.wire.limits.max_reply_bytes;
        if !head.status.is_success() {
            return Err(Failure::Status(head.status));
        }
        if head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(sse::CONTENT_TYPE.as_bytes()))
        {
            return Box::pin(self.answer_from_stream(body, id, call)).await;
        }
        match ServerMessage::parse(&read_body(body, limit).await?) {
            Some(ServerMessage::Response { id: answered, answer })
                if answered.as_ref().is_none_or(|to| to == id) =>
            {
                Ok(answer)
            }
            _ => Err(Failure::Malformed("it is not the JSON-RPC response to this request")),
        }
    }

    async fn answer_from_stream(
        &self,
        body: Incoming,
        id: &Id,
        call: Option<&Call<'_>>,
    ) -> Result<Answer, Failure> {
        let limit = self.wire.limits.max_reply_bytes;
        let mut events = sse_stream::SseStream::new(limited(body, limit));
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| match error {
                sse_stream::Error::Body(cause) => {
                    cause.downcast().map_or(Failure::Malformed("bad event stream"), |failure| *failure)
                }
                _ => Failure::Malformed("bad event stream"),
            })?;
            match event.data.map(Bytes::from).as_ref().and_then(ServerMessage::parse) {
                Some(ServerMessage::Response { id: Some(answered), answer }) if answered == *id => {
                    // Only a stream that is read to its end gives its connection back to the pool.
                    let rest = events.take_while(|event| std::future::ready(event.is_ok())).count();
                    tokio::spawn(tokio::time::timeout(std::time::Duration::from_secs(1), rest));
                    return Ok(answer);
                }
                Some(ServerMessage::Request { id, method, .. }) => {
                    let answer = if method == "ping" {
                        Answer::result(&object! {})
                    } else {
                        Answer::method_not_found(&method)
                    };
                    self.post(answer.response(Some(&id))).await?;
                }
                Some(ServerMessage::Notification { method, params }) => {
                    self.notice(&method, params, call).await
                }
                _ => {}
            }
        }
        Err(Failure::Broken("the stream ended before the answer".into()))
    }

    async fn notice(&self, method: &str, params: Bytes, call: Option<&Call<'_>>) {
        if method == "notifications/tools/list_changed" {
            self.wire.changed.notify_one();
        }
        let Some(Call { interim: Some(interim), progress_token: Some(token), .. }) = call else { return };
        let params = Json::parse(&self.wire.destination.mask.json(params)).ok().and_then(Json::into_object);
        if let Some(params) = params.filter(|_| method == "notifications/progress") {
            let params = Json::from(params.with("progressToken", (*token).clone()));
            drop(interim.send(mcp::notification(method, &params.to_vec())).await);
        }
    }

    fn next_id(&self) -> Id {
        self.wire.next_id.fetch_add(1, Ordering::Relaxed).into()
    }

    async fn post(&self, message: Bytes) -> Result<Response<Incoming>, Failure> {
        self.wire.client.send(self.http_request(Method::POST, message)).await
    }

    fn http_request(&self, method: Method, body: Bytes) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = self.wire.destination.uri.clone();
        *request.headers_mut() = self.headers.clone();
        request
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (true, Ok(runtime)) =
            (self.headers.contains_key(SESSION_HEADER), tokio::runtime::Handle::try_current())
        {
            let (wire, goodbye) = (Arc::clone(&self.wire), self.http_request(Method::DELETE, Bytes::new()));
            runtime.spawn(async move {
                tokio::time::timeout(wire.limits.timeout, wire.client.send(goodbye)).await
            });
        }
    }
}

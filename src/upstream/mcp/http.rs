//! The client side of Streamable HTTP.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;

use super::courier::Courier;
use super::link::{Attempt, Wire, message};
use super::router::Router;
use super::{Call, Common};
use crate::mcp::{Answer, Revision, SESSION_HEADER, VERSION_HEADER, code, mirror};
use crate::upstream::client::read_body;
use crate::upstream::connections::ReplyBody;
use crate::upstream::events::{Events, is_event_stream};
use crate::upstream::{Behalf, Failure};

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);

/// A request that the server sends before the GET stream is open would be lost, but some servers
/// answer the GET only with their first event.
const LISTEN_WAIT: Duration = Duration::from_millis(250);

pub struct HttpWire {
    courier: Arc<Courier>,
    /// The handshake adds the session's id and the revision.
    headers: ArcSwap<HeaderMap>,
}

impl HttpWire {
    pub fn new(courier: &Arc<Courier>) -> HttpWire {
        let mut headers = courier.destination.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        HttpWire { courier: Arc::clone(courier), headers: ArcSwap::from_pointee(headers) }
    }

    pub fn set_revision(&self, revision: Revision) {
        self.set(VERSION_HEADER, HeaderValue::from_static(revision.as_str()));
    }

    pub async fn request(
        &self,
        router: &Arc<Router>,
        id: u64,
        message: Bytes,
        call: &Call,
        is_modern: bool,
    ) -> Result<Attempt, Failure> {
        let response = self.courier.send(self.post(message, call, is_modern), &call.behalf).await?;
        if !response.status().is_success() {
            // Before a link is settled, a refusal needs no explaining: the next way is tried.
            return match ["server/discover", "initialize"].contains(&call.method) {
                true => Err(Failure::Status(response.status())),
                false => Box::pin(self.refused(router, id, response, is_modern)).await,
            };
        }
        if let Some(session) = response.headers().get(SESSION_HEADER).filter(|_| call.method == "initialize")
        {
            // A clone would keep the connection's whole read buffer for as long as the session.
            let copy = HeaderValue::from_bytes(session.as_bytes());
            self.set(SESSION_HEADER, copy.map_err(|_| Failure::Malformed("its session id is not valid"))?);
        }
        if is_event_stream(&response) {
            return Box::pin(self.read_stream(router, id, response, is_modern)).await.map(Attempt::Answered);
        }
        let body = read_body(response.into_body(), router.common.limits.max_reply_bytes).await?;
        let answer = router.receive(body, Some(id)).await;
        answer
            .map(Attempt::Answered)
            .ok_or(Failure::Malformed("it is not the JSON-RPC response to this request"))
    }

    /// Sends a message that has no answer.
    pub async fn notify(&self, message: Bytes) -> Result<(), Failure> {
        self.courier.send(self.build(Method::POST, message), &Behalf::Gateway).await.map(drop)
    }

    pub fn say_goodbye(&self, common: &Common) {
        if let (true, Ok(runtime)) = (self.has_session(), tokio::runtime::Handle::try_current()) {
            let (courier, goodbye) = (Arc::clone(&self.courier), self.build(Method::DELETE, Bytes::new()));
            common.partings.spawn_on(
                async move {
                    tokio::time::timeout(GOODBYE_TIMEOUT, courier.send(goodbye, &Behalf::Gateway)).await
                },
                &runtime,
            );
        }
    }

    /// Tells an answer that came with an error status from a lost session and from a plain failure.
    async fn refused(
        &self,
        router: &Arc<Router>,
        id: u64,
        response: Response<ReplyBody>,
        is_modern: bool,
    ) -> Result<Attempt, Failure> {
        let (status, common) = (response.status(), &router.common);
        let failure = Failure::Status(status);
        if is_modern && matches!(status.as_u16(), 400 | 404 | 405 | 500) {
            let answer = router
                .receive(read_body(response.into_body(), common.limits.max_reply_bytes).await?, Some(id))
                .await;
            return match (answer.as_ref().and_then(Answer::error_code), answer, status.as_u16()) {
                (Some(code::HEADER_MISMATCH), ..) => {
                    common.changed.notify_one();
                    Err(failure)
                }
                (
                    Some(code::INVALID_PARAMS | code::METHOD_NOT_FOUND | code::MISSING_CLIENT_CAPABILITY),
                    Some(error),
                    _,
                )
                | (Some(_), Some(error), 500) => Ok(Attempt::Answered(error)),
                (_, _, 500) => Err(failure),
                // The server may have stopped being modern. If a probe still works, the fault is this call's.
                _ if self.refuses_all(status, true).await? => Ok(Attempt::NotRun(failure)),
                _ => Err(failure),
            };
        }
        // Some servers answer a lost session with 400. A ping tells that from a 400 about the call.
        let is_lost = match status {
            StatusCode::NOT_FOUND => self.has_session(),
            StatusCode::BAD_REQUEST if self.has_session() => self.refuses_all(status, false).await?,
            _ => false,
        };
        if is_lost { Ok(Attempt::NotRun(failure)) } else { Err(failure) }
    }

    /// Whether the server turns down even a harmless request in the same way.
    async fn refuses_all(&self, status: StatusCode, is_modern: bool) -> Result<bool, Failure> {
        let harmless = Call::harmless(is_modern);
        let request = self.post(message(0, &harmless, is_modern), &harmless, is_modern);
        Ok(self.courier.send(request, &Behalf::Gateway).await?.status() == status)
    }

    async fn read_stream(
        &self,
        router: &Arc<Router>,
        id: u64,
        response: Response<ReplyBody>,
        is_modern: bool,
    ) -> Result<Answer, Failure> {
        let mut events = Events::new(response.into_body(), router.common.limits.max_reply_bytes);
        loop {
            let end = match events.next().await {
                Some(Ok(event)) => match router.receive(event.data, Some(id)).await {
                    Some(answer) => {
                        events.finish_later();
                        return Ok(answer);
                    }
                    None => continue,
                },
                Some(Err(failure)) => failure,
                None => Failure::Broken("the stream ended before the answer".into()),
            };
            // An older server may hang up after an event with an id, and go on when it is asked by GET.
            if is_modern || events.last_id.is_none() || !matches!(end, Failure::Broken(_)) {
                return Err(end);
            }
            tokio::time::sleep(events.retry).await;
            events.continue_with(self.get(&events.last_id).await.map_err(|_| end)?);
        }
    }

    async fn get(&self, last_id: &Option<HeaderValue>) -> Result<ReplyBody, Failure> {
        let mut request = self.build(Method::GET, Bytes::new());
        request.headers_mut().extend(last_id.clone().map(|id| (LAST_EVENT_ID, id)));
        let response = self.courier.send(request, &Behalf::Gateway).await?;
        if response.status().is_success() && is_event_stream(&response) {
            Ok(response.into_body())
        } else {
            Err(Failure::Status(response.status()))
        }
    }

    fn has_session(&self) -> bool {
        self.headers.load().contains_key(SESSION_HEADER)
    }

    fn set(&self, name: HeaderName, value: HeaderValue) {
        let mut headers = HeaderMap::clone(&self.headers.load());
        headers.insert(name, value);
        self.headers.store(Arc::new(headers));
    }

    fn post(&self, message: Bytes, call: &Call, is_modern: bool) -> Request<Full<Bytes>> {
        let mut request = self.build(Method::POST, message);
        if let Some(trace) = &call.trace {
            trace.add_to_headers(request.headers_mut());
        }
        if is_modern {
            let headers = request.headers_mut();
            headers.insert(VERSION_HEADER, HeaderValue::from_static(Revision::MODERN.as_str()));
            headers.insert(mirror::METHOD_HEADER, HeaderValue::from_static(call.method));
            headers.extend(
                call.name.as_deref().and_then(mirror::encode).map(|name| (mirror::NAME_HEADER, name)),
            );
            headers.extend(call.mirrored.iter().cloned());
        }
        request
    }

    fn build(&self, method: Method, body: Bytes) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (method, self.courier.destination.uri.clone());
        *request.headers_mut() = HeaderMap::clone(&self.headers.load());
        request
    }
}

/// Keeps an older server's GET stream open for as long as the link is, if the server has one.
pub async fn listen(router: &Arc<Router>) {
    let (opened, is_open) = tokio::sync::oneshot::channel::<()>();
    let router = Arc::clone(router);
    tokio::spawn(router.closed.clone().run_until_cancelled_owned(async move {
        let Wire::Http(wire) = &router.wire else { return None::<()> };
        // Without a session, a caller's stream could carry nothing that the gateway's own does not.
        (wire.has_session() || router.owner.is_none()).then_some(())?;
        let mut events = Events::new(wire.get(&None).await.ok()?, router.common.limits.max_reply_bytes);
        drop(opened);
        loop {
            while let Some(Ok(event)) = events.next().await {
                router.receive(event.data, None).await;
            }
            tokio::time::sleep(events.retry).await;
            match wire.get(&events.last_id).await {
                Ok(body) => events.continue_with(body),
                // It had a stream before, so it has forgotten the session.
                Err(failure @ Failure::Status(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)) => {
                    router.close(failure)
                }
                Err(_) => events.retry = (events.retry * 2).min(Duration::from_secs(5)),
            }
        }
    }));
    drop(tokio::time::timeout(LISTEN_WAIT, is_open).await);
}

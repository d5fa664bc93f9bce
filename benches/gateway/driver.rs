//! Sends a fixed number of calls over keep-alive connections, and checks every reply.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::credentials;

#[derive(Clone)]
pub struct Call {
    path: &'static str,
    pub headers: HeaderMap,
    body: Bytes,
    /// The token for which each request needs a new DPoP proof.
    bound_token: Option<String>,
    /// The place in the body where each request has a new number.
    counter: Option<Range<usize>>,
}

#[derive(Clone)]
pub struct Load {
    pub calls: Arc<[Call]>,
    pub uses_tls: bool,
    pub expected: &'static str,
    pub least_reply_bytes: usize,
}

impl Call {
    pub fn new(path: &'static str, key: &str, body: String) -> Call {
        let mut headers = HeaderMap::new();
        headers.insert("host", HeaderValue::from_static("localhost"));
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        headers.insert("accept", HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert("api-key", key.parse().expect("a header value"));
        Call { path, headers, body: body.into(), bound_token: None, counter: None }
    }

    pub fn use_token(&mut self, token: String, is_bound: bool) {
        let scheme = if is_bound { "DPoP" } else { "Bearer" };
        self.headers.remove("api-key");
        self.headers.insert("authorization", format!("{scheme} {token}").parse().expect("a header value"));
        self.bound_token = is_bound.then_some(token);
    }

    pub fn count_up_in_place_of(&mut self, number: u64) {
        let digits = number.to_string();
        let start = memchr::memmem::find(&self.body, digits.as_bytes()).expect("the number");
        self.counter = Some(start..start + digits.len());
    }

    fn next_body(&self) -> Bytes {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let Some(place) = self.counter.clone() else { return self.body.clone() };
        let mut body = self.body.to_vec();
        body.splice(place, COUNT.fetch_add(1, Ordering::Relaxed).to_string().into_bytes());
        body.into()
    }

    /// On a connection of its own.
    pub async fn once(&self, address: SocketAddr) -> Response<Bytes> {
        self.send(&mut connect(address, false).await).await
    }

    async fn send(&self, connection: &mut SendRequest<Full<Bytes>>) -> Response<Bytes> {
        let method = if self.body.is_empty() { "GET" } else { "POST" };
        let mut request = Request::builder()
            .method(method)
            .uri(self.path)
            .body(Full::new(self.next_body()))
            .expect("a request");
        *request.headers_mut() = self.headers.clone();
        if let Some(token) = &self.bound_token {
            request
                .headers_mut()
                .insert("dpop", credentials::proof(token, self.path).parse().expect("a header value"));
        }
        connection.ready().await.expect("an open connection");
        let (head, body) = connection.send_request(request).await.expect("a response").into_parts();
        Response::from_parts(head, body.collect().await.expect("a whole body").to_bytes())
    }
}

pub async fn run(address: SocketAddr, load: &Load, connections: usize, calls: usize) {
    let next = Arc::new(AtomicUsize::new(0));
    let mut senders = tokio::task::JoinSet::new();
    for _ in 0..connections {
        let (load, next) = (load.clone(), Arc::clone(&next));
        senders.spawn(async move {
            let mut connection = connect(address, load.uses_tls).await;
            while let Some(number) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|number| *number < calls)
            {
                let reply =
                    load.calls.get(number % load.calls.len()).expect("a call").send(&mut connection).await;
                let body = reply.body();
                let is_right = body.len() >= load.least_reply_bytes
                    && memchr::memmem::find(body, load.expected.as_bytes()).is_some();
                assert!(
                    reply.status() == 200 && is_right,
                    "wrong reply: {:.300}",
                    String::from_utf8_lossy(body)
                );
            }
        });
    }
    senders.join_all().await;
}

pub async fn open_session(address: SocketAddr, call: &Call) -> HeaderValue {
    let body = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}"#;
    let reply = Call { body: body.into(), ..call.clone() }.once(address).await;
    reply.headers().get("mcp-session-id").expect("a session").clone()
}

async fn connect(address: SocketAddr, uses_tls: bool) -> SendRequest<Full<Bytes>> {
    let stream = tokio::net::TcpStream::connect(address).await.expect("a listener");
    stream.set_nodelay(true).expect("a TCP socket");
    if !uses_tls {
        return speak_http(stream).await;
    }
    let name = "localhost".try_into().expect("a host name");
    speak_http(credentials::tls_connector().connect(name, stream).await.expect("TLS")).await
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> SendRequest<Full<Bytes>> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await.expect("HTTP/1.1");
    tokio::spawn(connection);
    sender
}

//! Upstreams that record each request and answer as a test says.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

type Handler = Arc<dyn Fn(Seen) -> BoxFuture<'static, Option<Response>> + Send + Sync>;

#[derive(Clone)]
pub struct Mock {
    pub url: String,
    pub tools: Arc<Mutex<Vec<Value>>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    seen: Vec<Seen>,
    handler: Option<Handler>,
    connections: usize,
    down: bool,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub raw: String,
    pub json: Value,
}

pub fn tool(name: &str, properties: Value) -> Value {
    json!({"name": name, "description": format!("The {name} tool"), "inputSchema": {"type": "object", "properties": properties}})
}

pub fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": false})
}

pub fn rpc_result(request: &Seen, result: impl std::fmt::Display) -> Response {
    let body = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request.json["id"]);
    ([("content-type", "application/json")], body).into_response()
}

pub fn sse(messages: impl Stream<Item = Value> + Send + 'static) -> Response {
    let frames =
        messages.map(|message| Ok::<_, std::io::Error>(format!(": a comment\r\ndata: {message}\r\n\r\n")));
    ([("content-type", "text/event-stream")], Body::from_stream(frames)).into_response()
}

impl Mock {
    /// An MCP server whose tools answer `done`. To any other JSON it is a backend with no rows.
    pub async fn mcp(tools: Vec<Value>) -> Mock {
        Mock::start(tools, None).await
    }

    pub async fn backend() -> Mock {
        Mock::start(Vec::new(), None).await
    }

    pub async fn start(tools: Vec<Value>, tls: Option<TlsAcceptor>) -> Mock {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let mock = Mock { url, tools: Arc::new(Mutex::new(tools)), state: Arc::default() };
        let accepting = mock.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                drop(stream.set_nodelay(true));
                accepting.state.lock().connections += 1;
                let (mock, tls) = (accepting.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => mock.serve(tls.accept(stream).await.ok()?).await,
                        None => mock.serve(stream).await,
                    }
                });
            }
        });
        mock
    }

    /// Lets `handler` answer first. Where it gives `None`, the usual answer follows.
    pub fn on<F: Future<Output = Option<Response>> + Send + 'static>(
        &self,
        handler: impl Fn(Seen) -> F + Send + Sync + 'static,
    ) {
        self.state.lock().handler = Some(Arc::new(move |seen| handler(seen).boxed()));
    }

    pub fn on_call<F: Future<Output = Response> + Send + 'static>(
        &self,
        handler: impl Fn(Seen) -> F + Send + Sync + 'static,
    ) {
        self.on(move |seen| futures_util::future::OptionFuture::from(seen.is_call().then(|| handler(seen))));
    }

    /// While it is down, it hangs up on every request.
    pub fn set_down(&self, down: bool) {
        self.state.lock().down = down;
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().seen.clone()
    }

    pub fn requests(&self, method: &str) -> Vec<Seen> {
        self.seen().into_iter().filter(|seen| seen.json["method"] == method).collect()
    }

    pub fn calls(&self) -> Vec<Seen> {
        self.requests("tools/call")
    }

    pub fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Option<()> {
        let service = hyper::service::service_fn(move |request| self.clone().answer(request));
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response, &'static str> {
        let (head, body) = request.into_parts();
        let raw = String::from_utf8(body.collect().await.map_err(|_| "no body")?.to_bytes().into()).unwrap();
        let json = serde_json::from_str(&raw).unwrap_or_default();
        let seen = Seen {
            method: head.method.to_string(),
            target: head.uri.to_string(),
            headers: head.headers,
            raw,
            json,
        };
        let handler = {
            let mut state = self.state.lock();
            (!state.down).then(|| state.seen.push(seen.clone())).ok_or("down")?;
            state.handler.clone()
        };
        let custom =
            futures_util::future::OptionFuture::from(handler.map(|handler| handler(seen.clone()))).await;
        Ok(custom.flatten().unwrap_or_else(|| self.usual_answer(&seen)))
    }

    fn usual_answer(&self, seen: &Seen) -> Response {
        match seen.json["method"].as_str() {
            Some("initialize") => {
                rpc_result(seen, json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}))
            }
            Some("tools/list") => rpc_result(seen, json!({"tools": *self.tools.lock()})),
            Some("tools/call") => rpc_result(seen, text_result("done")),
            Some(_) if seen.json["id"].is_null() => StatusCode::ACCEPTED.into_response(),
            Some(_) => StatusCode::BAD_REQUEST.into_response(),
            None if seen.raw.is_empty() && seen.target == "/" => {
                StatusCode::METHOD_NOT_ALLOWED.into_response()
            }
            None => json!({"results": [], "total": 0}).to_string().into_response(),
        }
    }
}

impl Seen {
    pub fn is_call(&self) -> bool {
        self.json["method"] == "tools/call"
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

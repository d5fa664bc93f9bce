//! An HTTP client that sends exactly what a test tells it to.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future};
use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub path: String,
    pub headers: HeaderMap,
    /// The `_meta` of a modern client.
    pub meta: Option<Value>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub raw: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Client {
    pub fn new(address: &str, path: &str) -> Client {
        let client =
            Client { address: address.into(), path: path.into(), headers: HeaderMap::new(), meta: None };
        client
            .with("host", address)
            .with("content-type", "application/json")
            .with("accept", "application/json, text/event-stream")
    }

    pub fn with(&self, name: &str, value: &str) -> Client {
        let mut client = self.clone();
        client.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        client
    }

    /// `None` if the connection fails.
    pub async fn open(&self, method: &str, body: impl Into<Vec<u8>>) -> Option<Response<Incoming>> {
        let stream = tokio::net::TcpStream::connect(&self.address).await.ok()?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
        tokio::spawn(connection);
        let body = Full::<bytes::Bytes>::from(body.into());
        let mut request = Request::builder().method(method).uri(&self.path).body(body).unwrap();
        *request.headers_mut() = self.headers.clone();
        sender.send_request(request).await.ok()
    }

    pub async fn try_send(&self, method: &str, body: impl Into<Vec<u8>>) -> Option<Reply> {
        let (head, body) = self.open(method, body).await?.into_parts();
        let raw = String::from_utf8(body.collect().await.ok()?.to_bytes().into()).unwrap();
        let json = serde_json::from_str(&raw).unwrap_or_default();
        Some(Reply { status: head.status.as_u16(), headers: head.headers, raw, json })
    }

    pub async fn send(&self, method: &str, body: impl Into<Vec<u8>>) -> Reply {
        self.try_send(method, body).await.unwrap()
    }

    /// The messages of an SSE response, as they arrive.
    pub async fn events(&self, method: &str, body: impl Into<Vec<u8>>) -> BoxStream<'static, Value> {
        let response = self.open(method, body).await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let events = sse_stream::SseStream::new(response.into_body());
        events
            .filter_map(|event| {
                future::ready(serde_json::from_str(&event.unwrap().data.unwrap_or_default()).ok())
            })
            .boxed()
    }

    pub fn message(method: &str, params: impl std::fmt::Display) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":7,"method":"{method}","params":{params}}}"#)
    }

    /// `arguments` goes out as written, so it may be text that `Value` could not hold.
    pub fn call_message(tool: &str, arguments: impl std::fmt::Display) -> String {
        Client::message("tools/call", format!(r#"{{"name":{},"arguments":{arguments}}}"#, json!(tool)))
    }

    /// A client of this revision with these capabilities, after the handshake if it has one.
    pub async fn speaking(&self, revision: &str, capabilities: Value) -> Client {
        if revision == "2026-07-28" {
            let meta = json!({"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": capabilities});
            return Client { meta: Some(meta), ..self.with("mcp-protocol-version", revision) };
        }
        let reply = self
            .request("initialize", json!({"protocolVersion": revision, "capabilities": capabilities}))
            .await;
        assert_eq!(reply.json["result"]["protocolVersion"], revision, "{}", reply.raw);
        self.with("mcp-session-id", reply.headers["mcp-session-id"].to_str().unwrap())
    }

    /// The client and the message for a request, with what a modern one must add.
    pub fn framed(&self, method: &str, mut params: Value) -> (Client, String) {
        let Some(meta) = &self.meta else { return (self.clone(), Client::message(method, params)) };
        meta.as_object().unwrap().iter().for_each(|(key, value)| params["_meta"][key] = value.clone());
        let client = self.with("mcp-method", method);
        let named =
            params["name"].as_str().or(params["uri"].as_str()).map(|name| client.with("mcp-name", name));
        (named.unwrap_or(client), Client::message(method, params))
    }

    pub async fn stream(&self, method: &str, params: Value) -> BoxStream<'static, Value> {
        let (client, message) = self.framed(method, params);
        client.events("POST", message).await
    }

    pub async fn use_tool(&self, name: &str) -> Reply {
        self.request("tools/call", json!({"name": name})).await
    }

    pub async fn request(&self, method: &str, params: Value) -> Reply {
        let (client, message) = self.framed(method, params);
        client.send("POST", message).await
    }

    pub async fn call(&self, tool: &str, arguments: impl std::fmt::Display) -> Reply {
        self.send("POST", Client::call_message(tool, arguments)).await
    }

    pub async fn initialize(&self) -> Reply {
        self.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}})).await
    }

    pub async fn in_session(&self) -> Client {
        let reply = self.initialize().await;
        assert_eq!(reply.status, 200, "{}", reply.raw);
        self.with("mcp-session-id", reply.headers["mcp-session-id"].to_str().unwrap())
    }

    pub async fn tools(&self) -> Vec<Value> {
        self.request("tools/list", json!({})).await.json["result"]["tools"].as_array().unwrap().clone()
    }

    pub async fn tool_names(&self) -> Vec<String> {
        self.tools().await.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }
}

impl Reply {
    /// `ok`, or the reason for the refusal in either dialect.
    pub fn verdict(&self) -> &str {
        let result = &self.json["result"];
        let reason = result["_meta"]["reason"].as_str().or(self.json["error"]["data"]["reason"].as_str());
        reason.unwrap_or(if result.is_object() && result["isError"] != true { "ok" } else { &self.raw })
    }

    pub fn text(&self) -> &str {
        let text =
            self.json["result"]["content"][0]["text"].as_str().or(self.json["error"]["message"].as_str());
        text.unwrap_or_else(|| panic!("no text in {}", self.raw))
    }

    /// The HTTP status and the JSON-RPC error code, or 0.
    pub fn codes(&self) -> (u16, i64) {
        (self.status, self.json["error"]["code"].as_i64().unwrap_or(0))
    }
}

//! The upstream: an MCP server and a backend that answer as fast as they can.

use std::net::SocketAddr;
use std::sync::LazyLock;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};

pub const MARKER: &str = "answered by the upstream";
pub const LARGE_RESULT_BYTES: usize = 256 << 10;
const LARGE_REQUEST_BYTES: usize = 16 << 10;

static SMALL: LazyLock<String> = LazyLock::new(|| result(MARKER));
static LARGE: LazyLock<String> = LazyLock::new(|| result(&(prose(LARGE_RESULT_BYTES) + MARKER)));

pub async fn start() -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let address = listener.local_addr().expect("an address");
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).expect("a TCP socket");
            let service = hyper::service::service_fn(answer);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    address
}

/// Text as tools return it: lines, some quotes and some accents, so that parsers meet escapes.
pub fn prose(bytes: usize) -> String {
    let line = "The café's invoice 2041 was marked \"disputed\" on 3 March, and its owner has asked for a call back.\n";
    line.repeat(bytes / line.len() + 1)
}

async fn answer(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    #[derive(Deserialize)]
    struct Message<'a> {
        id: Option<u64>,
        method: Option<&'a str>,
    }
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let Ok(Message { id, method }) = serde_json::from_slice(&body) else {
        return Ok(respond(405, String::new()));
    };
    let reply = |result: &str| {
        respond(200, format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, id.unwrap_or(0)))
    };
    Ok(match method {
        None => respond(200, json!({"results": [{"id": 1, "note": MARKER}], "total": 1}).to_string()),
        Some("tools/call") => reply(if body.len() > LARGE_REQUEST_BYTES { &LARGE } else { &SMALL }),
        Some("initialize") => reply(r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}"#),
        Some("tools/list") => {
            let count = head.uri.query().and_then(|query| query.strip_prefix("tools=")?.parse().ok());
            reply(&json!({"tools": (0..count.unwrap_or(1)).map(tool).collect::<Value>()}).to_string())
        }
        Some(_) => respond(if id.is_some() { 400 } else { 202 }, String::new()),
    })
}

fn tool(number: usize) -> Value {
    let properties = json!({"account": {"type": "integer"}, "note": {"type": "string"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["account"]});
    json!({"name": format!("tool{number}"), "description": "Looks up an account and notes why.", "inputSchema": schema})
}

fn result(text: &str) -> String {
    json!({"content": [{"type": "text", "text": text}], "isError": false}).to_string()
}

fn respond(status: u16, body: String) -> Response<Full<Bytes>> {
    Response::builder()
        .status(status)
        .header("content-type", "application/json")
        .body(body.into())
        .expect("a response")
}

//! The upstream: an MCP server and a backend that answer as fast as they can.

use std::io::{BufRead, Write};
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
static INVOICES: LazyLock<String> = LazyLock::new(|| invoices().to_string());
static JSON_AS_TEXT: LazyLock<String> = LazyLock::new(|| result(&INVOICES));
static STRUCTURED: LazyLock<String> =
    LazyLock::new(|| json!({"content": [], "structuredContent": invoices()}).to_string());
static MODERN: LazyLock<String> = LazyLock::new(|| SMALL.replacen('{', r#"{"resultType":"complete","#, 1));
static TEN_TOOLS: LazyLock<String> = LazyLock::new(|| tools(10));
static SOME_TOOLS: LazyLock<String> = LazyLock::new(|| tools(100));
static MANY_TOOLS: LazyLock<String> = LazyLock::new(|| tools(1_000));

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

/// The same server over standard input and output, for the gateway to start.
pub fn serve_stdio() {
    let mut input = std::io::BufReader::with_capacity(1 << 16, std::io::stdin());
    let mut output = std::io::BufWriter::new(std::io::stdout().lock());
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line).expect("the gateway") > 0 {
        output
            .write_all(reply("", &line).map_or_else(String::new, |reply| reply + "\n").as_bytes())
            .expect("the gateway");
        line.clear();
        if input.buffer().is_empty() {
            output.flush().expect("the gateway");
        }
    }
}

/// The query string says how many `tools` there are, and whether the server is `modern` or replies with `sse`.
async fn answer(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let options = head.uri.query().unwrap_or_default();
    let (status, kind, body) = match reply(options, &body.collect().await?.to_bytes()) {
        Some(reply) if options.contains("sse") => {
            (200, "text/event-stream", format!("event: message\ndata: {reply}\n\n"))
        }
        Some(reply) => (200, "application/json", reply),
        None if head.uri.path() == "/jwks" => (200, "application/json", crate::credentials::key_set()),
        None => (if head.method == "POST" { 202 } else { 405 }, "text/plain", String::new()),
    };
    Ok(Response::builder().status(status).header("content-type", kind).body(body.into()).expect("a response"))
}

fn reply(options: &str, body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Message<'a> {
        id: Option<u64>,
        method: Option<&'a str>,
        params: Option<Params<'a>>,
    }
    #[derive(Deserialize)]
    struct Params<'a> {
        name: Option<&'a str>,
    }
    let Message { id, method, params } = serde_json::from_slice(body).ok()?;
    let Some(method) = method else {
        if body.len() > LARGE_REQUEST_BYTES {
            return Some(INVOICES.clone());
        }
        return Some(json!({"results": [{"id": 1, "note": MARKER}], "total": 1}).to_string());
    };
    let (id, is_modern) = (id?, options.contains("modern"));
    let result: &str = match method {
        "tools/call" if body.len() > LARGE_REQUEST_BYTES => match params?.name? {
            name if name.ends_with("tool0") => &LARGE,
            name if name.ends_with("tool1") || name == "find" => &JSON_AS_TEXT,
            _ => &STRUCTURED,
        },
        "tools/call" if is_modern => &MODERN,
        "tools/call" => &SMALL,
        "tools/list" if options.contains("tools=1000") => &MANY_TOOLS,
        "tools/list" if options.contains("tools=100") => &SOME_TOOLS,
        "tools/list" => &TEN_TOOLS,
        "server/discover" if is_modern => {
            r#"{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}"#
        }
        "initialize" => r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}"#,
        _ => {
            return Some(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no"}}).to_string(),
            );
        }
    };
    Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#))
}

/// A little over `LARGE_RESULT_BYTES` of short strings and numbers.
fn invoices() -> Value {
    let invoice = |number: u32| {
        let total = f64::from(number * 7_919 % 100_003) / 100.0;
        json!({"id": number, "owner": format!("Customer {}", number * number), "total": total, "paid": number.is_multiple_of(3), "tags": ["net30", "eu"]})
    };
    json!({"invoices": (0..3_100).map(invoice).collect::<Value>(), "note": MARKER})
}

fn tools(count: usize) -> String {
    json!({"tools": (0..count).map(tool).collect::<Value>()}).to_string()
}

fn tool(number: usize) -> Value {
    let properties = json!({"account": {"type": "integer"}, "note": {"type": "string"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["account"]});
    json!({"name": format!("tool{number}"), "description": "Looks up an account and notes why.", "inputSchema": schema})
}

fn result(text: &str) -> String {
    json!({"content": [{"type": "text", "text": text}], "isError": false}).to_string()
}

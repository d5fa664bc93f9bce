//! One MCP server, with tools, a prompt and resources, behind every transport and in either era.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

use super::mock::Seen;
use super::{Client, Dir, Mock, sse, text_result, tool};

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Http(&'static str),
    Stdio(&'static str),
    OldSse,
}

type Sender = mpsc::UnboundedSender<Value>;

#[derive(Clone)]
pub struct Scripted {
    pub entry: Value,
    pub http: Mock,
    revision: &'static str,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    received: Vec<Value>,
    /// For each session or process, where its unprompted messages go.
    peers: Vec<Option<Sender>>,
    questions: HashMap<String, oneshot::Sender<Value>>,
    /// The peer, the URI or list, where updates go, and the id of a modern subscription.
    subscriptions: Vec<(usize, Value, Sender, Value)>,
    abandoned: usize,
}

impl Kind {
    pub const ALL: [Kind; 7] = [
        Kind::Http("2025-03-26"),
        Kind::Http("2025-06-18"),
        Kind::Http("2025-11-25"),
        Kind::Http("2026-07-28"),
        Kind::Stdio("2025-06-18"),
        Kind::Stdio("2026-07-28"),
        Kind::OldSse,
    ];
}

impl Scripted {
    /// With a directory in which it is the server `s` of the endpoint `e`, for the agents `a` and `b`.
    pub async fn start(kind: Kind) -> (Scripted, Dir) {
        let http = Mock::backend().await;
        let revision =
            if let Kind::Http(revision) | Kind::Stdio(revision) = kind { revision } else { "2024-11-05" };
        let mut server = Scripted { entry: json!({"url": http.url}), http, revision, state: Arc::default() };
        let handler = server.clone();
        match kind {
            Kind::Http(_) => server.http.on(move |seen| std::future::ready(Some(handler.streamable(seen)))),
            Kind::OldSse => server.http.on(move |seen| std::future::ready(Some(handler.old_sse(seen)))),
            Kind::Stdio(_) => {
                // The child only joins its standard streams to a socket, and the server runs here.
                let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
                let script = format!(
                    "exec 3<>/dev/tcp/127.0.0.1/{}; cat <&0 >&3 & exec cat <&3",
                    listener.local_addr().unwrap().port()
                );
                server.entry = json!({"command": "bash", "args": ["-c", script]});
                tokio::spawn(handler.serve_lines(listener));
            }
        }
        let dir = Dir::new();
        dir.servers(json!({"s": server.entry}));
        dir.json("mcps/e.json", json!({"key": "e", "tools": [{"key": "s", "sourceType": "server"}]}));
        dir.agents(&[("a", "bindings = ['s']"), ("b", "bindings = ['s']"), ("stranger", "")], "");
        (server, dir)
    }

    pub fn received(&self, method: &str) -> Vec<Value> {
        self.state.lock().received.iter().filter(|message| message["method"] == method).cloned().collect()
    }

    /// By a notification, or by closing the response.
    pub fn cancellations(&self) -> usize {
        self.received("notifications/cancelled").len().max(self.state.lock().abandoned)
    }

    /// Tells the peers that subscribed to a URI, or to a list such as `toolsListChanged`.
    pub fn announce(&self, topic: &str, method: &str, only_peer: Option<usize>) -> usize {
        let state = self.state.lock();
        let meant = state
            .subscriptions
            .iter()
            .filter(|(peer, to, ..)| to == topic && only_peer.is_none_or(|only| only == *peer));
        let params = |id: &Value| {
            if id.is_null() {
                json!({"uri": topic})
            } else {
                json!({"uri": topic, "_meta": {"io.modelcontextprotocol/subscriptionId": id}})
            }
        };
        meant
            .filter(|(_, _, sender, id)| {
                sender.send(json!({"jsonrpc": "2.0", "method": method, "params": params(id)})).is_ok()
            })
            .count()
    }

    fn new_peer(&self, unprompted: Option<Sender>) -> usize {
        let mut state = self.state.lock();
        state.peers.push(unprompted);
        state.peers.len() - 1
    }

    fn streamable(&self, seen: Seen) -> Response {
        let (sender, messages) = channel();
        let is_modern = self.revision == "2026-07-28";
        if is_modern != seen.header("mcp-method").is_some() {
            return StatusCode::BAD_REQUEST.into_response();
        }
        let peer =
            seen.header("mcp-session-id").map_or_else(|| self.new_peer(None), |id| id.parse().unwrap());
        if seen.method == "GET" {
            self.state.lock().peers[peer] = Some(sender);
            return sse(stream::iter([json!(null)]).chain(messages));
        }
        let has_answer = seen.json["method"].is_string() && !seen.json["id"].is_null();
        self.take(peer, seen.json, sender);
        match has_answer {
            true if is_modern => sse(messages),
            true => ([("mcp-session-id", peer.to_string())], sse(messages)).into_response(),
            false => StatusCode::ACCEPTED.into_response(),
        }
    }

    fn old_sse(&self, seen: Seen) -> Response {
        if seen.method == "GET" {
            let (sender, messages) = channel();
            let endpoint =
                format!("event: endpoint\ndata: /messages?peer={}\n\n", self.new_peer(Some(sender)));
            let frames = stream::iter([endpoint])
                .chain(messages.map(|message| format!("event: message\ndata: {message}\n\n")));
            return (
                [("content-type", "text/event-stream")],
                Body::from_stream(frames.map(Ok::<_, std::io::Error>)),
            )
                .into_response();
        }
        let Some(peer) =
            seen.target.strip_prefix("/messages?peer=").map(|peer| peer.parse::<usize>().unwrap())
        else {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        };
        let sender = self.state.lock().peers[peer].clone().unwrap();
        self.take(peer, seen.json, sender);
        StatusCode::ACCEPTED.into_response()
    }

    async fn serve_lines(self, listener: tokio::net::TcpListener) {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let ((sender, messages), server) = (channel(), self.clone());
            let peer = self.new_peer(Some(sender.clone()));
            tokio::spawn(async move {
                let ((reader, mut writer), mut messages) = (socket.into_split(), Box::pin(messages));
                let mut lines = BufReader::new(reader).lines();
                writer.write_all(b"Server running on stdio\n\n\xff{\n\xef\xbb\xbf").await.ok()?;
                loop {
                    tokio::select! {
                        line = lines.next_line() => server.take(peer, serde_json::from_str(&line.ok()??).unwrap(), sender.clone()),
                        message = messages.next() => match message? {
                            Value::Null => return Some(()),
                            message => writer.write_all(format!("{message}\r\n").as_bytes()).await.ok()?,
                        },
                    }
                }
            });
        }
    }

    fn take(&self, peer: usize, message: Value, sender: Sender) {
        let mut state = self.state.lock();
        state.received.push(message.clone());
        if let Some(question) = message["id"].as_str().and_then(|id| state.questions.remove(id)) {
            question.send(message).unwrap();
        } else if !message["id"].is_null() && message["method"].is_string() {
            let server = self.clone();
            tokio::spawn(async move {
                let mut response = server.answer(peer, &message, &sender).await;
                if server.revision == "2026-07-28"
                    && response["result"].is_object()
                    && response["result"]["resultType"].is_null()
                {
                    response["result"]["resultType"] = json!("complete");
                }
                (response["jsonrpc"], response["id"]) = (json!("2.0"), message["id"].clone());
                drop(sender.send(response));
            });
        }
    }

    async fn answer(&self, peer: usize, message: &Value, sender: &Sender) -> Value {
        let (params, is_modern) = (&message["params"], self.revision == "2026-07-28");
        let error = |code: i64| json!({"error": {"code": code, "message": "no"}});
        if is_modern != params["_meta"][VERSION].is_string() {
            return error(-32601);
        }
        let changing = json!({"listChanged": true, "subscribe": true});
        let capabilities =
            json!({"tools": changing, "prompts": changing, "resources": changing, "logging": {}});
        let tools = ["echo", "report", "ask", "hang", "peer", "link", "crash"]
            .map(|name| tool(name, json!({"region": {"type": "string", "x-mcp-header": "Region"}})));
        json!({"result": match message["method"].as_str().unwrap() {
            "initialize" => json!({"protocolVersion": self.revision, "capabilities": capabilities}),
            "server/discover" => json!({"supportedVersions": [self.revision], "capabilities": capabilities}),
            "tools/list" => json!({"tools": tools}),
            "tools/call" => self.call(peer, params, sender).await,
            "prompts/list" => json!({"prompts": [{"name": "greet", "madeUp": 1}, {"name": "scold"}]}),
            "prompts/get" => json!({"messages": [], "description": format!("{} {}", params["name"], params["arguments"])}),
            "resources/list" => json!({"resources": [{"uri": "note://open", "name": "o"}, {"uri": "note://secret", "name": "s"}]}),
            "resources/templates/list" => json!({"resourceTemplates": [{"uriTemplate": "note://day/{date}", "name": "d"}]}),
            "resources/read" if params["uri"] == "note://gone" => return error(if is_modern { -32602 } else { -32002 }),
            "resources/read" => json!({"contents": [{"uri": params["uri"], "text": "words"}], "ttlMs": 9_000, "cacheScope": "public"}),
            "completion/complete" => json!({"completion": {"values": [params["ref"].to_string()]}}),
            "resources/subscribe" => {
                let mut state = self.state.lock();
                let unprompted = state.peers[peer].clone().unwrap();
                state.subscriptions.push((peer, params["uri"].clone(), unprompted, Value::Null));
                json!({})
            }
            "subscriptions/listen" => {
                let wanted = params["notifications"].as_object().unwrap();
                let topics = wanted.iter().flat_map(|(key, uris)| uris.as_array().cloned().unwrap_or(vec![json!(key)]));
                self.state.lock().subscriptions.extend(topics.map(|topic| (peer, topic, sender.clone(), message["id"].clone())));
                let granted = json!({"notifications": wanted, "_meta": {"io.modelcontextprotocol/subscriptionId": message["id"]}});
                drop(sender.send(json!({"method": "notifications/subscriptions/acknowledged", "params": granted})));
                std::future::pending().await
            }
            _ => json!({}),
        }})
    }

    async fn call(&self, peer: usize, params: &Value, sender: &Sender) -> Value {
        let notify = |method: &str, params: Value| {
            drop(sender.send(json!({"jsonrpc": "2.0", "method": method, "params": params})))
        };
        let (arguments, is_modern) = (&params["arguments"], self.revision == "2026-07-28");
        let question = json!({"method": arguments["method"].as_str().unwrap_or("elicitation/create"), "params": {"message": "Sure?"}});
        let rounds = arguments["rounds"].as_u64().unwrap_or(1);
        let round =
            params["requestState"].as_str().and_then(|state| state.strip_prefix("round ")?.parse().ok());
        let round: u64 = round.unwrap_or(0);
        match params["name"].as_str().unwrap() {
            "report" => {
                notify(
                    "notifications/progress",
                    json!({"progressToken": params["_meta"]["progressToken"], "progress": 1, "message": arguments["tag"]}),
                );
                ["debug", "error"].into_iter().for_each(|level| {
                    notify("notifications/message", json!({"level": level, "data": arguments["tag"]}))
                });
                text_result(&arguments["tag"].to_string())
            }
            "ask" if is_modern && round < rounds => {
                let more = (1..arguments["at_once"].as_u64().unwrap_or(1)).map(|nth| format!("q{nth}"));
                let questions = Value::from_iter(more.chain(["q".into()]).map(|key| (key, question.clone())));
                json!({"resultType": "input_required", "inputRequests": questions, "requestState": format!("round {}", round + 1)})
            }
            "ask" if is_modern => text_result(&params["inputResponses"]["q"].to_string()),
            "ask" => {
                let mut last = Value::Null;
                for _ in 0..rounds {
                    let ((answer, answered), id) =
                        (oneshot::channel(), gatewright::digest::random_hex::<4>());
                    self.state.lock().questions.insert(id.clone(), answer);
                    drop(sender.send(json!({"jsonrpc": "2.0", "id": id, "method": question["method"], "params": question["params"]})));
                    last = answered.await.unwrap();
                }
                text_result(&last.get("result").unwrap_or(&last["error"]).to_string())
            }
            "hang" => {
                sender.closed().await;
                self.state.lock().abandoned += 1;
                text_result("too late")
            }
            "crash" => {
                drop(sender.send(Value::Null));
                std::future::pending().await
            }
            "peer" => text_result(&peer.to_string()),
            "link" => {
                json!({"content": [{"type": "resource_link", "uri": "note://open", "name": "o"}], "structuredContent": if is_modern { json!([1]) } else { json!({}) }})
            }
            _ => text_result(&arguments.to_string()),
        }
    }
}

/// Begins a modern client's call of `s.ask`, and returns its continuation.
pub async fn begin_asking(client: &Client) -> Value {
    let reply = client.use_tool("s.ask").await;
    let asked = &reply.json["result"];
    let key =
        asked["inputRequests"].as_object().unwrap_or_else(|| panic!("{}", reply.raw)).keys().next().unwrap();
    json!({"name": "s.ask", "inputResponses": {key: {"action": "accept"}}, "requestState": asked["requestState"]})
}

fn channel() -> (Sender, impl Stream<Item = Value> + Send + 'static) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    (sender, stream::poll_fn(move |context| receiver.poll_recv(context)))
}

//! The limits of `docs/limits.md`, at each and just past it. Those on load are set low; `tests/load` has the slow ones.

mod administration;
mod configuration;
mod connections;
mod credentials;
mod defaults;
mod files;
mod input;
mod notifications;
mod shares;
mod sizes;
mod upstreams;

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::*;

const MIB: usize = 1 << 20;

/// The agents `greedy`, `other` and `calm`, and a server `pay` with the tools `text`, which gives as many `bytes` as
/// it is asked for, and `silent`. Its list is over 100 KB.
struct Rig {
    upstream: Mock,
    dir: Dir,
    server: Server,
}

impl Rig {
    async fn start(settings: &str) -> Rig {
        let mut text = tool("text", json!({"bytes": {"type": "integer"}}));
        text["description"] = "x".repeat(100_000).into();
        let upstream = Mock::mcp(vec![text, tool("silent", json!({}))]).await;
        upstream.on_call(async |call| match call.json["params"]["arguments"]["bytes"].as_u64() {
            Some(bytes) => {
                let text = "x".repeat(bytes as usize);
                rpc_result(&call, format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#))
            }
            None => std::future::pending().await,
        });
        let dir = Dir::new();
        dir.servers(json!({"pay": {"url": upstream.url}}));
        let [greedy, other, calm] = ["greedy", "other", "calm"].map(|id| (id, "bindings = ['pay']"));
        dir.agents(&[greedy, other, calm, ("ops", "groups = ['admins']")], "[groups.admins]");
        dir.write("gatewright.toml", settings);
        Rig { server: dir.serve().await, upstream, dir }
    }

    /// The status of a call whose reply has this many bytes of text.
    async fn fetch(&self, id: &str, bytes: usize) -> u16 {
        self.server.client(id).call("pay.text", json!({"bytes": bytes})).await.status
    }

    /// Sends `text` as it is, and reads nothing.
    async fn send(&self, text: &str) -> Raw {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(1 << 16).unwrap();
        let mut raw = Raw(socket.connect(self.server.address.parse().unwrap()).await.unwrap());
        raw.send(text).await;
        raw
    }

    fn ops(&self, path: &str) -> Client {
        Client { path: path.into(), ..self.server.client("ops") }
    }

    /// A request counts until its reply is written, and the client can have read that a moment before.
    async fn until_open(&self, requests: u32) {
        let with_the_scrape = f64::from(requests + 1);
        eventually("so many are in progress", async || self.metric("open_requests").await == with_the_scrape)
            .await;
    }

    async fn metric(&self, series: &str) -> f64 {
        let text = self.ops("/metrics").send("GET", "").await.raw;
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("gatewright_{series} ")));
        value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    }
}

struct Raw(TcpStream);

fn head(id: &str, length: usize) -> String {
    format!(
        "POST /v1/mcp HTTP/1.1\r\nhost: localhost\r\napi-key: key-{id}\r\ncontent-length: {length}\r\n\r\n"
    )
}

fn post(id: &str, message: &str) -> String {
    head(id, message.len()) + message
}

fn ping() -> String {
    Client::message("ping", "{}")
}

fn batch(count: usize, message: &str) -> String {
    format!("[{}]", vec![message; count].join(","))
}

impl Raw {
    /// The gateway may have hung up, which `until_closed` then shows.
    async fn send(&mut self, text: &str) {
        drop(self.0.write_all(text.as_bytes()).await);
    }

    /// Takes what has come of a response, up to 4 KiB.
    async fn status(&mut self) -> u16 {
        let mut start = [0; 4_096];
        assert_ne!(self.0.read(&mut start).await.unwrap(), 0, "the connection is closed");
        str::from_utf8(&start[9..12]).unwrap().parse().unwrap()
    }

    async fn pings(&mut self, id: &str) -> bool {
        self.send(&post(id, &ping())).await;
        self.status().await == 200
    }

    /// Waits for the end, and returns how many bytes came before it.
    async fn until_closed(&mut self) -> usize {
        let mut rest = Vec::new();
        drop(tokio::time::timeout(Duration::from_secs(20), self.0.read_to_end(&mut rest)).await.unwrap());
        rest.len()
    }
}

/// What `make` gives with the filler that brings it to this length.
fn of_length(length: usize, make: impl Fn(&str) -> String) -> String {
    make(&"x".repeat(length - make("").len()))
}

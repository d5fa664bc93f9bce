mod client;
mod directory;
mod mock;
mod scripted;
mod server;

use std::time::{Duration, Instant};

pub use client::Client;
pub use directory::{Dir, key_line};
pub use mock::{Mock, rpc_result, sse, text_result, tool};
pub use scripted::{Kind, Scripted, begin_asking};
pub use serde_json::{Value, json};
pub use server::Server;

/// Waits for something that happens in the background. The deadline only ends a hang.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(30), "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

/// A server `pay` with the tools `refund` and `status`, an endpoint `shop` that offers it, and the
/// agents `bound` and `unbound`.
pub async fn payments() -> (Mock, Dir) {
    let refund = json!({
        "amount": {"type": "integer"},
        "fee": {"type": "number"},
        "note": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "card": {"type": "object", "properties": {"country": {"type": "string"}}},
    });
    let mut refund = tool("refund", refund);
    refund["inputSchema"]["required"] = json!(["amount"]);
    let upstream = Mock::mcp(vec![refund, tool("status", json!({}))]).await;
    let dir = Dir::new();
    dir.servers(json!({"pay": {"url": upstream.url}}));
    dir.json("mcps/shop.json", json!({"key": "shop", "tools": [{"key": "pay", "sourceType": "server"}]}));
    dir.agents(&[("bound", "bindings = ['pay']"), ("unbound", "")], "");
    (upstream, dir)
}

//! What is measured: for each case, the requests and what every reply must contain.

use serde_json::{Value, json};

use crate::directory::{AGENTS, Scale, key_of};
use crate::driver::{Call, Load, open_session};
use crate::echo::{LARGE_RESULT_BYTES, MARKER, prose};
use crate::process::Process;

pub struct Case {
    pub name: &'static str,
    pub scale: Scale,
    pub calls: usize,
    path: &'static str,
    /// The message that the agent with this number sends.
    message: fn(usize) -> Value,
    expected: &'static str,
    least_reply_bytes: usize,
}

pub fn small() -> Case {
    Case {
        name: "small call, /v1/mcp",
        scale: Scale::Usual,
        calls: 40_000,
        path: "/v1/mcp",
        message: |_| call("echo.tool0", small_arguments()),
        expected: MARKER,
        least_reply_bytes: 0,
    }
}

pub fn all() -> Vec<Case> {
    let in_session = || Case { path: "/api/mcp/bench", ..small() };
    vec![
        small(),
        Case { name: "small call, in a session", ..in_session() },
        Case { name: "query", message: |_| call("find", small_arguments()), ..in_session() },
        Case { name: "automation", message: |_| call("raise", small_arguments()), ..in_session() },
        Case {
            name: "refused call",
            message: |_| call("closed.tool0", small_arguments()),
            expected: "no_binding",
            ..small()
        },
        Case {
            name: "large call: 32 KiB in, 256 KiB out",
            calls: 4_000,
            message: |_| call("echo.tool0", json!({"account": 7, "note": prose(32 << 10)})),
            least_reply_bytes: LARGE_RESULT_BYTES,
            ..small()
        },
        Case {
            name: "10,000 policies, 1,000 tools",
            scale: Scale::Large,
            message: |agent| call(&format!("echo.tool{}", agent * 7 % 1_000), small_arguments()),
            ..small()
        },
    ]
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

/// 100 bytes.
fn small_arguments() -> Value {
    json!({"account": 48213, "note": "Check the last three invoices before the quarterly review with the owners."})
}

impl Case {
    /// The calls go round all agents, so that each stays under the standard rate limit.
    pub async fn load(&self, gateway: &Process) -> Load {
        let mut calls = Vec::new();
        for agent in 0..AGENTS {
            let mut call = self.call(agent, self.path);
            if self.path.starts_with("/api/") {
                call.headers.insert("mcp-session-id", open_session(gateway.address, &call).await);
            }
            calls.push(call);
        }
        Load { calls: calls.into(), expected: self.expected, least_reply_bytes: self.least_reply_bytes }
    }

    /// The same messages, which nginx passes straight to the upstream.
    pub fn load_for_nginx(&self) -> Load {
        let calls = (0..AGENTS).map(|agent| self.call(agent, "/mcp")).collect();
        Load { calls, expected: MARKER, least_reply_bytes: self.least_reply_bytes }
    }

    fn call(&self, agent: usize, path: &'static str) -> Call {
        Call::new(path, &key_of(agent), (self.message)(agent).to_string())
    }
}

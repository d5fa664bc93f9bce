//! What is measured: for each case, the requests and what every reply must contain.

use serde_json::{Value, json};

use crate::credentials::{self, Entry};
use crate::directory::{AGENTS, BUDGET_LIMIT, Scale, key_of};
use crate::driver::{Call, Load, open_session};
use crate::echo::{LARGE_RESULT_BYTES, MARKER, prose};
use crate::process::Process;

const ACCOUNT: u64 = 48_213;

pub struct Case {
    pub name: &'static str,
    pub scale: Scale,
    pub entry: Entry,
    pub calls: usize,
    path: &'static str,
    /// Where nginx sends the same messages.
    upstream_path: &'static str,
    /// The message that the agent with this number sends.
    message: fn(usize) -> Value,
    /// Each call is for an account that no call has had before.
    has_new_accounts: bool,
    expected: &'static str,
    least_reply_bytes: usize,
}

pub fn small() -> Case {
    Case {
        name: "small call, /v1/mcp",
        scale: Scale::Usual,
        entry: Entry::Key,
        calls: 30_000,
        path: "/v1/mcp",
        upstream_path: "/mcp",
        message: |_| call("echo.tool0", small_arguments()),
        has_new_accounts: false,
        expected: MARKER,
        least_reply_bytes: 0,
    }
}

pub fn at(scale: Scale) -> Case {
    Case { scale, ..small() }
}

fn with_token() -> Case {
    Case { name: "small call, RS256 token", entry: Entry::Token, ..small() }
}

pub fn on_accounts(scale: Scale, has_new_accounts: bool) -> Case {
    Case { scale, has_new_accounts, ..small() }
}

/// Shows that the budget is in force.
pub fn over_budget() -> Case {
    Case {
        message: |_| call("echo.tool0", json!({"account": BUDGET_LIMIT + 1})),
        expected: "budget_exceeded",
        ..small()
    }
}

/// Each with the small call that is most like it.
pub fn beside_small() -> [[Case; 2]; 4] {
    [
        [many_policies(), small()],
        [with_token(), small()],
        [query(), in_session()],
        [automation(), in_session()],
    ]
}

pub fn all() -> Vec<Case> {
    vec![
        small(),
        in_session(),
        with_token(),
        Case { name: "small call, token with DPoP", entry: Entry::Dpop, calls: 10_000, ..small() },
        Case { name: "small call, over TLS", entry: Entry::KeyOverTls, ..small() },
        Case { name: "small call, traced", entry: Entry::KeyTraced, ..small() },
        Case {
            name: "small call, 2026-07-28",
            upstream_path: "/mcp?modern",
            message: |_| modern(call("modern.tool0", small_arguments())),
            ..small()
        },
        Case {
            name: "2026-07-28 client, older upstream",
            message: |_| modern(call("echo.tool0", small_arguments())),
            ..small()
        },
        Case {
            name: "SSE reply",
            upstream_path: "/mcp?sse",
            message: |_| call("sse.tool0", small_arguments()),
            ..small()
        },
        Case { name: "stdio upstream", message: |_| call("stdio.tool0", small_arguments()), ..small() },
        query(),
        automation(),
        Case {
            name: "refused call",
            message: |_| call("closed.tool0", small_arguments()),
            expected: "no_binding",
            ..small()
        },
        large(),
        Case {
            name: "large call, JSON as text, SSE reply",
            upstream_path: "/mcp?sse",
            message: |_| call("sse.tool1", large_arguments()),
            ..large()
        },
        Case {
            name: "large call, structured result",
            message: |_| call("echo.tool2", large_arguments()),
            ..large()
        },
        Case {
            name: "large query",
            path: "/api/mcp/bench",
            message: |_| call("find", large_arguments()),
            ..large()
        },
        many_policies(),
        Case {
            name: "tools/list of 1,000 tools",
            scale: Scale::Large,
            calls: 4_000,
            upstream_path: "/mcp?tools=1000",
            message: |_| json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
            expected: "tool999",
            ..small()
        },
    ]
}

fn in_session() -> Case {
    Case { name: "small call, in a session", path: "/api/mcp/bench", ..small() }
}

fn query() -> Case {
    Case { name: "query", message: |_| call("find", small_arguments()), ..in_session() }
}

fn automation() -> Case {
    Case { name: "automation", message: |_| call("raise", small_arguments()), ..in_session() }
}

fn large() -> Case {
    Case {
        name: "large call: 32 KiB in, 256 KiB out",
        calls: 6_000,
        message: |_| call("echo.tool0", large_arguments()),
        least_reply_bytes: LARGE_RESULT_BYTES,
        ..small()
    }
}

fn many_policies() -> Case {
    Case {
        name: "10,000 policies, 1,000 tools",
        scale: Scale::Large,
        message: |agent| call(&format!("echo.tool{}", agent * 7 % 1_000), small_arguments()),
        ..small()
    }
}

fn modern(mut message: Value) -> Value {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    message.get_mut("params").and_then(Value::as_object_mut).expect("params").insert("_meta".into(), meta);
    message
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

/// 100 bytes.
fn small_arguments() -> Value {
    json!({"account": ACCOUNT, "note": "Check the last three invoices before the quarterly review with the owners."})
}

fn large_arguments() -> Value {
    json!({"account": 7, "note": prose(32 << 10)})
}

impl Case {
    /// The calls go round all agents, so that each stays under the standard rate limit.
    pub async fn load(&self, gateway: &Process) -> Load {
        let mut calls = Vec::new();
        for agent in 0..AGENTS {
            let mut call = self.call(agent, self.path);
            if let Entry::Token | Entry::Dpop = self.entry {
                let is_bound = self.entry == Entry::Dpop;
                call.use_token(credentials::token(agent, is_bound), is_bound);
            }
            if self.has_new_accounts {
                call.count_up_in_place_of(ACCOUNT);
            }
            if self.path.starts_with("/api/") {
                call.headers.insert("mcp-session-id", open_session(gateway.address, &call).await);
            }
            calls.push(call);
        }
        let uses_tls = self.entry == Entry::KeyOverTls;
        Load {
            calls: calls.into(),
            uses_tls,
            expected: self.expected,
            least_reply_bytes: self.least_reply_bytes,
        }
    }

    /// The same messages, which nginx passes straight to the upstream.
    pub fn load_for_nginx(&self) -> Load {
        let calls = (0..AGENTS).map(|agent| self.call(agent, self.upstream_path)).collect();
        let expected = if self.expected == "no_binding" { MARKER } else { self.expected };
        Load { calls, uses_tls: false, expected, least_reply_bytes: self.least_reply_bytes }
    }

    fn call(&self, agent: usize, path: &'static str) -> Call {
        let message = (self.message)(agent);
        let mut call = Call::new(path, &key_of(agent), message.to_string());
        if let Some(name) =
            message.pointer("/params/_meta").and(message.pointer("/params/name")).and_then(Value::as_str)
        {
            for (header, value) in
                [("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/call"), ("mcp-name", name)]
            {
                call.headers.insert(header, value.parse().expect("a header value"));
            }
        }
        call
    }
}

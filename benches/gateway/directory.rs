//! The gateway directory that is measured: the standard policies, unchanged, and 1,000 agents.

use std::net::SocketAddr;
use std::path::Path;

use gatewright::digest::sha256_hex;
use serde_json::json;

use crate::credentials::{CERTIFICATE, Entry};

pub const AGENTS: usize = 1_000;
pub const ADMIN_KEY: &str = "gw_administrator";
pub const BUDGET_LIMIT: u64 = 100_000_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// 10 tools on a server.
    Usual,
    /// The same, with a budget that goes by an argument and sums one.
    Budgeted,
    /// 1,000 tools, and 10,000 more policies.
    Large,
    /// A tenth of that, with a tenth of the agents.
    Tenth,
}

impl Scale {
    pub fn agents(self) -> usize {
        if self == Scale::Tenth { AGENTS / 10 } else { AGENTS }
    }
}

pub fn key_of(agent: usize) -> String {
    format!("gw_{agent:048}")
}

pub fn write(dir: &Path, upstream: SocketAddr, scale: Scale, entry: Entry) {
    let tools = if matches!(scale, Scale::Large | Scale::Tenth) { scale.agents() } else { 10 };
    let credential = json!({"Authorization": "Bearer 4f9d2c7e8b1a4d6f9c3e5a7b2d8f1c4e"});
    let servers = json!({"mcpServers": {
        "echo": {"url": format!("http://{upstream}/mcp?tools={tools}"), "headers": credential, "capability": "echo.use"},
        "closed": {"url": format!("http://{upstream}/mcp")},
        "modern": {"url": format!("http://{upstream}/mcp?modern"), "headers": credential},
        "sse": {"url": format!("http://{upstream}/mcp?sse"), "headers": credential},
        "stdio": {"command": std::env::current_exe().expect("this program"), "args": ["--serve-stdio"], "shared": true},
    }});
    let schema = json!({"account": {"type": "number"}, "note": {"type": "string"}});
    let endpoint = json!({"key": "bench", "tools": [
        {"key": "find", "sourceType": "query", "inputSchema": schema},
        {"key": "raise", "sourceType": "automation", "inputSchema": schema},
        {"key": "echo", "sourceType": "server"},
    ]});
    let body = r#"{"$select": ["id", "total"], "$where": {"account_id": {{account}}, "note": "{{note}}"}}"#;
    let query = json!({"key": "find", "connector": "stack9_api",
        "queryTemplate": {"method": "post", "path": "/invoice/search", "bodyParams": body}});
    let automation =
        json!({"key": "raise", "app": "crm", "triggerType": "webhook", "triggerParams": {"path": "/raise"}});
    let connector = json!({"key": "stack9_api", "type": "stack9_api",
        "configuration": {"baseUrl": format!("http://{upstream}"), "headers": credential}});
    let files = [
        ("mcps/servers.json", servers.to_string()),
        ("mcps/bench.json", endpoint.to_string()),
        ("mcps/queries/find.json", query.to_string()),
        ("mcps/automations/raise.json", automation.to_string()),
        ("mcps/connectors/stack9_api.json", connector.to_string()),
        ("policies/standard.cedar", include_str!("../../policies/standard.cedar").to_owned()),
        ("policies/roster.toml", roster(scale.agents())),
        ("gatewright.toml", entry.settings(upstream)),
        ("cert.pem", CERTIFICATE.cert.pem()),
        ("key.pem", CERTIFICATE.signing_key.serialize_pem()),
    ];
    let more = match scale {
        Scale::Usual => String::new(),
        Scale::Budgeted => budget(),
        Scale::Large | Scale::Tenth => (0..10 * tools).map(|number| policy(number, tools)).collect(),
    };
    let more = [("policies/more.cedar", more)];
    for (name, text) in files.into_iter().chain(more).filter(|(_, text)| !text.is_empty()) {
        let path = dir.join(name);
        std::fs::create_dir_all(path.parent().expect("a folder")).expect("a writable directory");
        std::fs::write(path, text).expect("a writable directory");
    }
}

fn roster(count: usize) -> String {
    let agents = (0..count).map(|agent| {
        let digest = sha256_hex(key_of(agent).as_bytes());
        format!(
            "[agents.\"acme::bot{agent}\"]\nkeys = [\"sha256:{digest}\"]\ngroups = [\"team{}\"]\n",
            agent % 50
        )
    });
    let grants = "role = \"analyst\"\napps = { crm = 3 }\nbindings = ['echo', 'modern', 'sse', 'stdio']\ncapabilities = [\"echo.use\"]\n";
    let groups = (0..50).map(|team| format!("[groups.team{team}]\n{grants}"));
    let rest = "[roles.analyst]\nread = [\"invoice\"]\n[automations.raise]\napp = \"crm\"\nrole = 3\n";
    let admin = format!(
        "[groups.admins]\n[users.admin]\nkeys = ['sha256:{}']\ngroups = ['admins']\n",
        sha256_hex(ADMIN_KEY.as_bytes())
    );
    agents.chain(groups).collect::<String>() + rest + &admin
}

fn budget() -> String {
    format!(
        r#"@id("spend") @budget("24h") @sum("args.account") @per("args.account")
        forbid (principal, action == Action::"echo.tool0", resource)
        when {{ context.spent.spend > {BUDGET_LIMIT} }};"#
    )
}

/// Each tool gets a rule for everyone, and each agent one for every tool, so two more rules read the
/// arguments of every call. The others pair an agent or a team with a tool.
fn policy(number: usize, size: usize) -> String {
    let (own, other) = (number % size, (number * 13 + number / size) % size);
    let scope = match number / size {
        0 => format!("principal, action == Action::\"echo.tool{own}\", resource"),
        1 => format!("principal == Agent::\"acme::bot{own}\", action in Action::\"upstream\", resource"),
        2..=5 => format!(
            "principal == Agent::\"acme::bot{own}\", action == Action::\"echo.tool{other}\", resource"
        ),
        _ => format!(
            "principal in Group::\"team{}\", action == Action::\"echo.tool{other}\", resource",
            number % 50
        ),
    };
    format!(
        "forbid ({scope})\nwhen {{ context.args has account && context.args.account > {} }};\n",
        1_000_000 + number
    )
}

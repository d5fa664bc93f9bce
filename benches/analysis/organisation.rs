//! A gateway directory of a given size, with a lock file in place of running servers.

use std::path::Path;

use serde_json::{Map, json};

const TOOLS_PER_SERVER: usize = 20;
const MEMBERS_PER_GROUP: usize = 10;
const BINDINGS_PER_GROUP: usize = 5;

#[derive(Clone, Copy)]
pub struct Size {
    pub principals: usize,
    pub tools: usize,
    pub policies: usize,
}

impl Size {
    pub fn write(self, dir: &Path) {
        let (servers, groups) = (self.tools / TOOLS_PER_SERVER, self.principals / MEMBERS_PER_GROUP);
        let schema = json!({"type": "object", "required": ["account", "amount"], "properties": {
            "account": {"type": "string", "minLength": 3},
            "amount": {"type": "integer", "minimum": 0},
            "region": {"enum": ["eu", "us", "apac"]},
            "path": {"type": "string"},
        }});
        let tools = Vec::from_iter(
            (0..TOOLS_PER_SERVER)
                .map(|tool| json!({"name": format!("tool{tool:02}"), "inputSchema": schema})),
        );
        let each_server = |entry: &dyn Fn(usize) -> _| {
            Map::from_iter((0..servers).map(|server| (format!("server{server:03}"), entry(server))))
        };
        let entries = each_server(
            &|server| json!({"url": "http://127.0.0.1:9/mcp", "tools": {"tool00": {"capability": format!("write{server}")}}}),
        );

        let agents = (0..self.principals).map(|agent| {
            let (group, own) = (agent % groups, agent % servers);
            format!("[agents.agent{agent:04}]\ngroups = ['team{group}']\nbindings = ['server{own:03}']\ncapabilities = ['write{own}']\n")
        });
        let teams = (0..groups).map(|group| {
            let bindings = Vec::from_iter(
                (0..BINDINGS_PER_GROUP)
                    .map(|offset| format!("server{:03}", server_of(group, offset, servers))),
            );
            format!("[groups.team{group}]\nbindings = {bindings:?}\n")
        });
        let files = [
            ("mcps/servers.json", json!({"mcpServers": entries}).to_string()),
            (
                "mcps/tools.lock.json",
                json!({"version": 1, "servers": each_server(&|_| json!({"tools": tools}))}).to_string(),
            ),
            ("policies/roster.toml", agents.chain(teams).collect()),
            ("policies/standard.cedar", gatewright::policy::STANDARD_POLICIES.to_owned()),
            (
                "policies/custom.cedar",
                (0..self.policies).map(|number| policy(number, servers, groups)).collect(),
            ),
        ];
        for (name, text) in files {
            let path = dir.join(name);
            std::fs::create_dir_all(path.parent().expect("a folder"))
                .and_then(|()| std::fs::write(path, text))
                .expect("a file is written");
        }
    }
}

fn server_of(group: usize, binding: usize, servers: usize) -> usize {
    (group * BINDINGS_PER_GROUP + binding) % servers
}

/// Limits on arguments, exceptions for groups, budgets and approvals, spread over the servers.
fn policy(number: usize, servers: usize, groups: usize) -> String {
    let (server, group, limit) = (number / 10 % servers, number / 10 % groups, 1000 + number);
    let tool =
        format!("action == Action::\"server{server:03}.tool{:02}\", resource", number % TOOLS_PER_SERVER);
    let all_tools = format!("action, resource is Tool in Server::\"server{server:03}\"");
    let is_unbound =
        |group: &usize| (0..BINDINGS_PER_GROUP).all(|offset| server_of(*group, offset, servers) != server);
    let outsider = (group..groups).chain(0..group).find(is_unbound).expect("a group without this binding");
    let rule = match number % 10 {
        0..=3 => format!("forbid (principal, {tool}) when {{ context.args.amount > {limit} }}"),
        4 => format!(
            "forbid (principal in Group::\"team{group}\", {all_tools}) when {{ context.args has region && context.args.region == \"apac\" }}"
        ),
        5 => format!(
            "forbid (principal, {tool}) unless {{ principal in Group::\"team{group}\" || (context.args has path && context.args.path like \"/public/*\") }}"
        ),
        6 | 7 => format!(
            "permit (principal in Group::\"team{outsider}\", {tool}) when {{ context.args.amount < {limit} }}"
        ),
        8 => format!(
            "@budget(\"24h\") @sum(\"args.amount\") forbid (principal, {tool}) when {{ context.spent.rule{number} > {limit} }}"
        ),
        _ => format!(
            "@approval forbid (principal, {tool}) when {{ context.args.amount > {limit} }} unless {{ context.approved }}"
        ),
    };
    format!("@id(\"rule{number}\") {rule};\n")
}

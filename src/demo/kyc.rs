//! An MCP server that screens companies against a made-up watch list.

use http::{StatusCode, Uri};
use serde_json::{Value, json};

const WATCH_LIST: [&str; 1] = ["Nightjar Holdings"];

pub fn answer(_: &Uri, request: &Value) -> Result<Value, StatusCode> {
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let tools = json!([
        {"name": "screen_company", "description": "Checks a company against the watch list.", "inputSchema": schema},
        {"name": "freeze_company", "description": "Stops all dealings with a company.", "inputSchema": schema},
    ]);
    super::mcp::answer("demo-kyc", tools, request, |tool, arguments| {
        let company = arguments.get("name")?.as_str()?;
        let is_listed = WATCH_LIST.iter().any(|name| name.eq_ignore_ascii_case(company));
        match tool {
            "screen_company" => {
                Some(format!("{company} is {} the watch list.", if is_listed { "on" } else { "not on" }))
            }
            "freeze_company" => Some(format!("{company} is frozen.")),
            _ => None,
        }
    })
}

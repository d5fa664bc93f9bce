//! A stateless MCP server that screens companies against a made-up watch list.

use http::{StatusCode, Uri};
use serde_json::{Value, json};

const WATCH_LIST: [&str; 1] = ["Nightjar Holdings"];

pub fn answer(_: &Uri, request: &Value) -> Result<Value, StatusCode> {
    let id = request.get("id").ok_or(StatusCode::ACCEPTED)?;
    let text = |pointer: &str| request.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let company = text("/params/arguments/name");
    let said = |text: String| json!({"content": [{"type": "text", "text": text}], "isError": false});
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let result = match (text("/method"), text("/params/name")) {
        ("initialize", _) => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "demo-kyc", "version": "1"},
        }),
        ("tools/list", _) => json!({"tools": [
            {"name": "screen_company", "description": "Checks a company against the watch list.", "inputSchema": schema},
            {"name": "freeze_company", "description": "Stops all dealings with a company.", "inputSchema": schema},
        ]}),
        ("tools/call", "screen_company") => {
            let listed = WATCH_LIST.iter().any(|name| name.eq_ignore_ascii_case(company));
            said(format!("{company} is {} the watch list.", if listed { "on" } else { "not on" }))
        }
        ("tools/call", "freeze_company") => said(format!("{company} is frozen.")),
        _ => {
            return Ok(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Method not found"}}),
            );
        }
    };
    Ok(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

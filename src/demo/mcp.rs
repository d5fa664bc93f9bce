//! As much of a stateless MCP server as the sample ones need.

use http::StatusCode;
use serde_json::{Value, json};

/// `call` takes a tool's name and arguments, and returns the text of its result.
pub fn answer(
    name: &str,
    tools: Value,
    request: &Value,
    call: impl Fn(&str, &Value) -> Option<String>,
) -> Result<Value, StatusCode> {
    let id = request.get("id").ok_or(StatusCode::ACCEPTED)?;
    let text = |pointer: &str| request.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let result = match text("/method") {
        "initialize" => Some(json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": name, "version": "1"},
        })),
        "tools/list" => Some(json!({"tools": tools})),
        "tools/call" => {
            call(text("/params/name"), request.pointer("/params/arguments").unwrap_or(&Value::Null))
                .map(|text| json!({"content": [{"type": "text", "text": text}], "isError": false}))
        }
        _ => None,
    };
    Ok(match result {
        Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        None => json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Method not found"}}),
    })
}

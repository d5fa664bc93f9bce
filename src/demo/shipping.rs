//! An MCP server that the demo's files do not name, so that there is one to add in the console.

use http::{StatusCode, Uri};
use serde_json::{Value, json};

pub fn answer(_: &Uri, request: &Value) -> Result<Value, StatusCode> {
    let parcel = json!({"type": "string", "description": "A tracking number, such as PX-1042"});
    let days = json!({"type": "integer", "description": "How much longer it is kept", "minimum": 1});
    let tools = json!([
        {"name": "track_parcel", "description": "Says where a parcel is.",
            "inputSchema": {"type": "object", "properties": {"parcel": parcel}, "required": ["parcel"]}},
        {"name": "hold_parcel", "description": "Keeps a parcel at the depot.",
            "inputSchema": {"type": "object", "properties": {"parcel": parcel, "days": days}, "required": ["parcel", "days"]}},
    ]);
    super::mcp::answer("demo-shipping", tools, request, |tool, arguments| {
        let parcel = arguments.get("parcel")?.as_str()?;
        match tool {
            "track_parcel" => Some(format!("{parcel} is at the depot.")),
            "hold_parcel" => {
                Some(format!("{parcel} stays at the depot for {} days.", arguments.get("days")?))
            }
            _ => None,
        }
    })
}

//! JSON-RPC and MCP messages. Nothing here knows of sockets or policy.

mod message;
mod reply;
mod revision;
pub mod sse;

pub use message::{Id, Malformed, Message, Request};
pub use reply::{Answer, ServerMessage, code, notification, request, tool_text};
pub use revision::Revision;

pub const SESSION_HEADER: http::HeaderName = http::HeaderName::from_static("mcp-session-id");
pub const VERSION_HEADER: http::HeaderName = http::HeaderName::from_static("mcp-protocol-version");

/// How the gateway names itself, as a server and as a client.
pub fn implementation() -> crate::json::Json {
    crate::object! {"name": "gatewright", "version": env!("CARGO_PKG_VERSION")}
}

//! JSON-RPC and MCP messages. Nothing here knows of sockets or policy.

pub mod bridge;
mod members;
mod message;
pub mod mirror;
pub mod modern;
mod payload;
mod peer;
mod reply;
mod revision;
pub mod sse;

pub use members::Members;
pub use message::{Body, Id, Malformed, Message, Request};
pub use payload::Payload;
pub use peer::{InputKind, Inputs, LogLevel, Peer};
pub use reply::{Answer, ServerMessage, code, envelope, notification, request, tool_text};
pub use revision::Revision;

/// The lists that a server can announce changes to.
pub const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

pub const SESSION_HEADER: http::HeaderName = http::HeaderName::from_static("mcp-session-id");
pub const VERSION_HEADER: http::HeaderName = http::HeaderName::from_static("mcp-protocol-version");

/// How the gateway names itself, as a server and as a client.
pub fn implementation() -> crate::json::Json {
    crate::object! {"name": "gatewright", "version": env!("CARGO_PKG_VERSION")}
}

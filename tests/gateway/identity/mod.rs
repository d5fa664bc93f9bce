//! Who may come in: tokens, Mastio's login, certificates and API keys.

mod agent;
mod api_keys;
mod certificates;
mod claims;
mod discovery;
mod login;
mod network;
mod provider;
mod sign_in;
mod signer;
mod strangers;
mod tls_client;
mod tokens;

pub use self::agent::Agent;
pub use self::provider::Provider;
use crate::support::*;

/// A directory in which every known caller may ask who they are.
pub fn open_directory() -> Dir {
    let dir = Dir::new();
    dir.write("policies/whoami.cedar", r#"permit (principal, action in Action::"builtin", resource);"#);
    dir.agents(&[("bot", "")], "");
    dir
}

fn anonymous(server: &Server) -> Client {
    Client::new(&server.address, "/v1/mcp")
}

pub fn bearing(server: &Server, secret: &str) -> Client {
    anonymous(server).with("authorization", &format!("Bearer {secret}"))
}

async fn whoami(client: &Client) -> Value {
    let reply = client.use_tool("gateway.whoami").await;
    assert_eq!(reply.verdict(), "ok");
    reply.json["result"]["structuredContent"].clone()
}

pub async fn status(client: &Client) -> u16 {
    client.use_tool("gateway.whoami").await.status
}

pub async fn assert_refused(client: &Client, why: &str) {
    let reply = client.use_tool("gateway.whoami").await;
    assert_eq!(reply.status, 401, "expected `{why}`: {}", reply.raw);
    assert_has(reply.text(), why);
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// `base` with the members of `changes`. A null removes one.
fn changed(mut base: Value, changes: Value) -> Value {
    let members = base.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    base
}

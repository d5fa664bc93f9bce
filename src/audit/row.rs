//! What a row says.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::ChainId;

/// The values of `event_type`.
pub mod event {
    pub const CALL_AUTHORIZED: &str = "call_authorized";
    pub const RESOURCE_CALL: &str = "resource_call";
    pub const REQUEST_REFUSED: &str = "request_refused";
    pub const SESSION_OPEN: &str = "session_open";
    pub const GATEWAY_START: &str = "gateway_start";
    pub const GATEWAY_STOP: &str = "gateway_stop";
    pub const CONFIG_RELOAD: &str = "config_reload";
    pub const CONFIG_FOLLOW: &str = "config_follow";
    pub const CLIENT_INPUT: &str = "client_input";
    pub const TOOL_HELD: &str = "tool_held";
    pub const PINS_CHANGE: &str = "pins_change";
    pub const LOGIN: &str = "login";
    pub const LOGOUT: &str = "logout";
    pub const ADMIN_REQUEST: &str = "admin_request";
    pub const SECRETS_CHANGED: &str = "secrets_changed";
    pub const KEY_CHANGE: &str = "key_change";
    pub const UPSTREAM_CHANGED: &str = "upstream_changed";
    pub const APPROVAL_DECISION: &str = "approval_decision";
    pub const AUDIT_ARCHIVE: &str = "audit_archive";
    pub const STORE_CHANGE: &str = "store_change";
}

/// What happened: a row before it has its place in the chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub event_type: SmolStr,
    pub result: Outcome,
    #[serde(flatten)]
    pub actor: Actor,
    /// The digest of the configuration in force.
    pub config: SmolStr,
    pub details: Details,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Denied,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    pub agent_id: SmolStr,
    pub org_id: Option<SmolStr>,
    pub principal_type: SmolStr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<SmolStr>,
}

/// No field may hold an argument's value or a secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<SmolStr>,
    /// For what is not a tool call: the MCP method, and the prompt, resource or template as its server lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<SmolStr>,
    /// The upstream server or the connector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_id: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<SmolStr>,
    /// The policies that decided.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<SmolStr>,
    /// The `@shadow` policies that would have changed the answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shadow: Vec<crate::policy::Shadowed>,
    /// The id of the request for approval, on each row that concerns it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments_bytes: Option<usize>,
    /// Of the arguments as compact JSON, under the facts key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments_hash: Option<String>,
    /// What the decision read, as JSON. It is sealed on its way into the row.
    #[serde(skip)]
    pub facts: Vec<u8>,
    /// On an outcome, the `seq` of the call's `call_authorized` row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorized_seq: Option<u64>,
    /// The chain of that row, if it is another: the one of a replica that has died.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorized_chain: Option<ChainId>,
    /// The tool answered, and reported a failure of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tool_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rpc_error: Option<i64>,
    /// How many over-rate denials share this row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<std::net::IpAddr>,
    /// What an operator or an upstream changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
}

impl Entry {
    /// An act of whoever can write to the gateway directory, or of the gateway on their behalf.
    pub fn by_operator(event_type: &str, config: &str, change: Option<String>) -> Entry {
        Entry {
            event_type: event_type.into(),
            result: Outcome::Ok,
            actor: Actor {
                agent_id: "local".into(),
                org_id: None,
                principal_type: "operator".into(),
                on_behalf_of: None,
            },
            config: config.into(),
            details: Details { change, ..Details::default() },
        }
    }
}

/// A row as it is read back.
#[derive(Deserialize)]
pub struct Row {
    pub chain: ChainId,
    pub seq: u64,
    pub timestamp: Timestamp,
    #[serde(flatten)]
    pub entry: Entry,
    pub sealed: Option<String>,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Outcome::Ok => "ok",
            Outcome::Denied => "denied",
            Outcome::Error => "error",
        }
    }
}

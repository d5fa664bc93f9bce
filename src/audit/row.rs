//! The row format. A row is one line of JSON, and its last member is the SHA-256 of all that precedes it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::digest::sha256;
use crate::json::write_serialized;

/// Rows are hashed, so they cannot be migrated: every version stays verifiable.
pub const ROW_VERSION: u32 = 1;

/// The `previous_hash` of a chain's first row.
pub const GENESIS: &str = "genesis";

const HASH_MEMBER: &[u8] = br#","entry_hash":""#;
const HASH_END: &[u8] = br#""}"#;

/// The values of `event_type`.
pub mod event {
    pub const CALL_AUTHORIZED: &str = "call_authorized";
    pub const RESOURCE_CALL: &str = "resource_call";
    pub const REQUEST_REFUSED: &str = "request_refused";
    pub const SESSION_OPEN: &str = "session_open";
    pub const GATEWAY_START: &str = "gateway_start";
    pub const GATEWAY_STOP: &str = "gateway_stop";
    pub const CONFIG_RELOAD: &str = "config_reload";
    pub const CLIENT_INPUT: &str = "client_input";
    pub const TOOL_HELD: &str = "tool_held";
    pub const PINS_CHANGE: &str = "pins_change";
    pub const LOGIN: &str = "login";
    pub const ADMIN_REQUEST: &str = "admin_request";
    pub const SECRETS_CHANGED: &str = "secrets_changed";
    pub const KEY_CHANGE: &str = "key_change";
    pub const UPSTREAM_CHANGED: &str = "upstream_changed";
    pub const APPROVAL_DECISION: &str = "approval_decision";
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// On an outcome, the `seq` of the call's `call_authorized` row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorized_seq: Option<u64>,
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
    pub seq: u64,
    pub timestamp: Timestamp,
    #[serde(flatten)]
    pub entry: Entry,
}

/// The end of a chain.
#[derive(Clone, Debug, Deserialize)]
pub struct Head {
    pub chain: SmolStr,
    pub seq: u64,
    pub entry_hash: String,
}

#[derive(Serialize)]
struct Line<'a> {
    v: u32,
    chain: &'a str,
    seq: u64,
    timestamp: Timestamp,
    #[serde(flatten)]
    entry: &'a Entry,
    /// The place for encrypted facts about the call.
    sealed: (),
    previous_hash: &'a str,
}

impl Head {
    pub fn new_chain() -> Head {
        Head { chain: crate::digest::random_hex::<8>().into(), seq: 0, entry_hash: GENESIS.into() }
    }

    /// Writes `entry` as the chain's next line.
    pub fn append(&mut self, timestamp: Timestamp, entry: &Entry, out: &mut Vec<u8>) {
        self.seq += 1;
        let start = out.len();
        let (chain, previous_hash) = (&self.chain, &self.entry_hash);
        write_serialized(
            &Line { v: ROW_VERSION, chain, seq: self.seq, timestamp, entry, sealed: (), previous_hash },
            out,
        );
        out.pop();
        let mut hash = [0; 64];
        self.entry_hash.replace_range(.., hash_of(out.get(start..).unwrap_or_default(), &mut hash));
        for part in [HASH_MEMBER, &hash, HASH_END, b"\n"] {
            out.extend_from_slice(part);
        }
    }
}

/// Whether a line ends in the hash of its own bytes.
pub fn is_intact(line: &[u8]) -> bool {
    let parts = line.strip_suffix(HASH_END).and_then(|line| line.split_last_chunk::<64>());
    parts.is_some_and(|(rest, claimed)| {
        rest.strip_suffix(HASH_MEMBER)
            .is_some_and(|hashed| hash_of(hashed, &mut [0; 64]).as_bytes() == claimed)
    })
}

fn hash_of<'a>(bytes: &[u8], text: &'a mut [u8; 64]) -> &'a str {
    hex::encode_to_slice(sha256(bytes), text)
        .ok()
        .and_then(|()| str::from_utf8(text).ok())
        .unwrap_or_default()
}

/// A point in time, a day in UTC, or how long ago.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or_else(|| format!("`{text:.40}` is not a time: write 2027-01-31, 2027-01-31T09:00Z or 7d"))
}

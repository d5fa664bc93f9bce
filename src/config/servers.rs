//! `mcps/servers.json`: the `mcpServers` file of MCP clients, and our additions to it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::schema::{TimeSpan, Unused, key_aliases, value_aliases};
use super::{Placed, Problem, UpstreamSettings};
use crate::json::Json;
use crate::mcp::Revision;

/// A client keeps its other settings in the same file, so other keys are allowed at this level.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = key_aliases("mcpServers", &["servers"]))]
pub struct ServersFile {
    /// VS Code calls it `servers`.
    #[serde(rename = "mcpServers", alias = "servers")]
    pub servers: BTreeMap<SmolStr, ServerEntry>,
}

/// An MCP server, reached by a `url` or started by a `command`.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with a `url` or a `command`"
)]
#[schemars(transform = key_aliases("url", &["serverUrl", "httpUrl"]))]
#[schemars(transform = key_aliases("type", &["transport", "transportType"]))]
pub struct ServerEntry {
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub oauth: Option<OAuthSettings>,
    /// A PEM file with the only authorities to trust for this server.
    pub ca: Option<String>,
    pub command: Option<String>,
    pub args: Vec<Json>,
    pub env: BTreeMap<String, Json>,
    pub cwd: Option<String>,
    #[serde(rename = "type", alias = "transport", alias = "transportType")]
    pub transport: Option<Transport>,
    /// The revision to speak. By default the gateway finds out.
    #[serde(deserialize_with = "revision")]
    #[schemars(with = "String", extend("enum" = Revision::ALL.map(Revision::as_str)))]
    pub protocol_version: Option<Revision>,
    pub disabled: bool,
    /// What its tools' names start with. By default its key and a dot.
    pub prefix: Option<String>,
    /// What a caller must hold, beside a binding.
    pub capability: Option<SmolStr>,
    pub tools: BTreeMap<SmolStr, ToolSettings>,
    /// All callers use one session, or one process.
    pub shared: bool,
    /// In Mastio a resource is one tool of the same name, so such a tool keeps that name.
    #[serde(skip)]
    pub is_mastio_resource: bool,
    #[serde(deserialize_with = "duration_with_unit")]
    #[schemars(with = "TimeSpan")]
    timeout: Option<Duration>,
    max_reply_bytes: Option<usize>,
    max_concurrency: Option<NonZeroUsize>,
    max_processes: Option<NonZeroUsize>,
    _name: Option<Unused>,
    _description: Option<Unused>,
    _auto_approve: Option<Unused>,
    _always_allow: Option<Unused>,
    _trust: Option<Unused>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = value_aliases(&["streamable-http", "streamableHttp", "streamable_http"]))]
pub enum Transport {
    Stdio,
    #[serde(alias = "streamable-http", alias = "streamableHttp", alias = "streamable_http")]
    Http,
    Sse,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `capability` or `whole`")]
pub struct ToolSettings {
    pub capability: Option<SmolStr>,
    /// Arguments of type `number` that policies read as whole numbers.
    pub whole: Vec<String>,
}

/// How the gateway gets access tokens for an upstream.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OAuthSettings {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: String,
    #[serde(default)]
    pub client_auth: ClientAuth,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub resource: Option<String>,
    /// The issuer whose tokens are exchanged, so that the upstream sees the caller.
    pub exchange_tokens_of: Option<SmolStr>,
    pub ca: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Post,
}

impl ServerEntry {
    pub fn exchanges_tokens(&self) -> bool {
        self.oauth.as_ref().is_some_and(|oauth| oauth.exchange_tokens_of.is_some())
    }

    pub fn limits(&self, defaults: UpstreamSettings) -> UpstreamSettings {
        UpstreamSettings {
            timeout: self.timeout.unwrap_or(defaults.timeout),
            max_reply_bytes: self.max_reply_bytes.unwrap_or(defaults.max_reply_bytes),
            max_concurrency: self.max_concurrency.unwrap_or(defaults.max_concurrency),
            max_processes: self.max_processes.unwrap_or(defaults.max_processes),
            ..defaults
        }
    }

    /// What is left says how the server is reached.
    pub fn without_policy_facts(&self) -> ServerEntry {
        ServerEntry { prefix: None, capability: None, tools: BTreeMap::new(), ..self.clone() }
    }

    /// What the names of its tools and prompts start with.
    pub fn prefix_for(&self, key: &str) -> SmolStr {
        self.prefix.as_deref().map_or_else(|| smol_str::format_smolstr!("{key}."), SmolStr::new)
    }
}

/// A server is reached in one way, and the keys of the other way would be ignored.
pub fn check(entry: &Placed<ServerEntry>) -> Result<(), Problem> {
    let is_process = match (&entry.url, &entry.command) {
        (Some(_), None) => false,
        (None, Some(_)) => true,
        _ => {
            return Err(entry
                .place
                .error("a server has either a `url` or a `command`")
                .help("give it exactly one of them"));
        }
    };
    if entry.shared && entry.exchanges_tokens() {
        return Err(entry
            .place
            .at("shared")
            .error("callers who are told apart cannot share a session")
            .help("remove it"));
    }
    let misplaced = [
        ("headers", is_process && !entry.headers.is_empty()),
        ("oauth", is_process && entry.oauth.is_some()),
        ("ca", is_process && entry.ca.is_some()),
        ("args", !is_process && !entry.args.is_empty()),
        ("env", !is_process && !entry.env.is_empty()),
        ("type", entry.transport.is_some_and(|transport| is_process != (transport == Transport::Stdio))),
    ];
    let Some((key, _)) = misplaced.iter().find(|(_, misplaced)| *misplaced) else { return Ok(()) };
    let message = format!("this `{key}` does not go with a `{}`", if is_process { "command" } else { "url" });
    Err(entry.place.at(key).error(message).help("remove it"))
}

/// A bare number is seconds to some clients and milliseconds to others, so it is not guessed.
fn duration_with_unit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let written = Json::deserialize(deserializer)?;
    let duration = written.as_str().and_then(|text| humantime::parse_duration(text).ok());
    let fault =
        || format!(r#"{written} is not a time with a unit, expected a string such as "30s" or "500ms""#);
    duration.map(Some).ok_or_else(|| serde::de::Error::custom(fault()))
}

fn revision<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Revision>, D::Error> {
    let fault = || {
        format!("no such revision of MCP, expected one of {}", Revision::ALL.map(Revision::as_str).join(", "))
    };
    Revision::parse(&String::deserialize(deserializer)?)
        .map(Some)
        .ok_or_else(|| serde::de::Error::custom(fault()))
}

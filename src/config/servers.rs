//! `mcps/servers.json`: the `mcpServers` file of MCP clients, and our additions to it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::UpstreamSettings;

/// A client keeps its other settings in the same file, so other keys are allowed at this level.
#[derive(Deserialize)]
pub struct ServersFile {
    #[serde(rename = "mcpServers")]
    pub servers: BTreeMap<SmolStr, ServerEntry>,
}

/// Fields that start with `_` mean something only to one client or another.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with a `url`")]
pub struct ServerEntry {
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub disabled: bool,
    pub prefix: Option<String>,
    pub capability: Option<SmolStr>,
    #[serde(default)]
    pub tools: BTreeMap<SmolStr, ToolSettings>,
    /// All callers use one session with this server.
    #[serde(default)]
    pub shared: bool,
    #[serde(default, deserialize_with = "duration_with_unit")]
    timeout: Option<Duration>,
    max_reply_bytes: Option<usize>,
    max_concurrency: Option<NonZeroUsize>,
    _type: Option<IgnoredAny>,
    _name: Option<IgnoredAny>,
    _description: Option<IgnoredAny>,
    _auto_approve: Option<IgnoredAny>,
    _always_allow: Option<IgnoredAny>,
    _trust: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with `capability` or `whole`")]
pub struct ToolSettings {
    pub capability: Option<SmolStr>,
    /// Arguments of type `number` that policies read as whole numbers.
    pub whole: Vec<String>,
}

impl ServerEntry {
    pub fn limits(&self, defaults: UpstreamSettings) -> UpstreamSettings {
        UpstreamSettings {
            timeout: self.timeout.unwrap_or(defaults.timeout),
            max_reply_bytes: self.max_reply_bytes.unwrap_or(defaults.max_reply_bytes),
            max_concurrency: self.max_concurrency.unwrap_or(defaults.max_concurrency),
            refresh: defaults.refresh,
        }
    }
}

/// A bare number is seconds to some clients and milliseconds to others, so it is not guessed.
fn duration_with_unit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?;
    let duration = written.as_str().and_then(|text| humantime::parse_duration(text).ok());
    let fault =
        || format!(r#"{written} is not a time with a unit, expected a string such as "30s" or "500ms""#);
    duration.map(Some).ok_or_else(|| serde::de::Error::custom(fault()))
}

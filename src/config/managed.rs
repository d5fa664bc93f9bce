//! What was created through the admin API. It lives in the store.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::roster::AppRole;
use super::{Config, Holder, KeyDigest, Permission, PrincipalType, Privileges};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Managed {
    pub agents: BTreeMap<SmolStr, Agent>,
    pub users: BTreeMap<SmolStr, Grants>,
    pub groups: BTreeMap<SmolStr, Grants>,
    pub roles: BTreeMap<SmolStr, Privileges>,
    pub automations: BTreeMap<SmolStr, Permission>,
    /// As they would be written in a file.
    pub endpoints: BTreeMap<SmolStr, Value>,
    /// By `resource_id`.
    pub resources: BTreeMap<SmolStr, Resource>,
    /// By `binding_id`.
    pub bindings: BTreeMap<SmolStr, Binding>,
    pub keys: BTreeMap<KeyDigest, Key>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub display_name: Option<String>,
    pub is_workload: bool,
    pub is_deactivated: bool,
    pub certificate: Option<KeyDigest>,
    pub grants: Grants,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub groups: Vec<SmolStr>,
    pub role: Option<SmolStr>,
    /// App roles, from 1 to 4.
    pub apps: BTreeMap<SmolStr, AppRole>,
    /// Servers, by name.
    pub bindings: Vec<SmolStr>,
    pub capabilities: Vec<SmolStr>,
}

/// An upstream MCP server, in Mastio's words. It has no way to name a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resource {
    pub name: String,
    pub endpoint_url: String,
    pub description: Option<String>,
    #[serde(default)]
    pub auth_type: AuthType,
    /// `env://NAME`, `file://PATH` or `vault://PATH#FIELD`. It is never returned.
    pub auth_secret_ref: Option<String>,
    pub required_capability: Option<String>,
    /// Accepted for Mastio's clients. Only the host of `endpoint_url` is ever called.
    pub allowed_domains: Option<Vec<String>>,
    pub org_id: Option<String>,
    pub enabled: Option<bool>,
    pub prefix: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuthType {
    #[default]
    None,
    Bearer,
    ApiKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub agent_id: SmolStr,
    pub principal_type: PrincipalType,
    pub resource_id: SmolStr,
    pub granted_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub id: SmolStr,
    pub expires: Option<Timestamp>,
}

impl Resource {
    /// Without the query, which some servers take a key in.
    pub fn shown_url(&self) -> String {
        let url = &self.endpoint_url;
        url.split_once('?').map_or_else(|| url.clone(), |(shown, _)| format!("{shown}?[masked]"))
    }

    /// The server from a file whose tools' names this one could take, since the longer prefix wins.
    pub fn rival_in<'a>(&self, files: &'a Config) -> Option<&'a SmolStr> {
        let prefix = self.prefix.clone().unwrap_or_else(|| format!("{}.", self.name));
        let is_rival =
            |theirs: SmolStr| prefix == theirs || (!theirs.is_empty() && prefix.starts_with(&*theirs));
        files.servers.iter().find(|(key, server)| is_rival(server.prefix_for(key))).map(|(key, _)| key)
    }
}

impl Managed {
    /// As the audit may show it.
    pub fn shown(&self) -> Value {
        let mut shown = self.clone();
        shown.resources.values_mut().for_each(|resource| resource.endpoint_url = resource.shown_url());
        json!(shown)
    }

    /// What diagnostics call a stored endpoint.
    pub fn endpoint_file(key: &str) -> String {
        format!("(admin API) endpoints/{key}.json")
    }

    pub fn forget_principal(&mut self, id: &str) {
        self.keys.retain(|_, key| key.id != id);
        self.bindings.retain(|_, binding| binding.agent_id != id);
    }

    /// So that no later server of this name inherits a grant.
    pub fn forget_server(&mut self, name: &str) {
        self.bindings.retain(|_, binding| binding.resource_id != name);
        let grants = self
            .agents
            .values_mut()
            .map(|agent| &mut agent.grants)
            .chain(self.users.values_mut())
            .chain(self.groups.values_mut());
        grants.for_each(|grants| grants.bindings.retain(|server| server != name));
    }
}

impl From<Grants> for Holder {
    fn from(Grants { groups, role, apps, bindings, capabilities }: Grants) -> Holder {
        Holder { groups, role, apps, bindings, capabilities, ..Holder::default() }
    }
}

impl From<Holder> for Grants {
    fn from(Holder { groups, role, apps, bindings, capabilities, .. }: Holder) -> Grants {
        Grants { groups, role, apps, bindings, capabilities }
    }
}

//! `policies/roster.toml`: who exists and what they hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use smol_str::SmolStr;

use super::{Place, Placed, Problems};
use crate::digest::Digest;

pub const ROSTER_FILE: &str = "policies/roster.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Roster {
    pub agents: BTreeMap<SmolStr, Holder>,
    pub users: BTreeMap<SmolStr, Holder>,
    pub groups: BTreeMap<SmolStr, Holder>,
    pub roles: BTreeMap<SmolStr, Privileges>,
    pub automations: BTreeMap<SmolStr, Permission>,
}

/// An agent, a user or a group.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of grants")]
pub struct Holder {
    pub keys: Vec<KeyDigest>,
    pub principal_type: Option<AgentType>,
    pub groups: Vec<SmolStr>,
    pub role: Option<SmolStr>,
    pub apps: BTreeMap<SmolStr, AppRole>,
    pub bindings: Vec<SmolStr>,
    pub capabilities: Vec<SmolStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentType {
    Agent,
    Workload,
}

/// Entities by operation: what a security role holds, or what a query needs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `read`, `create`, `write` or `delete`")]
pub struct Privileges {
    pub read: BTreeSet<SmolStr>,
    pub create: BTreeSet<SmolStr>,
    pub write: BTreeSet<SmolStr>,
    pub delete: BTreeSet<SmolStr>,
}

/// An automation's permission record.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `app` and `role`")]
pub struct Permission {
    pub app: SmolStr,
    pub role: AppRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "i64")]
pub struct AppRole(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyDigest(pub Digest);

impl Privileges {
    pub fn by_operation(&self) -> [(&'static str, &BTreeSet<SmolStr>); 4] {
        [("read", &self.read), ("create", &self.create), ("write", &self.write), ("delete", &self.delete)]
    }
}

impl TryFrom<i64> for AppRole {
    type Error = &'static str;

    fn try_from(level: i64) -> Result<AppRole, Self::Error> {
        let fault = "no such app role, expected 1 (public), 2 (basic), 3 (privileged) or 4 (admin)";
        (1..=4).contains(&level).then_some(AppRole(level)).ok_or(fault)
    }
}

impl TryFrom<String> for KeyDigest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<KeyDigest, Self::Error> {
        let mut digest = [0; 32];
        let decoded =
            text.strip_prefix("sha256:").and_then(|hex| hex::decode_to_slice(hex, &mut digest).ok());
        let fault =
            "not a key's digest, expected `sha256:` and 64 hex digits, as `gatewright key new` writes them";
        decoded.map(|()| KeyDigest(digest)).ok_or(fault)
    }
}

impl std::fmt::Display for KeyDigest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "sha256:{}", hex::encode(self.0))
    }
}

impl Roster {
    /// The groups that `holder` is in, directly or through other groups.
    pub fn groups_of<'a>(&'a self, holder: &'a Holder) -> BTreeSet<&'a SmolStr> {
        let mut found = BTreeSet::new();
        let mut pending: Vec<&SmolStr> = holder.groups.iter().collect();
        while let Some(name) = pending.pop() {
            if found.insert(name) {
                pending.extend(self.groups.get(name).iter().flat_map(|group| &group.groups));
            }
        }
        found
    }
}

/// Checks that every name in the roster refers to something.
pub fn check(roster: &Placed<Roster>, servers: &BTreeSet<&str>, problems: &mut Problems) {
    let groups: BTreeSet<&str> = roster.groups.keys().map(SmolStr::as_str).collect();
    let roles: BTreeSet<&str> = roster.roles.keys().map(SmolStr::as_str).collect();
    let mut key_owners = HashMap::new();
    for (table, holders) in [("agents", &roster.agents), ("users", &roster.users), ("groups", &roster.groups)]
    {
        for (id, holder) in holders {
            let place = roster.place.at(table).at(id);
            let mut refers = |place: Place, name: &str, known: &BTreeSet<&str>, kind: &str, fix: String| {
                if !known.contains(name) {
                    let problem = place.error(format!("there is no {kind} `{name}`")).help(fix);
                    problems.push(problem.suggest(name, known.iter().copied()));
                }
            };
            for (index, group) in holder.groups.iter().enumerate() {
                refers(
                    place.at("groups").at(index),
                    group,
                    &groups,
                    "group",
                    format!("add `[groups.{group}]`"),
                );
            }
            for (index, server) in holder.bindings.iter().enumerate() {
                refers(
                    place.at("bindings").at(index),
                    server,
                    servers,
                    "server",
                    "add it to mcps/servers.json".into(),
                );
            }
            if let Some(role) = &holder.role {
                refers(place.at("role"), role, &roles, "role", format!("add `[roles.{role}]`"));
            }
            for (index, key) in holder.keys.iter().enumerate() {
                if let Some(owner) = key_owners.insert(*key, id) {
                    let problem = place.at("keys").at(index).error(format!("`{owner}` has this key too"));
                    problems.push(problem.help("make a key for each with `gatewright key new`"));
                }
            }
            check_kind(roster, table, id, holder, problems);
        }
    }
}

fn check_kind(roster: &Placed<Roster>, table: &str, id: &SmolStr, holder: &Holder, problems: &mut Problems) {
    let place = roster.place.at(table).at(id);
    if table == "groups" && !holder.keys.is_empty() {
        problems
            .push(place.at("keys").error("a group cannot have keys").help("give them to an agent or a user"));
    }
    if table == "groups" && roster.groups_of(holder).contains(id) {
        problems.push(
            place.at("groups").error(format!("`{id}` is in itself")).help("break the circle of groups"),
        );
    }
    if table != "agents" && holder.principal_type.is_some() {
        problems
            .push(place.at("principal_type").error("only an agent has a `principal_type`").help("remove it"));
    }
    if table == "users" && roster.agents.contains_key(id) {
        problems.push(place.error(format!("`{id}` is both an agent and a user")).help("rename one of them"));
    }
}

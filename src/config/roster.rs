//! `policies/roster.toml`: who exists and what they hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{ApiKey, CertificateId, Place, Placed, PrincipalType, Problems};

pub const ROSTER_FILE: &str = "policies/roster.toml";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Roster {
    pub agents: BTreeMap<SmolStr, Holder>,
    pub users: BTreeMap<SmolStr, Holder>,
    pub groups: BTreeMap<SmolStr, Holder>,
    /// Security roles.
    pub roles: BTreeMap<SmolStr, Privileges>,
    /// Each automation's permission record.
    pub automations: BTreeMap<SmolStr, Permission>,
}

/// An agent, a user or a group.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of grants")]
pub struct Holder {
    pub keys: Vec<ApiKey>,
    pub certificates: Vec<CertificateId>,
    /// No credential of its is accepted, an issuer's token included.
    pub disabled: bool,
    pub principal_type: Option<PrincipalType>,
    pub groups: Vec<SmolStr>,
    /// A security role, for queries.
    pub role: Option<SmolStr>,
    /// Its role in each app, for automations.
    pub apps: BTreeMap<SmolStr, AppRole>,
    /// The servers that it may call.
    pub bindings: Vec<SmolStr>,
    /// Exact strings, without wildcards.
    pub capabilities: Vec<SmolStr>,
}

/// Entities by operation: what a security role holds, or what a query needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table with `read`, `create`, `write` or `delete`")]
pub struct Privileges {
    pub read: BTreeSet<SmolStr>,
    pub create: BTreeSet<SmolStr>,
    pub write: BTreeSet<SmolStr>,
    pub delete: BTreeSet<SmolStr>,
}

/// An automation's permission record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `app` and `role`")]
pub struct Permission {
    pub app: SmolStr,
    pub role: AppRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
#[schemars(extend("minimum" = 1, "maximum" = 4))]
pub struct AppRole(pub i64);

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

impl Roster {
    pub fn principals(&self) -> impl Iterator<Item = (&SmolStr, PrincipalType, &Holder)> {
        let agents = self
            .agents
            .iter()
            .map(|(id, agent)| (id, agent.principal_type.unwrap_or(PrincipalType::Agent), agent));
        agents.chain(self.users.iter().map(|(id, user)| (id, PrincipalType::User, user)))
    }

    /// The agent or the user with this id.
    pub fn holder(&self, id: &str) -> Option<(PrincipalType, &Holder)> {
        let agent =
            self.agents.get(id).map(|agent| (agent.principal_type.unwrap_or(PrincipalType::Agent), agent));
        agent.or_else(|| Some((PrincipalType::User, self.users.get(id)?)))
    }

    pub fn holder_mut(&mut self, id: &str) -> Option<&mut Holder> {
        self.agents.get_mut(id).or_else(|| self.users.get_mut(id))
    }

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

/// Checks that every name in the file refers to something in the `whole` roster, stored parts included.
pub fn check(roster: &Placed<Roster>, whole: &Roster, servers: &BTreeSet<&str>, problems: &mut Problems) {
    let groups: BTreeSet<&str> = whole.groups.keys().map(SmolStr::as_str).collect();
    let roles: BTreeSet<&str> = whole.roles.keys().map(SmolStr::as_str).collect();
    let mut owners = HashMap::new();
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
            let keys = holder
                .keys
                .iter()
                .enumerate()
                .map(|(index, key)| ("keys", index, CertificateId::Digest(key.digest)));
            let certificates =
                holder.certificates.iter().enumerate().map(|(index, id)| ("certificates", index, id.clone()));
            for (list, index, credential) in keys.chain(certificates) {
                if let Some(owner) = owners.insert(credential, id) {
                    let problem =
                        place.at(list).at(index).error(format!("`{owner}` has this credential too"));
                    problems.push(
                        problem.help("make one for each with `gatewright key new` or `gatewright enroll`"),
                    );
                }
            }
            check_kind(roster, table, id, holder, problems);
        }
    }
}

fn check_kind(roster: &Placed<Roster>, table: &str, id: &SmolStr, holder: &Holder, problems: &mut Problems) {
    let place = roster.place.at(table).at(id);
    if table == "groups" && (!holder.keys.is_empty() || !holder.certificates.is_empty() || holder.disabled) {
        problems.push(
            place
                .error("a group has no credentials, and cannot be disabled")
                .help("do this for an agent or a user"),
        );
    }
    if table == "groups" && roster.groups_of(holder).contains(id) {
        problems.push(
            place.at("groups").error(format!("`{id}` is in itself")).help("break the circle of groups"),
        );
    }
    if holder.principal_type.is_some_and(|kind| table != "agents" || kind == PrincipalType::User) {
        problems.push(
            place
                .at("principal_type")
                .error("only an agent has a `principal_type`: `agent` or `workload`")
                .help("remove it"),
        );
    }
    if table == "users" && roster.agents.contains_key(id) {
        problems.push(place.error(format!("`{id}` is both an agent and a user")).help("rename one of them"));
    }
}

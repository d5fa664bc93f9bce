//! What was created through the admin API. It lives in the store, and joins the files as one configuration.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::decode::{self, Format};
use super::roster::AppRole;
use super::{
    ApiKey, CertificateId, Config, Definitions, EndpointFile, Holder, KeyDigest, Permission, Placed,
    PrincipalType, Privileges, Problems, Severity, SourceFile, SourceType, ToolEntry, roster,
};
use crate::digest::sha256_of_parts;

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

impl Config {
    /// The files have the last word, and nothing stored can block them: what they have since defined,
    /// removed or forbidden is left out with a warning.
    pub fn with_managed(&self, managed: &Managed, problems: &mut Problems) -> Config {
        let mut config = self.clone();
        config.add_servers(managed, self, problems);
        config.add_endpoints(managed, problems);
        config.add_to_roster(managed, self, problems);
        let servers = config.servers.keys().map(SmolStr::as_str).collect();
        roster::check(&self.roster, &config.roster, &servers, problems);
        config.check_issuers(problems);
        config.digest = sha256_of_parts([self.digest.as_bytes(), json!(managed).to_string().as_bytes()]);
        config
    }

    fn add_servers(&mut self, managed: &Managed, files: &Config, problems: &mut Problems) {
        for resource in managed.resources.values() {
            let secret = resource.auth_secret_ref.as_deref().filter(|_| resource.auth_type != AuthType::None);
            let rival =
                resource.rival_in(files).map(|key| format!("its tools would be named like those of `{key}`"));
            let objection = self.settings.admin.objection(&resource.endpoint_url, secret).or(rival);
            let headers = match (resource.auth_type, secret) {
                (AuthType::Bearer, Some(secret)) => json!({"Authorization": format!("Bearer ${{{secret}}}")}),
                (_, Some(secret)) => json!({"X-API-Key": format!("${{{secret}}}")}),
                (_, None) => json!({}),
            };
            let mut entry = json!({"url": "http://localhost", "disabled": true});
            if objection.is_none() && resource.enabled != Some(false) {
                entry = json!({"url": resource.endpoint_url, "headers": headers, "capability": resource.required_capability, "prefix": resource.prefix});
            }
            let file = SourceFile::new(
                &format!("(admin API) mcp-resources/{}.json", resource.name),
                &format!("{entry:#}"),
            );
            let Some(mut server) = decode::json::<super::ServerEntry>(&file, Format::Ours, problems) else {
                continue;
            };
            server.value.is_mastio_resource = true;
            objection.into_iter().for_each(|objection| {
                problems.push(server.place.warning(format!("it is not called, since {objection}")))
            });
            add(&mut self.servers, &resource.name.as_str().into(), server, problems);
        }
    }

    fn add_endpoints(&mut self, managed: &Managed, problems: &mut Problems) {
        for (key, text) in &managed.endpoints {
            let file = SourceFile::new(&Managed::endpoint_file(key), &format!("{text:#}"));
            let Some(endpoint) = decode::json::<EndpointFile>(&file, Format::Ours, problems) else {
                continue;
            };
            let is_missing = |entry: &&ToolEntry| match entry.source_type {
                SourceType::Query => !self.queries.contains_key(&entry.key),
                SourceType::Automation => !self.automations.contains_key(&entry.key),
                SourceType::Server => !self.servers.contains_key(&entry.key),
                SourceType::Builtin => false,
            };
            match endpoint.tools.iter().find(is_missing) {
                Some(entry) => {
                    let message = format!("it is not served, since there is no `{}`", entry.key);
                    problems.push(endpoint.place.error(message).severity(Severity::Held));
                }
                None => add(&mut self.endpoints, key, endpoint, problems),
            }
        }
    }

    fn add_to_roster(&mut self, managed: &Managed, files: &Config, problems: &mut Problems) {
        let roster = &mut self.roster.value;
        let mut is_free = |kind: &str, id: &SmolStr, is_taken: bool| {
            if is_taken {
                let problem = files
                    .roster
                    .place
                    .at(kind)
                    .at(id)
                    .warning(format!("this hides the `{id}` that the admin API created"));
                problems.push(problem);
            }
            !is_taken
        };
        let has_principal = |id: &SmolStr| files.roster.holder(id).is_some();
        for (id, agent) in managed.agents.iter().filter(|(id, _)| is_free("agents", id, has_principal(id))) {
            let holder = Holder {
                principal_type: agent.is_workload.then_some(PrincipalType::Workload),
                disabled: agent.is_deactivated,
                certificates: Vec::from_iter(agent.certificate.map(CertificateId::Digest)),
                ..agent.grants.clone().into()
            };
            roster.agents.insert(id.clone(), holder);
        }
        let holders = |(id, grants): (&SmolStr, &Grants)| (id.clone(), grants.clone().into());
        roster.users.extend(
            managed.users.iter().filter(|(id, _)| is_free("users", id, has_principal(id))).map(holders),
        );
        roster.groups.extend(
            managed
                .groups
                .iter()
                .filter(|(id, _)| is_free("groups", id, files.roster.groups.contains_key(*id)))
                .map(holders),
        );
        roster.roles.extend(
            managed
                .roles
                .clone()
                .into_iter()
                .filter(|(id, _)| is_free("roles", id, files.roster.roles.contains_key(id))),
        );
        // A record for another app than the automation's would make the files invalid.
        let records = managed.automations.clone().into_iter().filter(|(id, record)| {
            files.automations.get(id).and_then(|file| file.app.as_ref()).is_none_or(|app| *app == record.app)
        });
        roster.automations.extend(
            records.filter(|(id, _)| is_free("automations", id, files.roster.automations.contains_key(id))),
        );

        // A stored key must not open a principal of the same name that the files have since defined.
        for (digest, key) in managed.keys.iter().filter(|(_, key)| !has_principal(&key.id)) {
            roster
                .holder_mut(&key.id)
                .into_iter()
                .for_each(|holder| holder.keys.push(ApiKey { digest: *digest, expires: key.expires }));
        }
        for binding in managed.bindings.values().filter(|binding| binding.revoked_at.is_none()) {
            let server =
                managed.resources.get(&binding.resource_id).map(|resource| SmolStr::new(&resource.name));
            let server = server.map_or(Some(binding.resource_id.clone()), |name| {
                (!files.servers.contains_key(&name)).then_some(name)
            });
            roster
                .holder_mut(&binding.agent_id)
                .into_iter()
                .for_each(|holder| holder.bindings.extend(server.clone()));
        }
    }

    fn check_issuers(&self, problems: &mut Problems) {
        let groups: BTreeSet<&str> = self.roster.groups.keys().map(SmolStr::as_str).collect();
        for (name, issuer) in &self.settings.issuers {
            let place = self.settings.place.at("issuers").at(name);
            for (key, url) in [("url", Some(&issuer.url)), ("jwks_url", issuer.jwks_url.as_ref())] {
                if url.is_some_and(|url| !super::is_safe_url(url)) {
                    problems.push(
                        place
                            .at(key)
                            .error("an issuer's keys must come over HTTPS")
                            .help("write an https:// URL"),
                    );
                }
            }
            if name.contains('/')
                || self.settings.issuers.iter().any(|(other, its)| other < name && its.url == issuer.url)
            {
                problems.push(
                    place
                        .error("an issuer needs a name without `/`, and a `url` of its own")
                        .help("rename it, or merge the two"),
                );
            }
            if issuer.groups_claim.is_none() && !issuer.groups.is_empty() {
                problems
                    .push(place.at("groups").error("no claim holds these groups").help("add `groups_claim`"));
            }
            for (theirs, ours) in issuer.groups.iter().filter(|(_, ours)| !groups.contains(ours.as_str())) {
                let problem = place.at("groups").at(theirs).error(format!("there is no group `{ours}`"));
                problems.push(
                    problem
                        .help(format!("add `[groups.{ours}]` to the roster"))
                        .suggest(ours, groups.iter().copied()),
                );
            }
        }
    }
}

fn add<T>(all: &mut Definitions<T>, key: &SmolStr, definition: Placed<T>, problems: &mut Problems) {
    match all.get(key) {
        Some(first) => {
            problems.push(first.place.warning(format!("this hides the `{key}` that the admin API created")))
        }
        None => drop(all.insert(key.clone(), definition)),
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

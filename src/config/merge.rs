//! Joins the files and what the admin API created into one configuration.

use std::collections::BTreeSet;

use serde_json::json;
use smol_str::SmolStr;

use super::decode::{self, Format};
use super::{
    ApiKey, AuthType, CertificateId, Config, Definitions, EndpointFile, Grants, Holder, Managed, Placed,
    PrincipalType, Problems, Severity, SourceFile, SourceType, ToolEntry, roster,
};
use crate::digest::sha256_of_parts;

impl Config {
    /// The files have the last word, and nothing stored can block them: what they have since defined,
    /// removed or forbidden is left out with a warning.
    pub fn with_managed(&self, managed: &Managed, problems: &mut Problems) -> Config {
        let mut config = self.clone();
        config.add_servers(managed, self, problems);
        config.add_endpoints(managed, problems);
        config.add_to_roster(managed, self, problems);
        config.add_keys_and_bindings(managed, self);
        let servers = config.servers.keys().map(SmolStr::as_str).collect();
        roster::check(&self.roster, &config.roster, &servers, problems);
        config.check_issuers(problems);
        let written = BTreeSet::from_iter(self.names_beyond_ascii());
        config.stored_names =
            config.names_beyond_ascii().filter(|name| !written.contains(name)).cloned().collect();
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
            let entry = match objection.is_none() && resource.enabled != Some(false) {
                true => json!({
                    "url": resource.endpoint_url, "headers": headers,
                    "capability": resource.required_capability, "prefix": resource.prefix,
                }),
                // It still exists, so that the policies and grants which name it stay valid.
                false => json!({"url": "http://localhost", "disabled": true}),
            };
            let file = SourceFile::new(
                &format!("(admin API) mcp-resources/{}.json", resource.name),
                &format!("{entry:#}"),
            );
            let Some(mut server) = decode::json::<super::ServerEntry>(&file, Format::Ours, problems) else {
                continue;
            };
            server.value.is_mastio_resource = true;
            if let Some(objection) = objection {
                problems.push(server.place.warning(format!("it is not called, since {objection}")));
            }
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
    }

    fn add_keys_and_bindings(&mut self, managed: &Managed, files: &Config) {
        let roster = &mut self.roster.value;
        // A stored key must not open a principal of the same name that the files have since defined.
        for (digest, key) in managed.keys.iter().filter(|(_, key)| files.roster.holder(&key.id).is_none()) {
            if let Some(holder) = roster.holder_mut(&key.id) {
                holder.keys.push(ApiKey { digest: *digest, expires: key.expires });
            }
        }
        for binding in managed.bindings.values().filter(|binding| binding.revoked_at.is_none()) {
            let server = match managed.resources.get(&binding.resource_id) {
                // Nor may a stored binding open a server that has since hidden its own.
                Some(resource) if files.servers.contains_key(&*resource.name) => continue,
                Some(resource) => SmolStr::new(&resource.name),
                None => binding.resource_id.clone(),
            };
            if let Some(holder) = roster.holder_mut(&binding.agent_id) {
                holder.bindings.push(server);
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

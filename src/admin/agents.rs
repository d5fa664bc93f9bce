//! Mastio's routes for agents.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::{SmolStr, format_smolstr};

use super::collections::check_grants;
use super::{Desk, Fault, Handled, Input, check_capability, check_name, source};
use crate::config::{Agent, Grants};
use crate::identity::Enrolment;

const CERTIFICATE_LIFETIME: Duration = Duration::from_hours(24 * 365);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAgent {
    /// Its id is `<admin.org>::<agent_name>`, unless the name has an organization of its own.
    agent_name: String,
    display_name: Option<String>,
    #[serde(default)]
    capabilities: Vec<SmolStr>,
    #[serde(default)]
    workload: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Capabilities {
    capabilities: Vec<SmolStr>,
}

pub fn list(desk: &mut Desk<'_>, _: &Input) -> Handled {
    desk.snapshot.config.roster.agents.keys().map(|id| describe(desk, id)).collect()
}

pub fn show(desk: &mut Desk<'_>, input: &Input) -> Handled {
    describe(desk, &input.id())
}

pub fn create(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let NewAgent { agent_name, display_name, capabilities, workload } = input.parse()?;
    check_name(&agent_name, "-_.:", 128)?;
    let org = desk.snapshot.config.settings.admin.org.as_deref().unwrap_or("default");
    let id =
        if agent_name.contains("::") { agent_name.into() } else { format_smolstr!("{org}::{agent_name}") };
    if desk.snapshot.config.roster.holder(&id).is_some() {
        return Err(Fault::taken(&id));
    }
    let enrolment =
        Enrolment::new(&id, CERTIFICATE_LIFETIME).map_err(|error| Fault::invalid(error.to_string()))?;
    let grants = Grants { capabilities, ..Grants::default() };
    check_grants(desk, &grants)?;
    // What an earlier principal of this name held must not pass to the new one.
    desk.edit().forget_principal(&id);
    let agent = Agent {
        display_name,
        is_workload: workload,
        is_deactivated: false,
        certificate: Some(enrolment.digest),
        grants,
    };
    desk.edit().agents.insert(id.clone(), agent);
    let mut reply = describe(desk, &id)?;
    if let Some(members) = reply.as_object_mut() {
        members.insert("cert_pem".into(), enrolment.certificate_pem.into());
        members.insert("private_key_pem".into(), enrolment.key_pem.into());
    }
    Ok(reply)
}

pub fn deactivate(desk: &mut Desk<'_>, input: &Input) -> Handled {
    change(desk, input, |agent| agent.is_deactivated = true)
}

pub fn reactivate(desk: &mut Desk<'_>, input: &Input) -> Handled {
    change(desk, input, |agent| agent.is_deactivated = false)
}

pub fn set_capabilities(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let Capabilities { capabilities } = input.parse()?;
    capabilities.iter().try_for_each(|capability| check_capability(capability))?;
    change(desk, input, |agent| agent.grants.capabilities = capabilities)
}

pub fn set_grants(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let grants = input.parse()?;
    check_grants(desk, &grants)?;
    change(desk, input, |agent| agent.grants = grants)
}

fn change(desk: &mut Desk<'_>, input: &Input, edit: impl FnOnce(&mut Agent)) -> Handled {
    let id = input.id();
    if desk.snapshot.files.roster.holder(&id).is_some() {
        return Err(Fault::from_a_file(&id));
    }
    edit(desk.edit().agents.get_mut(&id).ok_or_else(|| Fault::not_found("agent", &id))?);
    describe(desk, &id)
}

fn describe(desk: &Desk<'_>, id: &SmolStr) -> Result<Value, Fault> {
    let in_file = desk.snapshot.files.roster.agents.get(id);
    let agent = in_file.map(|holder| Agent {
        is_deactivated: holder.disabled,
        grants: holder.clone().into(),
        ..Agent::default()
    });
    let agent = agent
        .or_else(|| desk.managed.agents.get(id).cloned())
        .ok_or_else(|| Fault::not_found("agent", id))?;
    Ok(json!({
        "agent_id": id,
        "org_id": id.split_once("::").map(|(org, _)| org),
        "display_name": agent.display_name,
        "capabilities": agent.grants.capabilities,
        "is_active": !agent.is_deactivated,
        "grants": agent.grants,
        "source": source(in_file.is_some()),
    }))
}

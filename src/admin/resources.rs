//! Mastio's routes for upstream servers and bindings.

use http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::paging::OnlyOf;
use super::{Desk, Fault, Handled, Input, check_capability, check_name, new_id, source};
use crate::config::{
    AuthType, Binding, PrincipalType, RESERVED_SERVER_KEYS, Resource, SourceType, ToolEntry,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBinding {
    agent_id: SmolStr,
    /// A server from a file has its key as its id.
    resource_id: SmolStr,
    /// `agent` by default.
    principal_type: Option<PrincipalType>,
}

/// The URL or command of a server from a file may hold a secret, so it is not shown.
pub fn list(desk: &mut Desk<'_>, _: &Input) -> Handled {
    let in_files = desk.snapshot.files.servers.iter().map(|(key, server)| {
        json!({"resource_id": key, "name": key, "required_capability": server.capability, "enabled": !server.disabled, "source": source(true)})
    });
    Ok(in_files.chain(desk.managed.resources.iter().map(|(id, resource)| describe(id, resource))).collect())
}

pub fn allowed(desk: &mut Desk<'_>, _: &Input) -> Handled {
    let origins = desk.snapshot.config.settings.admin.allowed_upstreams.iter();
    Ok(origins.map(|origin| json!({"origin": origin.to_string()})).collect())
}

pub fn create(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let resource: Resource = input.parse()?;
    check_name(&resource.name, "-_.", 64)?;
    resource
        .prefix
        .iter()
        .filter(|prefix| !prefix.is_empty())
        .try_for_each(|prefix| check_name(prefix, "-_.", 64))?;
    resource.required_capability.iter().try_for_each(|capability| check_capability(capability))?;
    if RESERVED_SERVER_KEYS.contains(&&*resource.name)
        || desk.snapshot.config.servers.contains_key(&*resource.name)
    {
        return Err(Fault::taken(&resource.name));
    }
    if let Some(key) = resource.rival_in(&desk.snapshot.files) {
        let detail = format!("Its tools would be named like those of `{key}`: give it another `prefix`");
        return Err(Fault::new(StatusCode::CONFLICT, detail));
    }
    if (resource.auth_type == AuthType::None) != resource.auth_secret_ref.is_none() {
        return Err(Fault::invalid("`auth_secret_ref` goes with an `auth_type` of `bearer` or `api_key`"));
    }
    if let Some(objection) = desk
        .snapshot
        .config
        .settings
        .admin
        .objection(&resource.endpoint_url, resource.auth_secret_ref.as_deref())
    {
        return Err(Fault::invalid(objection));
    }
    let id = new_id();
    let reply = describe(&id, &resource);
    desk.edit().forget_server(&resource.name);
    desk.edit().resources.insert(id, resource);
    Ok(reply)
}

pub fn delete(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let id = input.id();
    if desk.snapshot.files.servers.contains_key(&id) {
        return Err(Fault::from_a_file(&id));
    }
    let resource = desk.edit().resources.remove(&id).ok_or_else(|| Fault::not_found("resource", &id))?;
    desk.edit().bindings.retain(|_, binding| binding.resource_id != id);
    if !desk.snapshot.files.servers.contains_key(&*resource.name) {
        let is_this =
            |entry: &ToolEntry| entry.source_type == SourceType::Server && entry.key == resource.name;
        let mut endpoints = desk.snapshot.config.endpoints.iter();
        if let Some((key, _)) = endpoints.find(|(_, endpoint)| endpoint.tools.iter().any(is_this)) {
            return Err(Fault::new(StatusCode::CONFLICT, format!("The endpoint `{key}` still offers it")));
        }
        desk.edit().forget_server(&resource.name);
    }
    Ok(Value::Null)
}

pub fn bindings(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let only: OnlyOf = input.query()?;
    let bindings = desk.managed.bindings.iter().filter(|(_, binding)| only.admits(&binding.agent_id));
    Ok(bindings.map(|(id, binding)| describe_binding(id, binding)).collect())
}

/// A binding is a thing of its own, so it may join a principal and a server that come from files.
pub fn bind(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let NewBinding { agent_id, resource_id, principal_type } = input.parse()?;
    let wants_user = principal_type == Some(PrincipalType::User);
    let holder = desk
        .snapshot
        .config
        .roster
        .holder(&agent_id)
        .filter(|(kind, _)| (*kind == PrincipalType::User) == wants_user);
    let (principal_type, _) =
        holder.ok_or_else(|| Fault::not_found(if wants_user { "user" } else { "agent" }, &agent_id))?;
    if !desk.managed.resources.contains_key(&resource_id)
        && !desk.snapshot.files.servers.contains_key(&resource_id)
    {
        return Err(Fault::not_found("resource", &resource_id));
    }
    // Mastio refuses even after a revocation, and leaves no route by which to grant the binding again.
    let is_same = |binding: &Binding| binding.agent_id == agent_id && binding.resource_id == resource_id;
    if desk.managed.bindings.values().any(|binding| is_same(binding) && binding.revoked_at.is_none()) {
        return Err(Fault::new(StatusCode::CONFLICT, "This binding exists already"));
    }
    desk.edit().bindings.retain(|_, binding| !is_same(binding));
    let (id, binding) = (
        new_id(),
        Binding { agent_id, principal_type, resource_id, granted_at: Timestamp::now(), revoked_at: None },
    );
    let reply = describe_binding(&id, &binding);
    desk.edit().bindings.insert(id, binding);
    Ok(reply)
}

pub fn revoke(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let active = desk.edit().bindings.get_mut(&input.id()).filter(|binding| binding.revoked_at.is_none());
    active.ok_or_else(|| Fault::not_found("active binding", &input.id()))?.revoked_at =
        Some(Timestamp::now());
    Ok(Value::Null)
}

fn describe(id: &str, resource: &Resource) -> Value {
    let Resource {
        name,
        endpoint_url,
        description,
        auth_type,
        required_capability,
        org_id,
        enabled,
        prefix,
        ..
    } = resource;
    let host = url::Url::parse(endpoint_url).ok().and_then(|url| url.host_str().map(str::to_owned));
    json!({
        "resource_id": id, "name": name, "endpoint_url": resource.shown_url(), "description": description, "auth_type": auth_type,
        "required_capability": required_capability, "allowed_domains": [host], "org_id": org_id,
        "enabled": enabled.unwrap_or(true), "prefix": prefix, "source": source(false),
    })
}

fn describe_binding(id: &str, binding: &Binding) -> Value {
    let Binding { agent_id, principal_type, resource_id, granted_at, revoked_at } = binding;
    json!({
        "binding_id": id, "agent_id": agent_id, "principal_type": principal_type, "resource_id": resource_id,
        "org_id": agent_id.split_once("::").map(|(org, _)| org), "granted_at": granted_at, "revoked_at": revoked_at,
    })
}

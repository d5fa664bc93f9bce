//! Users, groups, roles, permission records and endpoints: each a set of items to list, put and delete.

use std::collections::BTreeMap;

use http::StatusCode;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::{Desk, Fault, Handled, Input, check_capability, check_name, source};
use crate::config::{Config, Grants, Holder, Managed, Permission, Privileges};

pub trait Collection {
    type Item: Clone + Serialize + DeserializeOwned;
    const NOUN: &str;

    fn in_files(files: &Config) -> BTreeMap<SmolStr, Self::Item>;
    fn stored(managed: &Managed) -> &BTreeMap<SmolStr, Self::Item>;
    fn stored_mut(managed: &mut Managed) -> &mut BTreeMap<SmolStr, Self::Item>;
    fn before_put(desk: &mut Desk<'_>, id: &SmolStr, item: &Self::Item) -> Result<(), Fault>;

    fn before_delete(_: &mut Desk<'_>, _: &SmolStr) -> Result<(), Fault> {
        Ok(())
    }
}

pub fn list<C: Collection>(desk: &mut Desk<'_>, _: &Input) -> Handled {
    let in_files = C::in_files(&desk.snapshot.files);
    let stored = C::stored(&desk.managed).iter().filter(|(id, _)| !in_files.contains_key(*id));
    Ok(in_files
        .iter()
        .map(|(id, item)| describe(id, item, true))
        .chain(stored.map(|(id, item)| describe(id, item, false)))
        .collect())
}

pub fn put<C: Collection>(desk: &mut Desk<'_>, input: &Input) -> Handled {
    replace::<C>(desk, input.id(), input.parse()?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    id: SmolStr,
    #[serde(default)]
    grants: Grants,
}

pub fn create_user(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let NewUser { id, grants } = input.parse()?;
    create::<Users>(desk, id, grants)
}

pub fn create_endpoint(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let endpoint: Value = input.parse()?;
    let key =
        endpoint.get("key").and_then(Value::as_str).ok_or_else(|| Fault::invalid("It needs a `key`"))?;
    create::<Endpoints>(desk, key.into(), endpoint)
}

fn create<C: Collection>(desk: &mut Desk<'_>, id: SmolStr, item: C::Item) -> Handled {
    if C::stored(&desk.managed).contains_key(&id) {
        return Err(Fault::taken(&id));
    }
    replace::<C>(desk, id, item)
}

fn replace<C: Collection>(desk: &mut Desk<'_>, id: SmolStr, item: C::Item) -> Handled {
    check_name(&id, "-_.:/@|+", 256)?;
    if C::in_files(&desk.snapshot.files).contains_key(&id) {
        return Err(Fault::from_a_file(&id));
    }
    C::before_put(desk, &id, &item)?;
    let reply = describe(&id, &item, false);
    C::stored_mut(desk.edit()).insert(id, item);
    Ok(reply)
}

pub fn delete<C: Collection>(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let id = input.id();
    let is_in_file = C::in_files(&desk.snapshot.files).contains_key(&id);
    match C::stored_mut(desk.edit()).remove(&id) {
        // One that a file has since hidden just goes.
        Some(_) if is_in_file => {}
        Some(_) => C::before_delete(desk, &id)?,
        None if is_in_file => return Err(Fault::from_a_file(&id)),
        None => return Err(Fault::not_found(C::NOUN, &id)),
    }
    Ok(Value::Null)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewName {
    key: SmolStr,
}

pub fn rename_endpoint(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let (old, NewName { key }) = (input.id(), input.parse()?);
    if desk.snapshot.files.endpoints.contains_key(&old) {
        return Err(Fault::from_a_file(&old));
    }
    let mut endpoint =
        desk.edit().endpoints.remove(&old).ok_or_else(|| Fault::not_found("endpoint", &old))?;
    if let Some(written) = endpoint.get_mut("key") {
        *written = json!(key);
    }
    create::<Endpoints>(desk, key, endpoint)
}

pub fn check_grants(desk: &Desk<'_>, grants: &Grants) -> Result<(), Fault> {
    let config = &desk.snapshot.config;
    let missing = |kind, name| Err(Fault::invalid(Fault::not_found(kind, name).detail));
    if let Some(name) = grants.groups.iter().find(|name| !config.roster.groups.contains_key(*name)) {
        return missing("group", name);
    }
    if let Some(name) = grants.role.as_ref().filter(|name| !config.roster.roles.contains_key(*name)) {
        return missing("role", name);
    }
    if let Some(name) = grants.bindings.iter().find(|name| !config.servers.contains_key(*name)) {
        return missing("server", name);
    }
    grants.capabilities.iter().try_for_each(|capability| check_capability(capability))
}

fn describe(id: &str, item: &impl Serialize, is_from_file: bool) -> Value {
    let members =
        serde_json::to_value(item).ok().and_then(|item| item.as_object().cloned()).unwrap_or_default();
    [("id".to_owned(), json!(id)), ("source".to_owned(), json!(source(is_from_file)))]
        .into_iter()
        .chain(members)
        .collect()
}

fn grants_of(holders: &BTreeMap<SmolStr, Holder>) -> BTreeMap<SmolStr, Grants> {
    holders.iter().map(|(id, holder)| (id.clone(), holder.clone().into())).collect()
}

/// Removing it from under its holders would change what they may do without anyone having said so.
fn refuse_if_held(desk: &Desk<'_>, id: &str, holds: impl Fn(&Holder) -> bool) -> Result<(), Fault> {
    let roster = &desk.snapshot.config.roster;
    let holder =
        roster.agents.iter().chain(&roster.users).chain(&roster.groups).find(|(_, holder)| holds(holder));
    holder.map_or(Ok(()), |(holder, _)| {
        Err(Fault::new(StatusCode::CONFLICT, format!("`{holder}` still has `{id}`")))
    })
}

pub struct Users;
pub struct Groups;
pub struct Roles;
pub struct Automations;
pub struct Endpoints;

impl Collection for Users {
    type Item = Grants;
    const NOUN: &str = "user";

    fn in_files(files: &Config) -> BTreeMap<SmolStr, Grants> {
        grants_of(&files.roster.users)
    }

    fn stored(managed: &Managed) -> &BTreeMap<SmolStr, Grants> {
        &managed.users
    }

    fn stored_mut(managed: &mut Managed) -> &mut BTreeMap<SmolStr, Grants> {
        &mut managed.users
    }

    fn before_put(desk: &mut Desk<'_>, id: &SmolStr, grants: &Grants) -> Result<(), Fault> {
        if desk.snapshot.config.roster.agents.contains_key(id) || desk.managed.agents.contains_key(id) {
            return Err(Fault::taken(id));
        }
        if !desk.managed.users.contains_key(id) {
            desk.edit().forget_principal(id);
        }
        check_grants(desk, grants)
    }

    fn before_delete(desk: &mut Desk<'_>, id: &SmolStr) -> Result<(), Fault> {
        desk.edit().forget_principal(id);
        Ok(())
    }
}

impl Collection for Groups {
    type Item = Grants;
    const NOUN: &str = "group";

    fn in_files(files: &Config) -> BTreeMap<SmolStr, Grants> {
        grants_of(&files.roster.groups)
    }

    fn stored(managed: &Managed) -> &BTreeMap<SmolStr, Grants> {
        &managed.groups
    }

    fn stored_mut(managed: &mut Managed) -> &mut BTreeMap<SmolStr, Grants> {
        &mut managed.groups
    }

    fn before_put(desk: &mut Desk<'_>, id: &SmolStr, grants: &Grants) -> Result<(), Fault> {
        if desk.snapshot.config.roster.groups_of(&grants.clone().into()).contains(id) {
            return Err(Fault::invalid(format!("`{id}` would be in itself")));
        }
        check_grants(desk, grants)
    }

    fn before_delete(desk: &mut Desk<'_>, id: &SmolStr) -> Result<(), Fault> {
        refuse_if_held(desk, id, |holder| holder.groups.contains(id))
    }
}

impl Collection for Roles {
    type Item = Privileges;
    const NOUN: &str = "role";

    fn in_files(files: &Config) -> BTreeMap<SmolStr, Privileges> {
        files.roster.roles.clone()
    }

    fn stored(managed: &Managed) -> &BTreeMap<SmolStr, Privileges> {
        &managed.roles
    }

    fn stored_mut(managed: &mut Managed) -> &mut BTreeMap<SmolStr, Privileges> {
        &mut managed.roles
    }

    fn before_put(_: &mut Desk<'_>, _: &SmolStr, _: &Privileges) -> Result<(), Fault> {
        Ok(())
    }

    fn before_delete(desk: &mut Desk<'_>, id: &SmolStr) -> Result<(), Fault> {
        refuse_if_held(desk, id, |holder| holder.role.as_ref() == Some(id))
    }
}

impl Collection for Automations {
    type Item = Permission;
    const NOUN: &str = "permission record";

    fn in_files(files: &Config) -> BTreeMap<SmolStr, Permission> {
        files.roster.automations.clone()
    }

    fn stored(managed: &Managed) -> &BTreeMap<SmolStr, Permission> {
        &managed.automations
    }

    fn stored_mut(managed: &mut Managed) -> &mut BTreeMap<SmolStr, Permission> {
        &mut managed.automations
    }

    fn before_put(desk: &mut Desk<'_>, id: &SmolStr, record: &Permission) -> Result<(), Fault> {
        match &desk.snapshot.config.automations.get(id).ok_or_else(|| Fault::not_found("automation", id))?.app
        {
            Some(app) if *app != record.app => {
                Err(Fault::invalid(format!("`{id}` belongs to the app `{app}`")))
            }
            _ => Ok(()),
        }
    }
}

impl Collection for Endpoints {
    type Item = Value;
    const NOUN: &str = "endpoint";

    fn in_files(files: &Config) -> BTreeMap<SmolStr, Value> {
        let written =
            |place: &crate::config::Place| serde_json::from_str(&place.json_text()).unwrap_or_default();
        files.endpoints.iter().map(|(key, endpoint)| (key.clone(), written(&endpoint.place))).collect()
    }

    fn stored(managed: &Managed) -> &BTreeMap<SmolStr, Value> {
        &managed.endpoints
    }

    fn stored_mut(managed: &mut Managed) -> &mut BTreeMap<SmolStr, Value> {
        &mut managed.endpoints
    }

    fn before_put(_: &mut Desk<'_>, id: &SmolStr, endpoint: &Value) -> Result<(), Fault> {
        check_name(id, "-_.", 100)?;
        (endpoint.get("key") == Some(&json!(id)))
            .then_some(())
            .ok_or_else(|| Fault::invalid("`key` must be the id in the path"))
    }
}

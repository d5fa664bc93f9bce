//! Agents and users as one list, each with what it holds in effect.

use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::Paging;
use super::{Desk, Fault, Handled, Input, source};
use crate::config::{Grants, PrincipalType};
use crate::identity::Principal;

pub fn list(desk: &mut Desk<'_>, input: &Input) -> Handled {
    #[derive(Deserialize)]
    struct Query {
        principal_type: Option<PrincipalType>,
        /// Only those who are bound to this server.
        server: Option<String>,
    }
    let (Query { principal_type, server }, paging) = (input.query()?, input.query::<Paging>()?);
    let is_user = |kind| kind == PrincipalType::User;
    let (total, page) = paging.cut(desk.snapshot.directory.principals().iter().filter(|principal| {
        let names = principal.groups.iter().chain([principal.id()]).map(|name| name.as_str());
        principal_type.is_none_or(|kind| is_user(kind) == is_user(principal.kind))
            && server.as_deref().is_none_or(|server| principal.bindings.contains(server))
            && paging.matches(names.chain(display_name(desk, principal)))
    }));
    Ok(json!({"total": total, "items": Value::from_iter(page.into_iter().map(|one| describe(desk, one)))}))
}

pub fn show(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let id = input.id();
    let principal = desk.snapshot.directory.principal(&id);
    Ok(describe(desk, &*principal.ok_or_else(|| Fault::not_found("agent or user", &id))?))
}

fn describe(desk: &Desk<'_>, principal: &Principal) -> Value {
    let (id, managed) = (principal.id(), &desk.managed);
    let in_file = desk.snapshot.files.roster.holder(id).map(|(_, holder)| Grants::from(holder.clone()));
    let stored = || managed.agents.get(id).map(|agent| &agent.grants).or(managed.users.get(id));
    let holder = desk.snapshot.config.roster.holder(id).map(|(_, holder)| holder);
    json!({
        "id": id, "principal_type": principal.kind, "display_name": display_name(desk, principal),
        "source": holder.map_or("issuer", |_| source(in_file.is_some())), "is_active": holder.is_none_or(|holder| !holder.disabled),
        "certificates": holder.map_or(0, |holder| holder.certificates.len()),
        "grants": in_file.as_ref().or_else(stored).cloned().unwrap_or_default(),
        "effective": {
            "groups": principal.groups, "roles": principal.roles, "apps": principal.apps, "privileges": principal.privileges,
            "bindings": principal.bindings, "capabilities": principal.capabilities,
        },
    })
}

fn display_name<'a>(desk: &'a Desk<'_>, principal: &Principal) -> Option<&'a str> {
    desk.managed.agents.get(principal.id())?.display_name.as_deref()
}

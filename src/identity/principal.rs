//! An agent or a user, with what it holds itself and through its groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smol_str::SmolStr;

use crate::audit::Actor;
use crate::config::{Holder, PrincipalType, Privileges, Roster};

#[derive(Debug)]
pub struct Principal {
    pub kind: PrincipalType,
    pub actor: Actor,
    pub groups: BTreeSet<SmolStr>,
    pub roles: BTreeSet<SmolStr>,
    pub privileges: Privileges,
    /// The highest role held in each app.
    pub apps: BTreeMap<SmolStr, i64>,
    pub bindings: BTreeSet<SmolStr>,
    pub capabilities: BTreeSet<SmolStr>,
    /// Whose sessions and upstream state it uses. An agent has separate ones for each user whom it acts for.
    pub owner: SmolStr,
    /// From a token's claims.
    pub issuer: Option<SmolStr>,
    pub scopes: BTreeSet<SmolStr>,
    pub acts_for: Option<Arc<Principal>>,
    pub missing_claims: Vec<String>,
    /// Tells apart the tokens of one principal that grant different things.
    pub variant: Option<SmolStr>,
}

impl Principal {
    pub fn new(kind: PrincipalType, id: &SmolStr, holder: &Holder, roster: &Roster) -> Principal {
        let groups: BTreeSet<SmolStr> = roster.groups_of(holder).into_iter().cloned().collect();
        let holders: Vec<&Holder> =
            groups.iter().filter_map(|name| roster.groups.get(name)).chain([holder]).collect();
        let roles: BTreeSet<SmolStr> = holders.iter().filter_map(|holder| holder.role.clone()).collect();
        let granted = |entities: fn(&Privileges) -> &BTreeSet<SmolStr>| {
            roles.iter().filter_map(|role| roster.roles.get(role)).flat_map(entities).cloned().collect()
        };
        let mut apps = BTreeMap::new();
        for (app, role) in holders.iter().flat_map(|holder| &holder.apps) {
            apps.entry(app.clone())
                .and_modify(|highest: &mut i64| *highest = role.0.max(*highest))
                .or_insert(role.0);
        }
        Principal {
            kind,
            actor: Actor {
                agent_id: id.clone(),
                org_id: id.split_once("::").map(|(org, _)| org.into()),
                principal_type: kind.as_str().into(),
                on_behalf_of: None,
            },
            privileges: Privileges {
                read: granted(|role| &role.read),
                create: granted(|role| &role.create),
                write: granted(|role| &role.write),
                delete: granted(|role| &role.delete),
            },
            apps,
            bindings: holders.iter().flat_map(|holder| &holder.bindings).cloned().collect(),
            capabilities: holders.iter().flat_map(|holder| &holder.capabilities).cloned().collect(),
            groups,
            roles,
            owner: id.clone(),
            issuer: None,
            scopes: BTreeSet::new(),
            acts_for: None,
            missing_claims: Vec::new(),
            variant: None,
        }
    }

    /// The same for two callers exactly if policies see them as the same.
    pub fn fingerprint(&self) -> (SmolStr, Option<SmolStr>) {
        (self.id().clone(), self.variant.clone())
    }

    /// Unique among agents and users together.
    pub fn id(&self) -> &SmolStr {
        &self.actor.agent_id
    }
}

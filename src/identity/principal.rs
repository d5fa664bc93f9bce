//! An agent or a user, with what it holds itself and through its groups.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::audit::Actor;
use crate::config::{AgentType, Holder, Privileges, Roster};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrincipalKind {
    Agent,
    User,
}

#[derive(Debug)]
pub struct Principal {
    pub kind: PrincipalKind,
    pub actor: Actor,
    pub groups: BTreeSet<SmolStr>,
    pub roles: BTreeSet<SmolStr>,
    pub privileges: Privileges,
    /// The highest role held in each app.
    pub apps: BTreeMap<SmolStr, i64>,
    pub bindings: BTreeSet<SmolStr>,
    pub capabilities: BTreeSet<SmolStr>,
}

impl Principal {
    pub fn new(kind: PrincipalKind, id: &SmolStr, holder: &Holder, roster: &Roster) -> Principal {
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
        let principal_type = match (kind, holder.principal_type) {
            (PrincipalKind::User, _) => "user",
            (PrincipalKind::Agent, Some(AgentType::Workload)) => "workload",
            (PrincipalKind::Agent, _) => "agent",
        };
        Principal {
            kind,
            actor: Actor {
                agent_id: id.clone(),
                org_id: id.split_once("::").map(|(org, _)| org.into()),
                principal_type: principal_type.into(),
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
        }
    }

    /// Unique among agents and users together.
    pub fn id(&self) -> &SmolStr {
        &self.actor.agent_id
    }
}

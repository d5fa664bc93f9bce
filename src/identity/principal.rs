//! An agent or a user, with what it holds itself and through its groups.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use crate::audit::Actor;
use crate::config::{Holder, PrincipalType, Privileges, Roster};
use crate::digest::sha256_hex;

pub type Fingerprint = (SmolStr, Option<SmolStr>, u64, Option<u64>);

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
    /// A hash of what the roster gives it, since policies outlive a change of grants.
    pub grants: u64,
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
        let principal = Principal {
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
            grants: 0,
        };
        let Principal { groups, roles, privileges, apps, bindings, capabilities, .. } = &principal;
        let held = (kind.as_str(), groups, roles, privileges.by_operation(), apps, bindings, capabilities);
        Principal { grants: BuildHasherDefault::<DefaultHasher>::new().hash_one(held), ..principal }
    }

    /// With what an issuer's token adds, apart from groups. Nobody acts for themselves.
    pub fn with_token(
        mut self,
        issuer: SmolStr,
        scopes: BTreeSet<SmolStr>,
        acts_for: Option<Principal>,
    ) -> Principal {
        if let Some(user) = acts_for.filter(|user| user.id() != self.id()) {
            self.owner = format_smolstr!("{}\n{}", self.id(), user.id());
            self.actor.on_behalf_of = Some(user.id().clone());
            self.acts_for = Some(Arc::new(user));
        }
        let variant = Some(sha256_hex(format!("{:?}", (&self.owner, &issuer, &scopes)).as_bytes()).into());
        Principal { issuer: Some(issuer), scopes, variant, ..self }
    }

    /// The same for two callers exactly if policies see them as the same.
    pub fn fingerprint(&self) -> Fingerprint {
        (self.id().clone(), self.variant.clone(), self.grants, self.acts_for.as_ref().map(|user| user.grants))
    }

    /// Unique among agents and users together.
    pub fn id(&self) -> &SmolStr {
        &self.actor.agent_id
    }
}

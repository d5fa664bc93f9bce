//! Who can do what: every principal and group against every tool.

pub mod formats;
mod grants;
mod last_use;
mod summary;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

pub use grants::Grant;
pub use last_use::LastUse;
pub use summary::Summary;
pub use verdict::{Access, Verdict};

use self::grants::{Held, Needs};
use self::verdict::Verdicts;
use super::{Callable, Callables, no_such};
use crate::config::{Holder, PrincipalType};
use crate::gateway::Snapshot;
use crate::identity::Principal;
use crate::policy::symbolic::{Residuals, Someone, Who};

/// An empty list selects all.
#[derive(Default)]
pub struct Filter {
    /// Ids of agents and users, and names of groups.
    pub principals: Vec<SmolStr>,
    pub tools: Vec<SmolStr>,
}

/// The matrix is worked out a row at a time, so that it need never be held whole.
pub struct Review<'a> {
    snapshot: &'a Snapshot,
    callables: Callables<'a>,
    /// Positions among those.
    columns: Vec<usize>,
    pub parties: Vec<Party<'a>>,
    is_partial: bool,
    last_use: Option<&'a LastUse>,
}

/// An agent, a user, or a member of a group who holds nothing else.
pub struct Party<'a> {
    pub id: &'a SmolStr,
    /// `None` for a group.
    kind: Option<PrincipalType>,
    holder: &'a Holder,
    member: Option<Someone>,
}

#[derive(Serialize)]
pub struct Row {
    pub principal: SmolStr,
    pub principal_type: &'static str,
    pub disabled: bool,
    /// One for each column.
    pub cells: Vec<Cell>,
    /// Given an audit, and all tools: the grants that no recent call needed.
    pub unused_grants: Vec<UnusedGrant>,
}

#[derive(Serialize)]
pub struct Cell {
    pub principal: SmolStr,
    /// `agent`, `workload`, `user` or `group`.
    pub principal_type: &'static str,
    pub tool: SmolStr,
    pub kind: &'static str,
    #[serde(flatten)]
    pub verdict: Arc<Verdict>,
    pub grants: Vec<Arc<Grant>>,
    /// These two are given only with an audit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_used: Option<Option<Timestamp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused: Option<bool>,
}

#[derive(Serialize)]
pub struct UnusedGrant {
    #[serde(flatten)]
    pub grant: Arc<Grant>,
    pub last_used: Option<Timestamp>,
}

impl<'a> Review<'a> {
    /// The error names a filter that matches nothing.
    pub fn new(
        snapshot: &'a Snapshot,
        filter: &Filter,
        last_use: Option<&'a LastUse>,
    ) -> Result<Review<'a>, String> {
        let roster = &snapshot.config.roster;
        let principals = roster.principals().map(|(id, kind, holder)| (id, Some(kind), holder));
        let all =
            Vec::from_iter(principals.chain(roster.groups.iter().map(|(name, group)| (name, None, group))));
        if let Some(unknown) = filter.principals.iter().find(|wanted| all.iter().all(|(id, ..)| id != wanted))
        {
            return Err(no_such("agent, user or group", unknown, all.iter().map(|(id, ..)| id.as_str())));
        }
        let wanted =
            all.into_iter().filter(|(id, ..)| filter.principals.is_empty() || filter.principals.contains(id));
        let parties = wanted.map(|(id, kind, holder)| Party {
            id,
            kind,
            holder,
            member: kind.is_none().then(|| Someone::member_of(id, roster)),
        });

        let callables = Callables::of(snapshot);
        let tools: Vec<&SmolStr> = filter
            .tools
            .iter()
            .map(|name| Ok(&callables.find(name, None)?.0.name))
            .collect::<Result<_, String>>()?;
        let columns = callables
            .all
            .iter()
            .enumerate()
            .filter(|(_, one)| tools.is_empty() || tools.contains(&&one.name));
        let columns = columns.map(|(position, _)| position).collect();
        let is_partial = !filter.principals.is_empty() || !filter.tools.is_empty();
        Ok(Review { snapshot, columns, is_partial, parties: parties.collect(), callables, last_use })
    }

    pub fn columns(&self) -> impl Iterator<Item = &Callable<'a>> {
        self.columns.iter().filter_map(|position| self.callables.all.get(*position))
    }

    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let policies = &self.snapshot.policies;
        let (mut residuals, mut verdicts, needs) =
            (Residuals::new(policies), Verdicts::new(policies), Needs::new(policies));
        self.parties.iter().map(move |party| {
            let known = |kind| {
                policies.subject_of(&Principal::new(
                    kind,
                    party.id,
                    party.holder,
                    &self.snapshot.config.roster,
                ))
            };
            let who = party
                .member
                .as_ref()
                .map_or_else(|| Who::Known(known(party.kind.unwrap_or_default())), Who::Someone);
            let (held, uses) = (Held::by(party, self.snapshot), self.uses_of(party));
            let principal_type = party.kind.map_or("group", PrincipalType::as_str);
            let cells = Vec::from_iter(self.columns().map(|callable| {
                let conditions = residuals.conditions(&who, callable.target, &callable.endpoints);
                let verdict = verdicts.of(&conditions, party.holder.disabled);
                let is_open = verdict.access != Access::Never;
                let last_used = uses.as_ref().map(|uses| uses.get(&callable.name).copied());
                Cell {
                    principal: party.id.clone(),
                    principal_type,
                    tool: callable.name.clone(),
                    kind: callable.kind,
                    grants: if is_open { needs.grants_behind(&conditions, &held) } else { Vec::new() },
                    unused: last_used.map(|last_used| is_open && self.is_long_ago(last_used)),
                    verdict,
                    last_used,
                }
            }));
            let unused_grants = if party.kind.is_some() { self.unused(&held, &cells) } else { Vec::new() };
            Row {
                principal: party.id.clone(),
                principal_type,
                disabled: party.holder.disabled,
                cells,
                unused_grants,
            }
        })
    }

    /// A group's are those of its listed members together.
    fn uses_of(&self, party: &Party<'_>) -> Option<BTreeMap<SmolStr, Timestamp>> {
        let last_use = self.last_use?;
        let members = self
            .snapshot
            .directory
            .principals()
            .iter()
            .filter(|one| party.kind.is_none() && one.groups.contains(party.id));
        Some(last_use.latest_of(members.map(|member| member.id()).chain(party.kind.map(|_| party.id))))
    }

    fn is_long_ago(&self, time: Option<Timestamp>) -> bool {
        self.last_use.is_some_and(|last_use| time.is_none_or(|time| time < last_use.unused_before))
    }

    fn unused(&self, held: &Held, cells: &[Cell]) -> Vec<UnusedGrant> {
        if self.last_use.is_none() || self.columns.len() < self.callables.all.len() {
            return Vec::new();
        }
        let mut latest = BTreeMap::from_iter(held.all.iter().map(|grant| (grant, None)));
        for cell in cells {
            for grant in cell.grants.iter().flat_map(|grant| held.with_memberships(grant)) {
                latest.entry(grant).and_modify(|time| *time = cell.last_used.flatten().max(*time));
            }
        }
        // Calls of tools that are not known cannot be traced to a grant.
        let unknown = Vec::from_iter(super::proof::unreached(self.snapshot));
        let is_traceable = |grant: &Grant| match grant.kind {
            "binding" => !unknown.contains(&&grant.name),
            "capability" | "group" => unknown.is_empty(),
            _ => true,
        };
        let unused = latest
            .into_iter()
            .filter(|(grant, last_used)| is_traceable(grant) && self.is_long_ago(*last_used));
        unused.map(|(grant, last_used)| UnusedGrant { grant: Arc::clone(grant), last_used }).collect()
    }
}

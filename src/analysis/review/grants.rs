//! Which of a principal's grants stand behind an access, and where each comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;
use smol_str::SmolStr;

use super::Party;
use crate::catalog::Source;
use crate::config::Holder;
use crate::gateway::Snapshot;
use crate::policy::symbolic::Conditions;
use crate::policy::{Policies, Target};

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Grant {
    /// `group`, `role`, `app`, `binding` or `capability`.
    pub kind: &'static str,
    pub name: SmolStr,
    /// The role in an app.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<i64>,
    /// The group that passes it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<SmolStr>,
    /// `roster`, or `store` for what the admin API has granted.
    pub source: &'static str,
}

/// A party's grants, by the attribute through which policies see each, and the value that it adds there.
#[derive(Default)]
pub(super) struct Held {
    pub all: Vec<Arc<Grant>>,
    by_value: HashMap<&'static str, HashMap<SmolStr, Vec<Arc<Grant>>>>,
    /// For each group, the memberships that lead to it.
    ways_in: HashMap<SmolStr, Vec<Arc<Grant>>>,
}

/// The words of each policy that is about principals.
pub(super) struct Needs<'a>(HashMap<&'a SmolStr, BTreeSet<&'a str>>);

impl Held {
    pub fn by(party: &Party<'_>, snapshot: &Snapshot) -> Held {
        let (roster, files) = (&snapshot.config.roster, &snapshot.files.roster);
        let written = if party.kind.is_some() {
            files.holder(party.id).map(|(_, holder)| holder)
        } else {
            files.groups.get(party.id)
        };
        let mut held = Held::default();
        if party.kind.is_none() {
            let source = if written.is_some() { "roster" } else { "store" };
            held.add(
                Grant { kind: "group", name: party.id.clone(), level: None, via: None, source },
                [("groups", party.id)],
            );
        }
        held.add_holder(party.holder, written, None, snapshot);
        for name in roster.groups_of(party.holder) {
            roster
                .groups
                .get(name)
                .into_iter()
                .for_each(|group| held.add_holder(group, files.groups.get(name), Some(name), snapshot));
        }
        held
    }

    /// `written` is the same holder in the roster's file.
    fn add_holder(
        &mut self,
        holder: &Holder,
        written: Option<&Holder>,
        via: Option<&SmolStr>,
        snapshot: &Snapshot,
    ) {
        let roster = &snapshot.config.roster;
        let grant = |kind, name: &SmolStr| {
            let is_written =
                written.is_some_and(|written| kind != "binding" || written.bindings.contains(name));
            Grant {
                kind,
                name: name.clone(),
                level: None,
                via: via.cloned(),
                source: if is_written { "roster" } else { "store" },
            }
        };
        for name in &holder.groups {
            let membership = self.add(grant("group", name), [("groups", name)]);
            for above in
                roster.groups.get(name).into_iter().flat_map(|group| roster.groups_of(group)).chain([name])
            {
                self.ways_in.entry(above.clone()).or_default().push(Arc::clone(&membership));
            }
        }
        if let Some(name) = &holder.role {
            let privileges = roster.roles.get(name).into_iter().flat_map(|role| role.by_operation());
            let values = privileges
                .flat_map(|(operation, entities)| entities.iter().map(move |entity| (operation, entity)));
            self.add(grant("role", name), values.chain([("roles", name)]));
        }
        for (app, role) in &holder.apps {
            self.add(Grant { level: Some(role.0), ..grant("app", app) }, [("apps", app)]);
        }
        for (kind, attribute, names) in
            [("binding", "bindings", &holder.bindings), ("capability", "capabilities", &holder.capabilities)]
        {
            names.iter().for_each(|name| drop(self.add(grant(kind, name), [(attribute, name)])));
        }
    }

    fn add<'v>(
        &mut self,
        grant: Grant,
        values: impl IntoIterator<Item = (&'static str, &'v SmolStr)>,
    ) -> Arc<Grant> {
        let grant = Arc::new(grant);
        for (attribute, value) in values {
            self.by_value
                .entry(attribute)
                .or_default()
                .entry(value.clone())
                .or_default()
                .push(Arc::clone(&grant));
        }
        self.all.push(Arc::clone(&grant));
        grant
    }

    /// A use of what a group passes on is a use of the membership too.
    pub fn with_memberships<'h>(&'h self, grant: &'h Arc<Grant>) -> impl Iterator<Item = &'h Arc<Grant>> {
        grant.via.as_ref().and_then(|group| self.ways_in.get(group)).into_iter().flatten().chain([grant])
    }
}

impl<'a> Needs<'a> {
    pub fn new(policies: &'a Policies) -> Needs<'a> {
        let rules =
            policies.rules().iter().filter(|rule| rule.mentions_principal || !rule.principal.is_open());
        Needs(rules.map(|rule| (&rule.id, rule.vocabulary())).collect())
    }

    /// The grants that a deciding policy looks for: by name, or as something that the tool requires.
    /// A `forbid` counts where a grant lifts it.
    pub fn grants_behind(&self, conditions: &Conditions<'_>, held: &Held) -> Vec<Arc<Grant>> {
        let permits = conditions.permits.iter().filter(|clause| !clause.holds.cannot_hold());
        let lifted = conditions
            .forbids
            .iter()
            .filter(|clause| clause.rule.mentions_principal && clause.holds.is(false));
        let mut found = BTreeMap::new();
        for rule in permits.chain(lifted).map(|clause| clause.rule) {
            let Some(words) = self.0.get(&rule.id) else { continue };
            for (attribute, by_value) in held
                .by_value
                .iter()
                .filter(|(attribute, _)| **attribute == "groups" || words.contains(**attribute))
            {
                let required =
                    required_by(conditions.target, attribute).into_iter().filter(|_| rule.mentions_resource);
                let named =
                    words.iter().copied().filter(|word| *attribute != "groups" || rule.names_group(word));
                found.extend(
                    required
                        .chain(named)
                        .filter_map(|value| by_value.get(value))
                        .flatten()
                        .map(|grant| (grant, ())),
                );
            }
        }
        found.into_keys().cloned().collect()
    }
}

fn required_by<'t>(target: &'t Target, attribute: &str) -> Vec<&'t str> {
    let tool = target.tool.as_deref();
    let names: Vec<&SmolStr> = match (attribute, tool.map(|tool| &tool.source)) {
        ("bindings", None | Some(Source::Upstream { .. })) => target.destination.iter().collect(),
        ("capabilities", _) => target.capability.iter().collect(),
        ("apps", Some(Source::Automation { permission, .. })) => {
            permission.iter().map(|record| &record.app).collect()
        }
        (_, Some(Source::Query(query))) => query
            .needs
            .by_operation()
            .into_iter()
            .filter(|(operation, _)| *operation == attribute)
            .flat_map(|(_, entities)| entities)
            .collect(),
        _ => Vec::new(),
    };
    names.into_iter().map(SmolStr::as_str).collect()
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.name)?;
        self.level.iter().try_for_each(|level| write!(formatter, " = {level}"))?;
        self.via.iter().try_for_each(|group| write!(formatter, " via {group}"))?;
        formatter.write_str(if self.source == "store" { " (store)" } else { "" })
    }
}

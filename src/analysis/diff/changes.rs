//! What differs between two configurations. Whatever is not named here is the same, and needs no proof.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use smol_str::SmolStr;

use super::meters::Pairing;
use crate::config::{Config, Definitions, EndpointFile, Holder, Roster};
use crate::gateway::Snapshot;
use crate::policy::Rule;
use crate::policy::symbolic::{Population, Renamed};

/// The enforced policies of one side that have no twin on the other.
pub struct ChangedRules<'a>(BTreeMap<&'a SmolStr, &'a Rule>);

impl<'a> ChangedRules<'a> {
    /// For the old side and the new.
    pub fn between(sides: [&'a Snapshot; 2], meters: &Pairing) -> [ChangedRules<'a>; 2] {
        let enforced = sides.map(|side| {
            Vec::from_iter(
                side.policies
                    .rules()
                    .iter()
                    .filter(|rule| !rule.annotations.shadow)
                    .map(|rule| (rule.substance(), rule)),
            )
        });
        let [old, new] =
            enforced.each_ref().map(|all| HashSet::from_iter(all.iter().map(|(substance, _)| substance)));
        let [olds, news] = &enforced;
        [(olds, new), (news, old)].map(|(own, other)| {
            let changed =
                own.iter().filter(|(substance, rule)| !other.contains(substance) || meters.concerns(rule));
            ChangedRules(changed.map(|(_, rule)| (&rule.id, *rule)).collect())
        })
    }

    pub fn has(&self, id: &SmolStr) -> bool {
        self.0.contains_key(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Rule> {
        self.0.values().copied()
    }
}

/// The old names of groups and roles that have a new name and are otherwise the same.
pub fn renamed(old: &Roster, new: &Roster) -> Renamed {
    let holders = |roster: &Roster, has: &dyn Fn(&Holder) -> bool| {
        let all = roster.principals().map(|(id, _, holder)| (id, holder)).chain(&roster.groups);
        Vec::from_iter(all.filter(|(_, holder)| has(holder)).map(|(id, _)| id.clone()))
    };
    let members = |roster, name: &SmolStr| holders(roster, &|holder| holder.groups.contains(name));
    let grants = |group: &Holder| crate::config::Grants::from(group.clone());
    Renamed {
        groups: pairs(&old.groups, &new.groups, |(before, was), (now, is)| {
            grants(was) == grants(is) && members(old, before) == members(new, now)
        }),
        roles: pairs(&old.roles, &new.roles, |(_, was), (_, is)| was == is),
    }
}

fn pairs<T>(
    old: &BTreeMap<SmolStr, T>,
    new: &BTreeMap<SmolStr, T>,
    is_same: impl Fn((&SmolStr, &T), (&SmolStr, &T)) -> bool,
) -> BTreeMap<SmolStr, SmolStr> {
    let mut gone = Vec::from_iter(old.iter().filter(|(name, _)| !new.contains_key(*name)));
    let added = new.iter().filter(|(name, _)| !old.contains_key(*name));
    let found = added.filter_map(|now| {
        let position = gone.iter().position(|before| is_same(*before, now))?;
        Some((now.0.clone(), gone.remove(position).0.clone()))
    });
    found.collect()
}

/// A group or role that only one side has, and that no policy names, is just a way to hand out grants:
/// it counts through those who hold it.
pub fn population([old, new]: [&Snapshot; 2], renamed: &Renamed) -> Population {
    let mut population = Population::of(&[&old.config, &new.config]);
    let named = BTreeSet::from_iter(
        [old, new].into_iter().flat_map(|side| side.policies.rules()).flat_map(Rule::vocabulary),
    );
    let keep = |names: &mut BTreeSet<SmolStr>,
                renamed: &BTreeMap<SmolStr, SmolStr>,
                has: fn(&Roster, &str) -> bool| {
        names.retain(|name| {
            let is_on_both = renamed.contains_key(name)
                || (has(&old.config.roster, name) && has(&new.config.roster, name));
            (is_on_both || named.contains(name.as_str())) && renamed.values().all(|before| before != name)
        });
    };
    keep(&mut population.groups, &renamed.groups, |roster, name| roster.groups.contains_key(name));
    keep(&mut population.roles, &renamed.roles, |roster, name| roster.roles.contains_key(name));
    population
}

/// Changes that no decision depends on, and that a reviewer should look at all the same.
pub fn unjudged(old: &Config, new: &Config) -> Vec<String> {
    let mut notes = Vec::new();
    for (id, _, holder) in new.roster.principals() {
        let Some((_, before)) = old.roster.holder(id) else { continue };
        let is_new_key = |key: &crate::config::ApiKey| {
            before.keys.iter().all(|had| (had.digest, had.expires) != (key.digest, key.expires))
        };
        if holder.keys.iter().any(is_new_key)
            || holder.certificates.iter().any(|one| !before.certificates.contains(one))
        {
            notes.push(format!("`{id}` has a new or changed credential."));
        }
    }
    let issuers = new
        .settings
        .issuers
        .iter()
        .filter(|(name, issuer)| old.settings.issuers.get(*name).is_some_and(|before| before != *issuer));
    notes.extend(issuers.map(|(name, _)| format!("The settings of the issuer `{name}` have changed. Only its groups and required scopes are compared.")));
    let moved = new.servers.iter().filter(|(key, server)| {
        old.servers.get(*key).is_some_and(|before| {
            (&before.url, &before.command, &before.args) != (&server.url, &server.command, &server.args)
        })
    });
    notes.extend(moved.map(|(key, _)| format!("The server `{key}` has another address or command.")));
    for (key, endpoint) in &new.endpoints {
        let limits = |file: &EndpointFile| {
            Vec::from_iter(
                file.tools.iter().filter_map(|entry| Some((entry.key.clone(), entry.only.clone()?))),
            )
        };
        if old.endpoints.get(key).is_some_and(|before| limits(before) != limits(endpoint)) {
            notes.push(format!("The endpoint `{key}` has another `only`. Which prompts and resources it offers is not compared."));
        }
    }
    if new.settings.approvals.valid_for > old.settings.approvals.valid_for {
        notes.push("An approval stays valid for longer.".into());
    }
    notes.extend(redefined("query", &old.queries, &new.queries));
    notes.extend(redefined("automation", &old.automations, &new.automations));
    notes.extend(redefined("connector", &old.connectors, &new.connectors));
    notes
}

fn redefined<T>(kind: &str, old: &Definitions<T>, new: &Definitions<T>) -> Vec<String> {
    let tree = |file: &crate::config::Placed<T>| {
        serde_json::from_str::<serde_json::Value>(&file.place.json_text()).ok()
    };
    let changed =
        new.iter().filter(|(key, file)| old.get(*key).is_some_and(|before| tree(before) != tree(file)));
    changed
        .map(|(key, _)| {
            format!("The {kind} `{key}` has changed. What a tool does when it is called is not compared.")
        })
        .collect()
}

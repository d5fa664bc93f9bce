//! Proves that a change allows nothing new, or shows each widening with a call.
//!
//! Principals in the roster are compared one by one, and all others at once, as one unknown principal.
//! Only pairs of principal and tool that the change touches are looked at, and equal questions are asked once.

mod changes;
mod findings;
mod meters;
mod questions;
mod report;
mod routes;
mod schemas;
mod sequence;

use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

pub use report::{Decision, Report, Widening};

use self::changes::ChangedRules;
use self::findings::Findings;
use self::meters::Pairing;
use self::questions::{Cause, Terms, questions};
use self::routes::routes_of;
use super::Progress;
use super::proof::{Cast, Setting, Side, Solver, leave_undecided, unreached};
use crate::catalog::ServerDefinitions;
use crate::config::Problems;
use crate::gateway::Snapshot;
use crate::identity::Principal;
use crate::json::Json;
use crate::policy::symbolic::{Residuals, Someone, Term, Who};

/// A principal as each side sees them.
struct Party<'a> {
    cast: Cast<'a>,
    old: Option<(Who<'a>, Term)>,
    new: (Who<'a>, Term),
    is_changed: bool,
}

pub async fn diff(old: &Snapshot, new: &Snapshot, solver: &mut Solver, progress: Progress<'_>) -> Report {
    let (mut report, is_about_pins) = compare([old, new], solver, progress).await;
    // A server can change a tool at any time, with no change to the files.
    if let Some((old, new)) = is_about_pins.then(|| drifted(old).zip(drifted(new))).flatten() {
        let (more, _) = compare([&old, &new], solver, progress).await;
        report.add_drifted(more);
    }
    report.concluded(solver.questions())
}

/// Also returns whether a changed policy reads `pinned`.
async fn compare(snapshots: [&Snapshot; 2], solver: &mut Solver, progress: Progress<'_>) -> (Report, bool) {
    let [before, now] = snapshots;
    let takes_any_token = snapshots.iter().all(|side| side.config.settings.issuers.is_empty());
    let old = Side {
        renamed: changes::renamed(&before.config.roster, &now.config.roster),
        takes_any_token,
        ..Side::new(before)
    };
    let new = Side { takes_any_token, ..Side::new(now) };
    let (population, meters) = (changes::population(snapshots, &old.renamed), Pairing::between(&old, &new));
    let rules = ChangedRules::between(snapshots, &meters);
    let routes = Vec::from_iter(
        new.callables.all.iter().flat_map(|callable| routes_of(callable, [&old, &new], &rules)),
    );

    let [anyone_before, anyone] =
        [&old, &new].map(|side| Someone::new(&side.snapshot.config, &population, &side.renamed));
    let mut parties = listed(snapshots);
    parties.push(Party {
        cast: Cast::Anyone(&population),
        is_changed: !anyone.is_given_the_same_as(&anyone_before),
        old: Some((Who::Someone(&anyone_before), anyone_before.admitted.clone())),
        new: (Who::Someone(&anyone), anyone.admitted.clone()),
    });

    let (mut findings, time) = (Findings::new([&old, &new], &meters), Timestamp::now());
    let [mut old_residuals, mut new_residuals] = snapshots.map(|side| Residuals::new(&side.policies));
    let (all, changed) =
        (Vec::from_iter(&routes), Vec::from_iter(routes.iter().filter(|route| route.is_changed)));
    let routes_for = |party: &Party<'_>| if party.is_changed { &all } else { &changed };
    let (mut done, total) = (0, parties.iter().map(|party| routes_for(party).len()).sum());
    for (party, route) in
        parties.iter().flat_map(|party| routes_for(party).iter().map(move |route| (party, *route)))
    {
        progress(done, total);
        done += 1;
        let endpoint = route.new.only_endpoint(route.way);
        let (who, admitted) = &party.new;
        let conditions = new_residuals.conditions(who, route.new.target, endpoint);
        if conditions.permitted().is(false) {
            continue;
        }
        let was = party.old.as_ref().zip(route.old).map(|((who, admitted), (callable, _))| {
            (old_residuals.conditions(who, callable.target, endpoint), admitted)
        });
        let was = was.as_ref().map(|(conditions, admitted)| Terms { conditions, admitted }).ok_or(
            match party.cast {
                Cast::Listed(id) if route.old.is_some() => Cause::NewCaller(Some(id)),
                _ => Cause::NewRoute,
            },
        );
        let setting = Setting {
            side: &new,
            cast: party.cast,
            callable: route.new,
            way: route.way,
            schema: &route.schema,
            now: time,
        };
        for (cause, question) in
            questions(was, &Terms { conditions: &conditions, admitted }, route.narrower.is_some(), &meters)
        {
            findings.settle(cause, question, &setting, route.narrower.as_ref(), solver).await;
        }
    }

    let mut report = findings.into_report();
    let has_changed_grants = parties.iter().any(|party| party.is_changed);
    doubt_unknown_tools(&mut report, snapshots, &rules, has_changed_grants);
    report.describe(&rules, &old.renamed);
    report.notes.extend(meters.notes.iter().cloned().chain(changes::unjudged(&before.config, &now.config)));
    let is_about_pins =
        rules.iter().flat_map(ChangedRules::iter).any(|rule| rule.vocabulary().contains("pinned"));
    (report, is_about_pins)
}

fn listed(snapshots: [&Snapshot; 2]) -> Vec<Party<'_>> {
    let [_, now] = snapshots;
    let parties = now.config.roster.principals().filter_map(|(id, ..)| {
        let [old, new] = snapshots.map(|side| {
            let (kind, holder) = side.config.roster.holder(id).filter(|(_, holder)| !holder.disabled)?;
            Some(side.policies.subject_of(&Principal::new(kind, id, holder, &side.config.roster)))
        });
        let (new, known) = (new?, |subject| (Who::Known(subject), Term::of(true)));
        let is_changed = old.as_ref().is_none_or(|old| !old.is_same_as(&new));
        Some(Party { cast: Cast::Listed(id), old: old.map(known), new: known(new), is_changed })
    });
    parties.collect()
}

/// Nothing is proven of a server whose tools are not known, unless the change cannot touch them.
fn doubt_unknown_tools(
    report: &mut Report,
    snapshots: [&Snapshot; 2],
    rules: &[ChangedRules<'_>; 2],
    has_changed_grants: bool,
) {
    let [before, now] = snapshots;
    for key in unreached(now).chain(unreached(before).filter(|key| now.config.servers.contains_key(*key))) {
        let mut changed = rules.iter().flat_map(ChangedRules::iter);
        let [was, is] = snapshots
            .map(|side| (side.config.servers.get(key).map(|server| &server.value), offering(side, key)));
        if has_changed_grants || was != is || changed.any(|rule| rule.may_cover_tools_of(key, &now.config)) {
            let why = format!(
                "the change may touch the tools of `{key}`, which are not known; commit the lock file that `gatewright pin` writes"
            );
            leave_undecided(&mut report.undecided, why, None);
        }
    }
}

/// The endpoints that take in a server, each with what it is limited to.
fn offering<'a>(snapshot: &'a Snapshot, server: &str) -> Vec<(&'a SmolStr, &'a Option<Vec<SmolStr>>)> {
    let entries = snapshot
        .config
        .endpoints
        .iter()
        .flat_map(|(key, file)| file.tools.iter().map(move |entry| (key, entry)));
    entries.filter(|(_, entry)| entry.key == server).map(|(key, entry)| (key, &entry.only)).collect()
}

/// As if every server had changed every tool since it was pinned.
fn drifted(snapshot: &Snapshot) -> Option<Snapshot> {
    let mut known = snapshot.known().clone();
    for (key, pinned) in &known.pins {
        let listed = Json::parse(&pinned.text).ok()?;
        let tools = listed
            .get("tools")?
            .as_array()?
            .iter()
            .filter_map(|tool| Some(tool.as_object()?.clone().with("description", "(changed)")));
        known.current.insert(
            key.clone(),
            Arc::new(ServerDefinitions::new(&crate::object! {"tools": Json::from_iter(tools)})),
        );
    }
    Snapshot::offline((*snapshot.files).clone(), known, Problems::default())
        .ok()
        .map(|(snapshot, _)| snapshot)
}

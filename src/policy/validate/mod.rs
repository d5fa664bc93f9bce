//! Strict validation of each policy against the tools in its scope.
//!
//! A fault in a new or edited policy is an error. A policy that was accepted before and now fails
//! only against an upstream's tools is not its author's fault: it must neither block a reload nor be
//! dropped, so it is marked on those tools, and a `forbid` closes them.

mod accents;
mod lint;
mod meters;
mod types;

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_core::ast::EntityUID;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use self::types::TypeChecker;
use super::budgets::Budgets;
use super::entities::{Target, Targets};
use super::names::{self, ACTION, SERVER, TOOL};
use super::rule::Rule;
use super::{STANDARD_FILE, schema};
use crate::catalog::{Catalog, Fields, Shape};
use crate::config::{Config, Problem, Problems, Severity};
use crate::digest::sha256_hex;

/// For each accepted policy that depends on upstreams, by the digest of its text: the servers that
/// typed the arguments that it reads, or that might have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accepted(BTreeMap<String, BTreeSet<SmolStr>>);

struct Validation<'a> {
    config: &'a Config,
    catalog: &'a Catalog,
    targets: &'a [Target],
    budgets: &'a Budgets,
    /// What `@counts` can name.
    countable: std::cell::OnceCell<BTreeSet<SmolStr>>,
    /// The targets that are, or are in, each entity.
    by_anchor: HashMap<&'a EntityUID, Vec<usize>>,
    previous: &'a Accepted,
    problems: &'a mut Problems,
}

/// `None` when `problems` has an error.
pub fn validate(
    rules: &[Rule],
    budgets: &Budgets,
    targets: &mut Targets,
    config: &Config,
    catalog: &Catalog,
    previous: &Accepted,
    problems: &mut Problems,
) -> Option<Accepted> {
    lint::check(rules, config, problems);
    // An invariant may speak of approval without asking for one. Invariants come last.
    meters::check_reads(
        rules.get(..rules.partition_point(|rule| !rule.is_invariant())).unwrap_or_default(),
        problems,
    );
    let mut by_anchor: HashMap<&EntityUID, Vec<usize>> = HashMap::default();
    for (index, target) in targets.all.iter().enumerate() {
        target
            .action_anchors()
            .chain(target.resource_anchors())
            .for_each(|uid| by_anchor.entry(uid).or_default().push(index));
    }
    let mut validation = Validation {
        config,
        catalog,
        targets: &targets.all,
        budgets,
        countable: Default::default(),
        by_anchor,
        previous,
        problems,
    };

    rules.iter().for_each(|rule| validation.check_names(rule));
    // A misspelt name also empties its policy's scope, which would be reported as a second fault.
    (validation.problems.count(Severity::Error) == 0).then_some(())?;
    let checker = TypeChecker::new(&schema::write(catalog, rules, budgets)).map_err(|fault| {
        Problem::about_file(STANDARD_FILE, format!("the generated schema is not valid: {fault}"))
    });
    let checker = validation.problems.take(checker)?;

    let mut accepted = Accepted::default();
    let mut unvalidated = Vec::new();
    for (number, rule) in rules.iter().enumerate() {
        let failing = validation.check_rule(rule, &checker, &mut accepted);
        unvalidated.extend(failing.into_iter().map(|target| (target, number)));
    }
    for (target, rule) in unvalidated {
        targets.all.get_mut(target)?.unvalidated.push(rule);
    }
    (problems.count(Severity::Error) == 0).then_some(accepted)
}

impl<'a> Validation<'a> {
    fn check_names(&mut self, rule: &Rule) {
        for uid in rule.entities().filter(|uid| !self.by_anchor.contains_key(uid)) {
            let span = uid.loc().map_or(rule.span.clone(), |loc| loc.start()..loc.end());
            let problem = |message: String| Problem::new(&rule.file, span.clone(), message);
            if let Some(key) = SERVER.id_of(uid).filter(|key| !self.config.servers.contains_key(*key)) {
                let known = self.config.servers.keys().map(SmolStr::as_str);
                self.problems.push(problem(format!("there is no server `{key}`")).suggest(key, known));
            }
            let Some(id) = ACTION
                .id_of(uid)
                .or(TOOL.id_of(uid))
                .filter(|id| !names::fixed_actions().any(|fixed| fixed == *id))
            else {
                continue;
            };
            let known = self.catalog.tools.iter().map(|tool| tool.id.as_str());
            let missing =
                problem(format!("there is no tool `{id}`")).help("`gatewright schema` lists the actions");
            self.problems.push(match self.server_of(id) {
                Some(server) if self.catalog.unreached.contains(server) => {
                    problem(format!("`{id}` cannot be checked until `{server}` has been reached"))
                        .severity(Severity::Warning)
                }
                Some(_) if self.accepted_before(rule).is_some() => {
                    missing.suggest(id, known).severity(Severity::Held)
                }
                _ => missing.suggest(id, known.chain(names::fixed_actions())),
            });
        }
    }

    /// Returns the targets on which the rule cannot be evaluated.
    fn check_rule(&mut self, rule: &Rule, checker: &TypeChecker, accepted: &mut Accepted) -> BTreeSet<usize> {
        let scope = self.scope_of(rule);
        let mut failing =
            BTreeSet::from_iter(if rule.is_metered { self.check_meters(rule, &scope) } else { Vec::new() });

        let Some(witnesses) = self.check_paths(rule, &scope, &mut failing) else { return failing };
        self.check_types(rule, &scope, checker, &mut failing);

        let names_upstream = || {
            let mut named = rule.entities().filter_map(|uid| ACTION.id_of(uid).or(TOOL.id_of(uid)));
            named.any(|id| self.server_of(id).is_some())
        };
        let reads_args = rule.reads.of("args").is_some();
        if reads_args || rule.is_metered || scope.is_empty() || rule.mentions_action || names_upstream() {
            accepted.0.insert(sha256_hex(rule.text().as_bytes()), witnesses);
        }
        failing
    }

    /// Some tool in the scope must type each argument that the rule reads. Returns the servers that do, or
    /// that might; `None` if the fault is the author's, which the type checker would only repeat.
    fn check_paths(
        &mut self,
        rule: &Rule,
        scope: &[(usize, &Target)],
        failing: &mut BTreeSet<usize>,
    ) -> Option<BTreeSet<SmolStr>> {
        let (before, unreached) = (self.accepted_before(rule), self.unreached_in_scope(rule));
        let mut witnesses = BTreeSet::new();
        let paths = rule.reads.inner.get("args").map(|args| args.paths()).unwrap_or_default();
        for (path, span) in paths.iter().filter(|(path, _)| !path.is_empty()) {
            let typing: Vec<_> = scope
                .iter()
                .filter(|(_, target)| shape_at(target, path).is_some_and(Shape::is_typed))
                .collect();
            witnesses.extend(typing.iter().filter_map(|(_, target)| target.server_key()).cloned());
            if !typing.is_empty() {
                continue;
            }
            let problem = untyped_path(rule, path, (*span).clone(), scope);
            let suspects = before.cloned().unwrap_or_default();
            let closed: Vec<usize> = scope
                .iter()
                .filter(|(_, target)| target.server_key().is_some_and(|key| suspects.contains(key)))
                .map(|(index, _)| *index)
                .collect();
            match (suspects.is_empty(), closed.is_empty() && !unreached.is_empty()) {
                (_, true) => self.problems.push(problem.severity(Severity::Warning)),
                (false, false) => self.problems.push(held(problem, rule)),
                (true, false) => {
                    self.problems.push(problem);
                    return None;
                }
            }
            failing.extend(closed);
            witnesses.extend(suspects.into_iter().chain(unreached.iter().cloned()));
        }
        Some(witnesses)
    }

    fn check_types(
        &mut self,
        rule: &Rule,
        scope: &[(usize, &Target)],
        checker: &TypeChecker,
        failing: &mut BTreeSet<usize>,
    ) {
        let before = self.accepted_before(rule);
        let unmarked: Vec<_> = scope.iter().filter(|(index, _)| !failing.contains(index)).copied().collect();
        let sums = Vec::from_iter(
            rule.meters_read("spent")
                .filter_map(|id| self.budgets.get(id))
                .filter(|budget| budget.spec.sum.is_some()),
        );
        for (problem, indices) in checker.check(rule, &unmarked) {
            // The type of a sum comes from a tool, which may be an upstream's and need not be in the scope.
            if sums.iter().any(|sum| sum.is_untyped) || (before.is_some() && !sums.is_empty()) {
                let is_awaited = sums.iter().any(|sum| sum.is_untyped) && !self.catalog.unreached.is_empty();
                self.problems.push(if is_awaited {
                    problem.severity(Severity::Warning)
                } else {
                    held(problem, rule)
                });
                failing.extend(indices);
                continue;
            }
            let is_upstream =
                |index: &usize| self.targets.get(*index).is_some_and(|target| target.server.is_some());
            let upstream_only = !indices.is_empty() && indices.iter().all(is_upstream);
            self.problems.push(if before.is_some() && upstream_only { held(problem, rule) } else { problem });
            failing.extend(indices);
        }
    }

    fn scope_of(&self, rule: &Rule) -> Vec<(usize, &'a Target)> {
        let filed_under = |uid: &EntityUID| self.by_anchor.get(uid).map_or(&[][..], Vec::as_slice);
        let by_action = rule
            .action_anchors()
            .map(|actions| actions.iter().map(|uid| filed_under(uid)).collect::<Vec<_>>());
        let by_resource = rule.resource.anchor.as_ref().map(|uid| vec![filed_under(uid)]);
        let narrowest = by_action
            .into_iter()
            .chain(by_resource)
            .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let candidates = narrowest.map_or_else(|| (0..self.targets.len()).collect(), |lists| lists.concat());
        let targets = candidates.into_iter().filter_map(|index| Some((index, self.targets.get(index)?)));
        targets.filter(|(_, target)| rule.covers(target)).collect()
    }

    /// The servers that have never been reached and whose tools the rule may turn out to cover.
    fn unreached_in_scope(&self, rule: &Rule) -> BTreeSet<SmolStr> {
        self.catalog
            .unreached
            .iter()
            .filter(|server| rule.may_cover_tools_of(server, self.config))
            .cloned()
            .collect()
    }

    fn server_of(&self, id: &str) -> Option<&'a SmolStr> {
        names::server_of(id, self.config)
    }

    fn accepted_before(&self, rule: &Rule) -> Option<&'a BTreeSet<SmolStr>> {
        self.previous.0.get(&sha256_hex(rule.text().as_bytes()))
    }
}

fn held(mut problem: Problem, rule: &Rule) -> Problem {
    let effect = if rule.annotations.shadow {
        "it is not tried on"
    } else if rule.is_permit() {
        "it grants nothing on"
    } else {
        "it closes"
    };
    problem.message = format!(
        "`{}` no longer fits an upstream, so {effect} the tools concerned: {}",
        rule.id, problem.message
    );
    problem.severity(Severity::Held)
}

fn fields_at<'a>(target: &'a Target, path: &[&SmolStr]) -> Option<&'a Fields> {
    match shape_at(target, path) {
        Some(Shape::Record(inner)) => Some(inner),
        _ => path.is_empty().then(|| target.fields()),
    }
}

fn shape_at<'a>(target: &'a Target, path: &[&SmolStr]) -> Option<&'a Shape> {
    Some(&target.field(path)?.shape)
}

/// Under `has`, Cedar accepts such a path, and a misspelt `forbid` would never fire.
fn untyped_path(
    rule: &Rule,
    path: &[&SmolStr],
    span: std::ops::Range<usize>,
    scope: &[(usize, &Target)],
) -> Problem {
    let dotted = path.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(".");
    let problem = Problem::new(
        &rule.file,
        span,
        format!("no tool in this policy's scope has a typed argument `{dotted}`"),
    );
    if let Some(Shape::Untyped(reason)) = scope.iter().find_map(|(_, target)| shape_at(target, path)) {
        return problem.help(format!("Cedar cannot type it, since {reason}"));
    }
    let Some((name, parents)) = path.split_last() else { return problem };
    let siblings = scope.iter().filter_map(|(_, target)| fields_at(target, parents)).flat_map(Fields::keys);
    problem
        .help("`gatewright schema` lists each tool's arguments")
        .suggest(name, siblings.map(SmolStr::as_str))
}

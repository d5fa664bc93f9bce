//! Checks that each rate, budget and approval can do what its policy says.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::{Validation, held};
use crate::catalog::Shape;
use crate::config::{Problems, Severity};
use crate::meter::{Argument, BudgetSpec};
use crate::policy::budgets::{self, locate};
use crate::policy::entities::Target;
use crate::policy::rule::Rule;

/// Each meter must be read, and each read must name a meter.
pub fn check_reads(rules: &[Rule], problems: &mut Problems) {
    let has_rate: fn(&&Rule) -> bool = |rule| rule.annotations.rate.is_some();
    let has_budget: fn(&&Rule) -> bool = |rule| rule.annotations.budget.is_some();
    for (attribute, kind, has_meter, test) in
        [("over_rate", "rate", has_rate, ""), ("spent", "budget", has_budget, " > …")]
    {
        let meters = BTreeMap::from_iter(rules.iter().filter(has_meter).map(|rule| (rule.id.as_str(), rule)));
        let read: BTreeSet<&SmolStr> = rules.iter().flat_map(|rule| rule.meters_read(attribute)).collect();
        for rule in meters.values().filter(|rule| !read.contains(&rule.id)) {
            let problem =
                rule.error(format!("no policy reads the {kind} `{}`, so it limits nothing", rule.id));
            problems
                .push(problem.help(format!("add `when {{ context.{attribute}[\"{}\"]{test} }}`", rule.id)));
        }
        for rule in rules {
            if rule.reads.of(attribute).is_some_and(|reads| reads.whole) {
                let problem = rule.error(format!("it reads all of `context.{attribute}`"));
                problems.push(problem.help(format!("name the {kind}, as in `context.{attribute}.<id>`")));
            }
            for id in rule.meters_read(attribute) {
                match meters.get(id.as_str()) {
                    None => problems.push(
                        rule.error(format!("there is no `@{kind}` policy `{id}`"))
                            .suggest(id, meters.keys().copied()),
                    ),
                    Some(meter) if meter.annotations.shadow && !rule.annotations.shadow => {
                        let problem = rule.error(format!(
                            "`{id}` is a `@shadow` policy, so its {kind} must not change an answer"
                        ));
                        problems.push(problem.help("put `@shadow` on both, or on neither"));
                    }
                    Some(_) => {}
                }
            }
        }
    }
    for rule in rules {
        match (rule.annotations.approval, rule.reads.of("approved").is_some()) {
            (true, false) => problems.push(
                rule.error_at("approval", "no approval could lift this policy")
                    .help("add `unless { context.approved }`"),
            ),
            (false, true) => problems.push(
                rule.error("it reads `context.approved`, but asks for no approval").help("add `@approval`"),
            ),
            _ => {}
        }
    }
}

impl Validation<'_> {
    /// Returns the targets that the rule must close.
    pub(super) fn check_meters(&mut self, rule: &Rule, scope: &[(usize, &Target)]) -> Vec<usize> {
        if rule.annotations.approval
            && !scope.is_empty()
            && !scope.iter().any(|(_, target)| target.can_wait())
        {
            let problem = rule.error_at("approval", "nothing in its scope can wait for an approval");
            self.problems.push(problem.help("only tool calls, prompts and resources can"));
        }
        let mut closed = Vec::new();
        for budget in rule.meters_read("spent").filter_map(|id| self.budgets.get(id)) {
            closed.extend(budget.spec.keys.iter().flat_map(|key| self.require(rule, key, "per", scope)));
        }
        let Some(spec) = rule.annotations.budget.as_deref() else { return closed };
        let counted = Vec::from_iter(
            self.targets.iter().enumerate().filter(|(_, target)| budgets::counts(rule, spec, target)),
        );
        if counted.is_empty() && spec.counts.is_empty() && !scope.is_empty() {
            self.problems.push(
                rule.error_at("budget", "nothing in its scope is a call, so nothing would be counted")
                    .help("use a `@rate`"),
            );
        }
        // A counted call that lacks one of these is refused when it is made, so there is nothing to close.
        spec.keys.iter().for_each(|key| drop(self.require(rule, key, "per", &counted)));
        spec.sum.iter().for_each(|sum| drop(self.require(rule, sum, "sum", &counted)));
        if self.counts_what_is_gone(rule, spec) {
            closed.extend(scope.iter().map(|(index, _)| index));
        }
        let servers_of = |targets: &[(usize, &'_ Target)]| {
            BTreeSet::from_iter(targets.iter().map(|(_, target)| target.destination.clone()))
        };
        if spec.per.server
            && !counted.is_empty()
            && !scope.is_empty()
            && servers_of(&counted).is_disjoint(&servers_of(scope))
        {
            let problem = rule
                .error_at("per", "the counted tools are on other servers, so per `server` the count stays 0");
            self.problems.push(problem.help("remove `server` from `@per`"));
        }
        closed
    }

    /// Returns the targets whose schema does not give the argument.
    fn require(
        &mut self,
        rule: &Rule,
        argument: &Argument,
        annotation: &str,
        targets: &[(usize, &Target)],
    ) -> Vec<usize> {
        let fits = |target: &Target| {
            locate(argument, target.fields()).is_some_and(|(_, shape)| {
                annotation == "per" || matches!(shape, Shape::Long | Shape::Decimal)
            })
        };
        let lacking = Vec::from_iter(targets.iter().filter(|(_, target)| !fits(target)));
        let Some((_, first)) = lacking.first() else { return Vec::new() };
        let kind = if annotation == "per" { "a string, number or boolean" } else { "a number" };
        let name = argument.0.iter().flatten().next().map_or("", SmolStr::as_str);
        let problem = rule
            .error_at(annotation, format!("`{}` does not have {kind} at `{argument}`", first.id))
            .help("narrow the scope to the tools that have it, or list each tool's name for it, as in `args.order_id | args.id`")
            .suggest(name, first.fields().keys().map(SmolStr::as_str).filter(|known| *known != name));
        let is_upstreams_fault =
            self.accepted_before(rule).is_some() && lacking.iter().all(|(_, target)| target.server.is_some());
        self.problems.push(if is_upstreams_fault { held(problem, rule) } else { problem });
        lacking.iter().map(|(index, _)| *index).collect()
    }

    /// A tool that has been renamed would otherwise go uncounted.
    fn counts_what_is_gone(&mut self, rule: &Rule, spec: &BudgetSpec) -> bool {
        let known = self.countable.get_or_init(|| {
            self.targets.iter().filter(|target| target.is_call()).flat_map(budgets::names_of).collect()
        });
        let mut is_gone = false;
        for name in spec.counts.iter().filter(|name| !known.contains(*name)) {
            let missing = rule
                .error_at("counts", format!("there is no tool `{name}`"))
                .help("`gatewright schema` lists the actions");
            let missing = missing.suggest(name, known.iter().map(SmolStr::as_str));
            self.problems.push(match self.server_of(name) {
                Some(server) if self.catalog.unreached.contains(server) => rule
                    .error_at(
                        "counts",
                        format!("`{name}` cannot be checked until `{server}` has been reached"),
                    )
                    .severity(Severity::Warning),
                Some(_) if self.accepted_before(rule).is_some() => {
                    is_gone = true;
                    held(missing, rule)
                }
                _ => missing,
            });
        }
        is_gone
    }
}

//! Runs Cedar's strict type checker, once for each distinct way in which a policy can be asked.
//!
//! Cedar's validator checks every policy against every action, which takes minutes for thousands of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use cedar_policy_core::ast::{Effect, EntityType, EntityUID, Policy, Template};
use cedar_policy_core::extensions::Extensions;
use cedar_policy_core::validator::typecheck::{PolicyCheck, Typechecker};
use cedar_policy_core::validator::types::RequestEnv;
use cedar_policy_core::validator::{ValidationError, ValidationMode, Validator, ValidatorSchema};
use foldhash::HashMap;

use super::shape_at;
use crate::config::Problem;
use crate::policy::entities::Target;
use crate::policy::names::{self, ACTION, AGENT, TOOL, USER};
use crate::policy::rule::{Rule, from_cedar};

const NUMBER_HELP: &str = "a JSON Schema `number` is a Cedar decimal: compare it as `.greaterThan(decimal(\"500.0\"))`, \
    or list it under `whole` in the tool's entry to use `>` and `==`";

pub struct TypeChecker(ValidatorSchema);

impl TypeChecker {
    pub fn new(schema: &str) -> Result<TypeChecker, String> {
        let parsed = ValidatorSchema::from_cedarschema_str(schema, Extensions::all_available());
        parsed.map(|(schema, _)| TypeChecker(schema)).map_err(|error| error.to_string())
    }

    /// Each distinct fault, with the targets that it occurs on.
    pub fn check(&self, rule: &Rule, scope: &[(usize, &Target)]) -> Vec<(Problem, Vec<usize>)> {
        let template = rule.policy.template();
        let unknown_names = Validator::validate_entity_types_and_literals(&self.0, template);
        let mut faults: Vec<_> =
            unknown_names.map(|error| (describe(&error, rule, None), Vec::new())).collect();
        if !faults.is_empty() {
            return faults;
        }
        if let (true, None, Some(condition)) =
            (scope.is_empty(), rule.reads.of("args"), rule.policy.non_scope_constraints())
        {
            // No tool is in scope yet. The condition must still hold up for the first that is.
            let unscoped =
                Policy::from_when_clause(Effect::Forbid, condition.clone(), template.id().clone(), None);
            let errors = self.errors(unscoped.template(), &ACTION.uid(names::UNKNOWN_TOOL), TOOL.get());
            return errors.iter().map(|error| (describe(error, rule, None), Vec::new())).collect();
        }

        let mut by_fault: BTreeMap<String, (Problem, Vec<usize>)> = BTreeMap::new();
        for (example, indices) in alike(rule, scope) {
            for error in self.errors(template, &example.action, example.resource.entity_type()) {
                let fault = by_fault.entry(error.to_string());
                fault
                    .or_insert_with(|| (describe(&error, rule, Some(example)), Vec::new()))
                    .1
                    .extend(&indices);
            }
        }
        faults.extend(by_fault.into_values());
        faults
    }

    fn errors(&self, template: &Template, action: &EntityUID, resource: &EntityType) -> Vec<ValidationError> {
        let checker = Typechecker::new(&self.0, ValidationMode::Strict);
        let check = |principal| {
            let context = self.0.context_type(action)?;
            let request = RequestEnv::DeclaredAction {
                principal,
                action,
                resource,
                context,
                principal_slot: None,
                resource_slot: None,
            };
            match checker.typecheck_by_single_request_env(template, &request) {
                PolicyCheck::Success(_) => None,
                PolicyCheck::Irrelevant(errors, _) | PolicyCheck::Fail(errors) => Some(errors),
            }
        };
        // Agents and users have the same attributes, so a fault found with one would only be repeated.
        [AGENT.get(), USER.get()]
            .into_iter()
            .filter_map(check)
            .find(|errors| !errors.is_empty())
            .unwrap_or_default()
    }
}

/// Groups the targets that the rule cannot tell apart by type, with one example of each group.
fn alike<'a>(rule: &Rule, scope: &[(usize, &'a Target)]) -> Vec<(&'a Target, Vec<usize>)> {
    let args = rule.reads.of("args");
    let sees_action = rule.mentions_action || args.is_some_and(|args| args.whole);
    let paths = args.map(|args| args.paths()).unwrap_or_default();
    let prefixes: Vec<_> =
        paths.iter().flat_map(|(path, _)| (1..=path.len()).filter_map(|length| path.get(..length))).collect();

    let mut groups: Vec<(&Target, Vec<usize>)> = Vec::new();
    let mut numbers = HashMap::default();
    for (index, target) in scope {
        let field = |path: &&[&smol_str::SmolStr]| {
            let (name, parents) = path.split_last()?;
            Some((shape_at(target, path), super::fields_at(target, parents)?.get(*name)?.required))
        };
        let action: Option<&Arc<EntityUID>> = sees_action.then_some(&target.action);
        let kind = (action, target.resource.entity_type(), prefixes.iter().map(field).collect::<Vec<_>>());
        let number = *numbers.entry(kind).or_insert(groups.len());
        match groups.get_mut(number) {
            Some((_, indices)) => indices.push(*index),
            None => groups.push((target, vec![*index])),
        }
    }
    groups
}

fn describe(error: &ValidationError, rule: &Rule, target: Option<&Target>) -> Problem {
    let mut problem = from_cedar(error, &rule.file, rule.span.clone());
    if problem.message.contains("decimal") && problem.message.contains("Long") {
        return problem.help(NUMBER_HELP);
    }
    if let (ValidationError::UnsafeAttributeAccess(_), Some(target)) = (error, target)
        && problem.message.contains("`args.")
    {
        problem.message += &format!(" (its scope includes {})", target.action);
        return problem
            .help("name the tool in the policy's `action` clause, or test `context.args has …` first");
    }
    problem
}

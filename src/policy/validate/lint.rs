//! Policies that are valid Cedar, and probably not what their author meant.

use smol_str::SmolStr;

use super::accents::Accents;
use crate::catalog::AGGREGATE_ENDPOINT;
use crate::config::{Config, Problem, Problems, Severity};
use crate::policy::STANDARD_FILE;
use crate::policy::names::{AGENT, ENDPOINT, GROUP, USER};
use crate::policy::rule::Rule;

pub fn check(rules: &[Rule], config: &Config, problems: &mut Problems) {
    if !rules.iter().any(|rule| rule.is_permit() && !rule.annotations.shadow) {
        let problem = Problem::about_file(STANDARD_FILE, "there is no `permit`, so every call is refused");
        problems
            .push(problem.help("`gatewright init` writes the standard policies").severity(Severity::Warning));
    }
    let accents = Accents::of(config);
    for rule in rules {
        accents.check(rule, problems);
        if let Some(group) = rule.equals_a_group() {
            let problem =
                rule.error(format!("`== {group}` matches none of its members, so the policy never applies"));
            problems.push(problem.help(format!("write `in {group}`")).severity(Severity::Warning));
        }
        if !rule.is_standard() {
            if rule.is_permit()
                && rule.principal.is_open()
                && !rule.mentions_principal
                && !rule.is_invariant()
            {
                let problem = rule.error(format!("the permit `{}` is open to every principal", rule.id));
                problems.push(
                    problem
                        .help("a `permit` only widens; to restrict, write a `forbid`")
                        .severity(Severity::Warning),
                );
            }
            warn_of_unknown_names(rule, config, problems);
        }
    }
}

/// These only warn, since removing someone from the roster must never be blocked by a policy.
fn warn_of_unknown_names(rule: &Rule, config: &Config, problems: &mut Problems) {
    let roster = &config.roster;
    let prefixes = config.settings.issuers.iter().map(|(name, issuer)| issuer.prefix_for(name));
    let prefixes = Vec::from_iter(prefixes.filter(|prefix| !prefix.is_empty()));
    let is_from_an_issuer = |id: &str| prefixes.iter().any(|prefix| id.starts_with(&**prefix));
    let is_endpoint = |key: &str| key == AGGREGATE_ENDPOINT || config.endpoints.contains_key(key);
    for uid in rule.entities() {
        let holders = [(&AGENT, &roster.agents), (&USER, &roster.users), (&GROUP, &roster.groups)];
        let warning =
            |place: &str| rule.error(format!("{uid} is not in {place}")).severity(Severity::Warning);
        for (kind, known) in holders {
            if let Some(id) = kind.id_of(uid).filter(|id| !known.contains_key(*id) && !is_from_an_issuer(id))
            {
                problems.push(warning("the roster").suggest(id, known.keys().map(SmolStr::as_str)));
            }
        }
        if let Some(key) = ENDPOINT.id_of(uid).filter(|key| !is_endpoint(key)) {
            problems.push(warning("mcps/").suggest(key, config.endpoints.keys().map(SmolStr::as_str)));
        }
    }
}

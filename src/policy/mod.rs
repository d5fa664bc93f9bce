//! Cedar's schema and entities, and the decision. Nothing here does I/O or reads a clock.

mod annotations;
mod budgets;
mod cause;
mod compact;
mod context;
mod convert;
mod decide;
mod describe;
mod entities;
mod evidence;
mod explain;
mod index;
mod names;
mod reads;
mod rule;
mod ruling;
mod schema;
mod server_action;
mod shadow;
pub mod symbolic;
mod usage;
mod validate;

use std::sync::Arc;

use cedar_policy_core::ast::{Entity, EntityUID};
use foldhash::HashMap;
use parking_lot::RwLock;
use smol_str::SmolStr;

pub use cause::{Cause, reason};
pub use context::{Facts, Given};
pub use decide::{Allowed, Slice};
pub use entities::{Action, Subject, Target};
pub use evidence::{Evidence, Past};
pub use explain::{Citation, Evaluation, Outcome, ValueRead};
pub use rule::Rule;
pub use ruling::{Purpose, Question, Readings, Ruling};
pub use server_action::ServerAction;
pub use shadow::{Shadowed, Would};
pub use usage::Usage;
pub use validate::Accepted;

use self::budgets::{Budget, Budgets};
use self::entities::{Sets, Targets};
use self::index::Index;
use crate::catalog::Catalog;
use crate::config::{Config, Problems, Severity};
use crate::identity::{Directory, Fingerprint, Principal};
use crate::meter::RateSpec;

/// The file that `init` writes, which holds every built-in rule.
pub const STANDARD_FILE: &str = "policies/standard.cedar";

pub const STANDARD_POLICIES: &str = include_str!("../../policies/standard.cedar");

/// Its `.cedar` files are for `prove`, and are never enforced.
pub const INVARIANTS_FOLDER: &str = "policies/invariants/";

const MAX_REMEMBERED_SUBJECTS: usize = 20_000;

/// Validated policies, with everything that they can refer to.
pub struct Policies {
    rules: Vec<Rule>,
    /// Made on first use.
    subjects: RwLock<Subjects>,
    targets: Targets,
    index: Index,
    budgets: Budgets,
    /// To be given to the next build.
    pub accepted: Accepted,
}

#[derive(Default)]
struct Subjects {
    known: HashMap<Fingerprint, Arc<Subject>>,
    sets: Sets,
}

/// The schema in Cedar's own syntax. Policies that do not parse are passed over.
pub fn schema_of(config: &Config, catalog: &Catalog) -> String {
    let rules = rule::parse_all(&config.policies, &mut Problems::default());
    schema::write(catalog, &rules, &budgets::collect(&rules, &mut Targets::new(config, catalog)))
}

impl Policies {
    /// `None` when `problems` has an error.
    pub fn build(
        config: &Config,
        catalog: &Catalog,
        directory: &Directory,
        accepted: &Accepted,
        problems: &mut Problems,
    ) -> Option<Policies> {
        let rules = rule::parse_all(&config.policies, problems);
        (problems.count(Severity::Error) == 0).then_some(())?;
        let mut targets = Targets::new(config, catalog);
        let budgets = budgets::collect(&rules, &mut targets);
        let accepted =
            validate::validate(&rules, &budgets, &mut targets, config, catalog, accepted, problems)?;
        let all = entities::build(config, catalog, directory, &targets, &rules);
        Some(Policies::linked(rules, targets, budgets, &all, accepted))
    }

    /// Files the rules, and gives them and the targets the entities that they need.
    fn linked(
        mut rules: Vec<Rule>,
        mut targets: Targets,
        budgets: Budgets,
        all: &HashMap<EntityUID, Arc<Entity>>,
        accepted: Accepted,
    ) -> Policies {
        let index = Index::new(&rules);
        for target in &mut targets.all {
            target.buckets = index.buckets_for(target);
            (target.resource_entity, target.action_entity) =
                (all.get(&*target.resource).cloned(), all.get(&*target.action).cloned());
        }
        for rule in &mut rules {
            rule.named = rule.entities_named().flat_map(|uid| entities::reachable(uid, all)).collect();
        }
        Policies { rules, subjects: RwLock::default(), targets, index, budgets, accepted }
    }

    fn subject(&self, principal: &Principal) -> Arc<Subject> {
        let fingerprint = principal.fingerprint();
        if let Some(subject) = self.subjects.read().known.get(&fingerprint) {
            return Arc::clone(subject);
        }
        let mut subjects = self.subjects.write();
        if subjects.known.len() >= MAX_REMEMBERED_SUBJECTS {
            *subjects = Subjects::default();
        }
        let subject = Arc::new(self.index.subject(principal, &mut subjects.sets));
        subjects.known.insert(fingerprint, Arc::clone(&subject));
        subject
    }

    /// It is not remembered, so the principal may be made up.
    pub fn subject_of(&self, principal: &Principal) -> Arc<Subject> {
        Arc::new(self.index.subject(principal, &mut Sets::default()))
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn target(&self, action: Action<'_>) -> Option<&Target> {
        self.targets.get(action)
    }

    pub fn count(&self) -> usize {
        self.rules.len()
    }

    /// The `@rate` policies, with their ids.
    pub fn rates(&self) -> impl Iterator<Item = (&SmolStr, RateSpec)> {
        self.rules.iter().filter_map(|rule| Some((&rule.id, rule.annotations.rate?)))
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.budgets.values()
    }

    fn budget(&self, id: &str) -> Option<&Budget> {
        self.budgets.get(id)
    }
}

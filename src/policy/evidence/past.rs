//! A stored configuration, made fit to decide again.

use std::sync::Arc;

use cedar_policy_core::ast::{Entity, EntityUID};
use cedar_policy_core::entities::{EntityJsonParser, NoEntitiesSchema, TCComputation};
use cedar_policy_core::extensions::Extensions;
use foldhash::HashMap;
use smol_str::SmolStr;

use super::Evidence;
use super::parts::{DescribedTarget, ENTITIES, ROSTER, TARGETS};
use crate::audit::Details;
use crate::audit::configurations::Parts;
use crate::catalog::{Builtin, Catalog, Shape, Source, Tool};
use crate::config::{Config, Problems, Roster, Severity, SourceFile};
use crate::identity::Principal;
use crate::json::Json;
use crate::policy::entities::Targets;
use crate::policy::names::{ACTION, SERVER};
use crate::policy::{Policies, Slice, budgets, rule};

pub struct Past {
    pub policies: Policies,
    pub roster: Roster,
    positions: Positions,
}

/// Where each target stands, by the ids of its action and its resource.
pub type Positions = HashMap<(SmolStr, SmolStr), usize>;

impl Past {
    /// `None` if this release cannot read the parts.
    pub fn new(parts: &Parts) -> Option<Past> {
        let files = parts.iter().filter(|(name, _)| name.starts_with("policies/"));
        let mut problems = Problems::default();
        let rules = rule::parse_all(
            &Vec::from_iter(files.map(|(name, text)| SourceFile::new(name, text))),
            &mut problems,
        );
        (problems.count(Severity::Error) == 0).then_some(())?;
        let mut targets = targets_of(serde_json::from_str(parts.get(TARGETS)?).ok()?)?;
        let budgets = budgets::collect(&rules, &mut targets);
        let policies = Policies::linked(
            rules,
            targets,
            budgets,
            &entities_of(parts.get(ENTITIES)?)?,
            Default::default(),
        );

        let mut roster = Roster::default();
        for (_, text) in parts.iter().filter(|(name, _)| name.starts_with(ROSTER)) {
            let mut part: Roster = serde_json::from_str(text).ok()?;
            roster.agents.append(&mut part.agents);
            roster.users.append(&mut part.users);
            roster.groups.append(&mut part.groups);
            roster.roles.append(&mut part.roles);
        }
        Some(Past { positions: policies.positions(), policies, roster })
    }

    pub fn slice(&self, principal: &Principal, evidence: &Evidence, details: &Details) -> Option<Slice<'_>> {
        self.policies.slice_at(principal, *self.positions.get(&evidence.target_of(details))?)
    }
}

impl Policies {
    pub fn positions(&self) -> Positions {
        let ids = self
            .targets
            .all
            .iter()
            .map(|target| (target.id.clone(), SmolStr::new(AsRef::<str>::as_ref(target.resource.eid()))));
        ids.zip(0..).collect()
    }

    pub fn slice_at(&self, principal: &Principal, position: usize) -> Option<Slice<'_>> {
        Some(self.slice_of(self.subject(principal), self.targets.all.get(position)?))
    }

    /// Whether the other has this very policy, word for word.
    pub fn shares(&self, other: &Policies, id: &str) -> bool {
        let [own, others] = [self, other]
            .map(|policies| policies.rules.iter().find(|rule| rule.id == id).map(rule::Rule::text));
        own == others
    }
}

/// Each is first made as a tool that nothing can call, since only its arguments' types matter.
fn targets_of(described: Vec<DescribedTarget>) -> Option<Targets> {
    let config = Config::default();
    let tool = |target: &DescribedTarget| {
        let (id, source) = (target.action.clone(), Source::Builtin(Builtin::WhoAmI));
        Arc::new(Tool {
            id,
            source,
            capability: None,
            fields: Shape::fields_of(&Json::of(&target.arguments)),
            pinned: true,
        })
    };
    let tools = described.iter().map(tool).collect();
    let mut targets = Targets::new(
        &config,
        &Catalog { tools, ..Catalog::build(&config, &Default::default(), &mut Problems::default()) },
    );
    targets.all.truncate(described.len());
    for (target, described) in targets.all.iter_mut().zip(described) {
        target.resource = Arc::new(described.resource.parse().ok()?);
        target.groups = described.groups.into_iter().map(|group| ACTION.uid(group)).collect();
        target.server = described.server.map(|key| SERVER.uid(key));
        (target.destination, target.unvalidated) = (described.destination, described.unvalidated);
    }
    Some(targets)
}

fn entities_of(text: &str) -> Option<HashMap<EntityUID, Arc<Entity>>> {
    let parser = EntityJsonParser::new(
        None::<&NoEntitiesSchema>,
        Extensions::all_available(),
        TCComputation::AssumeAlreadyComputed,
    );
    let entities = parser.from_json_str(text).ok()?;
    Some(entities.iter().map(|entity| (entity.uid().clone(), Arc::new(entity.clone()))).collect())
}

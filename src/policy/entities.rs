//! The roster and the catalog as Cedar entities. These are facts; no rule is applied here.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cedar_policy_core::ast::{Entity, EntityUID, PartialValue, Value, ValueKind};
use foldhash::HashMap;
use smol_str::SmolStr;

use super::names::{self, ACTION, APP_ROLES, ENDPOINT, GATEWAY, GROUP, SERVER, TOOL};
use super::rule::Rule;
use super::server_action::{AREA, NO_FIELDS, REQUEST, ServerAction};
use crate::catalog::{Catalog, Field, Fields, Source, Tool};
use crate::config::{Config, Privileges};
use crate::identity::{Directory, Principal};

/// What a caller can attempt.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// By its index in the catalog.
    Tool(usize),
    /// A call that names no tool of its endpoint. It cannot be made, but it counts as an attempt.
    UnknownTool,
    OpenSession {
        endpoint: &'a str,
    },
    /// Reading through the admin API, and changing through it.
    Inspect,
    Administer,
    /// Deciding a call that waits for approval.
    Approve,
    Server(ServerAction, &'a str),
}

/// An action together with the one resource that it is asked about.
pub struct Target {
    pub action: Arc<EntityUID>,
    pub resource: Arc<EntityUID>,
    /// The groups that the action is in, nearest first.
    pub groups: Vec<EntityUID>,
    pub server: Option<EntityUID>,
    pub tool: Option<Arc<Tool>>,
    /// The arguments of what is not a tool.
    other_fields: &'static Fields,
    /// Those of the resource and the action.
    pub resource_entity: Option<Arc<Entity>>,
    pub action_entity: Option<Arc<Entity>>,
    /// Where the index files the rules that can apply.
    pub buckets: Vec<usize>,
    /// The rules that no longer validate against this tool.
    pub unvalidated: Vec<usize>,
    /// The budgets whose `@counts` names it.
    pub counted_by: Vec<SmolStr>,
    /// Its name in a meter's key: the action's id, and the server or connector.
    pub id: SmolStr,
    pub destination: Option<SmolStr>,
    /// That of its tool or server.
    pub capability: Option<SmolStr>,
}

pub struct Targets {
    /// The tools, in the catalog's order, and then the others.
    pub all: Vec<Target>,
    unknown_tool: usize,
    inspect: usize,
    administer: usize,
    approve: usize,
    sessions: HashMap<SmolStr, usize>,
    /// Where each server's actions begin, in the order of `ServerAction::ALL`.
    servers: HashMap<SmolStr, usize>,
}

/// A principal as the index finds it.
pub struct Subject {
    /// The same for one id in every process: its share of the budgets goes by this.
    pub number: u32,
    pub uid: Arc<EntityUID>,
    /// The index's numbers for the principal and its groups.
    pub anchors: Vec<usize>,
    /// Its own entity, and those that its attributes lead to.
    pub entities: Vec<Arc<Entity>>,
}

/// One copy of each set of grants. Most principals have theirs from a few groups, and a set takes 2 KiB.
#[derive(Default)]
pub struct Sets(BTreeSet<Value>);

impl Sets {
    fn share(&mut self, value: &mut Value) {
        match self.0.get(value) {
            Some(shared) => *value = shared.clone(),
            None if matches!(value.value_kind(), ValueKind::Set(_)) => drop(self.0.insert(value.clone())),
            None => {}
        }
    }
}

impl Target {
    fn new(action: impl Into<SmolStr>, groups: &[&str], resource: EntityUID) -> Target {
        let id = action.into();
        Target {
            action: Arc::new(ACTION.uid(id.clone())),
            id,
            destination: None,
            capability: None,
            counted_by: Vec::new(),
            resource: Arc::new(resource),
            groups: groups.iter().map(|group| ACTION.uid(*group)).collect(),
            server: None,
            tool: None,
            other_fields: &NO_FIELDS,
            resource_entity: None,
            action_entity: None,
            buckets: Vec::new(),
            unvalidated: Vec::new(),
        }
    }

    /// The action, and all that it is `in`.
    pub fn action_anchors(&self) -> impl Iterator<Item = &EntityUID> + Clone {
        std::iter::once(&*self.action).chain(&self.groups)
    }

    pub fn resource_anchors(&self) -> impl Iterator<Item = &EntityUID> + Clone {
        std::iter::once(&*self.resource).chain(&self.server)
    }

    /// Only these are charged to budgets.
    pub fn is_call(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Whether the caller can try it again once it is approved. A server's question cannot wait.
    pub fn can_wait(&self) -> bool {
        self.tool.is_some() || (self.is_call() && !self.other_fields.is_empty())
    }

    pub fn fields(&self) -> &Fields {
        self.tool.as_ref().map_or(self.other_fields, |tool| &tool.fields)
    }

    /// The argument at a path.
    pub fn field(&self, path: &[impl AsRef<str>]) -> Option<&Field> {
        Field::at(self.fields(), path)
    }

    pub fn server_key(&self) -> Option<&SmolStr> {
        self.tool.as_ref()?.source.server()
    }
}

impl Targets {
    pub fn new(config: &Config, catalog: &Catalog) -> Targets {
        let tools = catalog.tools.iter().map(|tool| Target {
            server: tool.source.server().map(|key| SERVER.uid(key.clone())),
            tool: Some(Arc::clone(tool)),
            capability: tool.capability.clone(),
            destination: tool.source.destination().cloned(),
            ..Target::new(tool.id.clone(), &[tool.source.kind(), names::CALL], TOOL.uid(tool.id.clone()))
        });
        let mut all: Vec<Target> = tools.collect();
        let mut add = |target: Target| {
            all.push(target);
            all.len() - 1
        };
        let unknown_tool = add(Target::new(names::UNKNOWN_TOOL, &[names::CALL], TOOL.uid("")));
        let of_gateway = [(names::INSPECT, &AREA), (names::ADMINISTER, &AREA), (names::APPROVE, &REQUEST)];
        let [inspect, administer, approve] = of_gateway.map(|(name, other_fields)| {
            add(Target { other_fields, ..Target::new(name, &[], GATEWAY.uid("gatewright")) })
        });
        let endpoints = catalog.endpoints.keys().chain([&catalog.aggregate.key]);
        let sessions = endpoints
            .map(|key| (key.clone(), add(Target::new(names::OPEN_SESSION, &[], ENDPOINT.uid(key.clone())))));
        let sessions = sessions.collect();
        let mut servers = HashMap::default();
        // The one without a key lets policies on these actions validate before there is any server.
        for key in config.servers.keys().chain([&SmolStr::default()]) {
            servers.insert(key.clone(), all.len());
            all.extend(ServerAction::ALL.map(|action| Target {
                other_fields: action.fields(),
                capability: config.servers.get(key).and_then(|server| server.capability.clone()),
                destination: Some(key.clone()),
                ..Target::new(action.name(), &["upstream", names::CALL], SERVER.uid(key.clone()))
            }));
        }
        Targets { sessions, servers, all, unknown_tool, inspect, administer, approve }
    }

    pub fn get(&self, action: Action<'_>) -> Option<&Target> {
        self.all.get(match action {
            Action::Tool(index) => index,
            Action::UnknownTool => self.unknown_tool,
            Action::OpenSession { endpoint } => *self.sessions.get(endpoint)?,
            Action::Inspect => self.inspect,
            Action::Administer => self.administer,
            Action::Approve => self.approve,
            Action::Server(action, key) => {
                self.servers.get(key)? + ServerAction::ALL.iter().position(|one| *one == action)?
            }
        })
    }
}

pub fn build(
    config: &Config,
    catalog: &Catalog,
    directory: &Directory,
    targets: &Targets,
    rules: &[Rule],
) -> HashMap<EntityUID, Arc<Entity>> {
    let named =
        HashSet::<&str>::from_iter(rules.iter().flat_map(Rule::entities_named).map(|uid| uid.eid().as_ref()));
    let mut all = Vec::new();
    // A caller's own entities are made at its first call.
    for principal in directory.principals().iter().filter(|principal| named.contains(principal.id().as_str()))
    {
        all.extend(principal_entities(principal, &mut Sets::default()));
    }
    for (name, group) in &config.roster.groups {
        let above = config.roster.groups_of(group).into_iter().map(|group| GROUP.uid(group.clone()));
        all.push(entity(GROUP.uid(name.clone()), Vec::new(), above));
    }
    for (key, server) in &config.servers {
        let transport = if server.command.is_some() { "stdio" } else { "http" };
        let mut attributes = vec![("id", key.clone().into()), ("transport", transport.into())];
        attributes.extend(server.capability.clone().map(|name| ("capability", name.into())));
        all.push(entity(SERVER.uid(key.clone()), attributes, []));
    }
    all.extend(names::TOOL_KINDS.map(|kind| entity(ACTION.uid(kind), Vec::new(), [ACTION.uid(names::CALL)])));
    all.extend(catalog.tools.iter().map(|tool| tool_entity(&tool.id, Some(tool))));
    all.push(tool_entity("", None));
    let mut actions = HashSet::new();
    for target in targets.all.iter().filter(|target| actions.insert(&target.action)) {
        all.push(entity((*target.action).clone(), Vec::new(), target.groups.clone()));
    }
    all.into_iter().map(|entity| (entity.uid().clone(), Arc::new(entity))).collect()
}

/// An entity that is named in a condition, with all that can be reached from it.
pub fn reachable(
    uid: &EntityUID,
    all: &HashMap<EntityUID, Arc<Entity>>,
) -> impl Iterator<Item = Arc<Entity>> {
    let apps = names::AGENT.id_of(uid).or(names::USER.id_of(uid)).and_then(|id| all.get(&APP_ROLES.uid(id)));
    all.get(uid).into_iter().chain(apps).cloned()
}

pub fn of_principal(principal: &Principal, sets: &mut Sets) -> Vec<Arc<Entity>> {
    let principals = [principal].into_iter().chain(principal.acts_for.as_deref());
    principals.flat_map(|principal| principal_entities(principal, sets)).map(Arc::new).collect()
}

fn principal_entities(principal: &Principal, sets: &mut Sets) -> [Entity; 2] {
    let apps = APP_ROLES.uid(principal.id().clone());
    let bindings = principal.bindings.iter().map(|key| SERVER.uid(key.clone()).into());
    let mut attributes = vec![
        ("id", principal.id().clone().into()),
        ("org", principal.actor.org_id.clone().unwrap_or_default().into()),
        ("principal_type", principal.actor.principal_type.clone().into()),
        ("roles", strings(&principal.roles)),
        ("apps", apps.clone().into()),
        ("bindings", Value::set(bindings, None)),
        ("capabilities", strings(&principal.capabilities)),
    ];
    attributes.push(("scopes", strings(&principal.scopes)));
    attributes.extend(principal.issuer.clone().map(|issuer| ("issuer", issuer.into())));
    attributes
        .extend(principal.acts_for.as_ref().map(|user| ("acts_for", names::principal_uid(user).into())));
    attributes.extend(privileges(&principal.privileges));
    attributes.iter_mut().for_each(|(_, value)| sets.share(value));
    let groups = principal.groups.iter().map(|group| GROUP.uid(group.clone()));
    let roles = principal.apps.iter().map(|(app, role)| (app.clone(), PartialValue::from(*role)));
    [
        entity(names::principal_uid(principal), attributes, groups),
        Entity::new_with_attr_partial_value(apps, [], HashSet::new(), HashSet::new(), roles),
    ]
}

fn tool_entity(id: &str, tool: Option<&Tool>) -> Entity {
    let mut attributes = vec![("id", id.into()), ("pinned", tool.is_none_or(|tool| tool.pinned).into())];
    attributes.extend(tool.and_then(|tool| tool.capability.clone()).map(|name| ("capability", name.into())));
    let mut needs = &Privileges::default();
    match tool.map(|tool| &tool.source) {
        Some(Source::Query(query)) => {
            needs = &query.needs;
            attributes.extend(query.entity.clone().map(|entity| ("entity", entity.into())));
        }
        Some(Source::Automation { permission: Some(record), .. }) => {
            let record = [("app", Value::from(record.app.clone())), ("role", record.role.0.into())];
            attributes.push(("permission", Value::record(record, None)));
        }
        _ => {}
    }
    attributes.extend(privileges(needs));
    entity(
        TOOL.uid(id),
        attributes,
        tool.and_then(|tool| tool.source.server()).map(|key| SERVER.uid(key.clone())),
    )
}

fn privileges(privileges: &Privileges) -> [(&'static str, Value); 4] {
    privileges.by_operation().map(|(operation, entities)| (operation, strings(entities)))
}

fn strings(names: &BTreeSet<SmolStr>) -> Value {
    Value::set(names.iter().cloned().map(Value::from), None)
}

/// `ancestors` is complete, so Cedar need not compute the closure.
fn entity(
    uid: EntityUID,
    attributes: Vec<(&'static str, Value)>,
    ancestors: impl IntoIterator<Item = EntityUID>,
) -> Entity {
    let attributes = attributes.into_iter().map(|(name, value)| (SmolStr::new_static(name), value.into()));
    Entity::new_with_attr_partial_value(uid, attributes, HashSet::new(), ancestors.into_iter().collect(), [])
}

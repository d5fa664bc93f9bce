//! A configuration as Cedar sees it, written out as texts. They hold no credential and no address.

use std::collections::BTreeMap;
use std::sync::Arc;

use cedar_policy_core::ast::{Entity, EntityUID};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use smol_str::SmolStr;

use crate::audit::configurations::Parts;
use crate::catalog::{Catalog, Fields, Shape};
use crate::config::{Config, Holder, Roster};
use crate::json::Json;
use crate::policy::{Policies, Rule, names, schema};

pub const TARGETS: &str = "targets.json";
pub const ENTITIES: &str = "entities.json";
pub const ROSTER: &str = "roster/";

/// The roster is spread over this many parts, so that a change to one principal stores few of the others again.
const ROSTER_PARTS: u32 = 16;

/// An action with its resource. Entities are written as in a policy.
#[derive(Serialize, Deserialize)]
pub struct DescribedTarget {
    pub action: SmolStr,
    pub groups: Vec<SmolStr>,
    pub resource: String,
    pub server: Option<SmolStr>,
    pub destination: Option<SmolStr>,
    /// As a JSON Schema.
    pub arguments: Value,
    /// The policies that no longer fitted it, by their position.
    pub unvalidated: Vec<usize>,
}

impl Policies {
    pub fn parts(&self, config: &Config, catalog: &Catalog) -> Parts {
        let mut parts =
            Parts::from_iter(config.policies.iter().map(|file| (file.name.clone(), Arc::clone(&file.text))));
        parts.insert("schema.cedarschema".into(), schema::write(catalog, &self.rules, &self.budgets).into());

        let id_of = |uid: &EntityUID| SmolStr::new(AsRef::<str>::as_ref(uid.eid()));
        let mut targets = Vec::from_iter(self.targets.all.iter().map(|target| DescribedTarget {
            action: target.id.clone(),
            groups: target.groups.iter().map(id_of).collect(),
            resource: target.resource.to_string(),
            server: target.server.as_ref().map(id_of),
            destination: target.destination.clone(),
            arguments: record_schema(target.fields()),
            unvalidated: target.unvalidated.clone(),
        }));
        targets.sort_by(|left, right| (&left.action, &left.resource).cmp(&(&right.action, &right.resource)));
        parts.insert(TARGETS.into(), serde_json::to_string(&targets).unwrap_or_default().into());

        let of_targets = self
            .targets
            .all
            .iter()
            .flat_map(|target| target.resource_entity.iter().chain(&target.action_entity));
        let entities = BTreeMap::from_iter(
            of_targets
                .chain(self.rules.iter().flat_map(|rule| &rule.named))
                .map(|entity| (entity.uid(), entity)),
        );
        parts.insert(
            ENTITIES.into(),
            Json::from_iter(entities.into_values().filter_map(|entity| in_order(entity))).to_string().into(),
        );

        parts
    }

    /// Whether a condition reads a principal by name, whose grants are then part of these policies.
    pub fn name_a_principal(&self) -> bool {
        self.rules.iter().flat_map(Rule::entities_named).any(|uid| {
            [&names::AGENT, &names::USER, &names::APP_ROLES].iter().any(|kind| kind.id_of(uid).is_some())
        })
    }
}

impl Roster {
    pub fn parts(&self) -> Parts {
        let (roster, mut parts) = (self, Parts::new());
        let mut tables: BTreeMap<u32, BTreeMap<&str, Map<String, Value>>> = BTreeMap::new();
        let holders = [("agents", &roster.agents), ("users", &roster.users), ("groups", &roster.groups)];
        let holders = holders
            .into_iter()
            .flat_map(|(table, all)| all.iter().map(move |(id, holder)| (table, id, grants(holder))));
        for (table, id, entry) in
            holders.chain(roster.roles.iter().map(|(id, role)| ("roles", id, json!(role))))
        {
            let part = tables.entry(crc32fast::hash(id.as_bytes()) % ROSTER_PARTS).or_default();
            part.entry(table).or_default().insert(id.to_string(), entry);
        }
        parts.extend(tables.into_iter().map(|(number, part)| {
            (format!("{ROSTER}{number}.json"), serde_json::to_string(&part).unwrap_or_default().into())
        }));
        parts
    }
}

fn grants(holder: &Holder) -> Value {
    let Holder { disabled, principal_type, groups, role, apps, bindings, capabilities, .. } = holder;
    json!({"disabled": disabled, "principal_type": principal_type, "groups": groups, "role": role, "apps": apps, "bindings": bindings, "capabilities": capabilities})
}

/// Cedar writes an entity's maps in any order, and the same configuration must give the same text.
fn in_order(entity: &Entity) -> Option<Json> {
    let mut written = entity.to_json_value().ok()?;
    written.get_mut("parents")?.as_array_mut()?.sort_by_cached_key(Value::to_string);
    Some(Json::deserialize(written).ok()?.canonical())
}

fn record_schema(fields: &Fields) -> Value {
    let properties =
        Map::from_iter(fields.iter().map(|(name, field)| (name.to_string(), schema_of(&field.shape))));
    let required = Vec::from_iter(fields.iter().filter(|(_, field)| field.required).map(|(name, _)| name));
    json!({"type": "object", "properties": properties, "required": required})
}

fn schema_of(shape: &Shape) -> Value {
    match shape {
        Shape::Bool => json!({"type": "boolean"}),
        Shape::Long => json!({"type": "integer"}),
        Shape::Decimal => json!({"type": "number"}),
        Shape::String => json!({"type": "string"}),
        Shape::Set(items) => json!({"type": "array", "items": schema_of(items)}),
        Shape::Record(fields) => record_schema(fields),
        Shape::Untyped(_) => json!({}),
    }
}

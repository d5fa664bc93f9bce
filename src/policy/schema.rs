//! Writes the Cedar schema for a catalog.

use std::collections::BTreeSet;

use super::budgets::Budgets;
use super::rule::Rule;
use super::server_action::{AREA, REQUEST};
use super::{ServerAction, names};
use crate::catalog::{Catalog, Fields, Shape};

const ENTITIES: &str = r#"entity Group in [Group];
entity AppRoles tags Long;
entity Server { id: String, transport: String, capability?: String };
entity Endpoint;
entity Gateway;

entity Agent, User in [Group] {
  id: String,
  org: String,
  principal_type: String,
  roles: Set<String>,
  read: Set<String>,
  create: Set<String>,
  write: Set<String>,
  delete: Set<String>,
  apps: AppRoles,
  bindings: Set<Server>,
  capabilities: Set<String>,
  scopes: Set<String>,
  issuer?: String,
  acts_for?: User,
};

entity Tool in [Server] {
  id: String,
  pinned: Bool,
  capability?: String,
  entity?: String,
  read: Set<String>,
  create: Set<String>,
  write: Set<String>,
  delete: Set<String>,
  permission?: { app: String, role: Long },
};
"#;

const COMMON_CONTEXT: &str = "args_bytes: Long, endpoint: String, time: datetime, source: ipaddr, auth: String, over_rate: OverRate, open_sessions: Long, spent: Spent, approved: Bool";

pub fn write(catalog: &Catalog, rules: &[Rule], budgets: &Budgets) -> String {
    let rates = rules.iter().filter(|rule| rule.annotations.rate.is_some());
    let rates: Vec<String> = rates.map(|rule| format!("{}: Bool", quoted(&rule.id))).collect();
    let kinds = names::TOOL_KINDS.map(quoted).join(", ");
    let budgets = rules.iter().filter_map(|rule| budgets.get(&rule.id));
    let spent = Vec::from_iter(budgets.map(|budget| {
        format!("{}: {}", quoted(&budget.id), if budget.is_decimal { "decimal" } else { "Long" })
    }));
    let mut schema = format!(
        "{ENTITIES}\ntype OverRate = {{{}}};\ntype Spent = {{{}}};\n\n",
        rates.join(", "),
        spent.join(", ")
    );
    schema += &format!("action {call};\naction {kinds} in [{call}];\n", call = quoted(names::CALL));
    let none = Fields::new();
    schema += &action(names::OPEN_SESSION, None, "Endpoint", &none);
    schema += &action(names::INSPECT, None, "Gateway", &AREA);
    schema += &action(names::ADMINISTER, None, "Gateway", &AREA);
    schema += &action(names::APPROVE, None, "Gateway", &REQUEST);
    schema += &action(names::UNKNOWN_TOOL, Some(names::CALL), "Tool", &none);
    for server_action in ServerAction::ALL {
        schema += &action(server_action.name(), Some("upstream"), "Server", server_action.fields());
    }
    for tool in &catalog.tools {
        schema += &action(&tool.id, Some(tool.source.kind()), "Tool", &tool.fields);
    }
    // A policy that names a tool of a server that is away must still validate against the others.
    let mut awaited: BTreeSet<&str> =
        rules.iter().flat_map(Rule::entities).filter_map(|uid| names::ACTION.id_of(uid)).collect();
    for id in catalog.tools.iter().map(|tool| tool.id.as_str()).chain(names::fixed_actions()) {
        awaited.remove(id);
    }
    for id in awaited {
        schema += &format!(
            "\n// A policy names this tool, and no server lists it at present.\naction {};\n",
            quoted(id)
        );
    }
    schema
}

fn action(id: &str, group: Option<&str>, resource: &str, arguments: &Fields) -> String {
    let group = group.map(|group| format!(" in [{}]", quoted(group))).unwrap_or_default();
    format!(
        "\naction {}{group} appliesTo {{\n  principal: [Agent, User],\n  resource: {resource},\n  context: {{\n    \
         args: {},\n    {COMMON_CONTEXT}\n  }}\n}};\n",
        quoted(id),
        record(arguments)
    )
}

fn record(fields: &Fields) -> String {
    let typed = fields.iter().filter_map(|(name, field)| {
        Some(format!("{}{}: {}", quoted(name), if field.required { "" } else { "?" }, type_of(&field.shape)?))
    });
    format!("{{{}}}", typed.collect::<Vec<_>>().join(", "))
}

pub fn type_of(shape: &Shape) -> Option<String> {
    Some(match shape {
        Shape::Bool => "Bool".into(),
        Shape::Long => "Long".into(),
        Shape::Decimal => "decimal".into(),
        Shape::String => "String".into(),
        Shape::Set(items) => format!("Set<{}>", type_of(items)?),
        Shape::Record(fields) => record(fields),
        Shape::Untyped(_) => return None,
    })
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.escape_debug())
}

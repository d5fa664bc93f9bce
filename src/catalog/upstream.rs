//! The tools of upstream MCP servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::shape::declare_whole;
use super::{Arguments, Offer, Shape, Source, Tool, Tools};
use crate::config::{Place, Placed, Problems, ServerEntry, Severity};
use crate::json::{Json, Object};
use crate::object;

pub type Discovered = BTreeMap<SmolStr, Arc<ServerDefinitions>>;

/// What one server listed, with each schema compiled once.
pub struct ServerDefinitions {
    /// As stored: an object whose `tools` is the server's list.
    pub text: Vec<u8>,
    tools: Vec<Definition>,
}

struct Definition {
    name: SmolStr,
    members: Object,
    arguments: Arc<Arguments>,
}

impl ServerDefinitions {
    pub fn new(listed: &Json) -> ServerDefinitions {
        let tools = listed.get("tools").and_then(Json::as_array).unwrap_or_default();
        ServerDefinitions { tools: tools.iter().filter_map(Definition::new).collect(), text: listed.to_vec() }
    }

    pub fn tool_count(&self) -> usize {
        self.tools.len()
    }
}

impl Definition {
    fn new(listed: &Json) -> Option<Definition> {
        let name = listed.get("name")?.as_str()?.into();
        let mut members = listed.as_object()?.clone();
        let schema =
            listed.get("inputSchema").filter(|schema| schema.as_object().is_some_and(|all| !all.is_empty()));
        let schema = schema.cloned().unwrap_or_else(|| object! {"type": "object", "properties": object! {}});
        let arguments = Arc::new(Arguments::new(&schema));
        members.insert("inputSchema", schema);
        Some(Definition { name, members, arguments })
    }
}

pub(super) fn offers(
    key: &SmolStr,
    server: &Placed<ServerEntry>,
    definitions: &ServerDefinitions,
    tools: &mut Tools,
    problems: &mut Problems,
) -> Vec<Arc<Offer>> {
    let held = |place: &Place, message: String| place.error(message).severity(Severity::Held);
    let names = || definitions.tools.iter().map(|definition| definition.name.as_str());
    // The capability that was meant for a misspelt or renamed tool would guard nothing.
    let mut unguarded = Vec::new();
    for name in server.tools.keys().filter(|name| !names().any(|listed| listed == *name)) {
        let problem = held(&server.place.at("tools").at(name), format!("`{key}` has no tool `{name}`"));
        problems.push(problem.help("remove this entry").suggest(name, names()));
        unguarded.extend(crate::config::nearest(
            name,
            names().filter(|listed| !server.tools.contains_key(*listed)),
        ));
    }

    let prefix = server.prefix.clone().unwrap_or_else(|| format!("{key}."));
    let mut offers = Vec::new();
    for Definition { name, members, arguments } in &definitions.tools {
        let id = format_smolstr!("{key}.{name}");
        if tools.by_id.contains_key(&id) || id.starts_with("query.") || id.starts_with("automation.") {
            let problem = held(
                &server.place,
                format!("two tools would be `{id}` in policies; this server's is held back"),
            );
            problems.push(problem.help("give one of the servers another key"));
            continue;
        }
        if unguarded.contains(&name.as_str()) {
            continue;
        }
        let settings = server.tools.get(name).cloned().unwrap_or_default();
        let mut fields = arguments.fields.clone();
        for path in settings.whole.iter().filter(|path| declare_whole(&mut fields, path).is_none()) {
            let problem = held(
                &server.place.at("tools").at(name).at("whole"),
                format!("`{id}` has no number `{path}`"),
            );
            problems.push(problem.suggest(path, arguments.fields.keys().map(SmolStr::as_str)));
        }
        report_untyped(&id, arguments, &server.place, problems);

        let source = Source::Upstream { server: key.clone(), name: name.clone() };
        let capability = settings.capability.or_else(|| server.capability.clone());
        let tool = tools.add(Tool { id, source, capability, fields });
        let name = format_smolstr!("{prefix}{name}");
        let definition = Json::from(members.clone().with("name", name.clone())).to_vec().into();
        offers.push(Arc::new(Offer { name, tool, arguments: Arc::clone(arguments), definition }));
    }
    offers
}

fn report_untyped(id: &str, arguments: &Arguments, place: &Place, problems: &mut Problems) {
    if let Err(fault) = &arguments.validator {
        let message =
            format!("the schema of `{id}` does not compile, so only the server validates its arguments");
        problems.push(place.warning(message).help(fault));
    }
    for (name, field) in &arguments.fields {
        if let Shape::Untyped(reason) = field.shape {
            problems.push(place.warning(format!("policies cannot read `{name}` of `{id}`, since {reason}")));
        }
    }
}

//! The tools of upstream MCP servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::pins::{Definition, Standing, Status};
use super::shape::declare_whole;
use super::{Fields, Offer, Shape, Source, Tool, Tools};
use crate::config::{Place, Placed, Problem, Problems, ServerEntry, Severity, nearest};
use crate::json::Json;

/// By server. One that is missing has never been reached.
pub type Discovered = BTreeMap<SmolStr, Vec<Standing>>;

pub(super) fn offers(
    key: &SmolStr,
    server: &Placed<ServerEntry>,
    standings: &[Standing],
    tools: &mut Tools,
    problems: &mut Problems,
) -> Vec<Arc<Offer>> {
    let unguarded = misnamed(key, server, standings, problems);
    let prefix = server.prefix_for(key);
    let mut offers = Vec::new();
    for Standing { definition, status } in standings {
        let id = format_smolstr!("{key}.{}", definition.name);
        if tools.by_id.contains_key(&id) || id.starts_with("query.") || id.starts_with("automation.") {
            let problem = held(
                &server.place,
                format!("two tools would be `{id}` in policies; this server's is held back"),
            );
            problems.push(problem.help("give one of the servers another key"));
            continue;
        }
        let settings = server.tools.get(&definition.name);
        let tool = tools.add(Tool {
            source: Source::Upstream { server: key.clone(), name: definition.name.clone() },
            capability: settings
                .and_then(|settings| settings.capability.clone())
                .or_else(|| server.capability.clone()),
            fields: fields(&id, server, definition, problems),
            pinned: matches!(status, Status::Pinned | Status::Withdrawn),
            id: id.clone(),
        });
        if matches!(status, Status::Withdrawn) || unguarded.contains(&definition.name.as_str()) {
            continue;
        }
        if let Status::Changed(_) | Status::New = status {
            let what = if matches!(status, Status::New) {
                "is not in the lock file"
            } else {
                "has changed since it was pinned"
            };
            problems.push(
                held(&server.place, format!("`{id}` {what}"))
                    .help("review and accept it with `gatewright pin`"),
            );
        }
        report_schema(&id, definition, &server.place, problems);
        let keeps_name = server.is_mastio_resource && server.prefix.is_none() && definition.name == *key;
        let name = if keeps_name { key.clone() } else { format_smolstr!("{prefix}{}", definition.name) };
        if definition.arguments().mirrored.is_ok() {
            offers.push(Arc::new(offer(name, tool, definition)));
        }
    }
    offers
}

fn offer(name: SmolStr, tool: usize, definition: &Definition) -> Offer {
    let mut members =
        definition.members.clone().with("name", name.clone()).with("inputSchema", definition.schema());
    let mut offer = Offer::new(name, tool, Arc::clone(definition.arguments()), &members.clone().into());
    // An older client would reject the whole list.
    if members.get("outputSchema").is_some_and(|schema| schema.get("type") != Some(&"object".into())) {
        members.remove("outputSchema");
        offer.older_definition = Json::from(members).to_vec().into();
    }
    offer
}

/// Reports settings for tools that do not exist. Returns the tools that they were probably meant for,
/// which would otherwise lack their capability.
fn misnamed<'a>(
    key: &str,
    server: &Placed<ServerEntry>,
    standings: &'a [Standing],
    problems: &mut Problems,
) -> Vec<&'a str> {
    let names = || standings.iter().map(|standing| standing.definition.name.as_str());
    let mut meant = Vec::new();
    for name in server.tools.keys().filter(|name| !names().any(|listed| listed == *name)) {
        let problem = held(&server.place.at("tools").at(name), format!("`{key}` has no tool `{name}`"));
        problems.push(problem.help("remove this entry").suggest(name, names()));
        meant.extend(nearest(name, names().filter(|listed| !server.tools.contains_key(*listed))));
    }
    meant
}

fn fields(
    id: &str,
    server: &Placed<ServerEntry>,
    definition: &Definition,
    problems: &mut Problems,
) -> Fields {
    let declared = &definition.arguments().fields;
    let mut fields = declared.clone();
    let whole = server.tools.get(&definition.name).into_iter().flat_map(|settings| &settings.whole);
    for path in whole.filter(|path| declare_whole(&mut fields, path).is_none()) {
        let problem = held(
            &server.place.at("tools").at(&definition.name).at("whole"),
            format!("`{id}` has no number `{path}`"),
        );
        problems.push(problem.suggest(path, declared.keys().map(SmolStr::as_str)));
    }
    fields
}

fn report_schema(id: &str, definition: &Definition, place: &Place, problems: &mut Problems) {
    let arguments = definition.arguments();
    if let Err(fault) = &arguments.mirrored {
        problems.push(place.warning(format!(
            "`{id}` is left out, as MCP requires: an `x-mcp-header` in its schema {fault}"
        )));
    }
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

fn held(place: &Place, message: String) -> Problem {
    place.error(message).severity(Severity::Held)
}

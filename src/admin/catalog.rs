//! The endpoints and their tools, as they are served.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::paging::Paging;
use super::{Desk, Fault, Handled, Input, Route};
use crate::catalog::{AGGREGATE_ENDPOINT, Definition, Offer, Source, Standing, Status, Tool};
use crate::config::{Config, SourceType, ToolEntry};
use crate::gateway::{Snapshot, Visit};
use crate::json::Json;
use crate::object;

/// The endpoints, and what a new one could be made of.
pub fn outline(desk: &mut Desk<'_>, _: &Input) -> Handled {
    let Snapshot { config, files, catalog, .. } = desk.snapshot;
    let keys = config.endpoints.keys().chain(desk.managed.endpoints.keys());
    let endpoints = BTreeSet::from_iter(keys).into_iter().map(|key| {
        let (served, file) = (catalog.endpoints.get(key), files.endpoints.get(key));
        let file = file.map(|file| file.place.file_name());
        let module = file.and_then(|file| file.strip_prefix("mcps/modules/")?.split('/').next());
        json!({
            "key": key, "path": format!("/api/mcp/{key}"), "is_served": served.is_some(),
            "name": served.and_then(|served| served.title.as_ref()),
            "description": served.and_then(|served| served.description.as_ref()),
            "tools": served.map_or(0, |served| served.offers.len()),
            "source": if module.is_some() { "module" } else { super::source(file.is_some()) },
            "file": file, "module": module,
        })
    });
    let aggregate = json!({
        "key": AGGREGATE_ENDPOINT, "path": AGGREGATE_ENDPOINT, "is_served": true, "source": "gateway",
        "tools": catalog.aggregate.offers.len(),
    });
    let queries = config.queries.keys().map(|key| json!({"key": key, "model": model_of(config, key)}));
    let builtins = catalog.tools.iter().filter(|tool| matches!(tool.source, Source::Builtin(_)));
    Ok(json!({
        "endpoints": Value::from_iter(endpoints.chain([aggregate])),
        "sources": {
            "query": Value::from_iter(queries),
            "automation": Value::from_iter(config.automations.keys().map(|key| json!({"key": key}))),
            "server": Value::from_iter(config.servers.keys().map(|key| json!({"key": key}))),
            "builtin": Value::from_iter(builtins.map(|tool| json!({"key": tool.id}))),
        },
    }))
}

/// Of one endpoint, or of all. Schemas go out as they were written, exact numbers included.
pub async fn tools(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    #[derive(Deserialize)]
    struct Query {
        endpoint: Option<SmolStr>,
        server: Option<SmolStr>,
    }
    visit.admit_request(route, input).await?;
    let (Query { endpoint, server }, paging) = (input.query()?, input.query::<Paging>()?);
    let Snapshot { config, catalog, .. } = &*visit.snapshot;
    let keys = match &endpoint {
        Some(key) => vec![&**key],
        None => {
            [AGGREGATE_ENDPOINT].into_iter().chain(config.endpoints.keys().map(SmolStr::as_str)).collect()
        }
    };
    if let Some(key) = endpoint.as_ref().filter(|key| catalog.endpoint(key).is_none()) {
        return Err(Fault::not_found("endpoint", key));
    }
    let endpoints = keys.into_iter().filter_map(|key| catalog.endpoint(key));
    let offers =
        endpoints.flat_map(|endpoint| endpoint.offers.iter().map(move |offer| (&endpoint.key, offer)));
    let offers = offers.filter_map(|(key, offer)| Some((key, offer, catalog.tools.get(offer.tool)?)));
    let mut seen = BTreeSet::new();
    let (total, page) = paging.cut(offers.filter(|(_, offer, tool)| {
        server.as_ref().is_none_or(|server| tool.source.server() == Some(server))
            && paging.matches([&*offer.name, &tool.id])
            && seen.insert((offer.tool, &offer.name))
    }));
    let described = page.into_iter().map(|(key, offer, tool)| {
        let mut entries = config.endpoints.get(key).into_iter().flat_map(|file| &file.tools);
        let entry = entries.find(|entry| *entry.name.as_ref().unwrap_or(&entry.key) == offer.name);
        describe(offer, tool, entry, config)
    });
    Ok(object! {"total": Json::of(&total), "items": Json::from_iter(described)}.to_string())
}

pub fn held(desk: &mut Desk<'_>, input: &Input) -> Handled {
    #[derive(Deserialize)]
    struct Query {
        server: Option<SmolStr>,
    }
    let (Query { server: only }, paging) = (input.query()?, input.query::<Paging>()?);
    let mut standings = desk.snapshot.known().standings();
    standings.retain(|server, _| only.as_ref().is_none_or(|only| only == server));
    let all = standings.iter().flat_map(|(server, all)| all.iter().map(move |standing| (server, standing)));
    let (total, page) = paging.cut(all.filter(|(server, standing)| {
        matches!(standing.status, Status::New | Status::Changed(_))
            && paging.matches([&***server, &standing.definition.name])
    }));
    let described = page.into_iter().map(|(server, Standing { definition, status })| {
        let text = |definition: &Definition| format!("{:#}\n", definition.substance());
        let pinned = if let Status::Changed(pin) = status { Some(text(pin)) } else { None };
        let current = text(definition);
        // An upstream chooses these texts, so it must not choose how long they take to compare.
        let difference = similar::TextDiff::configure()
            .timeout(std::time::Duration::from_millis(20))
            .diff_lines(pinned.as_deref().unwrap_or_default(), current.as_str())
            .unified_diff()
            .to_string();
        json!({"tool": format!("{server}.{}", definition.name), "server": server, "is_new": pinned.is_none(), "difference": difference})
    });
    Ok(json!({"total": total, "items": Value::from_iter(described)}))
}

fn describe(offer: &Offer, tool: &Tool, entry: Option<&ToolEntry>, config: &Config) -> Json {
    let query = entry.filter(|entry| entry.source_type == SourceType::Query);
    let (needs, permission) = match &tool.source {
        Source::Query(query) => (Some(&query.needs).filter(|_| query.entity.is_some()), None),
        Source::Automation { permission, .. } => (None, permission.as_ref()),
        Source::Upstream { .. } | Source::Builtin(_) => (None, None),
    };
    let facts = json!({
        "name": offer.name, "id": tool.id, "kind": tool.source.kind(), "is_held": !tool.pinned,
        "has_inline_schema": entry.is_some_and(|entry| entry.input_schema.is_some()),
        "model": query.and_then(|entry| model_of(config, &entry.key)),
        "guard": {"privileges": needs, "permission": permission, "binding": tool.source.server(), "capability": tool.capability},
    });
    Json::of(&facts)
        .into_object()
        .unwrap_or_default()
        .with("definition", Json::parse(&offer.definition).ok())
        .into()
}

/// The file of the generated model that goes with a query.
fn model_of<'a>(config: &'a Config, query: &str) -> Option<&'a str> {
    config.model_for(query).map(|model| model.place.file_name())
}

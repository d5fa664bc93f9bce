//! Query and automation tools, and the three ways in which they get a schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::shape::declare_whole;
use super::{Arguments, Fields, Offer, Shape, Source, Tool, Tools};
use crate::config::{
    Config, ConnectorType, Definitions, InlineSchema, Place, Placed, Problem, Problems, SourceType,
    ToolEntry, nearest,
};
use crate::json::{Json, Object};
use crate::object;
use crate::upstream::{Query, Webhook};

const ARGUMENT_TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "array", "object"];

pub(super) struct LocalTools<'a> {
    config: &'a Config,
    /// `None` for one whose fault has been reported.
    sources: BTreeMap<SmolStr, Option<Source>>,
}

impl<'a> LocalTools<'a> {
    pub fn new(config: &'a Config, problems: &mut Problems) -> LocalTools<'a> {
        let roster = &config.roster;
        for key in roster.automations.keys().filter(|key| !config.automations.contains_key(*key)) {
            let problem =
                roster.place.at("automations").at(key).warning(format!("there is no automation `{key}`"));
            problems.push(problem.suggest(key, config.automations.keys().map(SmolStr::as_str)));
        }
        LocalTools { config, sources: BTreeMap::new() }
    }

    pub fn offer(
        &mut self,
        entry: &ToolEntry,
        place: &Place,
        tools: &mut Tools,
        problems: &mut Problems,
    ) -> Option<Offer> {
        let kind = if entry.source_type == SourceType::Query { "query" } else { "automation" };
        let id = format_smolstr!("{kind}.{}", entry.key);
        let config = self.config;
        // A library may hold many queries that no endpoint uses, so each is compiled on first use.
        let source = self.sources.entry(id.clone()).or_insert_with(|| {
            let source = compile(config, entry, place, problems);
            problems.take(source)
        });
        let source = source.clone()?;
        let schema = self.schema(entry, place, problems);
        let schema = problems.take(schema)?;
        let arguments = Arc::new(Arguments::new(&schema));
        if let Err(fault) = &arguments.validator {
            return problems
                .take(Err(place.at("inputSchema").error(format!("this schema is not valid: {fault}"))));
        }
        if let Source::Query(query) = &source {
            report_mismatches(query, &arguments.fields, place, problems);
        }
        let tool = problems.take(register(tools, id, source, &arguments.fields, entry, place))?;

        let name = entry.name.clone().unwrap_or_else(|| entry.key.clone());
        let mut definition = Object::default().with("name", name.clone());
        if let Some(text) = &entry.description {
            definition.insert("description", text.as_str());
        }
        Some(Offer::new(name, tool, arguments, &definition.with("inputSchema", schema).into()))
    }

    fn schema(&self, entry: &ToolEntry, place: &Place, problems: &mut Problems) -> Result<Json, Problem> {
        if let Some(inline) = &entry.input_schema {
            return inline_schema(inline, &place.at("inputSchema"));
        }
        if entry.source_type == SourceType::Automation {
            let problem = place.error(format!("the automation `{}` needs an `inputSchema`", entry.key));
            return Err(problem.help(r#"add one; `"inputSchema": {}` if it takes no arguments"#));
        }
        let Some(model) = self.config.model_for(&entry.key) else {
            let message = format!(
                "No generated model: `{}` has no `inputSchema` either, so it takes no arguments",
                entry.key
            );
            let help = format!("add an `inputSchema`, or mcps/models/{}Input.json", pascal_case(&entry.key));
            problems.push(place.warning(message).help(help));
            return Ok(closed_object(Object::default(), Vec::new()).into());
        };
        model_schema(model)
    }
}

fn compile(
    config: &Config,
    entry: &ToolEntry,
    place: &Place,
    problems: &mut Problems,
) -> Result<Source, Problem> {
    let connector =
        |key: &SmolStr, place: &Place| find(&config.connectors, key, "connectors", &place.at("connector"));
    if entry.source_type == SourceType::Query {
        let file = find(&config.queries, &entry.key, "queries", &place.at("key"))?;
        return Ok(Source::Query(Arc::new(Query::compile(
            file,
            connector(&file.connector, &file.place)?.kind,
        )?)));
    }
    let file = find(&config.automations, &entry.key, "automations", &place.at("key"))?;
    let webhook = Arc::new(Webhook::compile(file)?);
    if connector(&webhook.connector, &file.place)?.kind == ConnectorType::Postgresql {
        let problem = file.place.at("connector").error(format!("`{}` is a database", webhook.connector));
        return Err(problem.help("an automation needs a connector with a `baseUrl`"));
    }
    let permission = config.roster.automations.get(&entry.key).cloned();
    match (&permission, &file.app) {
        (None, _) => {
            let problem = place.warning(format!("`{}` has no permission record", entry.key));
            problems.push(
                problem
                    .help(format!("add `[automations.{}]` to the roster, with `app` and `role`", entry.key)),
            );
        }
        (Some(record), Some(app)) if record.app != *app => {
            let place = config.roster.place.at("automations").at(&entry.key).at("app");
            return Err(place
                .error(format!("`{}` belongs to the app `{app}`", entry.key))
                .help(format!("write `{app}`")));
        }
        _ => {}
    }
    Ok(Source::Automation { webhook, permission })
}

fn find<'a, T>(
    all: &'a Definitions<T>,
    key: &str,
    folder: &str,
    place: &Place,
) -> Result<&'a Placed<T>, Problem> {
    all.get(key).ok_or_else(|| {
        let problem = place.error(format!("there is no `{key}` in mcps/{folder}/"));
        problem.help(format!("add mcps/{folder}/{key}.json")).suggest(key, all.keys().map(SmolStr::as_str))
    })
}

/// Adds the tool, or widens it by what this endpoint declares.
fn register(
    tools: &mut Tools,
    id: SmolStr,
    source: Source,
    declared: &Fields,
    entry: &ToolEntry,
    place: &Place,
) -> Result<usize, Problem> {
    let mut fields = declared.clone();
    if let Some(path) = entry.whole.iter().find(|path| declare_whole(&mut fields, path).is_none()) {
        let problem = place.at("whole").error(format!("there is no number `{path}` among the arguments"));
        return Err(problem.suggest(path, declared.keys().map(SmolStr::as_str)));
    }
    let Some((index, tool)) =
        tools.by_id.get(&id).and_then(|index| Some((*index, tools.all.get_mut(*index)?)))
    else {
        return Ok(tools.add(Tool { id, source, capability: None, fields, pinned: true }));
    };
    if let Some(name) = fields.keys().find(|name| {
        tool.fields
            .get(*name)
            .is_some_and(|known| fields.get(*name).is_some_and(|field| field.shape != known.shape))
    }) {
        let problem = place
            .at("inputSchema")
            .at(name)
            .error(format!("another entry for `{id}` types `{name}` differently"));
        return Err(
            problem.help("give it one type everywhere, since the same policies judge it on every endpoint")
        );
    }
    if let Shape::Record(merged) = Shape::Record(std::mem::take(&mut tool.fields)).or(Shape::Record(fields)) {
        tool.fields = merged;
    }
    Ok(index)
}

fn report_mismatches(query: &Query, fields: &Fields, place: &Place, problems: &mut Problems) {
    for name in fields.keys().filter(|name| !query.uses(name)) {
        let message = format!(
            "the query has no filter, search field or variable `{name}`, so calls that give it are refused"
        );
        problems.push(place.at("inputSchema").at(name).warning(message).suggest(name, query.variables()));
    }
    for variable in query.variables().filter(|name| !fields.contains_key(*name) && !query.has_default(name)) {
        let problem = place.warning(format!("nothing gives the query's `{{{{{variable}}}}}` a value"));
        problems.push(problem.help("declare it as an argument, or give it a default in `userParams`"));
    }
}

fn inline_schema(inline: &InlineSchema, place: &Place) -> Result<Json, Problem> {
    let mut properties = Object::default();
    let mut required = Vec::new();
    for (name, argument) in &inline.0 {
        if !ARGUMENT_TYPES.contains(&argument.kind.as_str()) {
            let fix = nearest(&argument.kind, ARGUMENT_TYPES)
                .map_or_else(|| ARGUMENT_TYPES.join("`, `"), str::to_owned);
            let problem = place.at(name).at("type").error(format!("unknown type `{}`", argument.kind));
            return Err(problem.help(format!("use `{fix}`")));
        }
        let mut property = Object::default().with("type", argument.kind.clone());
        let optional_members = [
            ("description", argument.description.as_deref().map(Json::from)),
            ("enum", argument.choices.clone().map(Json::from)),
            ("items", argument.items.clone()),
            ("properties", argument.properties.clone()),
        ];
        for (key, value) in optional_members {
            if let Some(value) = value {
                property.insert(key, value);
            }
        }
        properties.insert(name.clone(), property);
        if !argument.optional {
            required.push(name.clone().into());
        }
    }
    Ok(closed_object(properties, required).into())
}

/// The model's fields, each made optional, with the definitions that they may refer to.
fn model_schema(model: &Placed<Json>) -> Result<Json, Problem> {
    let Some(properties) = model.get("properties").and_then(Json::as_object) else {
        let example = object! {"type": "object", "properties": object! {"name": object! {"type": "string"}}};
        return Err(model
            .place
            .error("the model has no `properties`")
            .help(format!("write it as JSON Schema: {example}")));
    };
    let mut schema = closed_object(properties.clone(), Vec::new());
    for key in ["$schema", "$defs", "definitions"] {
        if let Some(value) = model.get(key) {
            schema.insert(key, value.clone());
        }
    }
    let schema = Json::from(schema);
    match crate::json::Validator::new(&schema) {
        Ok(_) => Ok(schema),
        Err(fault) => {
            Err(model.place.at("properties").error(format!("this is not a valid JSON Schema: {fault}")))
        }
    }
}

fn closed_object(properties: Object, required: Vec<Json>) -> Object {
    let mut schema = Object::default().with("type", "object").with("properties", properties);
    if !required.is_empty() {
        schema.insert("required", required);
    }
    schema.with("additionalProperties", false)
}

fn pascal_case(key: &str) -> String {
    let words = key.split(['_', '-', '.']).filter_map(|word| word.split_at_checked(1));
    words.map(|(first, rest)| first.to_uppercase() + rest).collect()
}

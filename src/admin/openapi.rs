//! The OpenAPI document of the admin API.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{ROUTES, Route};

pub fn document() -> Value {
    let mut paths = IndexMap::<_, Map<String, Value>>::new();
    for route in ROUTES {
        paths.entry(route.path).or_default().insert(route.method.to_lowercase(), operation(route));
    }
    let header = |name: &str| json!({"type": "apiKey", "in": "header", "name": name});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Gatewright admin API", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"adminSecret": []}, {"apiKey": []}, {"bearer": []}],
        "paths": Value::from_iter(paths),
        "components": {"securitySchemes": {
            "adminSecret": header("X-Admin-Secret"),
            "apiKey": header("Api-Key"),
            "bearer": {"type": "http", "scheme": "bearer"},
        }},
    })
}

fn operation(route: &Route) -> Value {
    let content = |schema: Value| json!({"application/json": {"schema": schema}});
    let is_list = route.summary.starts_with("List ");
    let success = match route.status {
        204 => json!({"description": "Done"}),
        _ if is_list => {
            json!({"description": "All of them", "content": content(json!({"type": "array", "items": {"type": "object"}}))})
        }
        _ => json!({"description": "The item", "content": content(json!({"type": "object"}))}),
    };
    let fault =
        json!({"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]});
    let id = json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}});
    let mut operation = Map::from_iter([
        ("summary".into(), json!(route.summary)),
        ("tags".into(), json!([route.area()])),
        ("parameters".into(), route.path.contains("{id}").then_some(id).into_iter().collect()),
        (
            "responses".into(),
            json!({route.status.to_string(): success, "default": {"description": "Refused", "content": content(fault)}}),
        ),
    ]);
    operation.extend(
        route
            .body
            .map(|schema| ("requestBody".into(), json!({"required": true, "content": content(schema())}))),
    );
    operation.into()
}

pub fn schema_of<T: schemars::JsonSchema>() -> Value {
    let inline = schemars::generate::SchemaSettings::draft2020_12()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    inline.into_generator().into_root_schema_for::<T>().to_value()
}

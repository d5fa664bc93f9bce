//! JSON Schemas of the files, for editors. They are derived from the types that read the files.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::lock::LockFile;
use super::servers::ServersFile;
use super::{Connection, ConnectorFile, DatabaseConnection, KeyDigest};
use crate::json::Json;

pub fn of_toml<T: JsonSchema>() -> Schema {
    generator().into_root_schema_for::<T>()
}

pub fn of_json<T: JsonSchema>() -> Schema {
    let mut schema = of_toml::<T>();
    schema.ensure_object().entry("properties").or_insert(json!({})).as_object_mut().map(|properties| {
        properties.insert("$schema".into(), json!({"type": "string", "description": "For editors."}))
    });
    // VS Code's own keywords.
    schema.insert("allowComments".into(), true.into());
    schema.insert("allowTrailingCommas".into(), true.into());
    schema
}

pub fn of_servers() -> Schema {
    of_json::<ServersFile>()
}

pub fn of_connector() -> Schema {
    of_json::<Connector>()
}

/// Without `$schema`, which `pin` would not keep.
pub fn of_lock() -> Schema {
    of_toml::<LockFile>()
}

/// Draft 7 is the newest that editors of both JSON and TOML know well.
fn generator() -> SchemaGenerator {
    let without_null_default = |schema: &mut Schema| {
        if schema.get("default").is_some_and(Value::is_null) {
            schema.remove("default");
        }
    };
    SchemaSettings::draft07().with_transform(RecursiveTransform(without_null_default)).into_generator()
}

/// schemars does not read `#[serde(alias)]`. A test compares these with what serde accepts.
pub(super) fn key_aliases(key: &'static str, aliases: &'static [&str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            let property = properties.get(key).cloned().unwrap_or_default();
            properties.extend(aliases.iter().map(|alias| (alias.to_string(), property.clone())));
        }
        if let Some(Value::Array(required)) = schema.get_mut("required")
            && let Some(at) = required.iter().position(|name| name == key)
        {
            required.remove(at);
            let any =
                [key].into_iter().chain(aliases.iter().copied()).map(|name| json!({"required": [name]}));
            schema.insert("anyOf".into(), any.collect());
        }
    }
}

pub(super) fn value_aliases(aliases: &'static [&str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        if let Some(Value::Array(values)) = schema.get_mut("enum") {
            values.extend(aliases.iter().map(|alias| json!(alias)));
        }
    }
}

/// Accepted for another program's sake. The gateway does not use it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(with = "Value")]
pub struct Unused(IgnoredAny);

/// A time with its unit, such as "500ms", "30s" or "1h 30m".
#[derive(JsonSchema)]
#[schemars(with = "String", extend("pattern" = r"^\s*(0|([0-9.]+\s*[a-zA-Zµ]+\s*)+)$"))]
pub struct TimeSpan;

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum OneOrMany {
    One(String),
    Many(#[schemars(length(min = 1))] Vec<String>),
}

#[derive(JsonSchema)]
#[schemars(untagged, deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum ApiKeyShape {
    Lasting(KeyDigest),
    Expiring { digest: KeyDigest, expires: Option<String> },
}

/// The shape of its `configuration` depends on its `type`.
struct Connector;

impl JsonSchema for Connector {
    fn schema_name() -> Cow<'static, str> {
        "ConnectorFile".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = ConnectorFile::<Json>::json_schema(generator);
        let configured = |shape: Schema| json!({"properties": {"configuration": shape}});
        schema.insert("if".into(), json!({"properties": {"type": {"const": "postgresql"}}}));
        schema.insert("then".into(), configured(generator.subschema_for::<DatabaseConnection>()));
        schema.insert("else".into(), configured(generator.subschema_for::<Connection>()));
        schema
    }
}

impl JsonSchema for Json {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}

//! `mcps/<key>.json`: Stack9's endpoint format, and our additions to it.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use smol_str::SmolStr;

use super::schema::Unused;
use crate::json::Json;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndpointFile {
    /// It is served at `/api/mcp/<key>`.
    pub key: SmolStr,
    pub name: Option<String>,
    pub description: Option<String>,
    #[serde(default)]
    pub listing: Listing,
    pub tools: Vec<ToolEntry>,
    #[serde(rename = "module")]
    _module: Option<Unused>,
}

/// Which query and automation tools a caller is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    #[default]
    All,
    Callable,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with `key` and `sourceType`")]
pub struct ToolEntry {
    /// Of the query, the automation, the server or the built-in tool.
    pub key: SmolStr,
    pub name: Option<SmolStr>,
    pub description: Option<String>,
    pub source_type: SourceType,
    pub input_schema: Option<InlineSchema>,
    /// Arguments of type `number` that policies read as whole numbers.
    #[serde(default)]
    pub whole: Vec<String>,
    /// Which of a server's tools this endpoint offers. Access control belongs in a policy.
    pub only: Option<Vec<SmolStr>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceType {
    Query,
    Automation,
    Server,
    Builtin,
}

/// Arguments by name, in their written order.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "std::collections::BTreeMap<String, InlineArgument>")]
pub struct InlineSchema(pub Vec<(SmolStr, InlineArgument)>);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"an argument such as {"type": "string", "optional": true}"#)]
pub struct InlineArgument {
    #[serde(rename = "type")]
    pub kind: SmolStr,
    pub description: Option<String>,
    #[serde(default)]
    pub optional: bool,
    #[serde(rename = "enum")]
    pub choices: Option<Vec<Json>>,
    pub items: Option<Json>,
    pub properties: Option<Json>,
}

impl<'de> Deserialize<'de> for InlineSchema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<InlineSchema, D::Error> {
        deserializer.deserialize_map(InlineSchema(Vec::new()))
    }
}

impl<'de> Visitor<'de> for InlineSchema {
    type Value = InlineSchema;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object of arguments by name")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<InlineSchema, A::Error> {
        while let Some(argument) = map.next_entry()? {
            self.0.push(argument);
        }
        Ok(self)
    }
}

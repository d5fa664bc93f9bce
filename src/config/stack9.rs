//! Stack9's query, automation and connector formats.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::schema::{TimeSpan, Unused, key_aliases};
use crate::json::Json;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct QueryFile {
    pub key: SmolStr,
    pub connector: SmolStr,
    pub query_template: QueryTemplate,
    #[serde(default)]
    pub user_params: BTreeMap<SmolStr, Json>,
    #[serde(default)]
    pub filters: Vec<Filter>,
    #[serde(default)]
    pub query_search_fields: Vec<SmolStr>,
    /// Ours: the entity of a `rest_api` query whose path does not start with it.
    pub entity: Option<SmolStr>,
    /// Ours: the entities that it reads. A query in SQL must name them.
    #[serde(default)]
    pub entities: Vec<SmolStr>,
    /// Ours: the entity behind each relation that is not named after it.
    #[serde(default)]
    pub relations: BTreeMap<SmolStr, SmolStr>,
    _name: Option<Unused>,
    _description: Option<Unused>,
    _filter_sections: Option<Unused>,
    _module: Option<Unused>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `method` and `path`, or `query`"
)]
pub struct QueryTemplate {
    /// SQL, in place of all the rest.
    pub query: Option<String>,
    pub method: Option<SmolStr>,
    pub path: Option<String>,
    /// JSON, or more often JSON with `{{tokens}}` inside a string.
    pub body_params: Option<Json>,
    #[serde(default)]
    pub query_params: BTreeMap<String, Json>,
    #[serde(default)]
    pub path_params: BTreeMap<String, Json>,
}

/// Its other keys describe a widget in Stack9's screens.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "an object with `key` and `field`")]
pub struct Filter {
    pub key: SmolStr,
    pub field: SmolStr,
    #[serde(default)]
    pub use_subquery: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AutomationFile {
    pub key: SmolStr,
    pub app: Option<SmolStr>,
    pub connector: Option<SmolStr>,
    pub trigger_type: SmolStr,
    /// Its keys depend on the trigger's type.
    #[serde(default)]
    pub trigger_params: Json,
    _name: Option<Unused>,
    _description: Option<Unused>,
    _entity_key: Option<Unused>,
    _actions: Option<Unused>,
    _conditional_actions: Option<Unused>,
    _module: Option<Unused>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectorFile<C = Configuration> {
    pub key: SmolStr,
    #[serde(rename = "type")]
    pub kind: ConnectorType,
    pub configuration: C,
    #[serde(rename = "name")]
    _name: Option<Unused>,
    #[serde(rename = "description")]
    _description: Option<Unused>,
    #[serde(rename = "module")]
    _module: Option<Unused>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConnectorType {
    Stack9Api,
    RestApi,
    Postgresql,
}

#[derive(Clone, PartialEq)]
pub enum Configuration {
    Web(Connection),
    Database(DatabaseConnection),
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `connectionString` or `host`"
)]
pub struct DatabaseConnection {
    pub connection_string: Option<String>,
    pub host: Option<String>,
    pub port: Option<Json>,
    pub database_name: Option<String>,
    pub database_username: Option<String>,
    pub database_password: Option<String>,
    pub ssl_enabled: Option<bool>,
    /// Ours, as are the rest.
    pub ca: Option<String>,
    pub max_rows: Option<NonZero<u32>>,
    pub max_connections: Option<NonZero<u16>>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with `baseUrl`")]
pub struct Connection {
    pub base_url: String,
    #[serde(default)]
    pub url_parameters: BTreeMap<String, Json>,
    #[serde(default)]
    pub headers: BTreeMap<String, Json>,
    pub authentication: Option<Authentication>,
    /// Ours, as for an MCP server.
    pub oauth: Option<super::OAuthSettings>,
    pub ca: Option<String>,
    _specification_url: Option<Unused>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = key_aliases("username", &["header"]), transform = key_aliases("password", &["token"]))]
pub struct Authentication {
    #[serde(rename = "type")]
    pub kind: Option<AuthenticationType>,
    /// For `apiKey`, the header's name.
    #[serde(alias = "header")]
    pub username: Option<String>,
    /// For `bearer` and `apiKey`, the token.
    #[serde(alias = "token")]
    pub password: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AuthenticationType {
    None,
    Basic,
    Bearer,
    ApiKey,
}

impl<C> ConnectorFile<C> {
    pub(super) fn map(self, wrap: fn(C) -> Configuration) -> ConnectorFile {
        let ConnectorFile { key, kind, configuration, _name, _description, _module } = self;
        ConnectorFile { key, kind, configuration: wrap(configuration), _name, _description, _module }
    }
}

/// Any part of it may be a secret.
impl std::fmt::Debug for Configuration {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Configuration").finish_non_exhaustive()
    }
}

//! A query, compiled so that what it reads is known before any argument is.

mod body;
mod relations;
mod rest;
mod search;
mod sql;
mod target;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

pub use sql::Statement;
pub(super) use target::fixed_path;
pub(super) use text::text_of;

use self::rest::Rest;
use self::sql::Sql;
use self::text::Values;
use super::BackendRequest;
use crate::config::{ConnectorType, Placed, Privileges, Problem, QueryFile};
use crate::json::{Json, Object};

/// Stack9's paging parameters, with what its own client sends by default.
const PAGING: [(&str, i64); 2] = [("page", 0), ("limit", 25)];

#[derive(Debug)]
pub struct Query {
    pub connector: SmolStr,
    /// The entity in its own path, or the first that it declares. Without one, no standard policy allows it.
    pub entity: Option<SmolStr>,
    pub needs: Privileges,
    form: Form,
    variables: BTreeSet<SmolStr>,
    defaults: BTreeMap<SmolStr, Json>,
}

#[derive(Debug)]
enum Form {
    Rest(Rest),
    Sql(Sql),
}

impl Query {
    pub fn compile(file: &Placed<QueryFile>, connector: ConnectorType) -> Result<Query, Problem> {
        let mut query = match connector {
            ConnectorType::Postgresql => Query::in_sql(file)?,
            ConnectorType::Stack9Api | ConnectorType::RestApi => rest::compile(file, connector)?,
        };
        query.needs.read.extend(file.entities.iter().cloned());
        Ok(query)
    }

    /// Whether an argument of this name has any effect.
    pub fn uses(&self, name: &str) -> bool {
        self.variables.contains(name) || matches!(&self.form, Form::Rest(rest) if rest.searches_by(name))
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(SmolStr::as_str)
    }

    pub fn has_default(&self, name: &str) -> bool {
        self.defaults.contains_key(name) || PAGING.iter().any(|(paging, _)| *paging == name)
    }

    /// The error names the argument at fault.
    pub fn bind(&self, arguments: &Object) -> Result<BackendRequest, String> {
        let values = Values { arguments, defaults: &self.defaults };
        if let Some((name, _)) =
            arguments.iter().find(|(name, value)| **value != Json::Null && !self.uses(name))
        {
            return Err(format!("`{name}` is not supported by this query; leave it out"));
        }
        match &self.form {
            Form::Rest(rest) => rest.bind(&values).map(BackendRequest::Http),
            Form::Sql(sql) => sql.bind(&values).map(BackendRequest::Sql),
        }
    }

    fn in_sql(file: &Placed<QueryFile>) -> Result<Query, Problem> {
        let (template, place) = (&file.query_template, file.place.at("queryTemplate"));
        let text = template.query.as_ref().filter(|_| template.method.is_none() && template.path.is_none());
        let text = text.ok_or_else(|| {
            place
                .error(format!("`{}` is a database", file.connector))
                .help(r#"write only "query": "SELECT …" here"#)
        })?;
        let sql = Sql::compile(text, &place.at("query"))?;
        let read = BTreeSet::from_iter(file.entity.iter().chain(&file.entities).cloned());
        if read.is_empty() || read.iter().any(|entity| entity.trim().is_empty()) {
            let problem =
                file.place.at("entities").error("a query in SQL must declare the entities that it reads");
            return Err(problem.help(r#"add them all, such as "entities": ["account", "invoice"]"#));
        }
        let paging = PAGING.map(|(name, default)| (SmolStr::new(name), Json::from(default)));
        Ok(Query {
            connector: file.connector.clone(),
            entity: file.entity.as_ref().or(file.entities.first()).cloned(),
            needs: Privileges { read, ..Privileges::default() },
            variables: sql.variables().cloned().collect(),
            defaults: paging.into_iter().chain(file.user_params.clone()).collect(),
            form: Form::Sql(sql),
        })
    }
}

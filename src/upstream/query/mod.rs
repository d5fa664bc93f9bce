//! A query, compiled so that what it reads is known before any argument is.

mod body;
mod relations;
mod search;
mod target;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use smol_str::SmolStr;

pub(super) use target::fixed_path;
pub(super) use text::text_of;

use self::body::Node;
use self::relations::Relations;
use self::search::Search;
use self::target::{Target, literal};
use self::text::{Piece, Text, Values};
use super::BackendRequest;
use crate::config::{ConnectorType, Placed, Privileges, Problem, QueryFile};
use crate::json::{Json, Object};

/// Stack9's paging parameters, with what its own client sends by default.
const PAGING: [(&str, i64); 2] = [("page", 0), ("limit", 25)];

#[derive(Debug)]
pub struct Query {
    pub connector: SmolStr,
    /// The entity in its own path. Without one, no standard policy allows it.
    pub entity: Option<SmolStr>,
    pub needs: Privileges,
    method: Method,
    target: Target,
    body: Option<Node>,
    search: Option<Search>,
    variables: BTreeSet<SmolStr>,
    defaults: BTreeMap<SmolStr, Json>,
}

impl Query {
    pub fn compile(file: &Placed<QueryFile>, connector: ConnectorType) -> Result<Query, Problem> {
        let template = &file.query_template;
        let place = file.place.at("queryTemplate");
        let only_values = "a `{{variable}}` can stand only for a value; write the rest out";
        let method = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE]
            .into_iter()
            .find(|method| method.as_str().eq_ignore_ascii_case(&template.method))
            .ok_or_else(|| {
                place.at("method").error("unknown method").help("use get, post, put, patch or delete")
            })?;
        let mut target = Target::compile(&template.path, &template.path_params, &template.query_params)
            .map_err(|fault| place.at("path").error(fault).help(only_values))?;
        let body = template.body_params.as_ref().map_or(Ok(None), Node::compile);
        let body = body.map_err(|fault| place.at("bodyParams").error(fault).help(only_values))?;

        let own_entity = target.segments.first().and_then(literal).map(SmolStr::new);
        let is_stack9 = connector == ConnectorType::Stack9Api;
        if is_stack9
            && (own_entity.is_none()
                || file.entity.as_ref().is_some_and(|named| Some(named) != own_entity.as_ref()))
        {
            return Err(place
                .at("path")
                .error("the path must start with the query's entity")
                .help("write /<entity>/…"));
        }
        let is_search = method == Method::POST && target.segments.last().and_then(literal) == Some("search");
        let search = (is_stack9 && is_search)
            .then(|| Search { filters: file.filters.clone(), fields: file.query_search_fields.clone() });
        let mut defaults = file.user_params.clone();
        for (name, default) in PAGING {
            if target
                .variables()
                .chain(body.iter().flat_map(Node::variables))
                .any(|variable| variable == name)
            {
                defaults.entry(name.into()).or_insert(default.into());
            } else if search.is_some() && target.parameters.iter().all(|(parameter, _)| parameter != name) {
                target.parameters.push((name.into(), Text(vec![Piece::Variable(name.into())])));
            }
        }

        let variables = target.variables().chain(body.iter().flat_map(Node::variables)).cloned().collect();
        let (connector, entity) = (file.connector.clone(), file.entity.clone().or(own_entity));
        let needs = Privileges::default();
        let mut query = Query { connector, entity, needs, method, target, body, search, variables, defaults };
        query.add_own_privilege(is_search);
        let relations = query.relations().map_err(|fault| place.at("bodyParams").error(fault))?;
        query
            .needs
            .read
            .extend(relations.0.iter().map(|name| file.relations.get(name).unwrap_or(name).clone()));
        Ok(query)
    }

    /// Whether an argument of this name has any effect.
    pub fn uses(&self, name: &str) -> bool {
        self.variables.contains(name) || self.search.as_ref().is_some_and(|search| search.uses(name))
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
        let mut body = self.body.as_ref().map(|body| body.fill(&values)).transpose()?;
        if let Some(search) = &self.search {
            for (name, _) in PAGING {
                if values.argument(name).is_some_and(|value| text_of(value).parse::<u32>().is_err()) {
                    return Err(format!("`{name}` must be a whole number, 0 or more"));
                }
            }
            let mut members = body.and_then(Json::into_object).unwrap_or_default();
            search.apply(arguments, &mut members)?;
            body = Some(members.into());
        }
        Ok(BackendRequest {
            method: self.method.clone(),
            path: self.target.path(&values)?,
            query: self.target.query(&values)?,
            body: body.filter(|_| self.method != Method::GET).map(|body| body.to_vec()),
        })
    }

    fn add_own_privilege(&mut self, is_search: bool) {
        let segments = self.target.segments.iter().filter(|segment| !segment.0.is_empty());
        // The last segment of such a path could be made to say `search`.
        let may_search = self.method == Method::POST
            && segments.clone().next_back().is_some_and(|last| literal(last).is_none());
        let names_a_row = segments.clone().any(|segment| literal(segment).is_none())
            || segments.skip_while(|segment| literal(segment) != self.entity.as_deref()).count() > 1;
        let entities = match self.method {
            Method::DELETE => &mut self.needs.delete,
            Method::POST if is_search => &mut self.needs.read,
            Method::POST if !names_a_row => &mut self.needs.create,
            Method::GET => &mut self.needs.read,
            _ => &mut self.needs.write,
        };
        entities.extend(self.entity.clone());
        self.needs.read.extend(self.entity.clone().filter(|_| may_search));
    }

    fn relations(&self) -> Result<Relations, String> {
        let mut relations = Relations::default();
        self.body.iter().try_for_each(|body| relations.add_query(&body.outline()))?;
        if let Some(search) = &self.search {
            let filtered = search.filters.iter().map(|filter| &filter.field);
            filtered.chain(&search.fields).for_each(|field| relations.add_field(field));
        }
        for (name, text) in self.target.parameters.iter().filter(|(name, _)| name.contains("withRelated")) {
            let fault =
                || format!("a variable in `{name}` would let an argument change what the query reads");
            relations.add_expression(if text.0.is_empty() {
                ""
            } else {
                literal(text).ok_or_else(fault)?
            })?;
        }
        Ok(relations)
    }
}

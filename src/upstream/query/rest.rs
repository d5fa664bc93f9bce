//! A query that is an HTTP request.

use http::Method;
use smol_str::SmolStr;

use super::body::Node;
use super::relations::Relations;
use super::search::Search;
use super::target::{Target, literal};
use super::text::{Piece, Text, Values, text_of};
use super::{Form, PAGING, Query};
use crate::config::{ConnectorType, Placed, Privileges, Problem, QueryFile};
use crate::json::Json;
use crate::upstream::HttpRequest;

#[derive(Debug)]
pub struct Rest {
    method: Method,
    target: Target,
    body: Option<Node>,
    search: Option<Search>,
}

pub fn compile(file: &Placed<QueryFile>, connector: ConnectorType) -> Result<Query, Problem> {
    let template = &file.query_template;
    let place = file.place.at("queryTemplate");
    let (Some(method), Some(path), None) = (&template.method, &template.path, &template.query) else {
        let problem = place.error(format!("`{}` is a web service", file.connector));
        return Err(problem.help("write `method` and `path` here, and no `query`"));
    };
    let only_values = "a `{{variable}}` can stand only for a value; write the rest out";
    let method = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE]
        .into_iter()
        .find(|known| known.as_str().eq_ignore_ascii_case(method))
        .ok_or_else(|| {
            place.at("method").error("unknown method").help("use get, post, put, patch or delete")
        })?;
    let mut target = Target::compile(path, &template.path_params, &template.query_params)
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
        if target.variables().chain(body.iter().flat_map(Node::variables)).any(|variable| variable == name) {
            defaults.entry(name.into()).or_insert(default.into());
        } else if search.is_some() && target.parameters.iter().all(|(parameter, _)| parameter != name) {
            target.parameters.push((name.into(), Text(vec![Piece::Variable(name.into())])));
        }
    }

    let variables = target.variables().chain(body.iter().flat_map(Node::variables)).cloned().collect();
    let (connector, entity) = (file.connector.clone(), file.entity.clone().or(own_entity));
    let rest = Rest { method, target, body, search };
    let mut needs = rest.own_privilege(entity.as_ref(), is_search);
    let relations = rest.relations().map_err(|fault| place.at("bodyParams").error(fault))?;
    needs.read.extend(relations.0.iter().map(|name| file.relations.get(name).unwrap_or(name).clone()));
    Ok(Query { connector, entity, needs, form: Form::Rest(rest), variables, defaults })
}

impl Rest {
    pub fn searches_by(&self, name: &str) -> bool {
        self.search.as_ref().is_some_and(|search| search.uses(name))
    }

    pub fn bind(&self, values: &Values<'_>) -> Result<HttpRequest, String> {
        let mut body = self.body.as_ref().map(|body| body.fill(values)).transpose()?;
        if let Some(search) = &self.search {
            for (name, _) in PAGING {
                if values.argument(name).is_some_and(|value| text_of(value).parse::<u32>().is_err()) {
                    return Err(format!("`{name}` must be a whole number, 0 or more"));
                }
            }
            let mut members = body.and_then(Json::into_object).unwrap_or_default();
            search.apply(values.arguments, &mut members)?;
            body = Some(members.into());
        }
        Ok(HttpRequest {
            method: self.method.clone(),
            path: self.target.path(values)?,
            query: self.target.query(values)?,
            body: body.filter(|_| self.method != Method::GET).map(|body| body.to_vec()),
        })
    }

    fn own_privilege(&self, entity: Option<&SmolStr>, is_search: bool) -> Privileges {
        let mut needs = Privileges::default();
        let segments = self.target.segments.iter().filter(|segment| !segment.0.is_empty());
        // The last segment of such a path could be made to say `search`.
        let may_search = self.method == Method::POST
            && segments.clone().next_back().is_some_and(|last| literal(last).is_none());
        let names_a_row = segments.clone().any(|segment| literal(segment).is_none())
            || segments.skip_while(|segment| literal(segment) != entity.map(SmolStr::as_str)).count() > 1;
        let entities = match self.method {
            Method::DELETE => &mut needs.delete,
            Method::POST if is_search => &mut needs.read,
            Method::POST if !names_a_row => &mut needs.create,
            Method::GET => &mut needs.read,
            _ => &mut needs.write,
        };
        entities.extend(entity.cloned());
        needs.read.extend(entity.cloned().filter(|_| may_search));
        needs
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

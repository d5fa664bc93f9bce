//! Turns arguments into the filters and search text of a Stack9 entity search.

use smol_str::SmolStr;

use super::text::{escape_like, plain, text_of};
use crate::config::Filter;
use crate::json::{Json, Object};
use crate::object;

/// Stack9's own name for the search text, and the usual one.
const SEARCH_NAMES: [&str; 2] = ["querySearch", "search"];

#[derive(Debug, Default)]
pub struct Search {
    pub filters: Vec<Filter>,
    pub fields: Vec<SmolStr>,
}

impl Search {
    pub fn uses(&self, name: &str) -> bool {
        self.filter(name).is_some() || self.is_search_text(name)
    }

    /// Joins a condition for each argument that is a filter or search text to the body's own.
    pub fn apply(&self, arguments: &Object, body: &mut Object) -> Result<(), String> {
        let mut conditions = Vec::new();
        // As in Stack9, null and the empty string mean "do not filter".
        for (name, value) in
            arguments.iter().filter(|(_, value)| **value != Json::Null && value.as_str() != Some(""))
        {
            if let Some(filter) = self.filter(name) {
                conditions.push(match plain(name, value, true)? {
                    Json::Array(choices) if choices.is_empty() => {
                        return Err(format!("`{name}` is an empty list"));
                    }
                    Json::Array(choices) => any_of(choices.iter().map(|choice| equals(filter, choice, body))),
                    single => equals(filter, single, body),
                });
            } else if self.is_search_text(name) {
                let pattern = format!("%{}%", escape_like(&text_of(plain(name, value, false)?)));
                let matches = self
                    .fields
                    .iter()
                    .map(|field| condition(field, object! {"$like": pattern.as_str()}, body));
                conditions.push(any_of(matches));
            }
        }
        if conditions.is_empty() {
            return Ok(());
        }
        let own = body.get("$where").filter(|own| own.as_object().is_none_or(|own| !own.is_empty()));
        conditions.splice(0..0, own.filter(|own| **own != Json::Null).cloned());
        match <[Json; 1]>::try_from(conditions) {
            Ok([only]) => body.insert("$where", only),
            Err(several) => body.insert("$where", object! {"$and": several}),
        }
        Ok(())
    }

    fn filter(&self, name: &str) -> Option<&Filter> {
        self.filters.iter().find(|filter| filter.key == name)
    }

    fn is_search_text(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field == name)
            || (!self.fields.is_empty() && SEARCH_NAMES.contains(&name))
    }
}

fn any_of(conditions: impl Iterator<Item = Json>) -> Json {
    object! {"$or": Json::from_iter(conditions)}
}

fn equals(filter: &Filter, value: &Json, body: &mut Object) -> Json {
    let test = object! {"$eq": value.clone()};
    match filter.field.split_once('.').filter(|_| filter.use_subquery) {
        Some((relation, field)) => {
            let mut subquery = Object::default();
            let criteria = condition(field, test, &mut subquery);
            object! {"$exists": Object::default().with(relation, subquery.with("$where", criteria))}
        }
        None => condition(&filter.field, test, body),
    }
}

/// A condition on `a.b.c` is written `a:b.c`, and needs `a.b` joined to `query`.
fn condition(field: &str, test: Json, query: &mut Object) -> Json {
    let Some((relation, column)) = field.rsplit_once('.') else {
        return Object::default().with(field, test).into();
    };
    let mut joined = match query.get("$withRelated") {
        None | Some(Json::Null) => Vec::new(),
        Some(Json::Array(all)) => all.clone(),
        Some(one) => vec![one.clone()],
    };
    let is_joined =
        |entry: &Json| entry.as_str().is_some_and(|entry| entry.split('(').next() == Some(relation));
    if !joined.iter().any(is_joined) {
        joined.push(relation.replace(':', ".").into());
        query.insert("$withRelated", joined);
    }
    Object::default().with(format!("{}.{column}", relation.replace('.', ":")), test).into()
}

//! Finds the relations that a Stack9 query reaches through, each of which needs a privilege too.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use crate::json::Json;

#[derive(Default)]
pub struct Relations(pub BTreeSet<SmolStr>);

impl Relations {
    /// Adds those of a search body.
    pub fn add_query(&mut self, query: &Json) -> Result<(), String> {
        for (key, value) in members(query) {
            match key.as_str() {
                "$withRelated" => names(value).try_for_each(|expression| self.add_expression(expression))?,
                "$select" | "$groupBy" | "$sort" | "$orderBy" => {
                    names(value).for_each(|field| self.add_field(field))
                }
                "$where" => self.add_criteria(value)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// `owner.team.name` and `owner:team.name` both cross `owner` and `team`.
    pub fn add_field(&mut self, field: &str) {
        let is_part = |letter: char| is_name(letter) || ".:*".contains(letter);
        for path in field.split(|letter| !is_part(letter)) {
            self.0.extend(path.rsplit(['.', ':']).skip(1).filter(|name| !name.is_empty()).map(SmolStr::new));
        }
    }

    /// Reads an expression such as `[owner.team, groups(notDeleted) as active]`.
    pub fn add_expression(&mut self, expression: &str) -> Result<(), String> {
        if expression.contains('*') {
            return Err("`*` pulls in relations that cannot be known; name each of them".into());
        }
        let without_modifiers =
            expression.split('(').map(|part| part.split_once(')').map_or(part, |(_, rest)| rest));
        let mut words = without_modifiers
            .flat_map(|part| part.split(|letter| !is_name(letter)))
            .filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            match word {
                "as" => drop(words.next()),
                relation => drop(self.0.insert(relation.into())),
            }
        }
        Ok(())
    }

    fn add_criteria(&mut self, criteria: &Json) -> Result<(), String> {
        criteria.as_array().unwrap_or_default().iter().try_for_each(|item| self.add_criteria(item))?;
        for (key, value) in members(criteria) {
            if key == "$exists" {
                for (relation, subquery) in members(value) {
                    self.add_expression(relation)?;
                    self.add_query(subquery)?;
                }
                if value.as_object().is_none() {
                    names(value).try_for_each(|relation| self.add_expression(relation))?;
                }
            } else {
                self.add_field(key);
                // Conditions on plain names under a field are conditions on a related row.
                if !key.starts_with('$') && members(value).any(|(inner, _)| !inner.starts_with('$')) {
                    self.add_expression(key)?;
                }
                self.add_criteria(value)?;
            }
        }
        Ok(())
    }
}

fn is_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || letter == '-'
}

fn members(json: &Json) -> impl Iterator<Item = (&SmolStr, &Json)> {
    json.as_object().into_iter().flat_map(|object| object.iter())
}

/// Every string and key in a value, however it is nested.
fn names(json: &Json) -> Box<dyn Iterator<Item = &str> + '_> {
    match json {
        Json::Array(items) => Box::new(items.iter().flat_map(names)),
        Json::Object(_) => Box::new(members(json).flat_map(|(key, value)| {
            let nested = value.as_object().into_iter().flat_map(|_| names(value));
            std::iter::once(key.as_str()).chain(nested)
        })),
        _ => Box::new(json.as_str().into_iter()),
    }
}

//! From an argument to a parameter. It is sent as text, and has the type that a literal would have in its place.

use std::error::Error;
use std::fmt;

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use crate::json::Json;
use crate::upstream::query::text::{Text, Values, escape_like, plain, unchanged};

#[derive(Debug)]
pub struct Slot {
    pub text: Text,
    pub role: Role,
    /// Nothing around it tells the server which type a string, a list or a null has.
    pub is_untyped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Value,
    List,
    /// Before `IS NULL`, where a list will do too.
    Presence,
    Quoted,
    /// A part of a `LIKE` pattern whose wildcards are the query's own.
    Pattern,
}

#[derive(PartialEq)]
pub struct Parameter {
    /// `None` is NULL.
    pub value: Option<String>,
    /// With `UNKNOWN`, the server infers it.
    pub kind: Type,
}

impl Slot {
    pub fn fill(&self, values: &Values<'_>) -> Result<Parameter, String> {
        let has_nul = |value: &Json| value.as_str().is_some_and(|text| text.contains('\0'));
        for (name, value) in self.text.variables().filter_map(|name| Some((name, values.argument(name)?))) {
            plain(name, value, matches!(self.role, Role::List | Role::Presence))?;
            if has_nul(value) || value.as_array().is_some_and(|items| items.iter().any(has_nul)) {
                return Err(format!("`{name}` cannot hold a NUL character"));
            }
        }
        let inferred = match (self.is_untyped, self.role) {
            (false, _) => Type::UNKNOWN,
            (true, Role::List) => Type::TEXT_ARRAY,
            (true, _) => Type::TEXT,
        };
        let list = |items: &[Json]| (array_of(items), array_type_of(items).filter(|_| self.is_untyped));
        // As with `||`, a string with a NULL in it is NULL.
        if self.text.variables().any(|name| values.get(name) == Some(&Json::Null)) {
            return Ok(Parameter { value: None, kind: inferred });
        }
        let (value, kind) = match (self.role, self.text.only_variable()) {
            (Role::Pattern, _) => (self.text.fill(values, |text| Ok(escape_like(text).into()))?, None),
            (Role::Quoted, _) | (_, None) => (self.text.fill(values, unchanged)?, None),
            (role, Some(name)) => match values.pasted(name, true)? {
                Json::Null => return Ok(Parameter { value: None, kind: inferred }),
                Json::Array(items) => list(&items),
                value if role == Role::List => list(&[value]),
                value => (value.scalar_text().unwrap_or_default().to_owned(), type_of(&value)),
            },
        };
        Ok(Parameter { value: Some(value), kind: kind.unwrap_or(inferred) })
    }
}

fn type_of(value: &Json) -> Option<Type> {
    match value {
        Json::Bool(_) => Some(Type::BOOL),
        Json::Number(number) if number.as_str().parse::<i32>().is_ok() => Some(Type::INT4),
        Json::Number(number) if number.as_str().parse::<i64>().is_ok() => Some(Type::INT8),
        Json::Number(_) => Some(Type::NUMERIC),
        _ => None,
    }
}

/// The narrowest that holds them all.
fn array_type_of(items: &[Json]) -> Option<Type> {
    let types = items.iter().map(type_of).collect::<Option<Vec<_>>>()?;
    let widest_first = [
        (Type::NUMERIC, Type::NUMERIC_ARRAY),
        (Type::INT8, Type::INT8_ARRAY),
        (Type::INT4, Type::INT4_ARRAY),
        (Type::BOOL, Type::BOOL_ARRAY),
    ];
    widest_first.into_iter().find_map(|(item, array)| types.contains(&item).then_some(array))
}

fn array_of(items: &[Json]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let items = items.iter().map(|item| item.scalar_text().map_or_else(|| "NULL".to_owned(), quoted));
    format!("{{{}}}", Vec::from_iter(items).join(","))
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.value.as_deref().unwrap_or_default().as_bytes());
        Ok(if self.value.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// Without the value, since the driver can log its parameters.
impl fmt::Debug for Parameter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Parameter").field("kind", &self.kind).finish_non_exhaustive()
    }
}

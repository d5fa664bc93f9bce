//! A query in SQL. Its statement is fixed at load, and arguments are only ever its parameters.

mod compile;
mod lexer;
mod parameter;

use std::sync::Arc;

use smol_str::SmolStr;

use self::parameter::{Parameter, Slot};
use super::text::Values;
use crate::config::{Place, Problem};

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = 30_000;

#[derive(Debug)]
pub struct Sql {
    text: Arc<str>,
    slots: Vec<Slot>,
}

/// One `SELECT` without comments or a semicolon, whose brackets are balanced.
#[derive(Debug, PartialEq)]
pub struct Statement {
    pub text: Arc<str>,
    pub parameters: Vec<Parameter>,
}

struct Fault {
    offset: usize,
    message: String,
    help: &'static str,
}

impl Sql {
    pub fn compile(template: &str, place: &Place) -> Result<Sql, Problem> {
        let compiled = match template.find('\0') {
            Some(offset) => Err(Fault { offset, message: "SQL cannot hold a NUL".into(), help: "remove it" }),
            None => lexer::tokens(template).and_then(|tokens| compile::compile(&tokens)),
        };
        let (text, slots) = compiled.map_err(|Fault { offset, message, help }| {
            let (before, rest) = template.split_at(offset);
            let (line, near) = (before.split('\n').count(), rest.lines().next().unwrap_or_default());
            place.error(format!("in line {line} of the query, at `{near:.30}`: {message}")).help(help)
        })?;
        if slots.len() > MAX_PARAMETERS {
            return Err(place
                .error(format!("the query has over {MAX_PARAMETERS} variables"))
                .help("use a list"));
        }
        Ok(Sql { text: text.into(), slots })
    }

    pub fn variables(&self) -> impl Iterator<Item = &SmolStr> {
        self.slots.iter().flat_map(|slot| slot.text.variables())
    }

    pub fn bind(&self, values: &Values<'_>) -> Result<Statement, String> {
        let parameters = self.slots.iter().map(|slot| slot.fill(values)).collect::<Result<_, _>>()?;
        Ok(Statement { text: Arc::clone(&self.text), parameters })
    }
}

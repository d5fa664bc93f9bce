//! Fills environment variables into configured text.

use std::collections::BTreeMap;

/// The process's variables, under any that the demo or a test lays over them.
#[derive(Clone, Default)]
pub struct Environment(pub BTreeMap<String, String>);

/// How a file marks a variable.
#[derive(Clone, Copy)]
pub enum Marks {
    /// `${NAME}`, `${env:NAME}` or `${NAME:-default}`, as MCP clients write them.
    Dollar,
    /// `%%NAME%%`, as Stack9 does.
    Percent,
}

pub struct Expanded {
    pub text: String,
    /// The names and values of the variables in it.
    pub variables: Vec<(String, String)>,
}

impl Environment {
    /// The error is the name of a variable that is unset or empty.
    pub fn expand(&self, template: &str, marks: Marks) -> Result<Expanded, String> {
        let (open, close) = match marks {
            Marks::Dollar => ("${", "}"),
            Marks::Percent => ("%%", "%%"),
        };
        let mut expanded = Expanded { text: String::new(), variables: Vec::new() };
        let mut rest = template;
        while let Some((before, (reference, after))) =
            rest.split_once(open).and_then(|(before, tail)| Some((before, tail.split_once(close)?)))
        {
            let (name, default) =
                reference.split_once(":-").map_or((reference, None), |(name, or)| (name, Some(or)));
            let name = name.strip_prefix("env:").unwrap_or(name);
            let value = self.get(name);
            expanded.text += before;
            expanded.text += value.as_deref().or(default).ok_or(name)?;
            expanded.variables.extend(value.map(|value| (name.to_owned(), value)));
            rest = after;
        }
        expanded.text += rest;
        Ok(expanded)
    }

    /// A value that was read from a file often ends in a line break, which is never meant.
    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.0.get(name).cloned().or_else(|| std::env::var(name).ok())?;
        Some(value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())
    }
}

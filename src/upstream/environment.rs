//! Fills secrets and other variables into configured text.

use std::collections::BTreeMap;

use super::secrets::{Fetched, file_path};

#[derive(Clone, Default)]
pub struct Environment {
    /// Laid over the process's own variables, by the demo.
    pub variables: BTreeMap<String, String>,
    pub fetched: Fetched,
}

/// How a file marks a reference: `NAME`, `NAME:-default`, `env://NAME`, `file://PATH` or `vault://PATH#FIELD`.
#[derive(Clone, Copy)]
pub enum Marks {
    /// `${…}`, as MCP clients write it.
    Dollar,
    /// `%%…%%`, as Stack9 does.
    Percent,
}

pub struct Expanded {
    pub text: String,
    /// The references in it, with their values.
    pub variables: Vec<(String, String)>,
}

impl Environment {
    pub fn with_fetched(&self, fetched: Fetched) -> Environment {
        Environment { variables: self.variables.clone(), fetched }
    }

    /// For what is needed before any file or Vault has been read.
    pub fn expand_variables(&self, template: &str) -> Result<String, String> {
        Ok(self.expand(template, Marks::Dollar)?.text)
    }

    /// The error says which reference has no value, and why.
    pub fn expand(&self, template: &str, marks: Marks) -> Result<Expanded, String> {
        let mut expanded = Expanded { text: String::new(), variables: Vec::new() };
        let mut rest = template;
        while let Some((before, name, default, after)) = marks.split(rest) {
            let value = self.resolve(name);
            expanded.text += before;
            expanded.text += value.as_deref().or_else(|fault| default.ok_or(fault))?;
            expanded.variables.extend(value.ok().map(|value| (name.to_owned(), value)));
            rest = after;
        }
        expanded.text += rest;
        Ok(expanded)
    }

    /// A value that was read from a file often ends in a line break, which is never meant.
    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name).cloned().or_else(|| std::env::var(name).ok())?;
        Some(value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())
    }

    fn resolve(&self, reference: &str) -> Result<String, String> {
        if reference.starts_with("vault://") || file_path(reference).is_some() {
            let fetched =
                self.fetched.get(reference).cloned().unwrap_or_else(|| Err("it has not been read".into()));
            return fetched.map_err(|fault| format!("the secret `{reference}` cannot be read: {fault}"));
        }
        let name =
            reference.strip_prefix("env://").or_else(|| reference.strip_prefix("env:")).unwrap_or(reference);
        self.get(name).ok_or_else(|| format!("the environment variable `{name}` is not set"))
    }
}

pub fn references(text: &str, marks: Marks) -> Vec<String> {
    std::iter::successors(marks.split(text), |(.., after)| marks.split(after))
        .map(|(_, name, ..)| name.to_owned())
        .collect()
}

impl Marks {
    /// The text before the first reference, its name, its default, and the text after it.
    fn split(self, text: &str) -> Option<(&str, &str, Option<&str>, &str)> {
        let (open, close) = match self {
            Marks::Dollar => ("${", "}"),
            Marks::Percent => ("%%", "%%"),
        };
        let (before, tail) = text.split_once(open)?;
        let (reference, after) = tail.split_once(close)?;
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        Some((before, name, default, after))
    }
}

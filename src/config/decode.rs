//! Turns a file into a typed value, or into a problem that points at the line.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::{Place, Placed, Problem, Problems, Severity, SourceFile, nearest};
use crate::json::Json;

/// Less than for other files, since the parser's tree takes many times the room of the text.
const MAX_TOML_BYTES: usize = 12 << 20;

/// Whose format a file has, which decides what an unknown key means.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// It is an error.
    Ours,
    /// Stack9 has keys that we do not know. It is an error only if it looks like a misspelling.
    Stack9,
}

pub fn toml<T: DeserializeOwned>(file: &Arc<SourceFile>) -> Result<Placed<T>, Problem> {
    if file.text.len() > MAX_TOML_BYTES {
        let fault = format!("the file is over {} MiB, the limit for TOML", MAX_TOML_BYTES >> 20);
        return Err(Problem::about_file(&file.name, fault));
    }
    let value = toml_edit::de::from_str(&file.text).map_err(|error| {
        let span = error.span().unwrap_or(0..0);
        let problem = Problem::new(file, span, error.message().trim());
        if problem.help.is_some() { problem } else { with_fix(problem) }
    })?;
    Ok(Placed { value, place: Place::root(file) })
}

/// Comments and trailing commas are allowed, as editors allow them in such files.
pub fn json_tree(file: &Arc<SourceFile>) -> Result<Json, Problem> {
    let text = file.plain_json();
    if file.text.trim().is_empty() {
        return Err(
            Problem::new(file, 0..0, "the file is empty").help("write a JSON object, or delete the file")
        );
    } else if text.trim().is_empty() {
        let problem = Problem::new(file, 0..0, "all of the file is a comment");
        return Err(problem.help("write a JSON object after it, and end each `/*` with `*/`"));
    }
    Json::parse(text.as_bytes()).map_err(|error| {
        let (line, column) = error.line_and_column();
        // The parser's lines are not the file's, since those within a `/* */` have been blanked.
        let line_start: usize = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let at = file.text.floor_char_boundary(line_start + column.saturating_sub(1));
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        let help = match file.text.get(at..).and_then(|rest| rest.chars().next()) {
            _ if error.is_valid_syntax() => "keep one of them".to_owned(),
            _ if message == "invalid escape" => r"write each backslash twice, as in C:\\Users".to_owned(),
            Some('`') => "remove the Markdown fence around the JSON".to_owned(),
            Some(odd) if !odd.is_ascii() || odd == '\'' => {
                format!("JSON has only plain spaces and \" quotes, not {odd:?}")
            }
            _ => "look for a missing comma, quote or bracket just before this point".to_owned(),
        };
        Problem::new(file, at..at, message).help(help)
    })
}

pub fn json<T: DeserializeOwned>(
    file: &Arc<SourceFile>,
    format: Format,
    problems: &mut Problems,
) -> Option<Placed<T>> {
    let mut tree = problems.take(json_tree(file))?.to_value();
    match tree.as_object_mut() {
        Some(members) => members.shift_remove("$schema"),
        None => return problems.take(Err(Place::root(file).error("the file must hold one JSON object"))),
    };
    loop {
        let error = match serde_path_to_error::deserialize(&tree) {
            Ok(value) => return Some(Placed { value, place: Place::root(file) }),
            Err(error) => error,
        };
        let path: Vec<String> = error.path().iter().filter_map(step).collect();
        let place = path.iter().fold(Place::root(file), |place, step| place.at(step));
        let message = error.inner().to_string();
        let foreign =
            unknown_name(&message).filter(|(name, known)| nearest(name, known.iter().copied()).is_none());
        match foreign {
            Some((name, _)) if format == Format::Stack9 && message.starts_with("unknown field") => {
                remove(&mut tree, &path)?;
                problems.push(place.error(format!("`{name}` is not used here")).severity(Severity::Warning));
            }
            _ => return problems.take(Err(with_fix(place.error(message)))),
        }
    }
}

fn step(segment: &Segment) -> Option<String> {
    match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } => Some(key.clone()),
        Segment::Enum { .. } | Segment::Unknown => None,
    }
}

fn remove(tree: &mut Value, path: &[String]) -> Option<Value> {
    let (key, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(tree, |value, step| match value {
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        _ => value.get_mut(step),
    })?;
    parent.as_object_mut()?.shift_remove(key)
}

/// Takes apart serde's "unknown field `x`, expected one of `a`, `b`".
fn unknown_name(message: &str) -> Option<(&str, Vec<&str>)> {
    let mut quoted = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    Some((quoted.next()?, quoted.collect()))
}

fn with_fix(problem: Problem) -> Problem {
    let message =
        problem.message.replace("unknown field", "unknown key").replace("unknown variant", "unknown value");
    let mut problem = match unknown_name(&message) {
        Some((name, known)) => problem.help(format!("use one of: {}", known.join(", "))).suggest(name, known),
        None => match (message.strip_prefix("missing field "), message.rsplit_once("expected ")) {
            (Some(key), _) => problem.help(format!("add {key} here")),
            (None, Some((_, expected))) => problem.help(format!("write {expected} here")),
            (None, None) => problem,
        },
    };
    problem.message = match message.split_once(", expected") {
        Some((fault, _)) if message.starts_with("unknown ") => fault.to_owned(),
        _ => message.replace("missing field", "missing key"),
    };
    problem
}

//! A file's text, and places in it that a diagnostic can point at.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::value::RawValue;

use super::{Problem, Severity};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct SourceFile {
    /// The path from the gateway directory.
    pub name: String,
    pub text: Arc<str>,
    line_ends: OnceLock<Vec<usize>>,
    toml: OnceLock<Option<toml_edit::Document<Arc<str>>>>,
}

/// A value in a JSON or TOML file. Its position is looked up only when there is something to report.
#[derive(Clone, Debug)]
pub struct Place {
    file: Arc<SourceFile>,
    path: Vec<String>,
}

/// A value and where it was written.
#[derive(Clone, Debug)]
pub struct Placed<T> {
    pub value: T,
    pub place: Place,
}

impl SourceFile {
    pub fn new(name: &str, text: &str) -> Arc<SourceFile> {
        let (line_ends, toml) = Default::default();
        Arc::new(SourceFile { name: name.into(), text: text.into(), line_ends, toml })
    }

    /// `None` if there is no such file.
    pub fn read(dir: &Path, name: &str) -> Result<Option<Arc<SourceFile>>, Problem> {
        let path = dir.join(name);

        let mut bytes = Vec::new();
        match std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        {
            // A link to nothing is a file that was meant to be there.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(None);
            }
            Err(error) => return Err(Problem::about_file(name, format!("the file cannot be read: {error}"))),
            Ok(length) if length as u64 > MAX_FILE_BYTES => {
                return Err(Problem::about_file(name, "the file is over 64 MiB"));
            }
            Ok(_) => {}
        }
        let (text, _, undecodable) = encoding_rs::UTF_8.decode(&bytes);
        // A lone CR ends a line too. The JSON and TOML parsers would take it as part of a comment.
        let text = Vec::from_iter(text.split("\r\n").map(|part| part.replace('\r', "\n"))).join("\r\n");
        let file = SourceFile::new(name, &text);
        // UTF-16 without its mark is valid UTF-8, full of zeros.
        match text.find(char::REPLACEMENT_CHARACTER).filter(|_| undecodable).or_else(|| text.find('\0')) {
            Some(at) => {
                Err(Problem::new(&file, at..at, "this is not UTF-8 text").help("save the file as UTF-8"))
            }
            None => Ok(Some(file)),
        }
    }

    pub fn line_of(&self, offset: usize) -> usize {
        let ends = self.line_ends.get_or_init(|| memchr::memchr_iter(b'\n', self.text.as_bytes()).collect());
        ends.partition_point(|end| *end < offset) + 1
    }

    /// The text with its comments and trailing commas blanked, so that offsets stay as they are.
    pub fn plain_json(&self) -> String {
        let mut text = self.text.to_string();
        // It fails on a `/` that begins no comment, which the JSON parser then points at.
        json_strip_comments::strip(&mut text).map_or_else(|_| self.text.to_string(), |()| text)
    }

    fn json_span(&self, path: &[String]) -> Option<Range<usize>> {
        let text = self.plain_json();
        let mut value: &RawValue = serde_json::from_str(&text).ok()?;
        for step in path {
            let member =
                || serde_json::from_str::<HashMap<String, &RawValue>>(value.get()).ok()?.remove(step);
            let item = || {
                serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()?.into_iter().nth(step.parse().ok()?)
            };
            let Some(inner) = member().or_else(item) else { break };
            value = inner;
        }
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        Some(start..start + value.get().len())
    }

    fn toml_span(&self, path: &[String]) -> Option<Range<usize>> {
        let document = self.toml.get_or_init(|| toml_edit::Document::parse(Arc::clone(&self.text)).ok());
        let mut item = document.as_ref()?.as_item();
        let mut span = None;
        for step in path {
            let Some(inner) = item.get(step).or_else(|| item.get(step.parse::<usize>().ok()?)) else { break };
            (item, span) = (inner, inner.span().or(span));
        }
        span
    }
}

impl Place {
    pub fn root(file: &Arc<SourceFile>) -> Place {
        Place { file: Arc::clone(file), path: Vec::new() }
    }

    /// A member by its key, or an item by its index.
    pub fn at(&self, step: impl ToString) -> Place {
        let mut place = self.clone();
        place.path.push(step.to_string());
        place
    }

    pub fn file_name(&self) -> &str {
        &self.file.name
    }

    /// The whole file, without comments.
    pub fn json_text(&self) -> String {
        self.file.plain_json()
    }

    pub fn line(&self) -> usize {
        self.file.line_of(self.span().start)
    }

    pub fn error(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.file, self.span(), message)
    }

    pub fn warning(&self, message: impl Into<String>) -> Problem {
        self.error(message).severity(Severity::Warning)
    }

    fn span(&self) -> Range<usize> {
        let span = match self.file.name.ends_with(".toml") {
            true => self.file.toml_span(&self.path),
            false => self.file.json_span(&self.path),
        };
        span.unwrap_or(0..0)
    }
}

impl<T: Default> Placed<T> {
    /// For a file that is not there.
    pub(super) fn absent(name: &str) -> Placed<T> {
        Placed { value: T::default(), place: Place::root(&SourceFile::new(name, "")) }
    }
}

impl<T> std::ops::Deref for Placed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

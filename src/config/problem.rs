//! What is wrong with a gateway directory, and where.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use serde::Serialize;

use super::SourceFile;
use crate::terminal::visible;

/// A longer line, as in minified JSON, is not quoted. miette panics on one that is wider than 65,535 columns.
const LONGEST_QUOTED_LINE: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The configuration cannot be used.
    Error,
    /// An upstream no longer fits the configuration. `check` fails, but the gateway runs with the
    /// tools concerned held back, so that no upstream can block a reload.
    Held,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub file: String,
    pub line: usize,
    pub message: String,
    pub help: Option<String>,
    #[serde(skip)]
    source: Arc<SourceFile>,
    #[serde(skip)]
    span: Range<usize>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Problems(Vec<Problem>);

impl Problem {
    pub fn new(source: &Arc<SourceFile>, span: Range<usize>, message: impl Into<String>) -> Problem {
        Problem {
            severity: Severity::Error,
            file: source.name.clone(),
            line: source.line_of(span.start),
            message: message.into(),
            help: source.text.get(span.start..).and_then(look_alike).map(str::to_owned),
            source: Arc::clone(source),
            span,
        }
    }

    /// With a file as a whole, which may not even be there.
    pub fn about_file(name: &str, message: impl Into<String>) -> Problem {
        Problem::new(&SourceFile::new(name, ""), 0..0, message)
    }

    pub fn severity(self, severity: Severity) -> Problem {
        Problem { severity, ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Problem {
        Problem { help: Some(help.into()), ..self }
    }

    /// Offers the nearest of `candidates` as the fix, if one is near.
    pub fn suggest<'a>(self, written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Problem {
        match nearest(written, candidates) {
            Some(candidate) => self.help(format!("did you mean `{candidate}`?")),
            None => self,
        }
    }

    /// The message with the lines of the file around it.
    pub fn render(&self) -> String {
        let mut diagnostic = MietteDiagnostic::new(self.headline());
        diagnostic.help = self.help.as_deref().map(visible);
        diagnostic.severity = (self.severity == Severity::Warning).then_some(miette::Severity::Warning);
        let line = self.source.text.split('\n').nth(self.line - 1).unwrap_or_default();
        if !self.source.text.trim().is_empty() && line.len() <= LONGEST_QUOTED_LINE {
            let text = self.source.text.get(self.span.clone()).unwrap_or_default();
            let start = self.span.start.min(self.source.text.len());
            let first_line = text.lines().next().map_or(0, str::len);
            diagnostic = diagnostic.with_label(LabeledSpan::underline((start, first_line)));
        }
        let source = NamedSource::new(&self.file, Arc::clone(&self.source.text));
        let report = miette::Report::new(diagnostic).with_source_code(source);
        let mut text = String::new();
        let handler =
            GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor()).with_wrap_lines(false);
        handler.render_report(&mut text, report.as_ref()).map_or_else(|_| format!("{self}\n"), |()| text)
    }

    /// A message may quote the names in a server's tools.
    fn headline(&self) -> String {
        visible(&format!("{}:{}: {}", self.file, self.line, self.message))
    }
}

/// Text from a web page or a word processor has characters that pass for the plain ones.
fn look_alike(text: &str) -> Option<&'static str> {
    match text.chars().next()? {
        '\u{a0}' | '\u{202f}' => Some("this is a no-break space; type a plain one"),
        '“' | '”' | '„' | '‘' | '’' => Some("this is a curly quote; type a straight one"),
        '\u{200b}' | '\u{feff}' => Some("there is an invisible character here; delete it"),
        _ => None,
    }
}

/// One line, without the file's text, which may hold a secret. This is the form for logs.
impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.headline())?;
        self.help.iter().try_for_each(|help| write!(formatter, " ({})", visible(help)))
    }
}

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    /// The value, or `None` with the problem noted.
    pub fn take<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.push(problem)).ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.iter().filter(|problem| problem.severity == severity).count()
    }

    /// `Err` if any problem so far is an error. Later stages would only repeat it in other words.
    pub fn stop_on_error(self) -> Result<Problems, Problems> {
        if self.count(Severity::Error) == 0 { Ok(self) } else { Err(self) }
    }

    /// The gravest problems first, and no more than a person would read.
    pub fn render(&self) -> String {
        const SHOWN: usize = 50;
        let mut sorted: Vec<&Problem> = self.iter().collect();
        sorted.sort_by_key(|problem| problem.severity);
        let mut text: String = sorted.iter().take(SHOWN).map(|problem| problem.render() + "\n").collect();
        if sorted.len() > SHOWN {
            text +=
                &format!("{} more; `gatewright check --format json` lists them all\n", sorted.len() - SHOWN);
        }
        text
    }
}

/// The candidate that `written` is most likely a misspelling of.
pub fn nearest<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let allowed = if written.len() > 5 { 2 } else { 1 };
    let distances =
        candidates.into_iter().map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name));
    distances.min().filter(|(distance, _)| *distance <= allowed).map(|(_, name)| name)
}

//! Runs the cases in `policies/tests/`, and finds the policies that none of them exercises.

mod file;
mod run;

use std::collections::BTreeSet;
use std::sync::Arc;

use askama::Template;
use serde::Serialize;
use smol_str::SmolStr;

pub use self::file::TestFile;
use self::run::Run;
use super::Callables;
use crate::config::{Problems, SourceFile, decode_toml};
use crate::gateway::Snapshot;
use crate::policy::Citation;

pub const TESTS_FOLDER: &str = "policies/tests";

#[derive(Serialize)]
pub struct Report {
    pub tests: Vec<Tested>,
    pub policies: usize,
    /// The policies that decided nothing in a test that passed.
    pub uncovered: Vec<Citation>,
}

#[derive(Serialize)]
pub struct Tested {
    pub name: String,
    pub file: String,
    pub line: usize,
    pub failure: Option<Failure>,
}

#[derive(Serialize)]
pub struct Failure {
    /// That of the step.
    pub line: usize,
    pub message: String,
}

#[derive(Template)]
#[template(path = "junit.xml")]
struct Junit<'a> {
    report: &'a Report,
    suites: Vec<&'a [Tested]>,
}

/// Runs the tests whose name or file contains one of `filters`, or all. The error holds the faults of the
/// files themselves, such as a misspelt tool, which no test may pass by.
pub fn test(snapshot: &Snapshot, files: &[Arc<SourceFile>], filters: &[String]) -> Result<Report, Problems> {
    let (mut tests, mut covered, mut problems) =
        (Vec::new(), BTreeSet::<SmolStr>::new(), Problems::default());
    for source in files {
        let Some(file) = problems.take(decode_toml::<TestFile>(source)) else { continue };
        let staged = file.staged(snapshot)?;
        let snapshot = staged.as_ref().unwrap_or(snapshot);
        let callables = Callables::of(snapshot);
        for (number, case) in file.test.iter().enumerate() {
            let place = file.place.at("test").at(number);
            let name = case.name.clone().unwrap_or_else(|| format!("test {}", number + 1));
            if !filters.is_empty()
                && !filters.iter().any(|filter| name.contains(filter) || source.name.contains(filter))
            {
                continue;
            }
            let mut run = Run::new(snapshot, &callables, case);
            let Some(failure) = problems.take(run.test(case, &place)) else { continue };
            covered.extend(run.decided.into_iter().filter(|_| failure.is_none()));
            tests.push(Tested { name, file: source.name.clone(), line: place.line(), failure });
        }
    }
    problems.stop_on_error()?;
    let rules = snapshot.policies.rules();
    let uncovered = rules.iter().filter(|rule| !covered.contains(&rule.id)).map(|rule| rule.citation());
    Ok(Report { tests, policies: rules.len(), uncovered: uncovered.collect() })
}

impl Report {
    pub fn failures(&self) -> usize {
        failures(&self.tests)
    }

    pub fn junit(&self) -> askama::Result<String> {
        let suites = self.tests.chunk_by(|left, right| left.file == right.file).collect();
        let text = Junit { report: self, suites }.render()?;
        // XML has no way to write these.
        Ok(text.replace(
            |letter: char| {
                (letter.is_control() && !"\n\t".contains(letter)) || "\u{fffe}\u{ffff}".contains(letter)
            },
            "\u{fffd}",
        ))
    }
}

fn failures(tests: &[Tested]) -> usize {
    tests.iter().filter(|test| test.failure.is_some()).count()
}

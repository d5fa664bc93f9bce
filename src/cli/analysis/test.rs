//! `test`.

use std::path::{Path, PathBuf};

use super::{files_in, load};
use crate::analysis::testing::{Report, TESTS_FOLDER, test};
use crate::cli::{Done, Exit, say, show};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose name or file contains one of these
    filter: Vec<String>,
    /// Fail if some policy decided nothing
    #[arg(long, conflicts_with = "filter")]
    require_coverage: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Junit,
}

pub async fn run(dir: &Path, Options { filter, require_coverage, junit, format }: Options) -> Done {
    let report = test(&load(dir).await?, &files_in(dir, TESTS_FOLDER, ".toml")?, &filter)
        .map_err(|problems| format!("{}the tests cannot be run as they are written", problems.render()))?;
    if report.tests.is_empty() {
        let begin = format!(
            "there are no tests; write a `[[test]]` with `as`, `tool` and `expect` in {TESTS_FOLDER}/NAME.toml"
        );
        return Err(
            if filter.is_empty() { begin } else { "no test's name or file contains that".into() }.into()
        );
    }
    if let Some(path) = junit {
        std::fs::write(&path, report.junit()?)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    match format {
        Format::Text => show(lines(&report, filter.is_empty()))?,
        Format::Json => say(serde_json::to_string(&report)?)?,
        Format::Junit => say(report.junit()?)?,
    }
    let lacks_coverage = require_coverage && !report.uncovered.is_empty();
    Ok(if report.failures() > 0 || lacks_coverage { Exit::Finding } else { Exit::Good })
}

fn lines(report: &Report, with_coverage: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for test in &report.tests {
        lines.push(format!("{}  {}", if test.failure.is_some() { "FAIL" } else { "ok  " }, test.name));
        lines.extend(
            test.failure
                .iter()
                .map(|failure| format!("        {}:{}: {}", test.file, failure.line, failure.message)),
        );
    }
    let failures = report.failures();
    lines.extend([String::new(), format!("{} passed, {failures} failed.", report.tests.len() - failures)]);
    if with_coverage {
        let covered = report.policies - report.uncovered.len();
        lines.push(format!("Coverage: {covered} of {} policies decided a call.", report.policies));
        lines.extend(report.uncovered.iter().map(|policy| format!("  never decided: {policy}")));
    }
    lines
}

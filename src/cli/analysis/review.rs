//! `review`.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use smol_str::SmolStr;

use super::load;
use crate::analysis::review::{Filter, LastUse, Review, formats};
use crate::cli::{Done, Error, Exit, audit, progress, remark, visible};

const UNUSED_DAYS: u32 = 90;

#[derive(clap::Args)]
pub struct Options {
    /// Only this agent, user or group
    #[arg(long = "principal", value_name = "ID")]
    principals: Vec<SmolStr>,
    /// Only this tool
    #[arg(long = "tool", value_name = "TOOL")]
    tools: Vec<SmolStr>,
    /// Show last use, from these exports or else from this directory's own audit
    #[arg(long, value_name = "FILE", num_args = 0..)]
    audit: Option<Vec<PathBuf>>,
    /// What has not been used for this long is marked as unused [default: 90]
    #[arg(long, value_name = "DAYS")]
    unused_days: Option<u32>,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    Html,
}

pub async fn run(dir: &Path, Options { principals, tools, audit, unused_days, format }: Options) -> Done {
    let snapshot = load(dir).await?;
    let last_use = match audit.or(unused_days.map(|_| Vec::new())) {
        Some(files) => Some(read_audit(dir, &files, unused_days.unwrap_or(UNUSED_DAYS)).await?),
        None => None,
    };
    let review = Review::new(&snapshot, &Filter { principals, tools }, last_use.as_ref())?;
    let summary = review.summary();
    // On a terminal, the rows themselves show the progress.
    let bar =
        (!std::io::stdout().is_terminal()).then(|| progress(Some(review.parties.len() as u64), "principals"));
    let rows = review.rows().inspect(|_| bar.iter().for_each(|bar| bar.inc(1)));
    let out = &mut BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
    match format {
        Format::Text => formats::text(&summary, rows, |line| writeln!(out, "{}", visible(line)))?,
        Format::Json => formats::json(rows, out)?,
        Format::Csv => formats::csv(rows, &summary.digest, out)?,
        Format::Html => formats::html(&review, rows, out)?,
    }
    out.flush()?;
    drop(bar);
    if matches!(format, Format::Json | Format::Csv) {
        let limits =
            summary.limits.iter().map(|limit| format!("{} binds everyone: {}", limit.policy, limit.text));
        limits.chain(summary.caveats).for_each(|note| remark(format_args!("note: {}\n", visible(&note))));
    }
    Ok(Exit::Good)
}

async fn read_audit(dir: &Path, files: &[PathBuf], days: u32) -> Result<LastUse, Error> {
    let mut last_use = LastUse::new(days, jiff::Timestamp::now());
    let read = async |lines: Vec<u8>| {
        Ok(last_use.read(&lines).map_err(|error| format!("this is not an audit export: {error}"))?)
    };
    audit::Source::open(dir, files, false).await?.each_chunk(&Default::default(), read).await?;
    Ok(last_use)
}

//! `replay`, and `explain` for a row.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;

use super::audit::{FactsKeyFile, Source};
use super::{Done, Error, Exit, Format, connect, loader, say, visible};
use crate::analysis::Explanation;
use crate::analysis::record::{Change, Dossier, Replay, explain_row};
use crate::audit::{Chain, FactsKey, Filter, Row, lines, parse_time, row_at};
use crate::gateway::{Ask, Known};
use crate::keyring::Keyring;

const HEADINGS: [(Change, &str); 4] = [
    (Change::NowAllowed, "Would now be allowed"),
    (Change::NowRefused, "Would now be refused"),
    (Change::NowNeedsApproval, "Would now need approval"),
    (Change::Unknown, "Unknown, since the row lacks a fact"),
];

#[derive(clap::Args)]
pub struct Options {
    /// The gateway directory with the new policies [default: the one of --dir]
    candidate: Option<PathBuf>,
    /// Replay these exports and archives, in this order, and not the store
    #[arg(long, num_args = 1..)]
    file: Vec<PathBuf>,
    /// Begin at this time, with empty meters: 2027-01-31, 2027-01-31T09:00Z, or how long ago, as in 7d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    #[command(flatten)]
    key: FactsKeyFile,
    #[arg(long, default_value = "text")]
    format: Format,
}

pub async fn run(dir: &Path, Options { candidate, file, since, until, key, format }: Options) -> Done {
    let key = key.read(dir).await?;
    let source = Source::open(dir, &file, true).await?;
    let known = match source.store() {
        Some(store) => Known::read(store).await?,
        None => Known::default(),
    };
    // The stored definitions are those that the traffic met.
    let ask = if known.current.is_empty() { super::check::PATIENCE } else { Ask::Nobody };

    let (candidate, _) = loader(candidate.as_deref().unwrap_or(dir)).load(known, None, ask).await?;

    let (mut replay, mut dossier) = (Replay::new(&candidate), Dossier::new(&key, source.store()));
    let push = async |text: Vec<u8>| {
        for line in lines(&text).filter(|line| !line.trim_ascii().is_empty()) {
            if !dossier.take_part(line) {
                let row: Row = serde_json::from_slice(line)
                    .map_err(|error| format!("a line is not an audit row: {error}"))?;
                replay.push(&mut dossier, &row).await.map_err(|fault| format!("row {}: {fault}", row.seq))?;
            }
        }
        Ok(())
    };
    source.each_chunk(&Filter { since, until, ..Filter::default() }, push).await?;

    let unknown = replay.total(Change::Unknown);
    let changed = replay.groups().map(|group| group.calls).sum::<u64>() - unknown;
    let decisions = replay.decisions;
    match format {
        Format::Json => {
            let groups = Vec::from_iter(replay.groups());
            say(json!({"decisions": decisions, "changed": changed, "unknown": unknown, "groups": groups}))?;
        }
        Format::Text => {
            say(format_args!("Decisions replayed: {decisions}. Changed: {changed}. Unknown: {unknown}."))?;
            show_groups(&replay)?;
        }
    }
    Ok(Exit::of(changed > 0, unknown > 0))
}

fn show_groups(replay: &Replay<'_>) -> std::io::Result<()> {
    for (change, heading) in HEADINGS.into_iter().filter(|(change, _)| replay.total(*change) > 0) {
        say(format_args!("\n{heading}: {}", replay.total(change)))?;
        for group in replay.groups().filter(|group| group.change == change) {
            let words = visible(&format!("{}  {}  {}", group.principal, group.tool, group.policy));
            say(format_args!("  {:>7}  {words}  (last in row {})", group.calls, group.last_seq))?;
        }
    }
    Ok(())
}

/// `id` is `SEQ`, or with several chains `CHAIN:SEQ`.
pub async fn explain_stored_row(dir: &Path, id: &str) -> Result<Explanation, Error> {
    let store = connect(dir).await?;
    let (chain, seq) = match (id.split_once(':'), &*Chain::all(&store).await?) {
        (Some((chain, seq)), _) => (chain.parse()?, seq),
        (None, [only]) => (only.id, id),
        (None, []) => return Err("the audit has no rows".into()),
        (None, _) => return Err("the audit has several chains, so name the row as CHAIN:SEQ".into()),
    };
    let seq = seq.parse().map_err(|_| format!("`{}` is not a row's number", visible(seq)))?;
    let key = FactsKey::of(&Keyring::read(dir, &store).await?.ok_or("the store has no keys")?);
    let (row, _) =
        row_at(&store, chain, seq).await?.ok_or("the store has no such row; it may have been archived")?;
    Ok(explain_row(&mut Dossier::new(&key, Some(&store)), &row)
        .await?
        .ok_or("that row records no decision")?)
}

//! `audit tail`, `export` and `verify`.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Done, Error, Exit, Format, connect, say};
use crate::audit::{Break, Entry, Outcome, Reader, Row, Verifier, last_seq};
use crate::store::ReadStore;

const FOLLOW_EVERY: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the newest rows
    Tail {
        /// How many
        #[arg(short = 'n', long, default_value_t = 20)]
        lines: u64,
        /// Go on showing rows as they are written
        #[arg(short, long)]
        follow: bool,
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Write every row to standard output, as NDJSON
    Export,
    /// Check the hash chain
    Verify {
        /// Check this export and not the store
        #[arg(long)]
        file: Option<PathBuf>,
        #[arg(long, default_value = "text")]
        format: Format,
    },
}

pub async fn run(dir: &Path, command: Command) -> Done {
    match command {
        Command::Tail { lines, follow, format } => {
            let mut next = tail(&connect(dir).await?, lines, format).await?;
            if !follow {
                return Ok(Exit::Good);
            }
            // Connecting anew each time leaves the store free for a gateway to start.
            loop {
                tokio::time::sleep(FOLLOW_EVERY).await;
                next = each_chunk(&connect(dir).await?, next, |lines| show(lines, format)).await?;
            }
        }
        Command::Export => _ = each_chunk(&connect(dir).await?, 1, |lines| show(lines, Format::Json)).await?,
        Command::Verify { file, format } => return verify(dir, file, format).await,
    }
    Ok(Exit::Good)
}

/// Returns the `seq` that comes next.
pub async fn tail(store: &dyn ReadStore, lines: u64, format: Format) -> Result<u64, Error> {
    let first = (last_seq(store).await? + 1).saturating_sub(lines);
    each_chunk(store, first, |lines| show(lines, format)).await
}

async fn verify(dir: &Path, file: Option<PathBuf>, format: Format) -> Done {
    let mut verifier = Verifier::default();
    let checked = match file {
        Some(path) => verify_file(&path, &mut verifier),
        None => {
            let push = |lines: &[u8]| {
                Ok(lines.split(|byte| *byte == b'\n').try_for_each(|line| verifier.push(line))?)
            };
            each_chunk(&connect(dir).await?, 1, push).await.map(drop)
        }
    };
    let failure = checked.err().map(|error| error.downcast::<Break>()).transpose()?;
    say(match (format, &failure) {
        (Format::Json, _) => {
            serde_json::json!({"ok": failure.is_none(), "verified": verifier, "failure": failure}).to_string()
        }
        (Format::Text, Some(failure)) => format!("The chain is broken at {failure}."),
        (Format::Text, None) if verifier.rows == 0 => "There are no rows.".to_owned(),
        (Format::Text, None) => format!(
            "The chain is intact: {} rows, ending in {}.\nIts tail is unproven: to rule out a cut or a rewrite, compare \
             that hash with one kept elsewhere.",
            verifier.rows, verifier.last_hash
        ),
    })?;
    Ok(if failure.is_some() { Exit::Finding } else { Exit::Good })
}

fn verify_file(path: &Path, verifier: &mut Verifier) -> Result<(), Error> {
    let file = std::fs::File::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut text = BufReader::with_capacity(1 << 16, encoding_rs_io::DecodeReaderBytes::new(file));
    let mut line = Vec::new();
    while text.read_until(b'\n', &mut line)? > 0 {
        verifier.push(&line)?;
        line.clear();
    }
    Ok(())
}

/// Visits the rows from `first` to the newest at the time of the call, or a little beyond.
pub async fn each_chunk(
    store: &dyn ReadStore,
    first: u64,
    mut visit: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<u64, Error> {
    let last = last_seq(store).await?;
    let mut reader = Reader::starting_at(first);
    while reader.next_seq() <= last {
        visit(&reader.read(store).await?)?;
    }
    Ok(reader.next_seq())
}

fn show(lines: &[u8], format: Format) -> Result<(), Error> {
    let mut out = std::io::stdout().lock();
    if format == Format::Json {
        return Ok(out.write_all(lines)?);
    }
    for row in serde_json::Deserializer::from_slice(lines).into_iter() {
        let Row { seq, timestamp, entry: Entry { event_type, result, actor, details, .. }, .. } = row?;
        let result = match result {
            Outcome::Ok => "ok",
            Outcome::Denied => "denied",
            Outcome::Error => "error",
        };
        let count = details.count.map(|count| format!("x{count}"));
        let words = [
            details.tool.as_deref().or(details.method.as_deref()).or(details.action.as_deref()),
            details.item.as_deref(),
            details.reason.as_deref(),
            count.as_deref(),
            details.change.as_deref(),
            details.error.as_deref(),
        ];
        let words = words
            .into_iter()
            .flatten()
            .fold(actor.agent_id.to_string(), |all, word| format!("{all}  {word}"));
        let words = super::visible(&words);
        writeln!(out, "{seq:>6}  {timestamp:.3}  {event_type:<16} {result:<6}  {words}")?;
    }
    Ok(())
}

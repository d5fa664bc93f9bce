//! `audit`.

mod keys;
mod source;
mod tail;
mod verify;

use std::io::Write;
use std::path::Path;

use jiff::Timestamp;

pub use keys::FactsKeyFile;
pub use source::{Source, settings};
pub use tail::newest;

use super::{Done, Exit, Format, connect, progress, say};
use crate::audit::archive::Archiver;
use crate::audit::{ExportFormat, Exporter, Filter, configurations, event, parse_time};
use crate::config::STATE_FOLDER;
use crate::control::Owner;
use crate::store::Store;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the newest rows
    Tail(tail::Options),
    /// Write rows to standard output, the archived ones included
    Export {
        #[command(flatten)]
        filter: Filter,
        #[arg(long, default_value = "ndjson")]
        format: ExportFormat,
        /// Begin with the configurations that the rows name, so that `verify --recompute` needs nothing else
        #[arg(long, conflicts_with = "format")]
        with_configurations: bool,
    },
    /// Write a signed statement of where the chains end to standard output. Keep it somewhere else
    Checkpoint,
    /// Check the chains, and with a key the decisions
    Verify(verify::Options),
    /// Say why a row was decided as it was, under the policies of its time
    Explain {
        /// SEQ, or with several chains CHAIN:SEQ
        row: String,
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Print the public keys that checkpoints are signed with
    Key(keys::Options),
    /// Print the `arguments_hash` that a call with these arguments has
    Hash {
        /// JSON, with its keys in the order in which they were sent
        arguments: String,
        #[command(flatten)]
        key: keys::FactsKeyFile,
    },
    /// Move old rows to compressed files, and give their space back
    Archive {
        /// Rows before this time: 2027-01-31, 2027-01-31T09:00Z, or how long ago, as in 90d
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        before: Timestamp,
    },
}

pub async fn run(dir: &Path, command: Command) -> Done {
    match command {
        Command::Tail(options) => tail::run(dir, options).await,
        Command::Export { filter, format, with_configurations } => {
            export(dir, &filter, format, with_configurations).await
        }
        Command::Checkpoint => keys::checkpoint(dir).await,
        Command::Verify(options) => verify::run(dir, options).await,
        Command::Explain { row, format } => {
            super::analysis::explain::print(&super::replay::explain_stored_row(dir, &row).await?, format)
        }
        Command::Key(options) => keys::run(dir, options).await,
        Command::Hash { arguments, key } => {
            let compact = crate::json::Json::parse(arguments.as_bytes())
                .map_err(|error| format!("the arguments are not JSON: {error}"))?;
            say(key.read(dir).await?.hash(&compact.to_vec()))?;
            Ok(Exit::Good)
        }
        Command::Archive { before } => archive(dir, before).await,
    }
}

async fn export(dir: &Path, filter: &Filter, format: ExportFormat, with_configurations: bool) -> Done {
    let (store, mut exporter, mut out) = (connect(dir).await?, Exporter::new(format), std::io::stdout());
    let rows = crate::audit::Rows::new(&store, &settings(dir)?.archives(dir), filter).await?;
    out.write_all(&exporter.header())?;
    // After the rows have been fixed, so that none of them names a newer configuration.
    let mut from = Some(Vec::new()).filter(|_| with_configurations);
    while let Some(key) = from.take()
        && let Some((lines, next)) = configurations::export(&store, &key).await?
    {
        out.write_all(&lines)?;
        from = Some(next);
    }
    source::drain(rows, filter, async |text| Ok(out.write_all(&exporter.convert(text)?)?)).await?;
    Ok(Exit::Good)
}

async fn archive(dir: &Path, before: Timestamp) -> Done {
    // Each archive is the only copy of its rows from the moment that it is written, so none may be root's.
    if let Some(Owner { user, .. }) = Owner::of(dir) {
        let form = format!("runuser -u \"$(id -nu {})\" -- gatewright audit archive …", user.as_raw());
        return Err(
            format!("the owner of {STATE_FOLDER} could not read root's archives; use `{form}`").into()
        );
    }
    let (store, settings) = (connect(dir).await?, settings(dir)?);
    let (folder, bar) = (settings.archives(dir), progress(None, "rows"));
    let archiver =
        Archiver { store: &store, folder: &folder, before, is_streamed: settings.stream.is_some() };
    let moved = archiver.run(&|rows| bar.inc(rows)).await?;
    bar.finish_and_clear();
    let Some(moved) = moved else {
        let held =
            if archiver.is_streamed { " Rows that the SIEM has not taken stay in the store." } else { "" };
        say(format_args!("No row is due.{held}"))?;
        return Ok(Exit::Good);
    };
    store.record(dir, event::AUDIT_ARCHIVE, moved.to_string(), Vec::new()).await?;
    store.reclaim().await?;
    say(format_args!(
        "Moved {} rows to {}; {} stay in the store.",
        moved.rows,
        folder.display(),
        moved.rows_left
    ))?;
    Ok(Exit::Good)
}

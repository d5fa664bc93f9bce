//! `audit tail`.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use crate::audit::{Cursor, Entry, Filter, Page, Row};
use crate::cli::{Done, Error, Exit, Format, connect, visible};
use crate::store::ReadStore;

const FOLLOW_EVERY: Duration = Duration::from_millis(300);
const ROWS_PER_PAGE: usize = 5_000;

#[derive(clap::Args)]
pub struct Options {
    /// How many
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    lines: u32,
    /// Go on showing rows as they are written
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    filter: Filter,
    #[arg(long, default_value = "text")]
    format: Format,
}

pub async fn run(dir: &Path, Options { lines, follow, filter, format }: Options) -> Done {
    let mut cursor = newest(&connect(dir).await?, &filter, lines as usize, format).await?;
    if !follow {
        return Ok(Exit::Good);
    }
    // Connecting anew each time leaves the store free for a gateway to start.
    loop {
        let page = Page::after(&connect(dir).await?, &filter, &cursor, ROWS_PER_PAGE).await?;
        show(&page.lines, format)?;
        if page.lines.len() < ROWS_PER_PAGE {
            tokio::time::sleep(FOLLOW_EVERY).await;
        }
        cursor = page.newer;
    }
}

/// Returns the place from which to follow.
pub async fn newest(
    store: &dyn ReadStore,
    filter: &Filter,
    rows: usize,
    format: Format,
) -> Result<Cursor, Error> {
    let page = Page::before(store, filter, None, rows).await?;
    show(&page.lines, format)?;
    Ok(page.newer)
}

fn show(lines: &[Vec<u8>], format: Format) -> Result<(), Error> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    for line in lines {
        if format == Format::Json {
            out.write_all(line)?;
            continue;
        }
        let Row { seq, timestamp, entry: Entry { event_type, result, actor, details, .. }, .. } =
            serde_json::from_slice(line)?;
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
        writeln!(
            out,
            "{seq:>6}  {timestamp:.3}  {event_type:<16} {:<6}  {}",
            result.as_str(),
            visible(&words)
        )?;
    }
    Ok(out.flush()?)
}

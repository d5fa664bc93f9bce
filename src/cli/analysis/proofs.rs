//! `diff` and `prove`.

use std::path::Path;
use std::time::Duration;

use super::{files_in, load, load_with, revision};
use crate::analysis::proof::Solver;
use crate::analysis::{diff, prove};
use crate::cli::{Done, Error, Exit, Format, progress, say, show, stored};
use crate::config::{Config, Problems, STATE_FOLDER};
use crate::gateway::{Known, LoadError, Snapshot};
use crate::policy::INVARIANTS_FOLDER;

#[derive(clap::Args)]
pub struct DiffOptions {
    /// A gateway directory, or a git revision of --dir
    old: String,
    /// The same. By default, --dir as it is now
    new: Option<String>,
    #[command(flatten)]
    solving: Solving,
    #[arg(long, default_value = "text")]
    format: DiffFormat,
}

#[derive(clap::Args)]
pub struct ProveOptions {
    /// Also fail if a grant that nobody has been given yet could break an invariant
    #[arg(long)]
    for_anyone: bool,
    #[command(flatten)]
    solving: Solving,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(clap::Args)]
struct Solving {
    /// How long the solver may take over each question
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiffFormat {
    Text,
    Json,
    Markdown,
}

pub async fn diff(dir: &Path, DiffOptions { old, new, solving, format }: DiffOptions) -> Done {
    let mut solver = Solver::start(solving.timeout)?;
    let (old, new) = (Path::new(&old), new.as_ref().map_or(dir, Path::new));
    // What the admin API has granted is part of no change to the files, so a side without a store takes the other's.
    let with_store = |candidates: [&Path; 3]| {
        candidates.into_iter().find(|dir| dir.join(STATE_FOLDER).exists()).unwrap_or(dir).to_owned()
    };
    let before = side(dir, old, stored(&with_store([old, new, dir])).await?).await?;
    let now = side(dir, new, stored(&with_store([new, old, dir])).await?).await?;
    let report = with_progress(async |progress| diff::diff(&before, &now, &mut solver, progress).await).await;
    match format {
        DiffFormat::Text => show(report.lines())?,
        DiffFormat::Json => say(serde_json::to_string(&report)?)?,
        DiffFormat::Markdown => say(report.markdown().trim_end())?,
    }
    Ok(Exit::of(!report.widenings.is_empty(), !report.undecided.is_empty()))
}

pub async fn prove(dir: &Path, ProveOptions { for_anyone, solving, format }: ProveOptions) -> Done {
    let mut solver = Solver::start(solving.timeout)?;
    let (mut snapshot, invariants) = (load(dir).await?, files_in(dir, INVARIANTS_FOLDER, ".cedar")?);
    if !invariants.is_empty() {
        let mut files = (*snapshot.files).clone();
        files.policies.extend(invariants);
        (snapshot, _) = Snapshot::offline(files, snapshot.known().clone(), Problems::default())
            .map_err(LoadError::Invalid)?;
    }
    let report =
        with_progress(async |progress| prove::prove(&snapshot, for_anyone, &mut solver, progress).await)
            .await;
    match format {
        Format::Text => show(report.lines())?,
        Format::Json => say(serde_json::to_string(&report)?)?,
    }
    Ok(Exit::of(report.has_findings(), !report.undecided.is_empty()))
}

/// A revision may be anyone's, so none of its servers is started or asked.
async fn side(dir: &Path, name: &Path, known: Known) -> Result<Snapshot, Error> {
    let loaded = async {
        if name.is_dir() {
            return load_with(name, known).await;
        }
        let copy = revision::check_out(dir, &name.to_string_lossy())?;
        let loaded =
            Config::load(copy.path()).and_then(|(files, problems)| Snapshot::offline(files, known, problems));
        Ok(loaded.map_err(LoadError::Invalid)?.0)
    };
    loaded.await.map_err(|error| {
        if error.is::<LoadError>() { format!("{error} (in {})", name.display()).into() } else { error }
    })
}

async fn with_progress<T>(work: impl AsyncFnOnce(crate::analysis::Progress<'_>) -> T) -> T {
    let bar = progress(Some(0), "cases");
    work(&|done, total| {
        if done == 0 {
            bar.set_length(total as u64);
        }
        bar.set_position(done as u64);
    })
    .await
}

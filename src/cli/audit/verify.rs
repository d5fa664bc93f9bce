//! `audit verify`.

use std::path::{Path, PathBuf};

use super::keys::{FactsKeyFile, public_keys, text_of};
use super::source::Source;
use crate::analysis::record::{Dossier, recompute};
use crate::audit::checkpoint::Checkpoint;
use crate::audit::{Break, Filter, Row, Verifier, configurations, lines};
use crate::cli::{Done, Error, Exit, Format, say, visible};

#[derive(clap::Args)]
pub struct Options {
    /// Check these exports and archives, in this order, and not the store
    #[arg(long, num_args = 1..)]
    file: Vec<PathBuf>,
    /// Files of checkpoints that the rows must agree with
    #[arg(long, value_name = "FILE", num_args = 1..)]
    checkpoint: Vec<PathBuf>,
    /// The output of `audit key`, in place of the gateway directory's keys
    #[arg(long, value_name = "FILE", requires = "checkpoint")]
    public_key: Option<PathBuf>,
    /// Accept a chain whose first rows are missing, as when old archives have been removed
    #[arg(long)]
    partial: bool,
    /// Also put each row's sealed facts to the policies that were then in force
    #[arg(long)]
    recompute: bool,
    #[command(flatten)]
    key: FactsKeyFile,
    #[arg(long, default_value = "text")]
    format: Format,
}

pub async fn run(dir: &Path, options: Options) -> Done {
    let mut verifier = Verifier::default();
    verifier.accepts_late_start = options.partial;
    let mut recomputed = options.recompute.then_some(0);
    let checked = check(dir, &options, &mut verifier, &mut recomputed).await;
    let failure = checked.err().map(|error| error.downcast::<Break>()).transpose()?;
    let mut report = verifier.report(failure.as_deref());
    report.as_object_mut().map(|report| report.insert("recomputed".into(), recomputed.into()));
    let agreed = recomputed
        .filter(|_| failure.is_none())
        .map(|count| format!("Cedar has made all {count} decisions again, and agrees."));
    match options.format {
        Format::Json => say(report)?,
        Format::Text => {
            describe(&verifier, failure.as_deref()).into_iter().chain(agreed).try_for_each(say)?
        }
    }
    Ok(if failure.is_some() { Exit::Finding } else { Exit::Good })
}

async fn check(
    dir: &Path,
    options: &Options,
    verifier: &mut Verifier,
    recomputed: &mut Option<u64>,
) -> Result<(), Error> {
    if !options.checkpoint.is_empty() {
        let keys = public_keys(dir, options.public_key.as_deref()).await?;
        let files: Result<Vec<_>, _> = options.checkpoint.iter().map(|file| checkpoints_in(file)).collect();
        for checkpoint in files?.into_iter().flatten() {
            checkpoint.check(&keys).map_err(|fault| Break { chain: None, seq: 0, fault })?;
            verifier.expect(checkpoint);
        }
    }
    let key = if options.recompute { Some(options.key.read(dir).await?) } else { None };
    let source = Source::open(dir, &options.file, options.recompute).await?;
    let mut dossier = key.as_ref().map(|key| Dossier::new(key, source.store()));
    let push = async |text: Vec<u8>| {
        for line in lines(&text) {
            if line.starts_with(configurations::LINE_START) {
                if let Some(dossier) = &mut dossier {
                    dossier.take_part(line);
                }
                continue;
            }
            verifier.push(line)?;
            if let (Some(dossier), Some(count), false) =
                (&mut dossier, &mut *recomputed, line.trim_ascii().is_empty())
            {
                let row: Row = serde_json::from_slice(line)?;
                let broken = |fault| Break { chain: Some(row.chain), seq: row.seq, fault };
                // Until one row has been recomputed, the likely cause is the reviewer's key or export.
                let unusable = |fault| {
                    if *count == 0 { Error::from(broken(fault).to_string()) } else { broken(fault).into() }
                };
                let agreement = recompute(dossier, &row).await.map_err(unusable)?;
                *count += u64::from(agreement.transpose().map_err(broken)?.is_some());
            }
        }
        Ok(())
    };
    source.each_chunk(&Filter::default(), push).await?;
    Ok(verifier.finish()?)
}

fn checkpoints_in(file: &Path) -> Result<Vec<Checkpoint>, Error> {
    let all: Result<Vec<_>, _> = serde_json::Deserializer::from_str(&text_of(file)?).into_iter().collect();
    let all = all.map_err(|error| format!("{} does not hold checkpoints: {error}", file.display()))?;
    Ok(Some(all)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{} holds no checkpoint", file.display()))?)
}

fn describe(verifier: &Verifier, failure: Option<&Break>) -> Vec<String> {
    match failure {
        Some(Break { seq: 0, fault, .. }) => return vec![format!("Nothing is proven: {}.", visible(fault))],
        Some(failure) => return vec![format!("The audit is broken at {}.", visible(&failure.to_string()))],
        None if verifier.chains.is_empty() => return vec!["There are no rows.".into()],
        None => {}
    }
    let chains = verifier.chains.iter().map(|(id, chain)| {
        let proof = match chain.proven_seq {
            0 => "no checkpoint".to_owned(),
            seq => format!("signed up to row {seq}"),
        };
        format!(
            "  chain {id}: rows {} to {}, {proof}, ending in {}",
            chain.first_seq, chain.last_seq, chain.last_hash
        )
    });
    let tail = match verifier.unproven_rows() {
        0 => {
            "Checkpoints vouch for every row. Rows that were written after the last one could have been cut."
                .to_owned()
        }
        rows if rows == verifier.rows() => {
            "The tail is unproven: only a checkpoint (--checkpoint) can rule out a cut or a rewrite."
                .to_owned()
        }
        rows => format!("The tail is unproven: {rows} rows are newer than their last checkpoint."),
    };
    [format!("The audit is intact: {} rows.", verifier.rows())]
        .into_iter()
        .chain(chains)
        .chain([tail])
        .collect()
}

//! `shadow`: what the `@shadow` policies would have changed.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use smol_str::SmolStr;

use super::{Done, Exit, Format, audit, say, visible};
use crate::audit::{Filter, Row, lines};
use crate::policy::{Shadowed, Would};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    filter: Filter,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Serialize)]
struct Group {
    policy: SmolStr,
    would: Would,
    principal: SmolStr,
    tool: SmolStr,
    calls: u64,
    last_seq: u64,
}

pub async fn run(dir: &Path, Options { filter, format }: Options) -> Done {
    let mut groups = BTreeMap::new();
    audit::Source::open(dir, &[], false)
        .await?
        .each_chunk(&filter, async |text| {
            for line in lines(&text).filter(|line| memchr::memmem::find(line, b"\"shadow\":").is_some()) {
                let Row { seq, entry, .. } = serde_json::from_slice(line)?;
                let tool = entry.details.action.or(entry.details.tool).unwrap_or(entry.event_type);
                for Shadowed { policy, would } in entry.details.shadow {
                    let (calls, last_seq) = groups
                        .entry((policy, would, entry.actor.agent_id.clone(), tool.clone()))
                        .or_insert((0, 0));
                    (*calls, *last_seq) = (*calls + 1, seq);
                }
            }
            Ok(())
        })
        .await?;
    let group = |((policy, would, principal, tool), (calls, last_seq))| Group {
        policy,
        would,
        principal,
        tool,
        calls,
        last_seq,
    };
    let groups = Vec::from_iter(groups.into_iter().map(group));
    match format {
        Format::Json => say(serde_json::to_string(&groups)?)?,
        Format::Text if groups.is_empty() => say("No shadow policy would have changed an answer.")?,
        Format::Text => groups
            .chunk_by(|left, right| (&left.policy, left.would) == (&right.policy, right.would))
            .try_for_each(show)?,
    }
    Ok(Exit::Good)
}

fn show(groups: &[Group]) -> std::io::Result<()> {
    let Some(Group { policy, would, .. }) = groups.first() else { return Ok(()) };
    let verb = match would {
        Would::Deny => "refused",
        Would::AskApproval => "held for approval",
        Would::Allow => "allowed",
    };
    say(format_args!(
        "{} would have {verb}: {}",
        visible(policy),
        groups.iter().map(|group| group.calls).sum::<u64>()
    ))?;
    groups.iter().try_for_each(|Group { principal, tool, calls, last_seq, .. }| {
        say(format_args!("  {calls:>7}  {}  {}  (last in row {last_seq})", visible(principal), visible(tool)))
    })
}

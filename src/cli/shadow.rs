//! `shadow`: what the `@shadow` policies would have changed.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use smol_str::SmolStr;

use super::{Done, Exit, Format, audit, connect, say, visible};
use crate::audit::Row;
use crate::policy::{Shadowed, Would};

#[derive(clap::Args)]
pub struct Options {
    /// Only rows from this time on, or from this long ago: 2027-01-31, 2027-01-31T09:00Z or 7d
    #[arg(long, value_parser = crate::audit::parse_time)]
    since: Option<jiff::Timestamp>,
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

pub async fn run(dir: &Path, Options { since, format }: Options) -> Done {
    let mut groups = BTreeMap::new();
    audit::each_chunk(&connect(dir).await?, 1, |lines| {
        for line in lines
            .split(|byte| *byte == b'\n')
            .filter(|line| memchr::memmem::find(line, b"\"shadow\":").is_some())
        {
            let Row { seq, timestamp, entry, .. } = serde_json::from_slice(line)?;
            let tool = entry.details.action.or(entry.details.tool).unwrap_or(entry.event_type);
            for Shadowed { policy, would } in
                entry.details.shadow.into_iter().filter(|_| since.is_none_or(|since| since <= timestamp))
            {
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

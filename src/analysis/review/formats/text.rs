//! The review for a terminal.

use std::io::Result;

use super::{alike, joined};
use crate::analysis::review::{Access, Cell, Row, Summary};
use crate::analysis::some_of;

pub fn text(
    summary: &Summary,
    rows: impl Iterator<Item = Row>,
    mut line: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    line(&format!("Access review of configuration {}", summary.digest))?;
    for row in rows {
        line("")?;
        line(&format!(
            "{} ({}{})",
            row.principal,
            row.principal_type,
            if row.disabled { ", disabled" } else { "" }
        ))?;
        for (Cell { verdict, grants, .. }, cells) in alike(&row) {
            if verdict.access == Access::Never {
                let names = some_of(cells.iter().map(|(_, cell)| &cell.tool));
                let forbids = verdict
                    .policies
                    .iter()
                    .filter(|policy| policy.effect == "forbid")
                    .map(|policy| format!(", {policy}"));
                line(&format!(
                    "  never        {names} ({}{})",
                    joined(&verdict.reason, ""),
                    joined(forbids, "")
                ))?;
                continue;
            }
            for (position, (_, cell)) in cells.iter().enumerate() {
                let access = if position == 0 { verdict.access.as_str() } else { "" };
                line(&format!("  {access:<12} {}{}", cell.tool, use_of(cell)))?;
            }
            let details = [
                ("if", joined(&verdict.condition, "")),
                ("by", joined(&verdict.policies, ", ")),
                ("with", joined(grants, ", ")),
            ];
            for (word, text) in details.iter().filter(|(_, text)| !text.is_empty()) {
                line(&format!("                 {word} {text}"))?;
            }
        }
        for unused in &row.unused_grants {
            let last = unused
                .last_used
                .map_or("no use on record".into(), |time| format!("last used {}", time.strftime("%F")));
            line(&format!("  unused grant {} ({last})", unused.grant))?;
        }
    }
    for (heading, limits) in [("Limits that bind everyone:", &summary.limits), ("Meters:", &summary.meters)] {
        if !limits.is_empty() {
            line("")?;
            line(heading)?;
        }
        limits.iter().try_for_each(|limit| line(&format!("  {}: {}", limit.policy, limit.text)))?;
    }
    line("")?;
    line("What this review cannot show:")?;
    summary.caveats.iter().try_for_each(|caveat| line(&format!("  {caveat}")))
}

fn use_of(cell: &Cell) -> String {
    match (cell.last_used, cell.unused) {
        (Some(Some(time)), Some(true)) => format!("  (unused since {})", time.strftime("%F")),
        (Some(Some(time)), _) => format!("  (last used {})", time.strftime("%F")),
        (Some(None), _) => "  (unused)".into(),
        (None, _) => String::new(),
    }
}

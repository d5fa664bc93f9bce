//! A review for a terminal, a program, a spreadsheet or an auditor. All but the last are written as the rows come.

mod html;
mod text;

use std::io::{Result, Write};

use foldhash::HashMap;

pub use html::html;
pub use text::text;

use super::{Cell, Row};
use crate::spreadsheet::as_text;

/// One array, with a cell on each line.
pub fn json(rows: impl Iterator<Item = Row>, out: &mut impl Write) -> Result<()> {
    out.write_all(b"[")?;
    for (number, cell) in rows.flat_map(|row| row.cells).enumerate() {
        out.write_all(if number == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &cell)?;
    }
    out.write_all(b"\n]\n")
}

pub fn csv(rows: impl Iterator<Item = Row>, digest: &str, out: &mut impl Write) -> Result<()> {
    // The cause is kept, so that a closed pipe is still known for one.
    let plain = |error: ::csv::Error| match error.into_kind() {
        ::csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    };
    let mut table = ::csv::Writer::from_writer(out);
    let heads =
        "principal,tool,access,condition,reason,policies,grants,principal_type,kind,last_used,unused,config";
    table.write_record(heads.split(',')).map_err(plain)?;
    for Cell { principal, principal_type, tool, kind, verdict, grants, last_used, unused } in
        rows.flat_map(|row| row.cells)
    {
        let cells: [&str; 12] = [
            &principal,
            &tool,
            verdict.access.as_str(),
            verdict.condition.as_deref().unwrap_or_default(),
            verdict.reason.as_deref().unwrap_or_default(),
            &joined(&verdict.policies, "; "),
            &joined(&grants, "; "),
            principal_type,
            kind,
            &joined(last_used.flatten(), ""),
            &joined(unused, ""),
            digest.get(..12).unwrap_or(digest),
        ];
        table.write_record(cells.map(as_text).iter().map(|cell| cell.as_bytes())).map_err(plain)?;
    }
    table.flush()
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

/// The cells of a row that say the same, each with its column. The most open come first.
fn alike(row: &Row) -> Vec<(&Cell, Vec<(usize, &Cell)>)> {
    let (mut groups, mut positions) = (Vec::<(&Cell, Vec<_>)>::new(), HashMap::default());
    for (column, cell) in row.cells.iter().enumerate() {
        let key = (
            std::ptr::from_ref(&*cell.verdict),
            Vec::from_iter(cell.grants.iter().map(std::sync::Arc::as_ptr)),
        );
        let position = *positions.entry(key).or_insert(groups.len());
        match groups.get_mut(position) {
            Some((_, cells)) => cells.push((column, cell)),
            None => groups.push((cell, vec![(column, cell)])),
        }
    }
    groups.sort_by_key(|(first, _)| first.verdict.access);
    groups
}

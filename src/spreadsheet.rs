//! Text for a CSV cell.

use std::borrow::Cow;

/// A spreadsheet runs a cell that starts like a formula. A leading quote makes it show the text.
pub fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.starts_with(['\t', '\r', '\n'])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}

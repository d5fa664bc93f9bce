//! What commands write.
//!
//! A reader may stop early, as `| head` does. That must neither leave a change half made nor turn a finding
//! into a pass, so a closed pipe is no error here.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use crate::terminal::visible;

/// A line on standard output.
pub fn say(line: impl Display) -> std::io::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Lines that may hold a caller's or a server's text.
pub fn show(lines: impl IntoIterator<Item = String>) -> std::io::Result<()> {
    lines.into_iter().try_for_each(|line| say(visible(&line)))
}

/// Text on standard error, with no line break added. `eprint!` would panic on a closed pipe.
pub fn remark(text: impl Display) {
    drop(write!(std::io::stderr(), "{text}"));
}

/// On standard error, and only if that is a terminal. It clears itself when it is dropped.
pub fn progress(total: Option<u64>, unit: &'static str) -> indicatif::ProgressBar {
    let template = if total.is_some() {
        "{wide_bar} {human_pos} of {human_len} {msg}, {eta} left"
    } else {
        "{spinner} {human_pos} {msg}"
    };
    let style = indicatif::ProgressStyle::with_template(template)
        .unwrap_or_else(|_| indicatif::ProgressStyle::default_bar());
    total
        .map_or_else(indicatif::ProgressBar::no_length, indicatif::ProgressBar::new)
        .with_style(style)
        .with_message(unit)
}

//! The policy tools. Each works on a snapshot, with the decision code that the server runs.

mod call;
mod callable;
pub mod diff;
mod explain;
pub mod proof;
pub mod prove;
pub mod record;
pub mod review;
mod simulator;
pub mod testing;

pub use call::{Call, MadeUp, Token};
pub use callable::{Callable, Callables};
pub use explain::{Explanation, explain};
pub use simulator::{Answer, Simulator};

/// Told how many steps are done, and of how many.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

/// Says that there is no such thing, and what was probably meant.
fn no_such<'a>(kind: &str, written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = crate::config::nearest(written, known).map(|meant| format!("; did you mean `{meant}`?"));
    format!("there is no {kind} `{written}`{}", hint.unwrap_or_default())
}

/// The first few names, and how many more there are.
fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a smol_str::SmolStr>) -> String {
    const NAMED: usize = 8;
    let more = names.len().saturating_sub(NAMED);
    let named = Vec::from_iter(names.take(NAMED).map(smol_str::SmolStr::as_str)).join(", ");
    if more > 0 { format!("{named} and {more} more") } else { named }
}

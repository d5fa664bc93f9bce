//! What `diff` and `prove` share: from conditions to the solver, and from its answer to a real call.

mod casting;
mod domain;
mod example;
mod instance;
mod schema;
mod search;
mod side;
mod solver;

pub use domain::{Cast, Setting, holds_nothing};
pub use example::Example;
pub use instance::{Want, Wanted};
pub use schema::Schema;
pub use search::{Found, Question};
pub use side::Side;
pub use solver::{Model, Solver};

use serde::Serialize;
use smol_str::SmolStr;

/// Something that could be neither proven nor shown with a call.
#[derive(Serialize)]
pub struct Undecided {
    pub why: String,
    pub tools: std::collections::BTreeSet<SmolStr>,
}

/// Those with the same cause are kept as one.
pub fn leave_undecided(all: &mut Vec<Undecided>, why: String, tool: Option<&SmolStr>) {
    match all.iter_mut().find(|one| one.why == why) {
        Some(same) => same.tools.extend(tool.cloned()),
        None => all.push(Undecided { why, tools: tool.into_iter().cloned().collect() }),
    }
}

/// The servers that would be served, though nobody knows their tools.
pub fn unreached(snapshot: &crate::gateway::Snapshot) -> impl Iterator<Item = &SmolStr> {
    snapshot
        .catalog
        .unreached
        .iter()
        .filter(|key| snapshot.config.servers.get(*key).is_some_and(|server| !server.disabled))
}

impl std::fmt::Display for Undecided {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.why)?;
        if !self.tools.is_empty() {
            write!(formatter, " (on {})", super::some_of(self.tools.iter()))?;
        }
        Ok(())
    }
}

//! The hash-chained audit: its rows, group commit, and reading and verifying it.

mod log;
mod read;
mod row;
mod verify;
mod writer;

pub use log::{Audit, AuditUnavailable, OpenCall};
pub use read::{Reader, last_seq};
pub use row::{Actor, Details, Entry, Outcome, event};
pub use verify::{Break, Verifier};

//! The hash-chained audit: its rows, group commit, and reading and verifying it.

mod log;
mod read;
mod row;
mod verify;
mod writer;

pub use log::{Audit, AuditUnavailable, Effects, OpenCall};
pub use read::{Reader, last_seq};
pub use row::{Actor, Details, Entry, Outcome, Row, event, parse_time};
pub use verify::{Break, Verifier};

//! The hash-chained audit: its rows, group commit, and reading, archiving and verifying it.

pub mod archive;
mod chains;
pub mod checkpoint;
pub mod configurations;
mod export;
mod filter;
mod index;
mod line;
mod log;
mod page;
mod read;
mod row;
mod rows;
mod sealing;
pub mod stream;
mod verify;
mod writer;

pub use chains::{Chain, ChainId};
pub use export::{ExportFormat, Exporter};
pub use filter::{Filter, Sieve, parse_time};
pub use line::{Head, lines};
pub use log::{Audit, AuditUnavailable, Effects, OpenCall};
pub use page::{Cursor, Page};
pub use read::{Reader, row_at};
pub use row::{Actor, Details, Entry, Outcome, Row, event};
pub use rows::Rows;
pub use sealing::FactsKey;
pub use verify::{Break, Verified, Verifier};

//! The gateway from outside: the real binary, real sockets, and servers that record what reaches them.
//! One test binary, since each costs a link of Cedar.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod audit;
mod audit_faults;
mod commands;
mod diagnostics;
mod mastio;
mod policies;
mod properties;
mod queries;
mod reload;
mod secrets;
mod sessions;
mod stack9;
mod support;
mod transport;
mod upstream_faults;

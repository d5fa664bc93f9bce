//! The gateway from outside: the real binary, real sockets, and servers that record what reaches them.
//! One test binary, since each costs a link of Cedar.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod admin;
mod analysis;
mod audit;
mod bridging;
mod client_input;
mod commands;
mod console;
mod content;
mod credentials;
mod diagnostics;
mod editors;
mod identity;
mod limits;
mod manual;
mod mastio;
mod meters;
mod modern;
mod operation;
mod pins;
mod policies;
mod properties;
mod queries;
mod reload;
mod secrets;
mod service;
mod sessions;
mod sql;
mod stack9;
mod stdio;
mod support;
mod transport;
mod untidy_programs;
mod upstream_connections;
mod upstream_faults;

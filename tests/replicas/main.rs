//! Three replicas on PostgreSQL, behind nginx. `scripts/interop` runs this with a server's URL in `TEST_POSTGRES`.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod audit;
mod configuration;
mod exchanges;
mod fleet;
mod login;
mod meters;
mod outages;
mod postgres;
mod sessions;
mod store;
#[expect(dead_code, unused_imports, reason = "the other test binary uses the rest")]
#[path = "../gateway/support/mod.rs"]
mod support;

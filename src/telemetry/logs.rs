//! The log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

pub fn start_logging(as_json: bool) {
    let filter = EnvFilter::try_from_env("GATEWRIGHT_LOG").unwrap_or_else(|_| "gatewright=info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    if as_json {
        log.json().flatten_event(true).init();
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    } else {
        log.with_target(false).with_ansi(stderr().is_terminal()).init();
    }
}

//! Gateway and database CPU per call, for one to three replicas. `docs/deployment.md` describes the method.
//!
//! `CALLS` sets the number of calls in a round.

#![expect(
    clippy::expect_used,
    clippy::unwrap_used,
    clippy::indexing_slicing,
    reason = "a benchmark that cannot run should stop and say why"
)]
#![expect(dead_code, reason = "the gateway's benchmark uses the rest of its modules")]

#[path = "../gateway/credentials.rs"]
mod credentials;
#[path = "../gateway/directory.rs"]
mod directory;
#[path = "../gateway/driver.rs"]
mod driver;
#[path = "../gateway/echo.rs"]
mod echo;
#[path = "../../tests/replicas/postgres.rs"]
mod postgres;
mod rig;

use std::time::Instant;

use futures_util::future::join_all;
use serde_json::json;

use directory::{AGENTS, BUDGET_LIMIT, Scale, key_of};
use driver::{Call, Load};
use rig::Rig;

const ROUNDS: usize = 3;
const CONNECTIONS_PER_REPLICA: usize = 64;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let filters = Vec::from_iter(std::env::args().skip(1));
    if filters.iter().any(|argument| argument == "--serve-stdio") {
        return echo::serve_stdio();
    }
    let mut filters = filters.iter().filter(|argument| !argument.starts_with('-')).peekable();
    if filters.peek().is_some() && !filters.any(|filter| "replicas".contains(filter)) {
        return;
    }
    let calls = std::env::var("CALLS").map_or(12_000, |calls| calls.parse().expect("a number in CALLS"));
    rig::pin_driver();
    let upstream = echo::start().await;
    println!(
        "| Replicas | Budget | Gateway, µs | Database, µs | Calls a second | Stored, bytes |\n|---|---|---|---|---|---|"
    );
    for (scale, has_budget) in [(Scale::Usual, "no"), (Scale::Budgeted, "yes")] {
        for replicas in 1..=3 {
            let rig = Rig::start(upstream, scale, replicas).await;
            // The first round warms up.
            round(&rig, calls).await;
            if scale == Scale::Budgeted {
                driver::run(rig.addresses[0], &load(BUDGET_LIMIT + 1, "budget_exceeded"), 1, 1).await;
            }
            let (mut costs, stored) = (Vec::new(), rig.stored_bytes().await);
            for _ in 0..ROUNDS {
                costs.push(round(&rig, calls).await);
            }
            let stored = (rig.stored_bytes().await - stored) / (ROUNDS * calls) as f64;
            let [gateway, database, wall] = [0, 1, 2].map(|column| {
                costs.sort_by(|left, right| left[column].total_cmp(&right[column]));
                costs[ROUNDS / 2][column]
            });
            println!(
                "| {replicas} | {has_budget} | {gateway:.0} | {database:.0} | {:.0} | {stored:.0} |",
                1e6 / wall
            );
        }
    }
}

/// For one call, in microseconds: the CPU of all replicas, that of the database, and the wall time.
async fn round(rig: &Rig, calls: usize) -> [f64; 3] {
    let (load, share) = (load(48_213, echo::MARKER), calls / rig.addresses.len());
    let (gateways, database, began) = (rig.gateway_micros(), rig.database_micros(), Instant::now());
    join_all(
        rig.addresses.iter().map(|address| driver::run(*address, &load, CONNECTIONS_PER_REPLICA, share)),
    )
    .await;
    [rig.gateway_micros() - gateways, rig.database_micros() - database, began.elapsed().as_micros() as f64]
        .map(|total| total / (share * rig.addresses.len()) as f64)
}

/// The calls go round all agents, so that each stays under the standard rate limit.
fn load(account: u64, expected: &'static str) -> Load {
    let arguments = json!({"account": account, "note": echo::prose(1)});
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo.tool0", "arguments": arguments}});
    let calls = (0..AGENTS).map(|agent| Call::new("/v1/mcp", &key_of(agent), message.to_string())).collect();
    Load { calls, uses_tls: false, expected, least_reply_bytes: 0 }
}

//! CPU per call, beside nginx as a plain proxy. `docs/performance.md` describes the method.
//!
//! Arguments narrow the run to the cases whose names contain them.

#![expect(clippy::expect_used, reason = "a benchmark that cannot run should stop and say why")]

mod audit;
mod cases;
mod credentials;
mod directory;
mod driver;
mod echo;
mod growth;
mod process;

use std::net::SocketAddr;

use cases::Case;
use directory::Scale;
use process::Process;

const ROUNDS: usize = 5;
const CONNECTIONS: usize = 64;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let filters: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    process::pin_driver();
    if std::env::args().any(|argument| argument == "--serve-stdio") {
        return echo::serve_stdio();
    }
    let upstream = echo::start().await;
    let nginx = Process::nginx(upstream).await;

    println!(
        "| Case | Gateway, µs | nginx, µs | Ratio | Calls a second | Peak memory, MiB |\n|---|---|---|---|---|---|"
    );
    for case in cases::all().iter().filter(|case| wanted(case.name)) {
        compare(case, upstream, &nginx).await;
    }
    if wanted("against small") {
        against_small(upstream).await;
    }
    if wanted("budget against none") {
        budget_against_none(upstream).await;
    }
    if wanted("latency") {
        latency(upstream, &nginx).await;
    }
    if wanted("million") {
        million_calls(upstream).await;
    }
    if wanted("growth") {
        growth::measure(upstream).await;
    }
    for (name, rows) in [("audit of one", 1_000_000), ("audit of ten", 10_000_000)] {
        if wanted(name) {
            audit::measure(upstream, rows).await;
        }
    }
}

/// The rounds alternate, so that a busy moment on the machine hits both alike.
async fn compare(case: &Case, upstream: SocketAddr, nginx: &Process) {
    let gateway = Process::gateway(upstream, case).await;
    let (load, plain_load) = (case.load(&gateway).await, case.load_for_nginx());
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        let ours = gateway.measure(&load, CONNECTIONS, case.calls).await;
        let plain = nginx.measure(&plain_load, CONNECTIONS, case.calls).await.cpu_micros;
        rounds.push([ours.cpu_micros, plain, ours.cpu_micros / plain, 1e6 / ours.wall_micros]);
    }
    let ([ours, plain, ratio, rate], memory) = (medians(&rounds), gateway.peak_memory_mib());
    println!("| {} | {ours:.0} | {plain:.0} | {ratio:.1} | {rate:.0} | {memory:.0} |", case.name);
}

async fn against_small(upstream: SocketAddr) {
    println!("\n| Case | Cost against a small call |\n|---|---|");
    for [case, small] in cases::beside_small() {
        let name = case.name;
        println!("| {name} | {:.2} |", cost_ratio(upstream, [case, small], 0).await);
    }
}

async fn budget_against_none(upstream: SocketAddr) {
    println!("\n| The budget starts with | Cost against the same call without a budget |\n|---|---|");
    for (state, earlier_calls, has_new_accounts) in [
        ("nothing", 0, false),
        ("a million live keys", 1_000_000, true),
        ("a million calls in one window", 1_000_000, false),
    ] {
        let sides = [Scale::Budgeted, Scale::Usual].map(|scale| cases::on_accounts(scale, has_new_accounts));
        println!("| {state} | {:.2} |", cost_ratio(upstream, sides, earlier_calls).await);
    }
}

/// The first case's CPU per call over the second's, in alternating rounds. Both get the earlier calls,
/// so that their audits are equally long.
async fn cost_ratio(upstream: SocketAddr, cases: [Case; 2], earlier_calls: usize) -> f64 {
    let mut sides = Vec::new();
    for case in cases {
        let gateway = Process::gateway(upstream, &case).await;
        let load = case.load(&gateway).await;
        driver::run(gateway.address, &load, CONNECTIONS, earlier_calls).await;
        if case.scale == Scale::Budgeted {
            driver::run(gateway.address, &cases::over_budget().load(&gateway).await, 1, 1).await;
        }
        sides.push((load, gateway));
    }
    let mut rounds = Vec::new();
    for _ in 0..=3 * ROUNDS {
        let mut costs = Vec::new();
        for (load, gateway) in &sides {
            costs.push(gateway.measure(load, CONNECTIONS, cases::small().calls).await.cpu_micros);
        }
        rounds.push([costs.into_iter().reduce(|first, second| first / second).expect("two sides")]);
    }
    let [ratio] = medians(&rounds);
    ratio
}

async fn latency(upstream: SocketAddr, nginx: &Process) {
    let case = cases::small();
    let gateway = Process::gateway(upstream, &case).await;
    let (load, plain_load) = (case.load(&gateway).await, case.load_for_nginx());
    let mut rounds = Vec::new();
    for _ in 0..=2 * ROUNDS {
        let ours = gateway.measure(&load, 1, directory::AGENTS).await.wall_micros;
        let plain = nginx.measure(&plain_load, 1, directory::AGENTS).await.wall_micros;
        let sync = process::disk_sync_micros();
        rounds.push([ours, plain, sync, ours - plain - sync]);
    }
    let [ours, plain, sync, rest] = medians(&rounds);
    println!(
        "\nAt one connection a call takes {ours:.0} µs, and {plain:.0} µs through nginx. One disk sync takes {sync:.0} µs. \
        The gateway adds that and {rest:.0} µs."
    );
}

async fn million_calls(upstream: SocketAddr) {
    let gateway = Process::gateway(upstream, &cases::small()).await;
    let cost = gateway.measure(&cases::small().load(&gateway).await, CONNECTIONS, 1_000_000).await;
    let (memory, disk) = (gateway.peak_memory_mib(), gateway.store_mib());
    println!(
        "\nA million small calls: {:.0} µs each, {memory:.0} MiB of peak memory, {disk:.0} MiB on disk.",
        cost.cpu_micros
    );
}

/// Of each figure. The first round is left out: it warms up, and opens each agent's session with the upstream.
fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|figure| {
        median(rounds.iter().skip(1).filter_map(|round| round.get(figure).copied()).collect())
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    *values.get(values.len() / 2).expect("at least one round")
}

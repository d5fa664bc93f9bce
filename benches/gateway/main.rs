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
    if wanted("token against key") {
        token_against_key(upstream).await;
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
    let ours = case.load(&gateway).await;
    let plain = case.load_for_nginx();
    let (mut ours_cpu, mut plain_cpu, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let ours = gateway.measure(&ours, CONNECTIONS, case.calls).await;
        let plain = nginx.measure(&plain, CONNECTIONS, case.calls).await;
        // The first round warms up.
        if round > 0 {
            ours_cpu.push(ours.cpu_micros);
            plain_cpu.push(plain.cpu_micros);
            rates.push(1e6 / ours.wall_micros);
        }
    }
    let (ours, plain, rate) = (median(ours_cpu), median(plain_cpu), median(rates));
    let memory = gateway.peak_memory_mib();
    println!("| {} | {ours:.0} | {plain:.0} | {:.1} | {rate:.0} | {memory:.0} |", case.name, ours / plain);
}

async fn token_against_key(upstream: SocketAddr) {
    let ratio = cost_ratio(upstream, [cases::with_token(), cases::small()], 0).await;
    println!("\nA call with a repeated RS256 token costs {ratio:.2} times one with an API key.");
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
        sides.push((load, gateway, Vec::new()));
    }
    for round in 0..=2 * ROUNDS {
        for (load, gateway, costs) in &mut sides {
            let cost = gateway.measure(load, CONNECTIONS, cases::small().calls).await;
            costs.extend((round > 0).then_some(cost.cpu_micros));
        }
    }
    let costs = sides.into_iter().map(|(.., costs)| median(costs));
    costs.reduce(|first, second| first / second).expect("two sides")
}

async fn latency(upstream: SocketAddr, nginx: &Process) {
    let case = cases::small();
    let gateway = Process::gateway(upstream, &case).await;
    let ours = gateway.measure(&case.load(&gateway).await, 1, 3_000).await.wall_micros;
    let plain = nginx.measure(&case.load_for_nginx(), 1, 3_000).await.wall_micros;
    let sync = process::disk_sync_micros();
    println!(
        "\nAt one connection a call takes {ours:.0} µs, and {plain:.0} µs through nginx. One disk sync takes {sync:.0} µs."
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

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    *values.get(values.len() / 2).expect("at least one round")
}

//! Other tests set these limits low. Here, each default is the one in the manual.

use gatewright::config::Settings;

use super::*;

fn time(span: Duration) -> String {
    let units = [(3_600, "h"), (60, "min"), (1, "s")];
    let (size, unit) = units.into_iter().find(|(size, _)| span.as_secs().is_multiple_of(*size)).unwrap();
    format!("{} {unit}", span.as_secs() / size)
}

fn size(bytes: impl Into<usize>) -> String {
    format!("{} MiB", bytes.into() as f64 / MIB as f64)
}

fn count(number: impl Into<usize>) -> String {
    match number.into() {
        small @ ..1_000 => small.to_string(),
        large => format!("{},{:03}", count(large / 1_000), large % 1_000),
    }
}

#[test]
fn the_manual_states_each_default() {
    let Settings { http, limits, sessions, upstreams, budgets, approvals, console, .. } = Settings::default();
    let defaults = [
        ("limits.connections", count(limits.connections)),
        ("limits.requests_per_principal", count(limits.requests_per_principal)),
        ("limits.bytes_per_principal", size(limits.bytes_per_principal)),
        ("limits.bytes", size(limits.bytes)),
        ("limits.bytes_per_second", size(limits.bytes_per_second)),
        ("http.read_timeout", time(http.read_timeout)),
        ("http.write_timeout", time(http.write_timeout)),
        ("http.idle_timeout", time(http.idle_timeout)),
        ("http.max_body_bytes", size(http.max_body_bytes)),
        ("sessions.idle_timeout", time(sessions.idle_timeout)),
        ("sessions.give_way_after", time(sessions.give_way_after)),
        ("upstreams.input_timeout", time(upstreams.input_timeout)),
        ("upstreams.timeout", time(upstreams.timeout)),
        ("upstreams.max_reply_bytes", size(upstreams.max_reply_bytes)),
        ("upstreams.max_concurrency", count(upstreams.max_concurrency)),
        ("upstreams.max_processes", count(upstreams.max_processes)),
        ("budgets.max_charges", count(budgets.max_charges)),
        ("approvals.wait", time(approvals.wait)),
        ("approvals.valid_for", time(approvals.valid_for)),
        ("console.idle_timeout", time(console.idle_timeout)),
        ("console.max_age", time(console.max_age)),
    ];
    for (key, default) in defaults {
        let mut rows = include_str!("../../../docs/limits.md").lines().filter(|line| line.starts_with('|'));
        let row = rows.find(|row| row.contains(&format!("`{key}`"))).unwrap();
        let stated = regex::Regex::new(&format!(r"[ (]{default}\b")).unwrap();
        assert!(stated.is_match(row), "`{key}` is {default}: {row}");
    }
}

#[tokio::test]
async fn the_solver_has_30_seconds() {
    for command in ["diff", "prove"] {
        assert_has(&Dir::empty().ok(&[command, "--help"]).await, "[default: 30s]");
    }
}

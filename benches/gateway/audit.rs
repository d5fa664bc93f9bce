//! Reading a large audit, beside `sha256sum` on its export.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use gatewright::audit::{Audit, FactsKey, Row, event};
use gatewright::keyring::Keyring;

use crate::process::Process;
use crate::{CONNECTIONS, cases};

const REAL_CALLS: usize = 2_000;
const CALLS_PER_COMMIT: usize = 32;
const GATEWRIGHT: &str = env!("CARGO_BIN_EXE_gatewright");

pub async fn measure(upstream: SocketAddr, rows: usize) {
    let mut gateway = Process::gateway(upstream, &cases::small()).await;
    gateway.measure(&cases::small().load(&gateway).await, CONNECTIONS, REAL_CALLS).await;
    gateway.stop();
    let dir = gateway.dir();
    repeat_calls(dir, rows / 2 - REAL_CALLS).await;

    let export = dir.join("audit.ndjson");
    let exported = timed(
        dir,
        &[GATEWRIGHT, "audit", "export"],
        File::create(&export).expect("a writable directory").into(),
    );
    File::open(&export).and_then(|file| file.sync_all()).expect("a working disk");
    let hashed = timed(dir, &["sha256sum", "audit.ndjson"], Stdio::null());
    let size = export.metadata().expect("an export").len() >> 20;
    println!(
        "\n| {rows} rows, {size} MiB | Seconds | Against `sha256sum` | Peak memory, MiB |\n|---|---|---|---|"
    );
    let show = |name: &str, (seconds, memory): (f64, f64)| {
        println!("| `{name}` | {seconds:.2} | {:.2} | {memory:.0} |", seconds / hashed.0)
    };
    show("audit export", exported);
    let commands = [
        "audit verify --file audit.ndjson",
        "audit verify",
        "audit export --principal acme::bot7",
        "audit tail",
    ];
    let slow = ["audit verify --recompute", "replay"].into_iter().filter(|_| rows <= 1_000_000);
    for command in commands.into_iter().chain(slow) {
        show(
            command,
            timed(dir, &Vec::from_iter([GATEWRIGHT].into_iter().chain(command.split(' '))), Stdio::null()),
        );
    }
}

/// Writes the real calls' rows again and again, which is far quicker than making more calls.
async fn repeat_calls(dir: &Path, calls: usize) {
    let exported = Command::new(GATEWRIGHT)
        .args(["audit", "export", "--event", event::CALL_AUTHORIZED])
        .current_dir(dir)
        .output();
    let store = Arc::new(gatewright::control::open_store(dir).expect("a store"));
    let keyring = Keyring::read_or_create(dir, &*store).await.expect("keys");
    let key = FactsKey::of(&keyring);
    let real = Vec::from_iter(gatewright::audit::lines(&exported.expect("an export").stdout).map(|line| {
        let mut row: Row = serde_json::from_slice(line).expect("a row");
        row.entry.details.facts = key.open(&row).expect("facts");
        row.entry
    }));
    let (audit, writer) = Audit::open(store, &keyring).await.expect("an audit");
    let mut entries = real.iter().cycle().take(calls).peekable();
    while entries.peek().is_some() {
        let batch = entries
            .by_ref()
            .take(CALLS_PER_COMMIT)
            .map(|entry| audit.authorize(entry.clone(), Default::default()));
        for call in futures_util::future::join_all(Vec::from_iter(batch)).await {
            call.expect("a working disk").finish(gatewright::audit::Outcome::Ok, |_| {});
        }
    }
    audit.close();
    writer.await.expect("a writer");
}

/// Seconds of wall time, and the peak memory in MiB.
pub fn timed(dir: &Path, command: &[&str], output: Stdio) -> (f64, f64) {
    let (started, report) = (Instant::now(), dir.join("peak"));
    let status = Command::new("time")
        .args(["-f", "%M", "-o"])
        .arg(&report)
        .args(command)
        .current_dir(dir)
        .stdout(output)
        .status();
    assert!(status.expect("GNU time").success(), "{command:?} failed");
    let peak: f64 = std::fs::read_to_string(report).expect("a report").trim().parse().expect("kilobytes");
    (started.elapsed().as_secs_f64(), peak / 1024.0)
}

//! How `review`, `diff` and `prove` grow with a directory. `docs/performance.md` describes the method.
//!
//! Arguments narrow the run to the cases whose names contain them.

#![expect(clippy::expect_used, reason = "a benchmark that cannot run should stop and say why")]

mod organisation;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use organisation::Size;

const SIZES: [Size; 3] = [
    Size { principals: 200, tools: 1_000, policies: 500 },
    Size { principals: 2_000, tools: 1_000, policies: 500 },
    Size { principals: 2_000, tools: 10_000, policies: 5_000 },
];

/// A name, the file that is edited, its text before and after, and the exit status.
const EDITS: [(&str, &str, &str, &str, i32); 4] = [
    ("diff, one limit raised", "custom.cedar", "amount > 1001 ", "amount > 9001 ", 1),
    ("diff, one policy rewritten", "custom.cedar", "amount > 1001 ", "amount >= 1002 ", 0),
    (
        "diff, a policy on every call rewritten",
        "standard.cedar",
        "args_bytes > 65536",
        "args_bytes >= 65537",
        0,
    ),
    (
        "diff, a new binding",
        "roster.toml",
        "[groups.team0]\nbindings = [",
        "[groups.team0]\nbindings = ['server040', ",
        1,
    ),
];

fn main() {
    let filters = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with("--")));
    println!(
        "| Case | Principals × tools × policies | Seconds | Output, MB | Peak memory, MiB |\n|---|---|---|---|---|"
    );
    for size @ Size { principals, tools, policies } in SIZES {
        let scale = format!("{principals} × {tools} × {policies}");
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("analysis-{principals}-{tools}"));
        size.write(&root.join("old"));
        let run = |name: &str, arguments: &[&str], status| {
            if filters.is_empty() || filters.iter().any(|filter| format!("{name} {scale}").contains(filter)) {
                println!("| {name} | {scale} | {} |", measure(&root, arguments, status));
            }
        };
        run("check", &["check", "--dir", "old"], 0);
        run("review, JSON", &["review", "--dir", "old", "--format", "json"], 0);
        run("review, HTML", &["review", "--dir", "old", "--format", "html"], 0);
        for (name, file, before, after, status) in EDITS {
            size.write(&root.join("new"));
            let path = root.join("new/policies").join(file);
            let text = std::fs::read_to_string(&path).expect("the file is there");
            assert!(text.contains(before), "{name}: the text to edit is gone");
            std::fs::write(path, text.replacen(before, after, 1)).expect("the file is written");
            run(name, &["diff", "old", "new"], status);
        }
        run("prove", &["prove", "--dir", "old"], 0);
    }
}

/// The table's last three columns.
fn measure(dir: &Path, arguments: &[&str], status: i32) -> String {
    let started = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_gatewright"));
    let mut child = command
        .current_dir(dir)
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .expect("it starts");
    let mut output = child.stdout.take().expect("a pipe");
    let reader = std::thread::spawn(move || {
        std::io::copy(&mut output, &mut std::io::sink()).expect("the output is read")
    });
    let mut peak_kib = 0;
    while !reader.is_finished() {
        peak_kib = peak_of(child.id()).unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(child.wait().expect("it ends").code(), Some(status), "{arguments:?}");
    let (seconds, bytes) = (started.elapsed().as_secs_f64(), reader.join().expect("the reader ends"));
    format!("{seconds:.2} | {:.1} | {}", bytes as f64 / 1e6, peak_kib / 1024)
}

fn peak_of(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

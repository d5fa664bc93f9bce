//! The wall time of everything but a call, at one size and at ten times that.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::json;

use crate::cases;
use crate::directory::{ADMIN_KEY, Scale, key_of};
use crate::driver::Call;
use crate::median;
use crate::process::Process;

const REPEATS: usize = 9;

pub async fn measure(upstream: SocketAddr) {
    let (tenth, whole) = (times(upstream, Scale::Tenth).await, times(upstream, Scale::Large).await);
    println!(
        "\n| Milliseconds | 100 agents, 100 tools, 1,000 policies | Ten times that | Ratio |\n|---|---|---|---|"
    );
    for ((name, tenth), (_, whole)) in tenth.into_iter().zip(whole) {
        println!("| {name} | {tenth:.1} | {whole:.1} | {:.1} |", whole / tenth);
    }
}

async fn times(upstream: SocketAddr, scale: Scale) -> Vec<(String, f64)> {
    let started = Instant::now();
    let gateway = Process::gateway(upstream, &cases::at(scale)).await;
    let send = async |call: Call| {
        let (started, reply) = (Instant::now(), call.once(gateway.address).await);
        assert!(reply.status().is_success(), "{}", String::from_utf8_lossy(reply.body()));
        started.elapsed().as_secs_f64() * 1e3
    };
    send(Call::new("/healthz", "", String::new())).await;
    let mut times = vec![("Start".to_owned(), started.elapsed().as_secs_f64() * 1e3)];

    let rpc = |path, agent, method: &str, params| {
        Call::new(
            path,
            &key_of(agent),
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string(),
        )
    };
    let admin = |path, body: String| Call::new(path, ADMIN_KEY, body);
    let requests: [(&str, &dyn Fn(usize) -> Call); 9] = [
        ("`initialize`", &|agent| {
            rpc("/api/mcp/bench", agent, "initialize", json!({"protocolVersion": "2025-11-25"}))
        }),
        ("An agent's first `tools/list`", &|agent| rpc("/v1/mcp", agent, "tools/list", json!({}))),
        ("A denial", &|agent| {
            rpc("/v1/mcp", agent, "tools/call", json!({"name": "closed.tool0", "arguments": {"account": 1}}))
        }),
        ("Admin: create an agent", &|number| {
            admin("/v1/admin/agents", json!({"agent_name": format!("new{number}")}).to_string())
        }),
        ("Admin: make a key", &|number| {
            admin("/v1/admin/keys", json!({"id": format!("default::new{number}")}).to_string())
        }),
        ("Admin: list all agents", &|_| admin("/v1/admin/agents", String::new())),
        ("Admin: one agent's budgets", &|_| admin("/v1/admin/usage/acme::bot1", String::new())),
        ("Admin: upstreams", &|_| admin("/v1/admin/upstreams", String::new())),
        ("Admin: a page of the audit", &|_| admin("/v1/admin/audit", String::new())),
    ];
    for (name, request) in requests {
        let mut all = Vec::new();
        for number in 0..REPEATS {
            all.push(send(request(number)).await);
        }
        times.push((name.to_owned(), median(all)));
    }

    let explain = r#"explain --as acme::bot1 echo.tool1 {"account":1}"#;
    for command in [
        "reload",
        "check",
        "schema",
        "pin --yes",
        "key new fresh",
        "key list",
        explain,
        "approvals list",
        "audit checkpoint",
    ] {
        let (started, mut program) = (Instant::now(), Command::new(env!("CARGO_BIN_EXE_gatewright")));
        program
            .args(command.split(' '))
            .current_dir(gateway.dir())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // This thread also runs the upstream, which some commands ask for its tools.
        let status = tokio::task::spawn_blocking(move || program.status()).await.expect("a thread");
        assert!(status.expect("the gateway's binary").success(), "{command} failed");
        times.push((
            format!("`{}`", command.split(" --").next().unwrap_or(command)),
            started.elapsed().as_secs_f64() * 1e3,
        ));
    }
    times
}

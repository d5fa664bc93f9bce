//! Servers that the gateway runs as child processes.

use crate::support::*;

const OLDER: Kind = Kind::Stdio("2025-06-18");

/// Runs `before` in each child's shell, ahead of the server.
pub async fn preceded_by(before: &str, more: Value) -> (Scripted, Dir) {
    let (mut upstream, dir) = Scripted::start(OLDER).await;
    upstream.entry["args"][1] = json!(format!("{before}\n{}", upstream.entry["args"][1].as_str().unwrap()));
    more.as_object().unwrap().iter().for_each(|(key, value)| upstream.entry[key] = value.clone());
    dir.servers(json!({"s": upstream.entry}));
    (upstream, dir)
}

pub fn living(dir: &Dir) -> usize {
    let state = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    dir.read("pids").split_whitespace().filter_map(state).filter(|state| !state.contains(") Z ")).count()
}

#[tokio::test]
async fn a_child_gets_a_minimal_environment_and_its_own_secret_is_masked() {
    let (_upstream, mut dir) = preceded_by(
        "env > seen; echo \"token $API_TOKEN\" >&2",
        json!({"env": {"API_TOKEN": "${OWN}", "PORT": 80}}),
    )
    .await;
    dir.set("OWN", "own-secret-value");
    dir.set("OTHER_UPSTREAMS_TOKEN", "not-for-children");
    dir.set("GATEWRIGHT_LOG", "gatewright=debug");
    let server = dir.serve().await;
    assert_eq!(
        server.client("a").call("s.echo", json!({"a": "own-secret-value"})).await.text(),
        r#"{"a":"[masked]"}"#
    );
    let seen = dir.read("seen");
    ["API_TOKEN=own-secret-value", "PORT=80", "PATH="].iter().for_each(|line| assert_has(&seen, line));
    assert!(!seen.contains("not-for-children") && !seen.contains("GATEWRIGHT"));
    assert_has(&server.output(), "token [masked]");
}

#[tokio::test]
async fn a_flood_on_standard_error_does_not_stall_it() {
    let (_upstream, dir) = preceded_by("head -c 3000000 /dev/zero >&2; seq 50000 >&2", json!({})).await;
    let server = dir.serve().await;
    eventually("it answers", async || server.client("a").use_tool("s.echo").await.verdict() == "ok").await;
}

#[tokio::test]
async fn children_and_theirs_are_gone_when_the_gateway_is() {
    let stubborn = "trap '' TERM HUP PIPE; sleep 600 & echo $$ $! >> pids";
    for is_killed in [false, true] {
        let (_upstream, dir) = preceded_by(stubborn, json!({})).await;
        let server = dir.serve().await;
        server.client("a").use_tool("s.echo").await;
        assert_eq!(living(&dir), 4);
        if is_killed {
            server.kill().await
        } else {
            server.stop().await
        }
        eventually("no process is left", async || living(&dir) == 0).await;
    }
}

#[tokio::test]
async fn a_server_that_is_removed_loses_its_processes_and_one_that_is_kept_does_not() {
    let (mut upstream, dir) = preceded_by("echo $$ >> pids", json!({})).await;
    let server = dir.serve().await;
    let before = server.client("a").use_tool("s.peer").await;
    upstream.entry["prefix"] = json!("");
    dir.servers(json!({"s": upstream.entry}));
    dir.ok(&["reload"]).await;
    assert_eq!(server.client("a").use_tool("peer").await.text(), before.text());

    upstream.entry["disabled"] = json!(true);
    dir.servers(json!({"s": upstream.entry}));
    dir.ok(&["reload"]).await;
    eventually("no process is left", async || living(&dir) == 0).await;
}

#[tokio::test]
async fn a_child_that_ends_fails_its_call_once_and_is_started_again() {
    let (upstream, dir) = Scripted::start(OLDER).await;
    let server = dir.serve().await;
    let others = server.client("b").use_tool("s.peer").await;
    let crashed = server.client("a").use_tool("s.crash").await;
    assert_eq!((crashed.status, crashed.verdict()), (502, "connection_broken"));
    assert_eq!(server.client("a").use_tool("s.echo").await.verdict(), "ok");
    assert_eq!(server.client("b").use_tool("s.peer").await.text(), others.text());
    assert_eq!(upstream.received("tools/call").len(), 4);
}

#[tokio::test]
async fn a_child_that_cannot_start_is_tried_less_and_less_often_and_then_recovers() {
    let (_upstream, dir) =
        preceded_by("echo >> starts; [ -e broken ] && { echo 'no licence' >&2; exit 1; }", json!({})).await;
    let server = dir.serve().await;
    dir.write("broken", "");
    for _ in 0..100 {
        assert_eq!(server.client("a").use_tool("s.echo").await.verdict(), "unreachable");
    }
    assert!(dir.read("starts").len() < 30, "{} starts", dir.read("starts").len());
    eventually("the log says why", async || server.output().contains("no licence")).await;
    std::fs::remove_file(dir.path("broken")).unwrap();
    eventually("it recovers", async || server.client("a").use_tool("s.echo").await.verdict() == "ok").await;

    dir.servers(json!({"s": {"command": "no-such-program"}}));
    assert_has(&dir.run(&["check"]).await.stderr, "`no-such-program`: No such file");
}

#[tokio::test]
async fn an_older_program_that_ignores_or_dies_of_the_probe_still_works() {
    for reaction in [":", "exit 1"] {
        let before = format!(
            "IFS= read -r first; case $first in *server/discover*) {reaction};; *) exec < <(echo \"$first\"; cat);; esac"
        );
        let (upstream, dir) = preceded_by(&before, json!({})).await;
        let server = dir.serve().await;
        eventually("it answers", async || server.client("a").use_tool("s.echo").await.verdict() == "ok")
            .await;
        assert!(upstream.received("server/discover").is_empty());
    }
}

#[tokio::test]
async fn its_limits_on_processes_and_reply_size_hold() {
    let (upstream, dir) =
        preceded_by("echo $$ >> pids", json!({"maxProcesses": 1, "maxReplyBytes": 5_000})).await;
    let server = dir.serve().await;
    assert_eq!(
        server.client("a").call("s.echo", json!({"a": "x".repeat(9_000)})).await.verdict(),
        "reply_too_large"
    );
    assert_eq!(server.client("a").use_tool("s.echo").await.verdict(), "ok");
    let b = server.client("b");
    tokio::spawn(async move { b.try_send("POST", Client::call_message("s.hang", "{}")).await });
    eventually("the idle process gives way", async || {
        upstream.received("tools/call").len() == 3 && living(&dir) == 2
    })
    .await;
    assert_eq!(server.client("a").use_tool("s.echo").await.verdict(), "upstream_busy");
}

//! Programs that hang, print badly or carry secrets in their arguments.

use crate::stdio::{living, preceded_by};
use crate::support::*;

/// Passes the server's output through a `sed` script.
async fn filtered_by(script: &str) -> (Scripted, Dir) {
    preceded_by(&format!("exec > >(LC_ALL=C sed -u '{script}')"), json!({})).await
}

#[tokio::test]
async fn a_reply_behind_other_text_is_taken_and_one_with_nan_fails_at_once() {
    let (_upstream, dir) = filtered_by(r#"/glued/s/^/Loading.../; /nan/s/"content"/"x":NaN,&/"#).await;
    let server = dir.serve().await;
    assert_eq!(server.client("a").call("s.echo", json!({"glued": 1})).await.text(), r#"{"glued":1}"#);
    let failed = server.client("a").call("s.echo", json!({"nan": 1})).await;
    assert_eq!(failed.status, 502);
    assert_eq!(server.client("a").use_tool("s.echo").await.verdict(), "ok");
}

#[tokio::test]
async fn a_process_that_has_gone_silent_is_replaced_and_a_busy_one_is_kept() {
    let (_upstream, dir) =
        preceded_by("exec > >(LC_ALL=C sed -u '/freeze/,$d')", json!({"timeout": "1s"})).await;
    let server = dir.serve().await;
    let client = server.client("a");
    eventually("it answers", async || client.use_tool("s.echo").await.verdict() == "ok").await;
    let first = client.use_tool("s.peer").await;
    for _ in 0..3 {
        assert_eq!(client.use_tool("s.hang").await.status, 504);
    }
    assert_eq!(client.use_tool("s.peer").await.text(), first.text());

    assert_eq!(client.call("s.echo", json!({"freeze": 1})).await.status, 504);
    eventually("it is replaced", async || client.use_tool("s.echo").await.verdict() == "ok").await;
    assert_ne!(client.use_tool("s.peer").await.text(), first.text());
}

#[tokio::test]
async fn a_stop_does_not_wait_for_a_handshake() {
    let dir = Dir::new();
    let silent =
        json!({"command": "sh", "args": ["-c", "echo $$ >> pids; exec sleep 600"], "timeout": "10m"});
    dir.servers(json!({"s": silent}));
    let server = dir.serve().await;
    dir.ok(&["reload"]).await;
    server.stop().await;
    assert_eq!(living(&dir), 0);
}

#[tokio::test]
async fn secrets_inside_arguments_are_masked_and_settings_are_not() {
    let (mut upstream, mut dir) = preceded_by(":", json!({})).await;
    upstream.entry["args"].as_array_mut().unwrap().extend(
        [
            "sh",
            "--api-key=sk-live-1",
            "--header",
            "Authorization: Bearer bearer-2",
            "postgres://u:pass%2F-3@db",
        ]
        .map(Value::from),
    );
    upstream.entry["env"] = json!({
        "DATABASE_URL": "mysql://root:pass-4-four@db?token=query-5", "HEADERS": r#"{"X-Api-Key": "json-6-six"}"#,
        "SECRET_KEY_BASE": "base-7-seven", "DB_PASS": "eighteen", "LOCAL": "postgres://postgres:postgres@db",
        "MAX_TOKENS": "100000", "AUTH_MODE": "client_credentials", "KEYWORDS": "default", "LEVEL": "${LEVEL}",
    });
    dir.set("LEVEL", "warning");
    dir.servers(json!({"s": upstream.entry}));
    let server = dir.serve().await;
    let echoed =
        async |text: &str| server.client("a").call("s.echo", json!({"a": text})).await.text().to_owned();
    for secret in [
        "sk-live-1",
        "bearer-2",
        "pass/-3",
        "pass-4-four",
        "query-5",
        "json-6-six",
        "base-7-seven",
        "eighteen",
    ] {
        assert_eq!(echoed(secret).await, r#"{"a":"[masked]"}"#, "{secret}");
    }
    let honest = "2100000 client_credentials by default warning postgres";
    assert_eq!(echoed(honest).await, json!({"a": honest}).to_string());
}

#[tokio::test]
async fn one_principals_kinds_of_client_do_not_end_anothers_process() {
    let (_upstream, dir) = preceded_by(":", json!({"maxProcesses": 2})).await;
    let server = dir.serve().await;
    let others = server.client("b").use_tool("s.peer").await;
    for capabilities in [json!({}), json!({"sampling": {}}), json!({"elicitation": {}})] {
        let client = server.client("a").speaking("2026-07-28", capabilities).await;
        assert_eq!(client.use_tool("s.echo").await.verdict(), "ok");
    }
    assert_eq!(server.client("b").use_tool("s.peer").await.text(), others.text());
}

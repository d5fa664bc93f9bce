use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

#[tokio::test]
async fn each_line_of_the_json_log_is_one_event_whatever_a_server_prints() {
    let dir = Dir::new();
    let script = r#"printf 'noise "quoted" \033[31m\n{"level":"FORGED"}\n' >&2; exec cat >/dev/null"#;
    dir.servers(json!({"noisy": {"command": "sh", "args": ["-c", script]}}));
    let mut command = dir.command(&["serve", "--listen", "127.0.0.1:0", "--log-format", "json"]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let mut messages = String::new();
    while !(messages.contains("listening on") && messages.contains("FORGED")) {
        let event: Value = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
        event["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert!(event["level"] == "INFO" || event["level"] == "WARN", "{event}");
        messages += event["message"].as_str().unwrap();
    }
}

#[tokio::test]
async fn a_failed_start_is_one_json_line_that_does_not_quote_the_file() {
    let mut dir = Dir::new();
    dir.write("gatewright.toml", "[vault]\ntokn = 'hunter2'\n");
    assert_has(&dir.run(&["serve"]).await.stderr, "error: ");

    dir.set("GATEWRIGHT_LOG_FORMAT", "json");
    let output = dir.run(&["serve"]).await;
    let event: Value = serde_json::from_str(&output.stderr).unwrap();
    assert_eq!((output.code, &event["level"]), (2, &json!("ERROR")));
    assert_has(event["message"].as_str().unwrap(), "gatewright.toml:2: unknown key `tokn`");
    assert!(!output.stderr.contains("hunter2"));
}

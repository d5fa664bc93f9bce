//! A newcomer's first steps: `init`, `key` and `demo`.

use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn three_commands_lead_to_a_first_allowed_call() {
    let upstream = Mock::mcp(vec![tool("find", json!({}))]).await;
    let dir = Dir::empty();
    dir.ok(&["init", "--server", &format!("crm={}", upstream.url)]).await;
    let key = dir.ok(&["key", "new", "acme::bot", "--bind", "crm"]).await;
    let server = dir.serve().await;
    assert_eq!(
        server.client("").with("api-key", key.trim()).call("crm.find", json!({})).await.verdict(),
        "ok"
    );

    let roster = dir.read("policies/roster.toml");
    assert!(roster.starts_with("# Who exists") && !roster.contains(key.trim()), "{roster}");
    assert_eq!(dir.path(".gatewright").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_has(&dir.run(&["serve", "--listen", "127.0.0.1:0"]).await.stderr, "already running");
}

#[tokio::test]
async fn init_overwrites_nothing() {
    let dir = Dir::empty();
    assert_has(&dir.run(&["check"]).await.stderr, "gatewright init");
    dir.write("policies/standard.cedar", "// mine");
    assert_has(&dir.ok(&["init"]).await, "kept  policies/standard.cedar");
    assert_eq!(dir.read("policies/standard.cedar"), "// mine");
    dir.ok(&["check"]).await;
    assert!(!dir.path(".gatewright").exists());
}

#[tokio::test]
async fn keys_are_made_listed_and_revoked_one_by_one() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let keys = join_all((0..3).map(|_| dir.ok(&["key", "new", "bound"]))).await;
    let status = async |key: &str| {
        server.client("").with("api-key", key.trim()).call("pay.status", json!({})).await.status
    };
    assert_eq!(join_all(keys.iter().map(|key| status(key))).await, [200; 3]);

    let listed = dir.ok(&["key", "list"]).await;
    assert_eq!(listed.lines().count(), 5);
    let digest = format!("sha256:{:.12}", gatewright::digest::sha256_hex(keys[0].trim().as_bytes()));
    assert_has(&listed, &format!("{digest}  bound"));
    dir.ok(&["key", "revoke", &digest]).await;
    assert_eq!([status(&keys[0]).await, status(&keys[1]).await], [401, 200]);
    assert_eq!(
        dir.rows_of("key_change").await.pop().unwrap()["details"]["change"],
        format!("revoked {digest} of bound")
    );

    let before = dir.read("policies/roster.toml");
    assert_eq!(dir.run(&["key", "revoke", "sha256:"]).await.code, 2);
    assert_has(&dir.run(&["key", "new", "x", "--bind", "pya"]).await.stderr, "did you mean `pay`?");
    assert_eq!(dir.read("policies/roster.toml"), before);
}

#[tokio::test]
async fn commands_reach_a_gateway_in_a_deep_directory() {
    let dir = Dir::empty();
    let deep = dir.path(&"folder/".repeat(30));
    let deep = deep.to_str().unwrap();
    dir.ok(&["init", "--dir", deep]).await;
    let _server = Server::start(dir.command(&["serve", "--dir", deep, "--listen", "127.0.0.1:0"])).await;
    assert_eq!(dir.ok(&["reload", "--dir", deep]).await, "Reloaded.\n");
}

#[tokio::test]
async fn a_gateway_starts_again_though_an_upgrade_has_replaced_its_binary() {
    let (_upstream, dir) = payments().await;
    let bin = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = bin.path().join("gatewright");
    let install = || std::fs::hard_link(env!("CARGO_BIN_EXE_gatewright"), &program).unwrap();
    install();
    let mut command = tokio::process::Command::new(&program);
    command.args(["serve", "--listen", "127.0.0.1:0"]).current_dir(dir.path("")).kill_on_drop(true);
    let server = Server::start(command).await;
    dir.ok(&["backup", "saved"]).await;

    std::fs::remove_file(&program).unwrap();
    install();
    dir.ok(&["restore", "saved"]).await;
    eventually("it listens again", async || server.output().matches("listening on").count() == 2).await;
}

#[tokio::test]
async fn the_demo_tells_its_story_and_leaves_other_directories_alone() {
    let dir = Dir::empty();
    let server = Server::start(dir.command(&["demo", "--listen", "127.0.0.1:0"])).await;
    eventually("the demo has spoken", async || server.output().contains("Ctrl-C")).await;
    let output = server.output();
    for part in
        ["allowed: Harbour Freight is not on", "refused: No active binding", "call_authorized", "no_binding"]
    {
        assert_has(&output, part);
    }
    let snippet = serde_json::Deserializer::from_str(&output[output.find("{\n").unwrap()..])
        .into_iter::<Value>()
        .next();
    let entry = &snippet.unwrap().unwrap()["mcpServers"]["account-health"];
    assert_eq!(entry["url"], format!("http://{}/api/mcp/account_health", server.address));

    let assistant =
        server.endpoint("account_health", "").with("api-key", entry["headers"]["Api-Key"].as_str().unwrap());
    let assistant = assistant.in_session().await;
    let arguments = json!({"account_id": 1, "from_date": "2026-10-01", "to_date": "2026-11-30"});
    let revenue: Value =
        serde_json::from_str(assistant.call("get_account_revenue_by_period", arguments).await.text())
            .unwrap();
    let months = json!([
        {"month": "2026-10", "invoiced_total": 20_400, "invoice_count": 2},
        {"month": "2026-11", "invoiced_total": 13_400, "invoice_count": 2},
    ]);
    assert_eq!(revenue["results"], months);
    for (account, days, verdict) in
        [(1, 31, "forbidden"), (1, 30, "ok"), (1, 30, "budget_exceeded"), (2, 30, "ok")]
    {
        let arguments = json!({"account_id": account, "reason": "down a third", "due_in_days": days});
        assert_eq!(assistant.call("raise_account_follow_up", arguments).await.verdict(), verdict);
    }
    server.stop().await;
    assert_eq!(std::fs::read_dir(dir.path("")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_reader_who_has_gone_changes_neither_the_work_nor_the_exit_status() {
    let (upstream, dir) = payments().await;
    let unread = async |dir: &Dir, arguments: &[&str]| {
        let (_, pipe) = std::io::pipe().unwrap();
        let mut command = dir.command(arguments);
        command.stdout(pipe.try_clone().unwrap()).stderr(pipe).status().await.unwrap().code().unwrap()
    };
    let fresh = Dir::empty();
    assert_eq!(unread(&fresh, &["init"]).await, 0);
    assert!(fresh.path("mcps/servers.json").exists());

    assert_eq!(unread(&dir, &["key", "new", "bound"]).await, 0);
    assert_eq!(dir.rows_of("key_change").await.len(), 1);
    dir.ok(&["pin", "--yes"]).await;
    upstream.tools.lock().push(tool("void", json!({})));
    assert_eq!([unread(&dir, &["pin"]).await, unread(&dir, &["pin", "--yes"]).await], [1, 0]);
    assert_has(&dir.read("mcps/tools.lock.json"), "void");

    dir.write("rows", dir.ok(&["audit", "export"]).await);
    assert_eq!(unread(&dir, &["audit", "export"]).await, 0);
    assert_eq!(unread(&dir, &["audit", "verify", "--file", "rows"]).await, 0);
    dir.replace("rows", "gave bound", "gave other");
    assert_eq!(unread(&dir, &["audit", "verify", "--file", "rows"]).await, 1);
    assert_eq!(unread(&dir, &["explain", "--as", "unbound", "pay.status"]).await, 1);
    dir.policy("not Cedar");
    assert_eq!([unread(&dir, &["check"]).await, unread(&dir, &["check", "--format", "json"]).await], [2, 2]);
}

#[tokio::test]
async fn invalid_settings_send_no_command_to_another_store() {
    let (_upstream, dir) = payments().await;
    dir.serve().await.stop().await;
    let (rows, roster) = (dir.rows().await, dir.read("policies/roster.toml"));
    let url = "'postgres://gatewright:hunter2@127.0.0.1:1/gatewright'";
    for settings in
        [format!("store = {url}\n[http"), format!("stor = {url}"), format!("[http]\nstore = {url}")]
    {
        dir.write("gatewright.toml", settings);
        for command in ["audit tail", "audit key --rotate", "approvals list", "key new bound"] {
            let output = dir.run(&Vec::from_iter(command.split(' '))).await;
            assert_eq!((output.code, &*output.stdout), (2, ""), "{command}");
            assert_has(&output.stderr, "error: gatewright.toml:");
            assert_has(&output.stderr, "it is not known which store to use");
            assert!(!output.stderr.contains("hunter2"));
        }
    }
    assert_eq!(dir.read("policies/roster.toml"), roster);
    assert_has(&dir.run(&["key", "revoke", "unbound"]).await.stderr, "saved, but it is NOT in the audit");
    dir.write("gatewright.toml", "");
    assert_eq!(dir.rows().await, rows);
}

//! Changes outlast a crash, each other and a reload, and give way to the files.

use super::*;

#[tokio::test]
async fn grants_and_revocations_survive_a_kill() {
    let (upstream, dir) = staffed().await;
    allow(&dir, &[&upstream.url], "");
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let resource = root.create("mcp-resources", json!({"name": "r", "endpoint_url": upstream.url})).await;
    let mut made = Vec::new();
    for name in ["kept", "unbound", "keyless", "inactive"] {
        let id = text(&root.create("agents", json!({"agent_name": name})).await["agent_id"]);
        made.push((root.new_key(&id).await, root.bind(&id, &text(&resource["resource_id"])).await));
    }
    root.delete(204, &made[1].1).await;
    root.delete(204, &made[2].0.1).await;
    root.delete(204, "agents/acme::inactive").await;
    server.kill().await;

    let server = dir.serve().await;
    for _ in ["restarted", "reloaded"] {
        for (((key, _), _), expected) in made.iter().zip(["ok", "no_binding", "401", "401"]) {
            assert_eq!(verdict(&holder_of(&server, key), "r.status").await, expected);
        }
        dir.ok(&["reload"]).await;
    }
    dir.ok(&["check"]).await;
    dir.ok(&["audit", "verify"]).await;
}

#[tokio::test]
async fn no_concurrent_change_is_lost() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let paths = Vec::from_iter((0..12).map(|number| format!("roles/r{number}")));
    futures_util::future::join_all(paths.iter().map(|path| root.put(path, json!({})))).await;
    assert_eq!(root.list("roles").await.len(), paths.len());
}

#[tokio::test]
async fn a_stored_key_or_binding_does_not_open_a_namesake_that_a_file_defines_later() {
    let (upstream, dir) = staffed().await;
    allow(&dir, &[&upstream.url], "");
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let resource = root.create("mcp-resources", json!({"name": "r", "endpoint_url": upstream.url})).await;
    root.bind("unbound", &text(&resource["resource_id"])).await;
    root.create("agents", json!({"agent_name": "bot"})).await;
    root.bind("acme::bot", "pay").await;
    let stored_bot = holder_of(&server, &root.new_key("acme::bot").await.0);
    assert_eq!(
        [verdict(&server.client("unbound"), "r.status").await, verdict(&stored_bot, "pay.status").await],
        ["ok", "ok"]
    );

    dir.servers(json!({"pay": {"url": upstream.url}, "r": {"url": upstream.url}}));
    let bot = format!("[agents.'acme::bot']\n{}\n", key_line("acme::bot"));
    dir.write("policies/roster.toml", dir.read("policies/roster.toml") + &bot);
    dir.ok(&["reload"]).await;
    assert_eq!(verdict(&stored_bot, "pay.status").await, "401");
    assert_eq!(verdict(&server.client("unbound"), "r.status").await, "no_binding");
}

#[tokio::test]
async fn nothing_stored_stops_the_files_from_changing() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    root.put("endpoints/desk", json!({"key": "desk", "tools": [{"key": "pay", "sourceType": "server"}]}))
        .await;
    root.put("users/ann", json!({"bindings": ["pay"]})).await;
    root.bind("unbound", "pay").await;
    let (_, key) = root.new_key("ann").await;

    dir.servers(json!({}));
    std::fs::remove_file(dir.path("mcps/shop.json")).unwrap();
    dir.replace("policies/roster.toml", "bindings = ['pay']", "");
    dir.ok(&["reload"]).await;
    assert_eq!(verdict(&server.client("unbound"), "pay.status").await, "unknown_tool");
    root.delete(204, &key).await;
}

#[tokio::test]
async fn a_stored_endpoint_that_no_longer_fits_its_model_is_left_out_and_the_gateway_starts() {
    let (upstream, dir) = staffed().await;
    crate::stack9::connector(&dir, "api", "stack9_api", json!({"baseUrl": upstream.url}));
    let template = json!({"method": "post", "path": "/invoice/search", "bodyParams": {}});
    dir.json("mcps/queries/q.json", json!({"key": "q", "connector": "api", "queryTemplate": template}));
    dir.json("mcps/models/QInput.json", json!({"properties": {"total": {"type": "number"}}}));
    let server = dir.serve().await;
    let tools = json!([{"key": "q", "sourceType": "query", "whole": ["total"]}]);
    Api::new(&server, "root").put("endpoints/desk", json!({"key": "desk", "tools": tools})).await;
    assert_eq!(server.endpoint("desk", "bound").initialize().await.status, 200);
    server.stop().await;

    dir.json("mcps/models/QInput.json", json!({"properties": {"name": {"type": "string"}}}));
    let server = dir.serve().await;
    assert_eq!(server.endpoint("desk", "bound").initialize().await.status, 404);
    assert_has(&server.output(), "there is no number `total`");
}

#[tokio::test]
async fn a_change_goes_on_when_its_sender_hangs_up_and_still_counts_as_theirs() {
    let (_upstream, dir) = staffed().await;
    let silent = Mock::backend().await;
    silent.on(|_| std::future::pending());
    allow(&dir, &[&silent.url], "[limits]\nrequests_per_principal = 4");
    let server = dir.serve().await;
    let (root, reader) = (Api::new(&server, "root"), Api::new(&server, "reader"));
    // Each waits for the tools of a server that says nothing, so they queue up.
    let mut sent = 0;
    eventually("the sender has no room for more", async || {
        sent += 1;
        let body = json!({"name": format!("r{sent}"), "endpoint_url": silent.url});
        let patience = std::time::Duration::from_millis(200);
        let reply = tokio::time::timeout(patience, root.send("POST", "mcp-resources", body)).await;
        reply.is_ok_and(|(status, _)| status == 429)
    })
    .await;
    eventually("one is in force", async || reader.list("mcp-resources").await.len() > 1).await;
}

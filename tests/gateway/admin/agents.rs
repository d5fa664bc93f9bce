//! Mastio's routes for agents.

use super::*;

#[tokio::test]
async fn an_agent_is_created_once_with_its_identity() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let body = json!({"agent_name": "bot", "display_name": "Bot", "capabilities": ["pay.read"]});
    let made = root.create("agents", body.clone()).await;
    assert_eq!(made["agent_id"], "acme::bot");
    assert_has(&text(&made["cert_pem"]), "BEGIN CERTIFICATE");
    assert_has(&text(&made["private_key_pem"]), "PRIVATE KEY");
    root.expect(409, "POST", "agents", body).await;
    for invalid in [
        json!({"agent_name": "a b"}),
        json!({"agent_name": ""}),
        json!({"agent_name": "acme::"}),
        json!({"agent_name": "::bot"}),
        json!({"agent_name": "b", "capabilities": ["*"]}),
    ] {
        root.expect(400, "POST", "agents", invalid).await;
    }

    let listed = root.list("agents").await;
    assert_eq!(
        Vec::from_iter(listed.iter().map(|agent| &agent["agent_id"])),
        ["acme::bot", "bound", "unbound"]
    );
    assert_eq!(
        [&listed[0]["display_name"], &listed[0]["source"], &listed[1]["source"]],
        ["Bot", "api", "file"]
    );
    assert_eq!(root.expect(200, "GET", "agents/acme%3A%3Abot", Value::Null).await, listed[0]);
    root.expect(404, "GET", "agents/acme::other", Value::Null).await;
}

#[tokio::test]
async fn deactivation_and_capabilities_bite_in_an_open_session() {
    let (upstream, dir) = staffed().await;
    dir.servers(json!({"pay": {"url": upstream.url, "capability": "pay.read"}}));
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    root.create("agents", json!({"agent_name": "bot", "capabilities": ["pay.read"]})).await;
    root.put("agents/acme::bot/grants", json!({"bindings": ["pay"], "capabilities": ["pay.read"]})).await;
    let (key, _) = root.new_key("acme::bot").await;
    let session = server.endpoint("shop", "").with("api-key", &key).in_session().await;
    assert_eq!(verdict(&session, "pay.status").await, "ok");

    root.delete(204, "agents/acme::bot").await;
    assert_eq!(verdict(&session, "pay.status").await, "401");
    assert_eq!(root.list("agents").await[0]["is_active"], false);
    root.expect(200, "POST", "agents/acme::bot/reactivate", Value::Null).await;
    assert_eq!(verdict(&session, "pay.status").await, "ok");

    let path = "agents/acme::bot/capabilities";
    let changed = root.expect(200, "PATCH", path, json!({"capabilities": ["other"]})).await;
    assert_eq!(changed["capabilities"], json!(["other"]));
    assert_ne!(verdict(&session, "pay.status").await, "ok");
    assert_eq!(dir.last_call().await["details"]["reason"], "missing_capability");
    assert_eq!(upstream.calls().len(), 2);
    root.expect(400, "PUT", "agents/acme::bot/grants", json!({"bindings": ["nowhere"]})).await;
}

#[tokio::test]
async fn an_agent_from_a_file_cannot_be_changed() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    root.delete(409, "agents/bound").await;
    root.expect(409, "POST", "agents/bound/reactivate", Value::Null).await;
    root.expect(409, "PATCH", "agents/bound/capabilities", json!({"capabilities": []})).await;
    root.expect(409, "PUT", "agents/bound/grants", json!({})).await;
    root.expect(409, "PUT", "users/bound", json!({})).await;
    root.expect(409, "POST", "keys", json!({"id": "bound"})).await;
    assert_eq!(verdict(&server.client("bound"), "pay.status").await, "ok");
}

#[tokio::test]
async fn a_stored_name_in_another_unicode_form_is_warned_of_and_blocks_no_start() {
    let (_upstream, dir) = staffed().await;
    dir.policy("forbid (principal, action, resource) when { principal.read.contains(\"é\") };");
    let server = dir.serve().await;
    Api::new(&server, "root").put("roles/clerk", json!({"read": ["e\u{301}"]})).await;
    server.stop().await;
    assert_has(&dir.serve().await.output(), "has another Unicode form");
}

//! Mastio's routes for upstream servers and bindings.

use super::*;

/// With an allowed server that has the tools `kyc` and `status`.
async fn with_candidate() -> (Mock, Mock, Dir) {
    let (pay, dir) = staffed().await;
    let kyc = Mock::mcp(vec![tool("kyc", json!({})), tool("status", json!({}))]).await;
    allow(&dir, &[&kyc.url], "");
    (pay, kyc, dir)
}

#[tokio::test]
async fn a_resource_is_added_bound_called_and_removed() {
    let (_pay, kyc, dir) = with_candidate().await;
    let server = dir.serve().await;
    let (root, unbound) = (Api::new(&server, "root"), server.client("unbound"));
    let body = json!({"name": "kyc", "endpoint_url": kyc.url, "description": "Checks", "auth_type": "none",
        "auth_secret_ref": null, "required_capability": null, "allowed_domains": null, "org_id": "acme", "enabled": true});
    let made = root.create("mcp-resources", body.clone()).await;
    let id = text(&made["resource_id"]);
    assert_eq!(Vec::from_iter(id.split('-').map(str::len)), [8, 4, 4, 4, 12]);
    assert_eq!(made["allowed_domains"], json!(["127.0.0.1"]));
    assert_eq!(root.list("mcp-resources").await[1], made);
    root.expect(409, "POST", "mcp-resources", body.clone()).await;

    assert_eq!(verdict(&unbound, "kyc").await, "no_binding");
    root.bind("unbound", &id).await;
    assert_eq!(unbound.tool_names().await, ["kyc", "kyc.status"]);
    assert_eq!(verdict(&unbound, "kyc").await, "ok");

    root.put("endpoints/desk", json!({"key": "desk", "tools": [{"key": "kyc", "sourceType": "server"}]}))
        .await;
    root.delete(409, &format!("mcp-resources/{id}")).await;
    root.delete(204, "endpoints/desk").await;
    root.delete(204, &format!("mcp-resources/{id}")).await;
    root.delete(404, &format!("mcp-resources/{id}")).await;
    assert_eq!(verdict(&unbound, "kyc").await, "unknown_tool");
    assert!(root.list("mcp-resources/bindings").await.is_empty());
    root.create("mcp-resources", body).await;
    assert_eq!(verdict(&unbound, "kyc").await, "no_binding");
    assert_eq!(kyc.calls().len(), 1);
}

#[tokio::test]
async fn a_resource_must_be_valid_and_leave_the_files_alone() {
    let (_pay, kyc, dir) = with_candidate().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    for (name, status) in [("a b", 400), (&"n".repeat(65), 400), ("pay", 409), ("gateway", 409)] {
        root.expect(status, "POST", "mcp-resources", json!({"name": name, "endpoint_url": kyc.url})).await;
    }
    let without_secret = json!({"name": "kyc", "endpoint_url": kyc.url, "auth_type": "bearer"});
    root.expect(400, "POST", "mcp-resources", without_secret).await;
    root.delete(409, "mcp-resources/pay").await;
    root.create("mcp-resources", json!({"name": "off", "endpoint_url": kyc.url, "enabled": false})).await;
    assert_eq!(kyc.connections(), 0);
}

#[tokio::test]
async fn a_resource_cannot_take_over_the_name_of_a_tool_from_a_file() {
    let (pay, kyc, dir) = with_candidate().await;
    kyc.tools.lock().push(tool("pay.status", json!({})));
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    for (name, prefix, status) in [("a", Some("pay."), 409), ("b", Some(""), 201), ("pay.status", None, 409)]
    {
        let body = json!({"name": name, "endpoint_url": kyc.url, "prefix": prefix});
        root.expect(status, "POST", "mcp-resources", body).await;
        assert_eq!(verdict(&server.client("bound"), "pay.status").await, "ok", "{name}");
    }
    assert_eq!((pay.calls().len(), kyc.calls().len()), (3, 0));
}

#[tokio::test]
async fn a_required_capability_is_enforced() {
    let (_pay, kyc, dir) = with_candidate().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let body = json!({"name": "kyc", "endpoint_url": kyc.url, "required_capability": "kyc.read"});
    root.create("mcp-resources", body).await;
    root.put("users/ann", json!({"bindings": ["kyc"]})).await;
    let ann = holder_of(&server, &root.new_key("ann").await.0);
    assert_eq!(ann.call("kyc", json!({})).await.codes(), (200, -32000));
    root.put("users/ann", json!({"bindings": ["kyc"], "capabilities": ["kyc.read"]})).await;
    assert_eq!(verdict(&ann, "kyc").await, "ok");
}

#[tokio::test]
async fn a_binding_bites_on_the_next_call_of_an_open_session() {
    let (upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let body = json!({"agent_id": "unbound", "resource_id": "pay", "principal_type": "agent"});
    let made = root.create("mcp-resources/bindings", body.clone()).await;
    let members =
        ["binding_id", "agent_id", "principal_type", "resource_id", "org_id", "granted_at", "revoked_at"];
    assert_eq!(Vec::from_iter(made.as_object().unwrap().keys()), members);
    root.expect(409, "POST", "mcp-resources/bindings", body).await;
    let session = server.session("shop", "unbound").await;
    assert_eq!(verdict(&session, "pay.status").await, "ok");

    let path = format!("mcp-resources/bindings/{}", text(&made["binding_id"]));
    root.delete(204, &path).await;
    assert_eq!(verdict(&session, "pay.status").await, "no_binding");
    root.delete(404, &path).await;
    assert!(root.list("mcp-resources/bindings").await[0]["revoked_at"].is_string());
    root.bind("unbound", "pay").await;
    assert_eq!(verdict(&session, "pay.status").await, "ok");
    assert_eq!(upstream.calls().len(), 2);

    for (id, resource, kind, status) in [
        ("nobody", "pay", "agent", 404),
        ("bound", "nothing", "agent", 404),
        ("bound", "pay", "user", 404),
        ("reader", "pay", "agent", 404),
        ("reader", "pay", "robot", 400),
        ("reader", "pay", "user", 201),
    ] {
        let body = json!({"agent_id": id, "resource_id": resource, "principal_type": kind});
        root.expect(status, "POST", "mcp-resources/bindings", body).await;
    }
}

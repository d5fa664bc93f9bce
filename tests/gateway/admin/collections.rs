//! Users, groups, roles, permission records and endpoints.

use super::*;
use crate::stack9::{account_health, revenue};

async fn staffed_stack9() -> (Mock, Dir) {
    let (backend, dir) = account_health().await;
    add_staff(&dir);
    (backend, dir)
}

#[tokio::test]
async fn a_role_bites_in_an_open_session_and_stays_while_it_is_held() {
    let (_backend, dir) = staffed_stack9().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    root.expect(400, "PUT", "users/ann", json!({"role": "finance"})).await;
    root.put("roles/finance", json!({"read": ["invoice"]})).await;
    root.put("users/ann", json!({"role": "finance"})).await;
    let ann = server.endpoint("health", "").with("api-key", &root.new_key("ann").await.0).in_session().await;
    assert_eq!(ann.call("revenue", revenue()).await.verdict(), "ok");
    root.put("roles/finance", json!({"read": ["account"]})).await;
    assert_eq!(ann.call("revenue", revenue()).await.verdict(), "missing_privilege");

    root.delete(409, "roles/finance").await;
    root.delete(204, "users/ann").await;
    root.delete(204, "roles/finance").await;
    root.delete(404, "roles/finance").await;
    // A new user of the same name does not inherit the key.
    root.put("users/ann", json!({"role": "analyst"})).await;
    assert_eq!(ann.call("revenue", revenue()).await.status, 401);
}

#[tokio::test]
async fn a_permission_record_decides_who_runs_an_automation() {
    let (_backend, dir) = staffed_stack9().await;
    dir.replace("policies/roster.toml", "[automations.follow_up]\napp = 'crm'\nrole = 3\n", "");
    let server = dir.serve().await;
    let (root, partial) = (Api::new(&server, "root"), server.session("health", "partial").await);
    let is_allowed = async || partial.call("follow_up", json!({"account_id": 1})).await.verdict() == "ok";
    assert!(!is_allowed().await);
    for (role, allowed) in [(3, false), (2, true)] {
        root.put("permissions/follow_up", json!({"app": "crm", "role": role})).await;
        assert_eq!(is_allowed().await, allowed);
    }
    assert_eq!(
        root.list("permissions").await,
        [json!({"id": "follow_up", "source": "api", "app": "crm", "role": 2})]
    );
    root.expect(400, "PUT", "permissions/follow_up", json!({"app": "hr", "role": 1})).await;
    root.expect(400, "PUT", "permissions/follow_up", json!({"app": "crm", "role": 5})).await;
    root.expect(404, "PUT", "permissions/nothing", json!({"app": "crm", "role": 1})).await;
    root.delete(204, "permissions/follow_up").await;
    assert!(!is_allowed().await);

    // A stored record does not stop the automation from moving to another app, and does not follow it.
    root.put("permissions/follow_up", json!({"app": "crm", "role": 1})).await;
    dir.replace("mcps/automations/follow_up.json", "crm", "hr");
    dir.ok(&["reload"]).await;
    assert!(!is_allowed().await);
}

#[tokio::test]
async fn a_group_passes_on_its_grants_and_cannot_contain_itself() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    root.put("groups/outer", json!({"bindings": ["pay"]})).await;
    root.put("groups/inner", json!({"groups": ["outer"]})).await;
    root.put("users/idp%2Fann@acme.example", json!({"groups": ["inner"]})).await;
    let ann = holder_of(&server, &root.new_key("idp/ann@acme.example").await.0);
    assert_eq!(verdict(&ann, "pay.status").await, "ok");
    root.expect(400, "PUT", "groups/outer", json!({"groups": ["inner"]})).await;
    root.delete(409, "groups/outer").await;
    root.put("groups/inner", json!({})).await;
    assert_eq!(verdict(&ann, "pay.status").await, "no_binding");
    root.delete(204, "groups/outer").await;
}

#[tokio::test]
async fn an_endpoint_is_served_until_it_is_removed() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let endpoint = |entry: Value| json!({"key": "desk", "tools": [entry]});
    root.put("endpoints/desk", endpoint(json!({"key": "pay", "sourceType": "server", "only": ["status"]})))
        .await;
    for invalid in [
        json!({"key": "other", "tools": []}),
        json!({"key": "desk"}),
        endpoint(json!({"key": "pay", "sourceType": "program"})),
        endpoint(json!({"key": "nothing", "sourceType": "query"})),
        endpoint(json!({"key": "nothing", "sourceType": "server"})),
    ] {
        root.expect(400, "PUT", "endpoints/desk", invalid).await;
    }
    let session = server.session("desk", "bound").await;
    assert_eq!(session.tool_names().await, ["pay.status"]);
    assert_eq!(verdict(&session, "pay.status").await, "ok");
    assert_eq!(
        Vec::from_iter(root.list("endpoints").await.iter().map(|each| &each["source"])),
        ["file", "api"]
    );
    root.delete(204, "endpoints/desk").await;
    assert_eq!(verdict(&session, "pay.status").await, "404");
}

#[tokio::test]
async fn what_comes_from_a_file_or_a_module_cannot_be_changed() {
    let (_backend, dir) = staffed_stack9().await;
    dir.json("mcps/modules/crm/shipped.json", json!({"key": "shipped", "tools": []}));
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    for (path, body) in [
        ("users/reader", json!({})),
        ("groups/auditors", json!({"groups": ["admins"]})),
        ("roles/clerk", json!({})),
        ("permissions/follow_up", json!({"app": "crm", "role": 1})),
        ("endpoints/health", json!({"key": "health", "tools": []})),
        ("endpoints/shipped", json!({"key": "shipped", "tools": []})),
    ] {
        let (collection, id) = path.split_once('/').unwrap();
        let before = root.list(collection).await;
        assert!(before.iter().any(|item| item["id"] == id && item["source"] == "file"), "{before:?}");
        root.expect(409, "PUT", path, body).await;
        root.delete(409, path).await;
        assert_eq!(root.list(collection).await, before);
    }
}

//! Who may use the API, what the audit says of it, and how it describes itself.

use gatewright::admin::ROUTES;

use super::*;

async fn every_route(dir: &Dir) -> impl Iterator<Item = (&'static str, String)> {
    let first_row = format!("rows/{}:1", text(&dir.rows().await[0]["chain"]));
    ROUTES.iter().map(move |route| {
        let path = route.path["/v1/admin/".len()..].replace("rows/{id}", &first_row);
        (route.method, path.replace("{id}", "bound"))
    })
}

#[tokio::test]
async fn an_auditor_reads_all_and_an_ordinary_agent_nothing() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let (reader, bound) = (Api::new(&server, "reader"), Api::new(&server, "bound"));
    for (route, (method, path)) in ROUTES.iter().zip(every_route(&dir).await) {
        let question = if route.is_read() { json!({"tool": "pay.status"}) } else { json!({}) };
        reader.expect(if route.is_read() { 200 } else { 403 }, method, &path, question).await;
        let refused = bound.expect(403, method, &path, json!({})).await;
        assert_eq!(Vec::from_iter(refused.as_object().unwrap().keys()), ["detail"]);
    }

    let rows = dir.rows_of("admin_request").await;
    // Deciding a waiting call is an action of its own, with rows of its own.
    let (decisions, routes): (Vec<_>, Vec<_>) =
        ROUTES.iter().partition(|route| route.path.contains("/approvals/"));
    assert_eq!(
        [rows.len(), dir.rows_of("approval_decision").await.len()],
        [2 * routes.len(), 2 * decisions.len()]
    );
    for (route, pair) in routes.into_iter().zip(rows.chunks(2)) {
        let read = if route.is_read() { "ok" } else { "denied" };
        assert_eq!([&pair[0]["agent_id"], &pair[0]["result"]], ["reader", read]);
        assert_eq!([&pair[1]["agent_id"], &pair[1]["result"]], ["bound", "denied"]);
        assert_eq!(pair[1]["details"]["method"], format!("{} {}", route.method, route.path));
        assert!(pair.iter().all(|row| row["details"]["change"].is_null()));
    }
}

#[tokio::test]
async fn the_key_goes_in_any_of_three_headers_and_must_be_right() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let stranger = Client::new(&server.address, "/v1/admin/agents");
    let cases = [
        ("x-admin-secret", "key-root", 200),
        ("api-key", "key-root", 200),
        ("authorization", "Bearer key-root", 200),
        ("x-admin-secret", "key-wrong", 403),
        ("api-key", "key-wrong", 401),
        ("cookie", "key-root", 401),
    ];
    for (header, value, status) in cases {
        assert_eq!(stranger.with(header, value).send("GET", "").await.status, status, "{header}: {value}");
    }
}

#[tokio::test]
async fn a_policy_can_open_one_area_and_close_another() {
    let (_upstream, dir) = staffed().await;
    dir.policy(
        r#"@id("binder") permit (principal == Agent::"bound", action == Action::"administer", resource)
           when { context.args.area == "bindings" };
           @id("no_keys") forbid (principal, action == Action::"administer", resource)
           when { context.args.area == "keys" };"#,
    );
    let server = dir.serve().await;
    let (root, bound) = (Api::new(&server, "root"), Api::new(&server, "bound"));
    bound.bind("unbound", "pay").await;
    bound.expect(403, "PUT", "users/ann", json!({})).await;
    root.put("users/ann", json!({})).await;
    root.expect(403, "POST", "keys", json!({"id": "ann"})).await;

    let rows = dir.rows_of("admin_request").await;
    let policies = [0, 2, 3].map(|row| &rows[row]["details"]["policies"][0]);
    assert_eq!(policies, ["binder", "administrators", "no_keys"]);
}

#[tokio::test]
async fn an_administrator_who_loses_the_group_is_refused_at_once() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    root.put("users/ann", json!({"groups": ["admins"]})).await;
    let ann = Api(root.0.with("x-admin-secret", &root.new_key("ann").await.0));
    ann.put("roles/clerk", json!({})).await;
    root.put("users/ann", json!({})).await;
    ann.delete(403, "roles/clerk").await;
}

#[tokio::test]
async fn a_row_says_what_changed_and_holds_no_credential() {
    let (_upstream, mut dir) = staffed().await;
    dir.set("GATEWRIGHT_LOG", "gatewright=trace");
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let agent = root.create("agents", json!({"agent_name": "bot", "capabilities": ["old"]})).await;
    root.expect(200, "PATCH", "agents/acme::bot/capabilities", json!({"capabilities": ["new"]})).await;
    let (key, _) = root.new_key("acme::bot").await;
    root.delete(404, "agents/nobody").await;
    root.delete(400, &format!("keys/{key}")).await;

    let rows = dir.rows_of("admin_request").await;
    let change = |row: usize| serde_json::from_str::<Value>(&text(&rows[row]["details"]["change"])).unwrap();
    assert_eq!([&change(0)[0]["kind"], &change(0)[0]["id"]], ["agents", "acme::bot"]);
    assert_eq!(change(0)[0]["before"], Value::Null);
    assert_eq!(change(1)[0]["before"]["grants"]["capabilities"], json!(["old"]));
    assert_eq!(change(1)[0]["after"]["grants"]["capabilities"], json!(["new"]));
    assert_eq!(change(2)[0]["after"]["id"], "acme::bot");
    assert_ne!(rows[0]["config"], rows[1]["config"]);
    assert_eq!([&rows[3]["result"], &rows[3]["details"]["item"]], ["error", "nobody"]);
    assert_eq!(rows[3]["details"]["http_status"], 404);

    let private_key = text(&agent["private_key_pem"]);
    let listed = json!([root.list("keys").await, root.list("agents").await]).to_string();
    for place in [dir.ok(&["audit", "export"]).await, server.output(), listed] {
        for secret in [&key, private_key.lines().nth(1).unwrap(), "key-root"] {
            assert!(!place.contains(secret), "{secret} in {place}");
        }
    }
    dir.ok(&["audit", "verify"]).await;
}

#[tokio::test]
async fn the_openapi_document_lists_every_route_and_each_is_served() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let document = root.expect(200, "GET", "openapi.json", Value::Null).await;
    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.values().map(|methods| methods.as_object().unwrap().len()).sum::<usize>(), ROUTES.len());
    assert!(!document.to_string().contains("$ref"), "it has no schemas to refer to: {document}");
    for (route, (method, path)) in ROUTES.iter().zip(every_route(&dir).await) {
        let operation = &paths[route.path][method.to_lowercase()];
        assert!(operation["responses"][route.status.to_string()].is_object(), "{method} {path}");
        let (status, reply) = root.send(method, &path, json!("not an object")).await;
        assert_eq!(status == 200, method == "GET", "{method} {path}: {reply}");
        let promised = &operation["responses"]["200"]["content"]["application/json"]["schema"]["type"];
        assert_eq!(promised == "array", reply.is_array(), "{method} {path}");
        assert!(route.is_read() || reply["detail"].is_string(), "{method} {path}: {status}");
        // A decision is judged by its request before its note is read, and none is waiting.
        let refusal = if path.starts_with("approvals/") { 404 } else { 400 };
        assert!(operation["requestBody"].is_null() || status == refusal, "{method} {path}: {reply}");
    }
    let body = &paths["/v1/admin/mcp-resources"]["post"]["requestBody"]["content"]["application/json"];
    assert_eq!(body["schema"]["required"], json!(["name", "endpoint_url"]));
}

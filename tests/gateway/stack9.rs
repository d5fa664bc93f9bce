//! Endpoints in Stack9's format: schemas, privileges, app roles, connectors and modules.

use axum::response::IntoResponse;
use http::StatusCode;

use crate::support::*;

const GRANTS: &str = "
[roles.analyst]
read = ['account', 'invoice']
[roles.clerk]
read = ['account']
[automations.follow_up]
app = 'crm'
role = 3
";

pub fn connector(dir: &Dir, key: &str, kind: &str, configuration: Value) {
    dir.json(
        &format!("mcps/connectors/{key}.json"),
        json!({"key": key, "type": kind, "configuration": configuration}),
    );
}

/// An endpoint `health` with one tool for each way of getting a schema.
pub async fn account_health() -> (Mock, Dir) {
    let backend = Mock::backend().await;
    let dir = Dir::new();
    connector(&dir, "stack9_api", "stack9_api", json!({"baseUrl": format!("{}/api/", backend.url)}));
    dir.json("mcps/health.json", json!({"key": "health", "name": "Health", "description": "Accounts", "tools": [
        {"key": "find_accounts", "name": "accounts", "description": "Finds accounts", "sourceType": "query"},
        {"key": "revenue", "sourceType": "query", "inputSchema": {
            "account_id": {"type": "number", "description": "Which"}, "since": {"type": "string"}}},
        {"key": "follow_up", "sourceType": "automation", "inputSchema": {
            "account_id": {"type": "number"}, "days": {"type": "number", "optional": true}}},
    ]}));
    dir.json("mcps/queries/find_accounts.json", json!({"key": "find_accounts", "connector": "stack9_api",
        "queryTemplate": {"method": "post", "path": "/account/search", "bodyParams": r#"{"$where": {"_is_deleted": false}}"#,
            "queryParams": {"page": "{{page}}", "limit": "{{limit}}"}},
        "userParams": {"limit": "10"},
        "filters": [{"key": "tier", "name": "Tier", "field": "tier_code", "typeFilter": "StringCompareValue", "sequence": 1}],
        "querySearchFields": ["name", "abn"]}));
    let body = "{\n \"$where\": {\n \"account_id\": {{account_id}},\n \"issued_at\": { \"$gte\": \"{{since}}\" }\n }\n}";
    dir.json(
        "mcps/queries/revenue.json",
        json!({"key": "revenue", "connector": "stack9_api", "userParams": {},
        "queryTemplate": {"method": "post", "path": "/invoice/search", "bodyParams": body}}),
    );
    dir.json(
        "mcps/automations/follow_up.json",
        json!({"key": "follow_up", "app": "crm", "triggerType": "webhook",
        "triggerParams": {"method": "post", "path": "/hooks/follow-up"}, "actions": []}),
    );
    dir.json(
        "mcps/models/FINDAccountsPaginatedInput.json",
        json!({"type": "object", "required": ["page"], "properties": {
        "name": {"type": "string"}, "tier": {}, "page": {"type": "integer"}, "limit": {"type": "integer"}}}),
    );
    let agents = [
        ("full", "role = 'analyst'\napps = { crm = 3 }"),
        ("partial", "role = 'clerk'\napps = { crm = 2, hr = 4 }"),
    ];
    dir.agents(&agents, GRANTS);
    (backend, dir)
}

pub fn revenue() -> Value {
    json!({"account_id": 7, "since": "2026-01-01"})
}

#[tokio::test]
async fn each_schema_strategy_gives_its_schema() {
    let (_backend, dir) = account_health().await;
    dir.json("mcps/models/FindAccountsInput.json", json!({"properties": {"abn": {"type": "string"}}}));
    let server = dir.serve().await;
    let tools = server.session("health", "partial").await.tools().await;

    assert_eq!(
        tools.iter().map(|tool| &tool["name"]).collect::<Vec<_>>(),
        ["accounts", "revenue", "follow_up"]
    );
    let keys = |tool: &Value| {
        tool["inputSchema"]["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(keys(&tools[0]), ["name", "tier", "page", "limit"]);
    assert_eq!(tools[0]["inputSchema"].get("required"), None);
    assert_eq!(
        tools[1]["inputSchema"]["properties"]["account_id"],
        json!({"type": "number", "description": "Which"})
    );
    assert_eq!(tools[1]["inputSchema"]["required"], json!(["account_id", "since"]));
    assert_eq!(tools[2]["inputSchema"]["required"], json!(["account_id"]));

    std::fs::remove_file(dir.path("mcps/models/FINDAccountsPaginatedInput.json")).unwrap();
    dir.ok(&["reload"]).await;
    assert_eq!(keys(&server.session("health", "partial").await.tools().await[0]), ["abn"]);
}

#[tokio::test]
async fn a_query_with_neither_model_nor_schema_takes_no_arguments() {
    let (_backend, dir) = account_health().await;
    std::fs::remove_dir_all(dir.path("mcps/models")).unwrap();
    let check = dir.run(&["check"]).await;
    assert_eq!(check.code, 0);
    assert_has(&check.stderr, "`find_accounts` has no `inputSchema` either, so it takes no arguments");
    assert_has(&check.stderr, "mcps/models/FindAccountsInput.json");

    let server = dir.serve().await;
    let full = server.session("health", "full").await;
    assert_eq!(full.call("accounts", json!({})).await.verdict(), "ok");
    assert_eq!(full.call("accounts", json!({"name": "a"})).await.verdict(), "invalid_arguments");
}

#[tokio::test]
async fn each_tool_is_judged_by_its_own_entity_or_app() {
    let (backend, dir) = account_health().await;
    let server = dir.serve().await;
    let (full, partial) = (server.session("health", "full").await, server.session("health", "partial").await);

    assert_eq!(partial.call("accounts", json!({})).await.text(), r#"{"results":[],"total":0}"#);
    let refused = partial.call("revenue", revenue()).await;
    assert_eq!((refused.status, &refused.json["result"]["isError"]), (200, &json!(true)));
    assert!(refused.text().starts_with("403"));
    let seq = &dir.last_call().await["seq"];
    assert_eq!(
        refused.json["result"]["_meta"],
        json!({"status": 403, "reason": "missing_privilege", "audit_seq": seq})
    );
    assert_eq!(partial.call("follow_up", json!({"account_id": 7})).await.verdict(), "missing_app_role");
    assert_eq!(backend.seen().len(), 1);

    assert_eq!(full.call("revenue", revenue()).await.verdict(), "ok");
    assert_eq!(full.call("follow_up", r#"{"account_id": 7, "days": 2.50}"#).await.verdict(), "ok");
    let seen = backend.last();
    assert_eq!(
        (&*seen.method, &*seen.target, &*seen.raw),
        ("POST", "/api/hooks/follow-up", r#"{"account_id":7,"days":2.50}"#)
    );
}

#[tokio::test]
async fn an_automation_without_a_permission_record_is_refused() {
    let (backend, dir) = account_health().await;
    dir.agents(&[("full", "apps = { crm = 4 }")], "");
    let server = dir.serve().await;
    let refused = server.session("health", "full").await.call("follow_up", json!({"account_id": 7})).await;
    assert!(refused.text().starts_with("403"));
    assert!(backend.seen().is_empty());
}

#[tokio::test]
async fn a_group_passes_its_grants_down_to_users_too() {
    let (_backend, dir) = account_health().await;
    let users =
        format!("[users.dana]\n{}\ngroups = ['inner']\n[users.eli]\n{}\n", key_line("dana"), key_line("eli"));
    let groups = "[groups.inner]\ngroups = ['outer']\napps = { crm = 1 }\n[groups.outer]\nrole = 'analyst'\napps = { crm = 3 }\n";
    dir.agents(&[], &(users + groups + GRANTS));
    let server = dir.serve().await;
    let (dana, eli) = (server.session("health", "dana").await, server.session("health", "eli").await);
    assert_eq!(dana.call("revenue", revenue()).await.verdict(), "ok");
    assert_eq!(dana.call("follow_up", json!({"account_id": 7})).await.verdict(), "ok");
    assert_eq!(dir.last_call().await["principal_type"], "user");
    assert_eq!(eli.call("revenue", revenue()).await.verdict(), "missing_privilege");
}

#[tokio::test]
async fn only_declared_arguments_of_the_declared_type_are_accepted() {
    let (backend, dir) = account_health().await;
    let server = dir.serve().await;
    let full = server.session("health", "full").await;
    let cases = [
        (json!({}), "account_id"),
        (json!({"account_id": "7"}), "account_id"),
        (json!({"account_id": 7, "admin": true}), "admin"),
        (json!({"account_id": 7, "Days": 1}), "Days"),
        (json!([7]), "'arguments' must be an object"),
    ];
    for (arguments, named) in cases {
        let refused = full.call("follow_up", &arguments).await;
        assert!(refused.text().starts_with("400"), "{arguments}");
        assert_has(refused.text(), named);
    }
    assert!(backend.seen().is_empty());
}

#[tokio::test]
async fn callable_listing_hides_what_the_caller_cannot_use() {
    let (_backend, dir) = account_health().await;
    dir.replace("mcps/health.json", r#""tools""#, r#""listing": "callable", "tools""#);
    let server = dir.serve().await;
    assert_eq!(
        server.session("health", "full").await.tool_names().await,
        ["accounts", "revenue", "follow_up"]
    );
    assert_eq!(server.session("health", "partial").await.tool_names().await, ["accounts"]);
}

#[tokio::test]
async fn a_second_endpoint_escapes_no_rule() {
    let (_backend, dir) = account_health().await;
    let entry = |kind| json!({"key": "follow_up", "name": "ping_owner", "sourceType": "automation", "inputSchema": {"days": {"type": kind}}});
    dir.json("mcps/other.json", json!({"key": "other", "tools": [entry("number")]}));
    dir.policy(
        r#"forbid (principal, action == Action::"automation.follow_up", resource)
           when { context.args has days && context.args.days.greaterThan(decimal("5.0")) };"#,
    );
    let server = dir.serve().await;
    let other = server.session("other", "full").await;
    assert_eq!(other.call("ping_owner", json!({"days": 5})).await.verdict(), "ok");
    assert_eq!(other.call("ping_owner", json!({"days": 6})).await.verdict(), "forbidden");

    dir.json("mcps/other.json", json!({"key": "other", "tools": [entry("string")]}));
    assert_has(&dir.run(&["check"]).await.stderr, "types `days` differently");
}

#[tokio::test]
async fn a_module_ships_an_endpoint_and_cannot_replace_one() {
    let (_backend, dir) = account_health().await;
    std::fs::rename(dir.path("mcps"), dir.path("shipped")).unwrap();
    std::fs::create_dir_all(dir.path("mcps/modules")).unwrap();
    std::fs::rename(dir.path("shipped"), dir.path("mcps/modules/crm")).unwrap();
    let server = dir.serve().await;
    assert_eq!(server.session("health", "full").await.call("revenue", revenue()).await.verdict(), "ok");

    dir.json("mcps/health.json", json!({"key": "health", "tools": []}));
    let check = dir.run(&["check"]).await;
    assert_eq!(check.code, 2);
    assert_has(&check.stderr, "`health` is also defined in mcps/health.json");
}

#[tokio::test]
async fn a_backend_error_is_passed_on_only_if_the_caller_can_act_on_it() {
    let (backend, dir) = account_health().await;
    let server = dir.serve().await;
    let full = server.session("health", "full").await;
    for (status, start, shown) in
        [(422, "422", true), (401, "502", false), (500, "502", false), (307, "502", false)]
    {
        let status = StatusCode::from_u16(status).unwrap();
        backend.on(move |_| async move {
            Some((status, [("location", "/elsewhere")], "the details").into_response())
        });
        let reply = full.call("revenue", revenue()).await;
        assert!(reply.text().starts_with(start) && reply.json["result"]["isError"] == true, "{}", reply.raw);
        assert_eq!(reply.text().contains("the details"), shown);
        assert_eq!(dir.last_call().await["details"]["http_status"], status.as_u16());
    }
    assert_eq!(backend.seen().len(), 4);
}

#[tokio::test]
async fn https_needs_a_certificate_that_is_trusted() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let backend = Mock::start(Vec::new(), Some(std::sync::Arc::new(tls).into())).await;
    let (_, mut dir) = account_health().await;
    connector(&dir, "stack9_api", "stack9_api", json!({"baseUrl": backend.url}));

    let server = dir.serve().await;
    assert_eq!(
        server.session("health", "full").await.call("revenue", revenue()).await.verdict(),
        "unreachable"
    );
    assert!(backend.seen().is_empty());
    server.stop().await;

    dir.write("ca.pem", identity.cert.pem());
    dir.set("SSL_CERT_FILE", "ca.pem");
    let server = dir.serve().await;
    let full = server.session("health", "full").await;
    assert_eq!(full.call("revenue", revenue()).await.verdict(), "ok");
    assert_eq!(full.call("follow_up", json!({"account_id": 1})).await.verdict(), "ok");
}

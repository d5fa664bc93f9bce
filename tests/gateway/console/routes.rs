//! The admin routes that the pages are made of.

use super::*;

fn column(items: &Value, name: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

#[tokio::test]
async fn rights_are_what_the_policies_say_area_by_area() {
    let (_upstream, dir) = staffed().await;
    dir.policy(
        r#"permit (principal == User::"reader", action == Action::"administer", resource) when { context.args.area == "bindings" };
           forbid (principal == User::"reader", action, resource) when { context.args has area && context.args.area == "keys" };"#,
    );
    let server = dir.serve().await;
    let rights = async |key| Browser::signed_in(&server, key).await.user().await["rights"].clone();
    let (root, reader) = (rights("key-root").await, rights("key-reader").await);
    let reads = |rights: &Value, area: &str| rights["inspect"].as_array().unwrap().contains(&json!(area));
    assert_eq!(
        [reads(&root, "keys"), reads(&reader, "keys"), reads(&reader, "policies")],
        [true, false, true]
    );
    assert_eq!(
        [&reader["administer"], &reader["approve"], &root["approve"]],
        [&json!(["bindings"]), &json!(false), &json!(true)]
    );
}

#[tokio::test]
async fn principals_are_searched_and_paged_with_what_they_hold_in_effect() {
    let (_upstream, dir) = staffed().await;
    let agents = (0..120).map(|number| format!("[agents.bot-{number:03}]\ngroups = ['fleet']\n"));
    let fleet = "[groups.fleet]\nbindings = ['pay']\ncapabilities = ['x']\n";
    dir.write("policies/roster.toml", dir.read("policies/roster.toml") + fleet + &String::from_iter(agents));
    let server = dir.serve().await;
    let reader = Browser::signed_in(&server, "key-reader").await;
    let cases = [
        ("search=BOT-11&offset=8", 10, json!(["bot-118", "bot-119"])),
        ("search=fleet&limit=1", 120, json!(["bot-000"])),
        ("principal_type=user", 2, json!(["reader", "root"])),
        ("server=pay&offset=120", 122, json!(["bound", "root"])),
        ("offset=999", 124, json!([])),
    ];
    for (query, total, ids) in cases {
        let page = reader.get(&format!("principals?{query}")).await;
        assert_eq!((&page["total"], column(&page["items"], "id")), (&json!(total), ids), "{query}");
    }
    let one = reader.get("principals/bot-007").await;
    assert_eq!([&one["grants"]["bindings"], &one["effective"]["bindings"]], [&json!([]), &json!(["pay"])]);
    assert_eq!(column(&reader.get("keys?principal=bound").await, "id"), json!(["bound"]));
    reader.admin(404, "GET", "principals/nobody", "").await;
    reader.admin(400, "GET", "principals?limit=many", "").await;
}

#[tokio::test]
async fn creating_and_renaming_never_overwrite() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Browser::signed_in(&server, "key-root").await;
    let endpoint = |key: &str| json!({"key": key, "tools": [{"key": "pay", "sourceType": "server"}]});
    for (key, status) in [("one", 201), ("two", 201), ("one", 409), ("shop", 409), ("a/b", 400)] {
        root.admin(status, "POST", "endpoints", endpoint(key)).await;
    }
    for (id, status) in [("ann", 201), ("ann", 409), ("root", 409), ("bound", 409)] {
        root.admin(status, "POST", "users", json!({"id": id})).await;
    }
    let renames = [
        ("one", "two", 409),
        ("one", "shop", 409),
        ("shop", "x", 409),
        ("none", "x", 404),
        ("one", "", 400),
        ("one", "three", 200),
    ];
    for (from, to, status) in renames {
        root.admin(status, "POST", &format!("endpoints/{from}/rename"), json!({"key": to})).await;
    }
    let served = root.get("catalog").await["endpoints"].clone();
    assert_eq!(column(&served, "key"), json!(["shop", "three", "two", "/v1/mcp"]));
    assert_eq!(column(&served, "source"), json!(["file", "api", "api", "gateway"]));
    assert_eq!(server.endpoint("one", "bound").initialize().await.status, 404);
    assert_eq!(server.session("three", "bound").await.use_tool("pay.status").await.verdict(), "ok");
}

#[tokio::test]
async fn a_question_keeps_its_numbers_and_spends_nothing() {
    let (upstream, dir) = staffed().await;
    dir.policy(
        r#"@id("odd") forbid (principal, action == Action::"pay.refund", resource) when { context.args.amount == 9007199254740993 };
           @id("once") @budget("1h") @per("principal") forbid (principal, action == Action::"pay.refund", resource) when { context.spent.once > 1 };"#,
    );
    let server = dir.serve().await;
    let root = Browser::signed_in(&server, "key-root").await;
    for (who, id) in [(r#""principal": "bound","#, "bound"), ("", "root")] {
        let deciding = async |amount: &str| {
            let question = format!(r#"{{{who} "tool": "pay.refund", "arguments": {{"amount": {amount}}}}}"#);
            column(&root.admin(200, "POST", "policies/explain", question).await["deciding"], "id")
        };
        assert_eq!(deciding("9007199254740993").await, json!(["odd"]));
        assert_eq!(
            [deciding("9007199254740992").await, deciding("1").await],
            [json!(["binding"]), json!(["binding"])]
        );
        assert_eq!(server.client(id).call("pay.refund", json!({"amount": 1})).await.verdict(), "ok");
        assert_eq!(deciding("1").await, json!(["once"]));
    }
    assert_eq!(upstream.calls().len(), 2);
    let fault =
        root.admin(400, "POST", "policies/explain", json!({"principal": "bund", "tool": "pay.status"})).await;
    assert_has(&fault.to_string(), "did you mean `bound`");
    root.admin(400, "POST", "policies/explain", json!({"tool": "pay.status", "auth": "token"})).await;
}

#[tokio::test]
async fn each_window_of_the_matrix_is_that_part_of_the_whole() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let reader = Browser::signed_in(&server, "key-reader").await;
    let whole = reader.get("policies/access").await;
    let size = |value: &Value| usize::try_from(value["total"].as_u64().unwrap()).unwrap();
    for (row, tool) in
        (0..size(&whole)).flat_map(|row| (0..size(&whole["tools"])).step_by(3).map(move |tool| (row, tool)))
    {
        let window = reader
            .get(&format!("policies/access?offset={row}&limit=1&tool_offset={tool}&tool_limit=1"))
            .await;
        assert_eq!(window["items"][0]["cells"], json!([whole["items"][row]["cells"][tool]]));
    }
    let found = reader.get("policies/access?search=bound&tool_search=STATUS").await;
    let access = Value::from_iter(
        found["items"].as_array().unwrap().iter().map(|row| column(&row["cells"], "access")),
    );
    assert_eq!(access, json!([["always"], ["never"]]));
    assert_eq!(reader.get("policies/access?tool_search=none").await["items"], json!([]));
}

#[tokio::test]
async fn the_policies_sources_are_their_whole_files() {
    let (_upstream, dir) = staffed().await;
    dir.policy("// é first\nforbid (principal == Agent::\"unbound\", action, resource); // beside\n@id(\"b\") forbid (principal == Agent::\"unbound\", action, resource);\n// last\n");
    let server = dir.serve().await;
    let page = Browser::signed_in(&server, "key-reader").await.get("policies?limit=500").await;
    let squeezed = |text: &str| text.replace(char::is_whitespace, "");
    let sources =
        page["items"].as_array().unwrap().iter().map(|policy| squeezed(policy["source"].as_str().unwrap()));
    assert_eq!(
        String::from_iter(sources),
        squeezed(&(dir.read("policies/standard.cedar") + &dir.read("policies/custom.cedar")))
    );
}

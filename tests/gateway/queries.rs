//! How arguments are bound into a query, and which privileges a query needs.

use crate::stack9::{account_health, connector};
use crate::support::*;

/// An endpoint `one` whose only tool `q` is this query, and an agent `bot` with the role `r`.
async fn one_query(kind: &str, mut query: Value, schema: Value, role: &str) -> (Mock, Dir) {
    let backend = Mock::backend().await;
    let dir = Dir::new();
    connector(&dir, "api", kind, json!({"baseUrl": backend.url}));
    (query["key"], query["connector"]) = (json!("q"), json!("api"));
    dir.json("mcps/queries/q.json", query);
    dir.json("mcps/one.json", json!({"key": "one", "tools": [{"key": "q", "sourceType": "query"}]}));
    dir.json("mcps/models/QInput.json", json!({"properties": schema}));
    dir.agents(&[("bot", "role = 'r'")], &format!("[roles.r]\n{role}"));
    (backend, dir)
}

fn search(body: Value) -> Value {
    json!({"queryTemplate": {"method": "post", "path": "/invoice/search", "bodyParams": body}})
}

#[tokio::test]
async fn arguments_become_filters_search_text_and_paging() {
    let (backend, dir) = account_health().await;
    let server = dir.serve().await;
    let full = server.session("health", "full").await;

    full.call("accounts", json!({"tier": "", "name": ""})).await;
    assert_eq!(backend.last().target, "/api/account/search?limit=10&page=0");
    assert_eq!(backend.last().json, json!({"$where": {"_is_deleted": false}}));

    full.call("accounts", json!({"tier": "gold", "name": "50%_off", "page": 2, "limit": 5})).await;
    assert_eq!(backend.last().target, "/api/account/search?limit=5&page=2");
    let like = json!({"$like": r"%50\%\_off%"});
    let conditions = json!([{"_is_deleted": false}, {"tier_code": {"$eq": "gold"}}, {"$or": [{"name": like}, {"abn": like}]}]);
    assert_eq!(backend.last().json, json!({"$where": {"$and": conditions}}));

    full.call("accounts", json!({"tier": [1, 2]})).await;
    assert_eq!(
        backend.last().json["$where"]["$and"][1],
        json!({"$or": [{"tier_code": {"$eq": 1}}, {"tier_code": {"$eq": 2}}]})
    );

    for refused in
        [json!({"tier": {"$ne": 0}}), json!({"tier": [{"$ne": 0}]}), json!({"tier": []}), json!({"page": -1})]
    {
        assert_eq!(full.call("accounts", &refused).await.verdict(), "invalid_arguments", "{refused}");
    }
    assert_eq!(backend.seen().len(), 3);
}

#[tokio::test]
async fn text_in_a_variable_stays_text() {
    let (backend, dir) = account_health().await;
    let server = dir.serve().await;
    let full = server.session("health", "full").await;
    for since in [r#"x"}, "$or": [{"a": "b"#, "{{account_id}}", "\\\"\n\u{0}", "}}}", "é😀"] {
        let arguments =
            format!(r#"{{"account_id": 123456789012345678901234567890, "since": {}}}"#, json!(since));
        assert_eq!(full.call("revenue", arguments).await.verdict(), "ok");
        let expected =
            r#"{"$where":{"account_id":123456789012345678901234567890,"issued_at":{"$gte":SINCE}}}"#;
        assert_eq!(backend.last().raw, expected.replace("SINCE", &json!(since).to_string()));
    }
}

#[tokio::test]
async fn an_untyped_variable_takes_a_list_only_where_a_list_belongs() {
    let body = json!(r#"{"$where": {"id": {{id}}, "state": {"$in": {{states}} }, "owner": {{owner}} }}"#);
    let mut query = search(body);
    query["userParams"] = json!({"owner": "106"});
    let (backend, dir) =
        one_query("stack9_api", query, json!({"id": {}, "states": {}, "unused": {}}), "read = ['invoice']")
            .await;
    let server = dir.serve().await;
    let bot = server.session("one", "bot").await;

    assert_eq!(bot.call("q", json!({"id": 1, "states": ["a", 2]})).await.verdict(), "ok");
    assert_eq!(backend.last().json, json!({"$where": {"id": 1, "state": {"$in": ["a", 2]}, "owner": 106}}));
    let refused = [
        json!({"id": {"$ne": 0}, "states": []}),
        json!({"id": [1, 2], "states": []}),
        json!({"id": 1, "states": [{"$gt": 0}]}),
        json!({"states": []}),
        json!({"id": null, "states": []}),
        json!({"id": 1, "states": [], "unused": 1}),
    ];
    for arguments in refused {
        assert_eq!(bot.call("q", &arguments).await.verdict(), "invalid_arguments", "{arguments}");
    }
    assert_eq!(backend.seen().len(), 1);
}

#[tokio::test]
async fn a_path_argument_cannot_leave_its_segment() {
    let template = json!({"method": "GET", "path": "/v2/orders/{id}/lines?view=full", "pathParams": {"id": "{{id}}"},
        "queryParams": {"q": "{{q}}"}});
    let query = json!({"queryTemplate": template, "entity": "order"});
    let (backend, dir) = one_query("rest_api", query, json!({"id": {}, "q": {}}), "read = ['order']").await;
    let server = dir.serve().await;
    let bot = server.session("one", "bot").await;

    bot.call("q", json!({"id": 5})).await;
    assert_eq!((&*backend.last().method, &*backend.last().target), ("GET", "/v2/orders/5/lines?view=full"));
    bot.call("q", json!({"id": "a?b#c %2e;", "q": "x&view=all"})).await;
    assert_eq!(backend.last().target, "/v2/orders/a%3Fb%23c%20%252e%3B/lines?view=full&q=x%26view%3Dall");
    for id in ["../../users", "..", ".", "", "a/b", "..\\x", "a\r\nb"] {
        assert_eq!(bot.call("q", json!({"id": id})).await.verdict(), "invalid_arguments", "{id}");
    }
    assert_eq!(backend.seen().len(), 2);
}

#[tokio::test]
async fn a_question_mark_in_a_path_parameter_does_not_start_the_query_string() {
    let query =
        json!({"queryTemplate": {"method": "get", "path": "/a/{p}/{{id}}", "pathParams": {"p": "x?"}}});
    let (backend, dir) = one_query("stack9_api", query, json!({"id": {}}), "read = ['a']").await;
    let server = dir.serve().await;
    server.session("one", "bot").await.call("q", json!({"id": "k"})).await;
    assert_eq!(backend.last().target, "/a/x%3F/k");
}

#[tokio::test]
async fn whatever_a_query_pulls_in_needs_its_own_privilege() {
    let mut filtered = search(json!({}));
    filtered["filters"] = json!([{"key": "boss", "field": "owner.name"}]);
    let mut searched = search(json!({}));
    searched["querySearchFields"] = json!(["owner.name"]);
    let queries = [
        search(json!({"$withRelated": ["owner(notDeleted)"]})),
        search(json!({"$select": ["id", "owner.salary"]})),
        search(json!({"$where": {"$or": [{"owner.salary": {"$gt": 1}}]}})),
        search(json!({"$where": {"$exists": {"owner": {"$where": {"id": 1}}}}})),
        search(json!({"$sort": {"owner.salary": "asc"}})),
        filtered,
        searched,
    ];
    let (_backend, dir) = one_query("stack9_api", search(json!({})), json!({}), "").await;
    let roles = "[roles.narrow]\nread = ['invoice', 'owner']\n[roles.wide]\nread = ['invoice', 'user']";
    dir.agents(&[("narrow", "role = 'narrow'"), ("wide", "role = 'wide'")], roles);
    let server = dir.serve().await;
    let (narrow, wide) = (server.session("one", "narrow").await, server.session("one", "wide").await);
    for mut query in queries {
        (query["key"], query["connector"], query["relations"]) =
            (json!("q"), json!("api"), json!({"owner": "user"}));
        dir.json("mcps/queries/q.json", query.clone());
        dir.ok(&["reload"]).await;
        assert_eq!(narrow.call("q", json!({})).await.verdict(), "missing_privilege", "{query}");
        assert_eq!(wide.call("q", json!({})).await.verdict(), "ok", "{query}");
    }
}

#[tokio::test]
async fn a_query_that_writes_needs_that_privilege_and_no_other() {
    let operations = ["read", "create", "write", "delete"];
    let (_backend, dir) = one_query("stack9_api", search(json!({})), json!({"id": {}}), "").await;
    let grants = operations.map(|name| format!("role = '{name}'"));
    let roles = operations.map(|name| format!("[roles.{name}]\n{name} = ['task']\n")).concat();
    dir.agents(
        &operations.iter().zip(&grants).map(|(id, grant)| (*id, &**grant)).collect::<Vec<_>>(),
        &roles,
    );
    let server = dir.serve().await;
    let cases = [
        ("get", "/task/{{id}}", "read"),
        ("post", "/task?id={{id}}", "create"),
        ("put", "/task/{{id}}", "write"),
        ("patch", "/task/{{id}}", "write"),
        ("delete", "/task/{{id}}", "delete"),
        // An id of `search` would make this one a read.
        ("post", "/task/{{id}}", "write and read"),
    ];
    for (method, path, needed) in cases {
        dir.json(
            "mcps/queries/q.json",
            json!({"key": "q", "connector": "api", "queryTemplate": {"method": method, "path": path}}),
        );
        dir.ok(&["reload"]).await;
        for held in operations {
            let reply = server.session("one", held).await.call("q", json!({"id": 1})).await;
            assert_eq!(
                reply.verdict(),
                if held == needed { "ok" } else { "missing_privilege" },
                "{method} {path} with {held}"
            );
        }
    }
}

#[tokio::test]
async fn a_variable_that_could_change_the_shape_is_refused_at_load() {
    let bodies = [
        "{{all}}",
        r#"{"$where": {{criteria}} }"#,
        r#"{"$where": {"{{field}}": 1}}"#,
        r#"{"$where": {"$or": [{{either}}]}}"#,
        r#"{"$where": {"$exists": {"owner": {{subquery}} }}}"#,
        r#"{"$select": ["{{column}}"]}"#,
        r#"{"$withRelated": {{relations}} }"#,
        r#"{"$withRelated": ["*"]}"#,
        r#"{"$where": {"id": {{id + 1}} }}"#,
    ];
    let mut queries = bodies.map(|body| search(json!(body))).to_vec();
    queries.push(json!({"queryTemplate": {"method": "get", "path": "/{{entity}}/1"}}));
    for query in queries {
        let (_backend, dir) = one_query("stack9_api", query.clone(), json!({}), "").await;
        let check = dir.run(&["check"]).await;
        assert_eq!(check.code, 2, "{query}");
        assert_has(&check.stderr, "mcps/queries/q.json:");
    }
}

#[tokio::test]
async fn a_filter_on_a_relation_keeps_the_relations_of_the_query() {
    for own in [json!(["lines"]), json!("lines")] {
        let mut query = search(json!({"$withRelated": own}));
        query["filters"] = json!([{"key": "team", "field": "owner.team"}]);
        let reads = "read = ['invoice', 'lines', 'owner']";
        let (backend, dir) = one_query("stack9_api", query, json!({"team": {}}), reads).await;
        let server = dir.serve().await;
        let bot = server.session("one", "bot").await;
        for (arguments, related) in [(json!({}), own), (json!({"team": 1}), json!(["lines", "owner"]))] {
            assert_eq!(bot.call("q", arguments).await.verdict(), "ok");
            assert_eq!(backend.last().json["$withRelated"], related);
        }
    }
}

//! Cedar alone decides: each built-in rule changes with its policy, and failure closes.

use futures_util::future::join_all;

use crate::stack9::{account_health, revenue};
use crate::support::*;

const STANDARD: &str = "policies/standard.cedar";

async fn edit(dir: &Dir, old: &str, new: &str) {
    dir.replace(STANDARD, old, new);
    dir.ok(&["reload"]).await;
}

fn forbid_refund(condition: &str) -> String {
    format!(
        "@id(\"rule\") forbid (principal, action == Action::\"pay.refund\", resource) when {{ {condition} }};"
    )
}

#[tokio::test]
async fn privileges_and_app_roles_are_only_policy() {
    let (_backend, dir) = account_health().await;
    let server = dir.serve().await;
    let partial = server.session("health", "partial").await;
    assert_eq!(partial.call("revenue", revenue()).await.verdict(), "missing_privilege");
    edit(&dir, "principal.read.containsAll(resource.read)", "!principal.read.isEmpty()").await;
    assert_eq!(partial.call("revenue", revenue()).await.verdict(), "ok");

    assert_eq!(partial.call("follow_up", json!({"account_id": 1})).await.verdict(), "missing_app_role");
    edit(&dir, ">= resource.permission.role", ">= resource.permission.role - 1").await;
    assert_eq!(partial.call("follow_up", json!({"account_id": 1})).await.verdict(), "ok");
}

#[tokio::test]
async fn bindings_capabilities_and_size_are_only_policy() {
    let (upstream, dir) = payments().await;
    dir.servers(json!({"pay": {"url": upstream.url, "capability": "pay.use"}}));
    let server = dir.serve().await;
    let unbound = server.client("unbound");
    let large = json!({"note": "x".repeat(100_000)});
    let steps = [
        ("missing_capability", "!principal.capabilities.contains(resource.capability)", "false"),
        ("no_binding", "resource in principal.bindings", "principal has id"),
        ("arguments_too_large", "65536", "200000"),
    ];
    for (reason, old, new) in steps {
        unbound.call("pay.status", &large).await;
        assert_eq!(dir.last_call().await["details"]["reason"], reason);
        edit(&dir, old, new).await;
    }
    assert_eq!(unbound.call("pay.status", &large).await.verdict(), "ok");
    assert_eq!(unbound.tool_names().await, ["pay.refund", "pay.status"]);
}

#[tokio::test]
async fn every_attempt_takes_a_token_and_a_reload_refills_none() {
    let (upstream, dir) = payments().await;
    dir.replace(STANDARD, "100/s", "1/h");
    dir.replace(STANDARD, r#"@burst("200")"#, r#"@burst("5")"#);
    let server = dir.serve().await;
    let (bound, session) = (server.client("bound"), server.session("shop", "bound").await);
    assert_eq!(bound.call("pay.status", json!({})).await.verdict(), "ok");
    assert_eq!(bound.call("pay.nothing", json!({})).await.verdict(), "unknown_tool");
    assert_eq!(bound.call("pay.refund", json!({})).await.verdict(), "invalid_arguments");
    assert_eq!(bound.send("POST", "{").await.status, 400);
    dir.ok(&["reload"]).await;

    let refused = bound.call("pay.nothing", json!({})).await;
    assert_eq!((refused.status, refused.verdict()), (429, "rate_limited"));
    assert!(
        (3_500..=3_601).contains(&refused.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap())
    );
    let refused = session.call("pay.status", json!({})).await;
    assert!(refused.status == 200 && refused.text().starts_with("429") && refused.text().contains("Wait "));
    assert_eq!(server.client("unbound").call("pay.status", json!({})).await.verdict(), "no_binding");
    assert_eq!(upstream.calls().len(), 1);

    edit(
        &dir,
        "when { context.over_rate.calls }",
        "when { context.over_rate.calls && principal.id != \"bound\" }",
    )
    .await;
    assert_eq!(bound.call("pay.status", json!({})).await.verdict(), "ok");
}

#[tokio::test]
async fn a_custom_rate_counts_only_its_scope_and_holds_under_concurrency() {
    let (upstream, dir) = payments().await;
    dir.agents(&[("a", "bindings = ['pay']"), ("b", "bindings = ['pay']")], "");
    dir.policy(&format!("@rate(\"7/day\") @per(\"all\") {}", forbid_refund("context.over_rate.rule")));
    let server = dir.serve().await;
    let clients = [server.client("a"), server.client("b")];
    assert_eq!(clients[0].call("pay.status", json!({})).await.verdict(), "ok");
    let replies = join_all((0..40).map(|n| clients[n % 2].call("pay.refund", json!({"amount": 1})))).await;
    assert_eq!(replies.iter().filter(|reply| reply.verdict() == "ok").count(), 7);
    assert_eq!(clients[0].call("pay.status", json!({})).await.verdict(), "ok");
    assert_eq!(upstream.calls().len(), 9);
}

#[tokio::test]
async fn without_policies_nothing_is_allowed() {
    let (upstream, dir) = payments().await;
    std::fs::remove_file(dir.path(STANDARD)).unwrap();
    let server = dir.serve().await;
    assert_eq!(server.client("bound").call("pay.status", json!({})).await.verdict(), "no_permit");
    assert!(server.client("bound").tools().await.is_empty());
    assert_eq!(server.endpoint("shop", "bound").initialize().await.status, 403);
    assert!(upstream.calls().is_empty());
}

#[tokio::test]
async fn a_forbid_that_errors_refuses_the_call() {
    let (upstream, dir) = payments().await;
    dir.policy(&forbid_refund("context.args.amount * 1000000 < 0"));
    let server = dir.serve().await;
    assert_eq!(server.client("bound").call("pay.refund", json!({"amount": 5})).await.verdict(), "ok");
    let refused = server.client("bound").call("pay.refund", json!({"amount": 987_654_321_987_654_i64})).await;
    assert_eq!((refused.verdict(), upstream.calls().len()), ("policy_error", 1));
    let row = dir.last_call().await;
    assert_eq!(row["details"]["error"], "rule: integer overflow");
    assert!(!row.to_string().contains("987654321") && !refused.raw.contains("overflow"));
}

#[tokio::test]
async fn a_rule_on_an_argument_leaves_the_tool_listed() {
    let (_upstream, dir) = payments().await;
    dir.policy(&format!(
        "@reason(\"too_much\") @message(\"Ask a person\") {}",
        forbid_refund("context.args.amount >= 100")
    ));
    let server = dir.serve().await;
    let bound = server.client("bound");
    assert_eq!(bound.tool_names().await, ["pay.refund", "pay.status"]);
    for amount in ["50", "50.0", "5e1"] {
        assert_eq!(bound.call("pay.refund", format!(r#"{{"amount":{amount}}}"#)).await.verdict(), "ok");
    }
    let refused = bound.call("pay.refund", r#"{"amount":5e2}"#).await;
    assert_eq!((refused.codes(), refused.verdict()), ((200, -32001), "too_much"));
    assert_has(refused.text(), "Ask a person");
    assert!(!refused.raw.contains("context.args"));
}

#[tokio::test]
async fn an_argument_that_a_policy_reads_must_fit_exactly() {
    let (_upstream, dir) = payments().await;
    dir.policy(&forbid_refund(
        r#"context.args.amount > 100
           || (context.args has fee && context.args.fee.greaterThan(decimal("2.5")))
           || (context.args has tags && context.args.tags.contains("vip"))
           || (context.args has card.country && context.args.card.country == "XX")"#,
    ));
    let server = dir.serve().await;
    let cases = [
        (r#""fee": 2.5000, "tags": ["a"], "card": {"country": "NZ", "other": 1.23456789}"#, "ok"),
        (r#""fee": 2.5001"#, "forbidden"),
        (r#""tags": ["a", "vip"]"#, "forbidden"),
        (r#""card": {"country": "XX"}"#, "forbidden"),
        (r#""fee": 2.50001"#, "invalid_arguments"),
        (r#""fee": 1e30"#, "invalid_arguments"),
        (r#""Fee": 99"#, "invalid_arguments"),
        (r#""card": {"COUNTRY": "XX"}"#, "invalid_arguments"),
        (r#""tagſ": ["vip"]"#, "invalid_arguments"),
    ];
    for (more, verdict) in cases {
        assert_eq!(
            server.client("bound").call("pay.refund", format!(r#"{{"amount": 1, {more}}}"#)).await.verdict(),
            verdict,
            "{more}"
        );
    }
    for amount in ["9223372036854775808", "100.000000000000000001"] {
        assert_has(
            server.client("bound").call("pay.refund", format!(r#"{{"amount": {amount}}}"#)).await.text(),
            "`amount`",
        );
    }
}

#[tokio::test]
async fn a_number_declared_whole_is_a_long() {
    let (upstream, dir) = payments().await;
    dir.policy(&forbid_refund("context.args has fee && context.args.fee > 2"));
    assert_has(&dir.run(&["check"]).await.stderr, r#".greaterThan(decimal("500.0"))"#);

    dir.servers(json!({"pay": {"url": upstream.url, "tools": {"refund": {"whole": ["fee"]}}}}));
    let server = dir.serve().await;
    for (fee, verdict) in [(2.0, "ok"), (3.0, "forbidden"), (1.5, "invalid_arguments")] {
        assert_eq!(
            server.client("bound").call("pay.refund", json!({"amount": 1, "fee": fee})).await.verdict(),
            verdict
        );
    }
}

#[tokio::test]
async fn the_context_says_where_when_and_how() {
    let (_upstream, dir) = payments().await;
    dir.policy(&forbid_refund(
        r#"context.endpoint == "shop" && context.source.isLoopback() && context.auth == "api_key"
           && context.time > datetime("2020-01-01") && context.open_sessions == 1"#,
    ));
    let server = dir.serve().await;
    let session = server.session("shop", "bound").await;
    assert_eq!(session.call("pay.refund", json!({"amount": 1})).await.verdict(), "forbidden");
    assert_eq!(server.client("bound").call("pay.refund", json!({"amount": 1})).await.verdict(), "ok");
}

#[tokio::test]
async fn a_tool_that_can_never_be_used_is_hidden_with_its_schema() {
    let (_upstream, dir) = payments().await;
    dir.policy(&forbid_refund(r#"context.args.amount > 5 || context.endpoint == "shop""#));
    let server = dir.serve().await;
    let session = server.session("shop", "bound").await;
    assert_eq!(session.tool_names().await, ["pay.status"]);
    let refused = session.call("pay.refund", json!({})).await;
    assert!(refused.verdict() == "forbidden" && !refused.raw.contains("amount"), "{}", refused.raw);
    assert_has(server.client("bound").call("pay.refund", json!({})).await.text(), "amount");
}

#[tokio::test]
async fn odd_schemas_are_typed_as_far_as_they_can_be() {
    let schemas = [
        (
            "union",
            json!({"oneOf": [{"properties": {"n": {"type": "integer"}}, "required": ["n"]}, {"required": ["other"]}]}),
        ),
        (
            "referred",
            json!({"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"n": {"$ref": "#/$defs/n"}}}, "n": {"type": "integer"}}}),
        ),
        (
            "recursive",
            json!({"type": "object", "properties": {"n": {"type": "integer"}, "child": {"$ref": "#"}}}),
        ),
        (
            "nullable",
            json!({"properties": {"n": {"anyOf": [{"type": "integer"}, {"type": "null"}]}, "any": {"type": ["string", "integer"]}}}),
        ),
        (
            "remote",
            json!({"properties": {"n": {"type": "integer"}, "far": {"$ref": "http://127.0.0.1:9/schema"}}}),
        ),
    ];
    let upstream = Mock::mcp(
        schemas.iter().map(|(name, schema)| json!({"name": name, "inputSchema": schema})).collect(),
    )
    .await;
    let dir = Dir::new();
    dir.servers(json!({"s": {"url": upstream.url, "prefix": ""}}));
    dir.agents(&[("bot", "bindings = ['s']")], "");
    dir.policy("forbid (principal, action, resource) when { context.args has n && context.args.n > 5 };");
    let check = dir.run(&["check"]).await;
    assert_eq!(check.code, 0, "{}", check.stderr);
    assert_has(
        &check.stderr,
        "policies cannot read `child` of `s.recursive`, since its schema refers to itself",
    );
    assert_has(&check.stderr, "policies cannot read `any` of `s.nullable`");

    let server = dir.serve().await;
    let bot = server.client("bot");
    for ((name, schema), listed) in schemas.iter().zip(bot.tools().await) {
        assert_eq!(listed["inputSchema"], *schema);
        assert_eq!(bot.call(name, json!({"n": 5})).await.verdict(), "ok", "{name}");
        assert_eq!(bot.call(name, json!({"n": 6})).await.verdict(), "forbidden", "{name}");
        assert_eq!(bot.call(name, json!({"n": "6"})).await.verdict(), "invalid_arguments", "{name}");
    }
    assert_eq!(bot.call("nullable", json!({"n": null})).await.verdict(), "ok");
}

#[tokio::test]
async fn an_argument_that_a_policy_reads_is_never_dropped_for_lack_of_a_type() {
    let (upstream, dir) = payments().await;
    upstream.tools.lock().push(tool("loose", json!({"amount": {"type": ["string", "integer"]}})));
    dir.policy(
        "forbid (principal, action, resource) when { context.args has amount && context.args.amount > 5 };",
    );
    let server = dir.serve().await;
    for tool in ["pay.loose", "pay.status"] {
        assert_eq!(server.client("bound").call(tool, json!({"other": 500})).await.verdict(), "ok");
        for arguments in [json!({"amount": 500}), json!({"AMOUNT": 500})] {
            assert_eq!(server.client("bound").call(tool, arguments).await.verdict(), "invalid_arguments");
        }
    }
}

#[tokio::test]
async fn cedars_own_validator_accepts_the_printed_schema_and_the_policies() {
    let (_upstream, dir) = payments().await;
    dir.policy(&forbid_refund("context.args.amount > 5"));
    let (schema, _) = cedar_policy::Schema::from_cedarschema_str(&dir.ok(&["schema"]).await).unwrap();
    let validator = cedar_policy::Validator::new(schema);
    let passes = |text: String| {
        validator.validate(&text.parse().unwrap(), cedar_policy::ValidationMode::Strict).validation_passed()
    };
    assert!(passes(dir.read(STANDARD) + &dir.read("policies/custom.cedar")));
    assert!(!passes(forbid_refund("context.args.amuont > 5")));
}

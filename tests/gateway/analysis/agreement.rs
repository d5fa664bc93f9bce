//! Over generated policies, `review` says what the running gateway does.

use cedar_policy::{Authorizer, Context, Decision, Entities, PolicySet, Request};
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const SCOPES: [&str; 4] = [
    "principal",
    r#"principal in Group::"finance""#,
    r#"principal == Agent::"cy""#,
    r#"principal is Agent in Group::"temps""#,
];
const TOOLS: [&str; 2] =
    [r#"action == Action::"pay.refund", resource"#, r#"action, resource is Tool in Server::"pay""#];
const ATOMS: [&str; 10] = [
    "context.args has amount && context.args.amount > 100",
    "context.args has amount && context.args.amount == (if principal in Group::\"temps\" then 100 else 101)",
    "context.args has note && context.args.note like \"a*\"",
    "context.args has note && principal.capabilities.contains(context.args.note)",
    "context.args has note && principal.apps.hasTag(context.args.note) && principal.apps.getTag(context.args.note) > 1",
    "principal in Group::\"finance\"",
    "resource.id like \"*status\"",
    "resource in principal.bindings",
    "context.endpoint == \"shop\"",
    "principal.apps.hasTag(\"ab\") && principal.apps.getTag(\"ab\") * 9223372036854775807 > 0",
];

fn policy() -> impl Strategy<Value = String> {
    let parts = (select(&["permit", "forbid", "forbid"][..]), select(&SCOPES[..]), select(&TOOLS[..]));
    (parts, select(&ATOMS[..]), select(&["&&", "||", "&& !"][..]), select(&ATOMS[..])).prop_map(
        |((effect, who, what), left, join, right)| {
            format!("{effect} ({who}, {what}) when {{ ({left}) {join} ({right}) }};\n")
        },
    )
}

/// Reads a cell's condition as Cedar again, and evaluates it with Cedar's own authorizer.
fn holds(condition: &str, arguments: &Value, endpoint: &str) -> bool {
    let absent =
        regex::Regex::new(r"args\.(\w+) is absent").unwrap().replace_all(condition, "!(args has $1)");
    let succeeds = absent
        .replace(" does not error", " == true || true")
        .replace("error", "(9223372036854775807 + 1 == 0)");
    let cedar = succeeds.replace("args", "context.args").replace("endpoint", "context.endpoint");
    let policy: PolicySet = format!("permit (principal, action, resource) when {{ {cedar} }};")
        .parse()
        .unwrap_or_else(|_| panic!("{condition}"));
    let [principal, action, resource] =
        ["A::\"a\"", "Action::\"a\"", "A::\"a\""].map(|uid| uid.parse().unwrap());
    let context = Context::from_json_value(json!({"args": arguments, "endpoint": endpoint}), None).unwrap();
    let request = Request::new(principal, action, resource, context, None).unwrap();
    Authorizer::new().is_authorized(&request, &policy, &Entities::empty()).decision() == Decision::Allow
}

#[test]
fn review_agrees_with_the_running_gateway() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_upstream, dir) = runtime.block_on(payments());
    let agents = [
        ("ann", "groups = ['finance']\ncapabilities = ['ab']"),
        ("bob", "groups = ['finance', 'temps']\napps = { ab = 2 }"),
        ("cy", "apps = { ab = 1 }"),
        ("member", "groups = ['temps']"),
    ];
    dir.agents(
        &agents,
        "[groups.finance]\nbindings = ['pay']\n[groups.temps]\ncapabilities = ['b']\napps = { b = 3 }",
    );
    dir.replace("policies/standard.cedar", "@burst(\"200\")", "@burst(\"100000\")");
    let server = runtime.block_on(dir.serve());
    let calls =
        [json!({"amount": 100}), json!({"amount": 101, "note": "ab"}), json!({"amount": 100, "note": "b"})];
    let calls = Vec::from_iter(
        calls.into_iter().map(|arguments| ("pay.refund", arguments)).chain([("pay.status", json!({}))]),
    );
    let clients = agents.map(|(id, _)| {
        (id, [("/v1/mcp", server.client(id)), ("shop", runtime.block_on(server.session("shop", id)))])
    });

    proptest!(crate::properties::seeded(20), |(policies in prop::collection::vec(policy(), 1..4))| runtime.block_on(async {
        dir.policy(&policies.concat());
        dir.ok(&["reload"]).await;
        let (_, cells) = report(&dir, &["review"]).await;
        for (id, ways) in &clients {
            for ((endpoint, client), (tool, arguments)) in ways.iter().flat_map(|way| calls.iter().map(move |call| (way, call))) {
                let is_allowed = client.call(tool, arguments).await.verdict() == "ok";
                for row in [*id].into_iter().chain((*id == "member").then_some("temps")) {
                    let cell = cell(&cells, row, tool);
                    let condition = cell["condition"].as_str().map(|text| text.replace("principal.principal_type", "\"agent\""));
                    let said = condition.map_or(cell["access"] == "always", |condition| holds(&condition, arguments, endpoint));
                    assert_eq!(said, is_allowed, "{arguments} on {endpoint}: {cell}");
                }
            }
        }
    }));
}

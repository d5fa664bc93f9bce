//! A `@shadow` policy changes no answer and no other policy's meter.

use super::*;

/// For each call so far, the shadow policies that would have changed it.
async fn shadowed(dir: &Dir) -> Value {
    let is_decision = |row: &Value| row["event_type"] == "call_authorized" || row["result"] == "denied";
    dir.rows().await.into_iter().filter(is_decision).map(|mut row| row["details"]["shadow"].take()).collect()
}

fn would(policy: &str, verdict: &str) -> Value {
    json!([{"policy": policy, "would": verdict}])
}

#[tokio::test]
async fn each_kind_of_forbid_is_recorded_and_refuses_only_once_it_is_enforced() {
    let condition = "when { context.args has amount && context.args.amount > 500 }";
    for (policy, verdict, enforced) in [
        (format!(r#"@id("cap") {REFUND} {condition};"#), "deny", "forbidden"),
        (
            format!(
                r#"@id("cap") {REFUND} when {{ context.args has amount && context.args.amount * 9223372036854775807 < 0 }};"#
            ),
            "deny",
            "policy_error",
        ),
        (cap(r#"@sum("args.amount")"#, 500), "deny", "budget_exceeded"),
        (LARGE_REFUND.replace("large", "cap"), "ask_approval", "approval_required"),
    ] {
        let (shop, server) = Shop::start(&format!("@shadow {policy}")).await;
        let client = server.client("a");
        assert_eq!(
            [refund(&client, 1).await, refund(&client, 600).await, refund(&client, 1).await],
            ["ok"; 3]
        );
        assert_eq!(shadowed(&shop.dir).await, json!([null, would("cap", verdict), null]), "{policy}");
        assert!(shop.stored(Table::Approvals).await.is_empty());
        shop.edit("@shadow", "").await;
        assert_eq!([refund(&client, 600).await, refund(&client, 1).await], [enforced, "ok"]);
    }
}

#[tokio::test]
async fn a_shadow_rate_refuses_nothing() {
    let (shop, server) = Shop::start(&format!(
        r#"@shadow @id("slow") @rate("1/h") {REFUND} when {{ context.over_rate.slow }};"#
    ))
    .await;
    let client = server.client("a");
    assert_eq!([refund(&client, 1).await, refund(&client, 1).await], ["ok", "ok"]);
    assert_eq!(shadowed(&shop.dir).await, json!([null, would("slow", "deny")]));
    shop.edit("@shadow", "").await;
    assert_eq!(refund(&client, 1).await, "rate_limited");
}

#[tokio::test]
async fn a_shadow_permit_grants_and_lists_nothing() {
    let permit = r#"@shadow @id("open") permit (principal == Agent::"unbound", action == Action::"pay.status", resource);"#;
    let (shop, server) = Shop::start(permit).await;
    let client = server.client("unbound");
    expect(&client, &[("pay.status", "{}", "no_binding"), ("pay.lookup", "{}", "no_binding")]).await;
    assert_eq!(client.tool_names().await, ["gateway.usage"]);
    assert_eq!(shadowed(&shop.dir).await, json!([would("open", "allow"), null]));
    shop.edit("@shadow", "").await;
    expect(&client, &[("pay.status", "{}", "ok")]).await;
}

#[tokio::test]
async fn an_argument_that_only_a_shadow_policy_needs_refuses_nothing() {
    let policies = cap(r#"@per("args.order")"#, 9)
        + &format!(
            r#"@shadow @id("reader") {SEND} when {{ context.spent.cap > 0 }};
            @shadow @id("fees") @budget("1h") @sum("args.fee") {REFUND} when {{ context.spent.fees.greaterThan(decimal("9.0")) }};
            @shadow @id("odd") {REFUND} when {{ context.args has account && context.args.account.lessThan(decimal("0.0")) }};"#
        );
    let (shop, server) = Shop::start(&policies).await;
    let calls = [
        ("mail.send", "{}", "ok"),
        ("pay.refund", r#"{"order":"x","fee":-1}"#, "ok"),
        ("pay.refund", r#"{"order":"x","fee":1,"account":0.00001}"#, "ok"),
        ("pay.refund", r#"{"fee":1}"#, "invalid_arguments"),
    ];
    expect(&server.client("a"), &calls).await;
    let expected = json!([would("reader", "deny"), would("fees", "deny"), would("odd", "deny"), null]);
    assert_eq!(shadowed(&shop.dir).await, expected);
}

#[tokio::test]
async fn a_shadow_policy_neither_spares_nor_uses_up_an_enforced_budget() {
    let trial = cap("", 1_000).replace("cap", "trial");
    let shop = Shop::new(&format!("{} @shadow {trial} @shadow {REFUND};", cap("", 2))).await;
    shop.dir.write("gatewright.toml", "[budgets]\nmax_charges = 3");
    let server = shop.dir.serve().await;
    let client = server.client("a");
    assert_eq!(
        [refund(&client, 1).await, refund(&client, 1).await, refund(&client, 1).await],
        ["ok", "ok", "budget_exceeded"]
    );
}

#[tokio::test]
async fn the_command_sums_up_what_would_have_changed() {
    let (shop, server) = Shop::start(&format!("@shadow {}", cap("", 1))).await;
    assert_has(&shop.dir.ok(&["shadow"]).await, "No shadow policy");
    for id in ["a", "a", "a", "b", "b"] {
        assert_eq!(refund(&server.client(id), 1).await, "ok");
    }
    assert_has(&shop.dir.ok(&["shadow", "--since", "1h"]).await, "cap would have refused: 3");
    assert_has(&shop.dir.ok(&["shadow", "--since", "2999-01-01"]).await, "No shadow policy");
    server.stop().await;
    let groups: Vec<Value> =
        serde_json::from_str(&shop.dir.ok(&["shadow", "--format", "json"]).await).unwrap();
    let groups = groups.iter().map(|group| json!([group["principal"], group["tool"], group["calls"]]));
    assert_eq!(Value::from_iter(groups), json!([["a", "pay.refund", 2], ["b", "pay.refund", 1]]));
}

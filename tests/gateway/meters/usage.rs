//! `gateway.usage` and `GET usage/{id}`.

use super::*;

async fn own_usage(client: &Client, question: Value) -> Value {
    client.call("gateway.usage", question).await.json["result"]["structuredContent"]["budgets"].take()
}

fn figures(usage: &Value) -> Value {
    let all = usage.as_array().unwrap_or_else(|| panic!("{usage}"));
    all.iter().map(|one| json!([one["budget"], one["spent"], one["limit"], one["remaining"]])).collect()
}

#[tokio::test]
async fn a_caller_sees_what_is_left_of_its_own_budgets() {
    let trial = cap("", 1).replace("cap", "trial");
    let (_shop, server) =
        Shop::start(&format!("{} @shadow {trial}", cap(r#"@sum("args.amount")"#, 5_000))).await;
    assert_eq!(refund(&server.client("a"), 1_200).await, "ok");
    let mut usage = own_usage(&server.client("a"), json!({})).await;
    let falls_at: jiff::Timestamp = usage[0]["falls_at"].take().as_str().unwrap().parse().unwrap();
    assert!(falls_at > jiff::Timestamp::now());
    let expected = json!([{
        "budget": "cap", "tools": ["pay.refund"], "window": "1h", "per": "principal", "of": "args.amount",
        "spent": 1_200, "limit": 5_000, "remaining": 3_800, "falls_at": null,
    }]);
    assert_eq!(usage, expected);
    assert_eq!(figures(&own_usage(&server.client("b"), json!({})).await), json!([["cap", 0, 5_000, 5_000]]));
    assert_eq!(own_usage(&server.client("unbound"), json!({})).await, json!([]));
    assert_eq!(server.client("root").use_tool("gateway.usage").await.verdict(), "unknown_tool");
    let client = server.client("a");
    assert_eq!([refund(&client, 3_801).await, refund(&client, 3_800).await], ["budget_exceeded", "ok"]);
}

#[tokio::test]
async fn a_budget_that_goes_by_an_argument_is_shown_for_one_call() {
    let policy = format!(
        r#"@id("fees") @budget("1h") @sum("args.fee") @per("args.order") {REFUND}
        when {{ context.spent.fees.greaterThanOrEqual(decimal("2.5")) }};"#
    );
    let (_shop, server) = Shop::start(&policy).await;
    let client = server.client("a");
    expect(&client, &[("pay.refund", r#"{"order":"x","fee":0.25}"#, "ok")]).await;
    for (question, expected) in [
        (json!({}), json!([["fees", null, 2.4999, null]])),
        (json!({"tool": "pay.refund", "arguments": {"order": "x"}}), json!([["fees", 0.25, 2.4999, 2.2499]])),
        (json!({"tool": "pay.refund", "arguments": {"order": "y"}}), json!([["fees", 0, 2.4999, 2.4999]])),
        (json!({"tool": "pay.status"}), json!([])),
    ] {
        assert_eq!(figures(&own_usage(&client, question).await), expected);
    }
    let path = "usage/b?tool=pay.refund&arguments=%7B%22order%22:%22x%22%7D";
    assert_eq!(admin(&server, "root", "GET", path, "").await.1[0]["spent"], 0.25);
}

#[tokio::test]
async fn whoever_may_inspect_sees_anyones_usage() {
    let (_shop, server) = Shop::start(&cap("", 3)).await;
    assert_eq!(refund(&server.client("a"), 1).await, "ok");
    assert_eq!(figures(&admin(&server, "reader", "GET", "usage/a", "").await.1), json!([["cap", 1, 3, 2]]));
    for (id, path, status) in
        [("a", "usage/a", 403), ("root", "usage/nobody", 404), ("root", "usage/a?arguments=x", 400)]
    {
        assert_eq!(admin(&server, id, "GET", path, "").await.0, status, "{id}: {path}");
    }
}

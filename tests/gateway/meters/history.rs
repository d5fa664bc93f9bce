//! Budgets that count other tools' calls: never after, and only after.

use axum::response::IntoResponse;
use http::StatusCode;

use super::*;

fn never_after(counts: &str) -> String {
    format!(r#"@id("reads") @budget("1h") @counts("{counts}") {SEND} when {{ context.spent.reads > 0 }};"#)
}

fn only_after_lookup() -> String {
    format!(
        r#"@id("seen") @budget("1h") @counts("pay.lookup") @succeeded @per("principal, args.order | args.id")
        {REFUND} unless {{ context.spent.seen > 0 }};"#
    )
}

#[tokio::test]
async fn never_after_counts_a_read_that_is_still_in_flight() {
    let (shop, server) = Shop::start(&never_after("crm.read")).await;
    let client = server.client("a");
    expect(&client, &[("mail.send", "{}", "ok"), ("crm.export", "{}", "ok"), ("mail.send", "{}", "ok")])
        .await;
    let gate = hold_calls(&shop.crm);
    let read = in_flight(&shop.crm, &client, "crm.read", json!({})).await;
    let refused = client.use_tool("mail.send").await;
    assert_eq!(refused.verdict(), "forbidden");
    assert_has(refused.text(), "Try again in");
    expect(&server.client("b"), &[("mail.send", "{}", "ok")]).await;
    gate.add_permits(1);
    assert_eq!(read.await.unwrap(), "ok");
    server.kill().await;
    expect(&shop.dir.serve().await.session("shop", "a").await, &[("mail.send", "{}", "forbidden")]).await;
    assert_eq!(shop.mail.calls().len(), 3);
}

#[tokio::test]
async fn counts_takes_a_list_and_whole_servers_but_no_refused_call() {
    let no_lookups = r#"forbid (principal == User::"dana", action == Action::"pay.lookup", resource);"#;
    let (_shop, server) = Shop::start(&(never_after("crm.*, pay.lookup") + no_lookups)).await;
    for (id, tool, verdict, then) in [
        ("a", "pay.status", "ok", "ok"),
        ("a", "crm.export", "ok", "forbidden"),
        ("b", "pay.lookup", "ok", "forbidden"),
        ("dana", "pay.lookup", "forbidden", "ok"),
        ("dana", "crm.read", "ok", "forbidden"),
    ] {
        expect(&server.client(id), &[(tool, "{}", verdict), ("mail.send", "{}", then)]).await;
    }
}

#[tokio::test]
async fn only_after_needs_a_success_for_the_same_order_and_caller() {
    let (shop, server) = Shop::start(&only_after_lookup()).await;
    let (client, refund_7) = (server.client("a"), r#"{"order":"7"}"#);
    let refused = client.call("pay.refund", refund_7).await;
    assert!(refused.verdict() == "forbidden" && !refused.raw.contains("retry_after"), "{}", refused.raw);

    shop.pay.on_call(async |call| rpc_result(&call, json!({"content": [], "isError": true})));
    assert_eq!(client.call("pay.lookup", r#"{"id":7}"#).await.json["result"]["isError"], true);
    shop.pay.on_call(async |call| {
        let error = json!({"jsonrpc": "2.0", "id": call.json["id"], "error": {"code": -1, "message": "no"}});
        sse(futures_util::stream::iter([error]))
    });
    assert_eq!(client.call("pay.lookup", r#"{"id":7}"#).await.codes(), (200, -1));
    let gate = hold_calls(&shop.pay);
    let lookup = in_flight(&shop.pay, &client, "pay.lookup", json!({"id": 7})).await;
    expect(&client, &[("pay.refund", refund_7, "forbidden")]).await;
    gate.add_permits(10);
    assert_eq!(lookup.await.unwrap(), "ok");
    server.kill().await;

    let server = shop.dir.serve().await;
    expect(&server.client("b"), &[("pay.refund", refund_7, "forbidden")]).await;
    let calls = [
        ("pay.refund", r#"{"order":"8"}"#, "forbidden"),
        ("pay.refund", "{}", "invalid_arguments"),
        ("pay.refund", refund_7, "ok"),
    ];
    expect(&server.client("a"), &calls).await;
}

#[tokio::test]
async fn a_history_rule_can_sum_and_can_count_its_own_tool() {
    let policy = format!(
        r#"@id("refunded") @budget("1h") @counts("pay.refund") @sum("args.amount") {SEND}
        when {{ context.spent.refunded > 10 }};
        @id("both") @budget("1h") @counts("crm.read, crm.export")
        forbid (principal, action == Action::"crm.export", resource) when {{ context.spent.both > 2 }};"#
    );
    let (_shop, server) = Shop::start(&policy).await;
    let calls = [
        ("pay.refund", r#"{"amount":10}"#, "ok"),
        ("mail.send", "{}", "ok"),
        ("pay.refund", r#"{"amount":-5}"#, "invalid_arguments"),
        ("pay.refund", r#"{"amount":1}"#, "ok"),
        ("mail.send", "{}", "forbidden"),
        ("crm.read", "{}", "ok"),
        ("crm.export", "{}", "ok"),
        ("crm.export", "{}", "forbidden"),
        ("crm.read", "{}", "ok"),
    ];
    expect(&server.client("a"), &calls).await;
}

#[tokio::test]
async fn a_query_has_succeeded_if_its_backend_answers_2xx() {
    let (backend, dir) = crate::stack9::account_health().await;
    dir.policy(
        r#"@id("seen") @budget("1h") @counts("query.revenue") @succeeded @per("args.account_id")
        forbid (principal, action in Action::"automation", resource) unless { context.spent.seen > 0 };"#,
    );
    let server = dir.serve().await;
    let client = server.session("health", "full").await;
    for (status, verdict) in [(StatusCode::NOT_FOUND, "forbidden"), (StatusCode::OK, "ok")] {
        backend.on(move |_| async move { Some((status, "{}").into_response()) });
        client.call("revenue", crate::stack9::revenue()).await;
        let calls = [
            ("follow_up", r#"{"account_id":7}"#, verdict),
            ("follow_up", r#"{"account_id":8}"#, "forbidden"),
        ];
        expect(&client, &calls).await;
    }
}

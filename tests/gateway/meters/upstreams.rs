//! An upstream that changes or is away neither escapes a budget nor blocks a reload.

use super::*;

/// Replaces the upstream's first tool, and accepts the change.
async fn redefine(shop: &Shop, upstream: &Mock, definition: Value) {
    upstream.tools.lock()[0] = definition;
    shop.dir.ok(&["pin", "--yes"]).await;
    shop.dir.ok(&["reload"]).await;
}

#[tokio::test]
async fn a_tool_that_loses_what_its_budget_reads_is_closed_until_it_is_back() {
    let (shop, server) = Shop::start(&cap(r#"@sum("args.amount") @per("args.order")"#, 10)).await;
    let (client, original) = (server.client("a"), shop.pay.tools.lock()[0].clone());
    let refund = async |amount| {
        client.call("pay.refund", json!({"amount": amount, "order": "x"})).await.verdict().to_owned()
    };
    assert_eq!(refund(6).await, "ok");
    let [text, whole, number] = ["string", "integer", "number"].map(|kind| json!({"type": kind}));
    for properties in [
        json!({"total": whole, "order": text}),
        json!({"amount": whole}),
        json!({"amount": number, "order": text}),
    ] {
        redefine(&shop, &shop.pay, tool("refund", properties.clone())).await;
        let verdict = refund(1).await;
        assert!(["policy_unvalidated", "invalid_arguments"].contains(&&*verdict), "{properties}: {verdict}");
        assert_eq!(shop.dir.run(&["check"]).await.code, 1, "{properties}");
        expect(&client, &[("pay.status", "{}", "ok")]).await;
    }
    redefine(&shop, &shop.pay, original).await;
    assert_eq!([refund(5).await, refund(4).await], ["budget_exceeded", "ok"]);
}

#[tokio::test]
async fn renaming_a_counted_tool_closes_the_tools_that_depend_on_it() {
    let policy = format!(
        r#"@id("reads") @budget("1h") @counts("crm.read") {SEND} when {{ context.spent.reads > 0 }};"#
    );
    let (shop, server) = Shop::start(&policy).await;
    let client = server.client("a");
    redefine(&shop, &shop.crm, tool("fetch", json!({}))).await;
    expect(&client, &[("mail.send", "{}", "policy_unvalidated")]).await;
    shop.edit("crm.read", "crm.fetch").await;
    expect(
        &client,
        &[("mail.send", "{}", "ok"), ("crm.fetch", "{}", "ok"), ("mail.send", "{}", "forbidden")],
    )
    .await;
}

#[tokio::test]
async fn a_budget_on_a_server_that_was_never_reached_holds_once_it_answers() {
    let policy = format!(
        r#"@id("fees") @budget("1h") @sum("args.fee") {REFUND} when {{ context.spent.fees.greaterThan(decimal("1.0")) }};
        @id("paid") @budget("1h") @counts("pay.refund") {SEND} when {{ context.spent.paid > 0 }};"#
    );
    let shop = Shop::new(&policy).await;
    shop.pay.set_down(true);
    let server = shop.dir.serve().await;
    let client = server.client("a");
    expect(&client, &[("pay.refund", r#"{"fee":1}"#, "unknown_tool"), ("mail.send", "{}", "ok")]).await;
    shop.pay.set_down(false);
    shop.dir.ok(&["reload"]).await;
    eventually("the server is reached", async || client.tool_names().await.contains(&"pay.refund".into()))
        .await;
    let spent = [("pay.refund", r#"{"fee":0.5}"#, "budget_exceeded"), ("mail.send", "{}", "forbidden")];
    expect(&client, &[("pay.refund", r#"{"fee":1}"#, "ok")]).await;
    expect(&client, &spent).await;
    server.stop().await;

    shop.pay.set_down(true);
    expect(&shop.dir.serve().await.client("a"), &spent).await;
}

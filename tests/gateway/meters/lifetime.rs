//! Nothing but time resets a budget, and what has expired is dropped.

use super::*;

const OVER: &str = "budget_exceeded";

#[tokio::test]
async fn neither_a_new_session_nor_a_restart_nor_a_crash_resets_a_budget() {
    let (shop, server) = Shop::start(&cap(r#"@sum("args.amount")"#, 10)).await;
    let session = server.session("shop", "a").await;
    assert_eq!(refund(&session, 4).await, "ok");
    session.send("DELETE", "").await;
    assert_eq!(refund(&server.session("shop", "a").await, 7).await, OVER);
    server.stop().await;

    let server = shop.dir.serve().await;
    assert_eq!([refund(&server.client("a"), 7).await, refund(&server.client("a"), 4).await], [OVER, "ok"]);
    server.kill().await;

    let server = shop.dir.serve().await;
    assert_eq!([refund(&server.client("a"), 3).await, refund(&server.client("a"), 2).await], [OVER, "ok"]);
}

#[tokio::test]
async fn editing_a_budget_keeps_what_is_spent() {
    let (shop, server) = Shop::start(&cap(r#"@sum("args.amount")"#, 10)).await;
    let client = server.client("a");
    assert_eq!(refund(&client, 10).await, "ok");
    shop.edit("> 10", "> 15").await;
    assert_eq!([refund(&client, 6).await, refund(&client, 5).await], [OVER, "ok"]);

    shop.edit("1h", "1ms").await;
    assert_eq!([refund(&client, 16).await, refund(&client, 5).await], [OVER, "ok"]);
    shop.edit("1ms", "1h").await;
    shop.edit("> 15", "> 21").await;
    assert_eq!([refund(&client, 2).await, refund(&client, 1).await], [OVER, "ok"]);

    let policy = shop.dir.read(POLICY_FILE);
    shop.edit(&policy, "").await;
    assert_eq!(refund(&client, 100).await, "ok");
    server.stop().await;
    let server = shop.dir.serve().await;
    shop.dir.policy(&policy);
    shop.edit("> 21", "> 22").await;
    let client = server.client("a");
    assert_eq!([refund(&client, 2).await, refund(&client, 1).await], [OVER, "ok"]);

    // Another id is another budget.
    shop.edit("cap", "other").await;
    assert_eq!([refund(&client, 23).await, refund(&client, 22).await], [OVER, "ok"]);
}

#[tokio::test]
async fn a_longer_window_keeps_the_charges_made_under_the_shorter_one() {
    let (shop, server) = Shop::start(&cap("", 2).replace("1h", "6s")).await;
    assert_eq!(refund(&server.client("a"), 1).await, "ok");
    let first = shop.stored(Table::Charges).await;
    shop.edit("6s", "1h").await;
    eventually("the old window is swept", async || shop.stored(Table::Charges).await != first).await;
    assert_eq!([refund(&server.client("a"), 1).await, refund(&server.client("a"), 1).await], ["ok", OVER]);
    server.kill().await;
    assert_eq!(refund(&shop.dir.serve().await.client("a"), 1).await, OVER);
}

#[tokio::test]
async fn invented_keys_fill_only_their_callers_share() {
    let shop = Shop::new(&cap(r#"@per("args.order")"#, 1)).await;
    shop.dir.write("gatewright.toml", "[budgets]\nmax_charges = 2");
    let server = shop.dir.serve().await;
    let calls = [
        ("pay.refund", r#"{"order":"1"}"#, "ok"),
        ("pay.refund", r#"{"order":"2"}"#, "ok"),
        ("pay.refund", r#"{"order":"3"}"#, "too_many_charges"),
        ("pay.status", "{}", "ok"),
    ];
    expect(&server.client("a"), &calls).await;
    let calls_of_b = [("pay.refund", r#"{"order":"1"}"#, OVER), ("pay.refund", r#"{"order":"4"}"#, "ok")];
    expect(&server.client("b"), &calls_of_b).await;
    server.stop().await;
    expect(&shop.dir.serve().await.client("a"), &calls[2..]).await;
}

#[tokio::test]
async fn what_has_expired_leaves_memory_and_the_store() {
    let shop = Shop::new(&(cap("", 9).replace("1h", "1s") + LARGE_REFUND)).await;
    shop.dir.write("gatewright.toml", "[budgets]\nmax_charges = 1\n[approvals]\nwait = '1s'");
    let server = shop.dir.serve().await;
    let client = server.client("a");
    request_for(&client, json!({"amount": 600})).await;
    assert_eq!([refund(&client, 1).await, refund(&client, 1).await], ["ok", "too_many_charges"]);
    let stored =
        async || [shop.stored(Table::Charges).await.len(), shop.stored(Table::Approvals).await.len()];
    assert_eq!(stored().await, [1, 1]);
    eventually("the store is swept", async || stored().await == [0, 0]).await;
    assert_eq!(refund(&client, 1).await, "ok");
}

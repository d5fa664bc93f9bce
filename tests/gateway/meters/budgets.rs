//! What a budget counts, and under which key.

use super::*;

const OVER: &str = "budget_exceeded";
const INVALID: &str = "invalid_arguments";

#[tokio::test]
async fn a_count_includes_this_call_and_only_allowed_calls() {
    let no_large = format!("{REFUND} when {{ context.args has amount && context.args.amount > 9 }};");
    let (shop, server) = Shop::start(&(cap("", 2) + &no_large)).await;
    for id in ["a", "b"] {
        for (amount, verdict) in [(10, "forbidden"), (1, "ok"), (10, "forbidden"), (1, "ok"), (1, OVER)] {
            assert_eq!(refund(&server.client(id), amount).await, verdict);
        }
    }
    expect(&server.client("a"), &[("pay.status", "{}", "ok")]).await;
    assert!(server.client("a").tool_names().await.contains(&"pay.refund".into()));
    assert_eq!(shop.pay.calls().len(), 5);
    assert_eq!(shop.dir.rows_of("resource_call").await[4]["details"]["policies"], json!(["cap"]));
}

#[tokio::test]
async fn a_sum_is_exact_up_to_its_threshold() {
    let fees = format!(
        r#"@id("fees") @budget("1h") @sum("args.fee") {REFUND} when {{ context.spent.fees.greaterThan(decimal("0.3")) }};"#
    );
    let (shop, server) = Shop::start(&cap(r#"@sum("args.amount")"#, 100)).await;
    let client = server.client("a");
    for (amount, verdict) in [(101, OVER), (60, "ok"), (41, OVER), (40, "ok"), (1, OVER), (0, "ok")] {
        assert_eq!(refund(&client, amount).await, verdict, "{amount}");
    }
    shop.dir.policy(&fees);
    shop.dir.ok(&["reload"]).await;
    for (fee, verdict) in [("0.1", "ok"), ("0.2001", OVER), ("2e-1", "ok"), ("0.0001", OVER)] {
        expect(&client, &[("pay.refund", &format!(r#"{{"fee":{fee}}}"#), verdict)]).await;
    }
}

#[tokio::test]
async fn an_amount_that_cannot_be_added_is_refused_with_the_cause() {
    let policy = format!(
        r#"@id("fees") @budget("1h") @sum("args.fee") {REFUND} when {{ context.spent.fees.lessThan(decimal("0.0")) }};"#
    );
    let (shop, server) = Shop::start(&policy).await;
    let client = server.client("a");
    expect(&client, &[("pay.refund", r#"{"fee":900000000000000}"#, "ok")]).await;
    for (arguments, cause) in [
        (r#"{"fee":-1}"#, "`fee` must not be negative"),
        (r#"{"fee":-0.0001}"#, "`fee` must not be negative"),
        ("{}", "`fee` is required"),
        (r#"{"fee":null}"#, "fee"),
        (r#"{"fee":"1"}"#, "fee"),
        (r#"{"fee":1,"Fee":1000}"#, "Fee"),
        (r#"{"fee":0.00001}"#, "`fee`"),
        (r#"{"fee":1e15}"#, "`fee`"),
        (r#"{"fee":18446744073709551617}"#, "`fee`"),
        (r#"{"fee":900000000000000}"#, "overflow"),
    ] {
        let reply = client.call("pay.refund", arguments).await;
        assert_eq!(reply.verdict(), INVALID, "{arguments}");
        assert_has(reply.text(), cause);
    }
    expect(&client, &[("pay.refund", r#"{"fee":1}"#, "ok")]).await;
    assert_eq!(shop.pay.calls().len(), 2);
}

#[tokio::test]
async fn each_value_is_one_key_however_it_is_spelt() {
    let (_shop, server) = Shop::start(&cap(r#"@per("args.account, args.card.country")"#, 1)).await;
    for (account, country, verdict) in [
        ("7", "NZ", "ok"),
        ("7.0", "NZ", OVER),
        ("7e0", "NZ", OVER),
        ("0.70E+1", "NZ", OVER),
        ("7", r"\u004eZ", OVER),
        ("7", "AU", "ok"),
        ("70", "NZ", "ok"),
        ("7e1", "NZ", OVER),
        ("7", "0NZ", "ok"),
        ("-7", "NZ", "ok"),
        ("7.5", "NZ", "ok"),
        ("75e-1", "NZ", OVER),
        ("0", "NZ", "ok"),
        ("-0", "NZ", OVER),
    ] {
        let arguments = format!(r#"{{"account":{account},"card":{{"country":"{country}"}}}}"#);
        expect(&server.client("a"), &[("pay.refund", &arguments, verdict)]).await;
    }
    let calls = [
        ("pay.refund", r#"{"account":7,"card":{"country":"NZ"}}"#, OVER),
        ("pay.refund", r#"{"account":8,"card":{}}"#, INVALID),
        ("pay.refund", r#"{"account":8,"card":{"country":"NZ","Country":"AU"}}"#, INVALID),
    ];
    expect(&server.client("b"), &calls).await;
}

#[tokio::test]
async fn per_takes_any_mix() {
    // After `a` has called `pay.status`: `b` does, then `a` calls another tool, server and endpoint.
    for (per, verdicts) in [
        ("all", [OVER, OVER, OVER, OVER]),
        ("principal", ["ok", OVER, OVER, OVER]),
        ("tool", [OVER, "ok", "ok", OVER]),
        ("server", [OVER, OVER, "ok", OVER]),
        ("endpoint", [OVER, OVER, OVER, "ok"]),
        ("principal, server", ["ok", OVER, "ok", OVER]),
    ] {
        let policy = format!(
            r#"@id("cap") @budget("1h") @per("{per}")
            forbid (principal, action in Action::"upstream", resource) when {{ context.spent.cap > 1 }};"#
        );
        let (_shop, server) = Shop::start(&policy).await;
        let (a, b, in_shop) = (server.client("a"), server.client("b"), server.session("shop", "a").await);
        expect(&a, &[("pay.status", "{}", "ok")]).await;
        let calls = [(&b, "pay.status"), (&a, "pay.lookup"), (&a, "crm.export"), (&in_shop, "pay.status")];
        for ((client, tool), verdict) in calls.into_iter().zip(verdicts) {
            assert_eq!(
                client.use_tool(tool).await.verdict(),
                verdict,
                "per {per}: {tool} at {}",
                client.path
            );
        }
    }
}

#[tokio::test]
async fn a_call_that_one_budget_refuses_is_charged_to_none() {
    let once = format!(
        r#"@id("once") @budget("1h") @per("args.order") {REFUND} when {{ context.spent.once > 1 }};"#
    );
    let (_shop, server) = Shop::start(&(cap(r#"@sum("args.amount")"#, 10) + &once)).await;
    let calls = [
        ("pay.refund", r#"{"order":"x","amount":11}"#, OVER),
        ("pay.refund", r#"{"order":"x","amount":5}"#, "ok"),
        ("pay.refund", r#"{"order":"x","amount":5}"#, OVER),
        ("pay.refund", r#"{"order":"y","amount":5}"#, "ok"),
    ];
    expect(&server.client("a"), &calls).await;
}

#[tokio::test]
async fn a_refusal_says_when_to_try_again_if_time_would_help() {
    let (shop, server) = Shop::start(&cap(r#"@sum("args.amount")"#, 10)).await;
    let (client, in_shop) = (server.client("a"), server.session("shop", "a").await);
    assert_eq!(refund(&client, 10).await, "ok");
    let (plain, standard) = (
        client.call("pay.refund", r#"{"amount":1}"#).await,
        in_shop.call("pay.refund", r#"{"amount":1}"#).await,
    );
    assert_eq!((plain.codes(), &standard.json["result"]["_meta"]["status"]), ((200, -32001), &json!(403)));
    for (reply, facts) in
        [(&plain, &plain.json["error"]["data"]), (&standard, &standard.json["result"]["_meta"])]
    {
        assert_has(reply.text(), "Try again in ");
        assert!((1_800_000..=3_600_001).contains(&facts["retry_after_ms"].as_u64().unwrap()), "{facts}");
    }
    let never = client.call("pay.refund", r#"{"amount":11}"#).await;
    assert!(never.verdict() == OVER && !never.raw.contains("retry_after") && !never.raw.contains("again in"));

    shop.edit("1h", "2s").await;
    let refused = loop {
        let reply = client.call("pay.refund", r#"{"amount":10}"#).await;
        if reply.verdict() == OVER {
            break reply;
        }
    };
    let wait = refused.json["error"]["data"]["retry_after_ms"].as_u64().unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(wait)).await;
    assert_eq!(refund(&client, 10).await, "ok");
}

#[tokio::test]
async fn asking_about_a_call_charges_nothing() {
    let (_shop, server) = Shop::start(&cap("", 1)).await;
    let client = server.client("a");
    let explain = async || {
        client.call("gateway.explain", json!({"tool": "pay.refund"})).await.json["result"]["structuredContent"].take()
    };
    assert_eq!([&explain().await["allowed"], &explain().await["allowed"]], [true, true]);
    assert_eq!(refund(&client, 1).await, "ok");
    assert_eq!(explain().await["reason"], OVER);
}

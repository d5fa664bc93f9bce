//! A meter that could not do what its policy says is a load error.

use super::*;

/// Each case is a policy, and words from its error and from the fix.
async fn assert_diagnosed(cases: &[(String, &str, &str)]) {
    let shop = Shop::new(&(cap("", 1) + LARGE_REFUND)).await;
    shop.dir.ok(&["pin", "--yes"]).await;
    shop.dir.ok(&["check"]).await;
    for (policy, message, fix) in cases {
        shop.dir.policy(&format!("\n{}", policy.replace('\n', " ")));
        let check = shop.dir.run(&["check", "--format", "json"]).await;
        let report: Value = serde_json::from_str(&check.stdout).unwrap();
        let error =
            report["problems"].as_array().unwrap().iter().find(|problem| problem["severity"] == "error");
        let error = error.unwrap_or_else(|| panic!("{policy} passed: {report}"));
        assert_eq!(
            (check.code, &error["file"], &error["line"]),
            (2, &json!(POLICY_FILE), &json!(2)),
            "{error}"
        );
        assert_has(error["message"].as_str().unwrap(), message);
        assert_has(error["help"].as_str().unwrap_or_else(|| panic!("no fix in {error}")), fix);
    }
}

#[tokio::test]
async fn annotations_that_are_malformed() {
    let plain = |annotations: &str| format!("{annotations} {REFUND};");
    assert_diagnosed(&[
        (plain("@shadwo"), "unknown annotation", "`@shadow`"),
        (plain(r#"@budgte("1h")"#), "unknown annotation", "`@budget`"),
        (plain("@budget"), "is empty", "@budget("),
        (plain(r#"@shadow("false")"#), "takes no value", "alone"),
        (plain(r#"@sum("args.amount")"#), "needs a `@budget`", "remove `@sum`"),
        (plain(r#"@counts("crm.read")"#), "needs a `@budget`", "remove `@counts`"),
        (plain(r#"@per("all")"#), "needs a `@rate` or a `@budget`", "remove `@per`"),
        (plain(r#"@budget("1h")"#), "with an `@id`", "context.spent"),
        (cap("@succeeded", 1), "needs a `@counts`", "remove `@succeeded`"),
        (cap("", 1).replace("forbid", "permit"), "belongs on a `forbid`", "context.spent"),
        (LARGE_REFUND.replace("forbid", "permit"), "belongs on a `forbid`", "context.approved"),
        (cap(r#"@rate("1/s")"#, 1), "a `@rate` or a `@budget`", "two policies"),
        (cap("", 1).replace("1h", "100"), "not a window", "`24h`"),
        (cap("", 1).replace("1h", "0s"), "not a window", "`24h`"),
        (cap("", 1).replace("1h", "11years"), "not a window", "10 years"),
        (cap(r#"@sum("amount")"#, 1), "not an argument", "`args.amount`"),
        (cap(r#"@per("principle")"#, 1), "per `principle`", "`principal`"),
        (cap(r#"@per("session")"#, 1), "per `session`", "args.<name>"),
        (plain(r#"@id("r") @rate("1/s") @per("args.order")"#), "a rate cannot be counted per", "principal"),
        (cap(r#"@counts("crm.read") @per("tool")"#, 1), "per `tool`", "remove `tool`"),
    ])
    .await;
}

#[tokio::test]
async fn meters_that_would_limit_nothing() {
    let on_sessions = |policy: &str| policy.replace("pay.refund", "open_session");
    let reader = |condition: &str| format!("{} {SEND} when {{ {condition} }};", cap("", 1));
    assert_diagnosed(&[
        (cap("", 1).replace("context.spent.cap", "2"), "no policy reads the budget", "context.spent"),
        (reader("context.spent.cpa > 1"), "no `@budget` policy `cpa`", "`cap`"),
        (reader("context.spent == context.spent"), "all of `context.spent`", "name the budget"),
        (format!("@shadow {}", reader("context.spent.cap > 1")), "must not change an answer", "on both"),
        (format!("@approval {REFUND};"), "no approval could lift", "unless { context.approved }"),
        (format!("{REFUND} unless {{ context.approved }};"), "asks for no approval", "`@approval`"),
        (
            on_sessions(&format!("@approval {REFUND} unless {{ context.approved }};")),
            "can wait",
            "tool calls",
        ),
        (on_sessions(&cap("", 1)), "nothing would be counted", "`@rate`"),
        (cap(r#"@sum("args.amuont")"#, 1), "a number at `args.amuont`", "`amount`"),
        (cap(r#"@sum("args.order")"#, 1), "a number at `args.order`", "narrow the scope"),
        (cap(r#"@per("args.card")"#, 1), "a string, number or boolean", "narrow the scope"),
        (cap(r#"@counts("pay.lookup") @per("args.order")"#, 1), "`pay.lookup` does not have", " | "),
        (cap(r#"@counts("pay.lookup") @per("args.id")"#, 1), "`pay.refund` does not have", " | "),
        (cap(r#"@counts("crm.raed")"#, 1), "no tool `crm.raed`", "`crm.read`"),
        (cap(r#"@counts("cmr.*")"#, 1), "no tool `cmr.*`", "`crm.*`"),
        (cap(r#"@counts("crm.read") @per("server")"#, 1), "on other servers", "remove `server`"),
        (cap(r#"@sum("args.fee")"#, 1), "", "decimal("),
    ])
    .await;
}

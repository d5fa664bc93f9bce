//! Values in the files of a gateway directory.

use super::*;

fn budget(dir: &Dir, window: &str, rest: &str) {
    dir.policy(&format!(
        r#"@id("m") @budget("{window}") {rest} forbid (principal, action == Action::"pay.refund", resource)
        when {{ context.spent.m.lessThan(decimal("0.0")) }};"#
    ));
}

fn window(dir: &Dir, days: usize) {
    budget(dir, &format!("{days}d"), r#"@sum("args.fee")"#);
}

fn key(dir: &Dir, length: usize) {
    dir.json("mcps/long.json", json!({"key": "k".repeat(length), "tools": []}));
}

fn variables(dir: &Dir, count: usize) {
    crate::stack9::connector(
        dir,
        "db",
        "postgresql",
        json!({"host": "127.0.0.1", "databaseName": "shop", "databaseUsername": "reader"}),
    );
    let sql = format!("SELECT 1 FROM a WHERE id IN ({})", vec!["{{id}}"; count].join(","));
    dir.json(
        "mcps/queries/q.json",
        json!({"key": "q", "connector": "db", "entities": ["a"], "queryTemplate": {"query": sql}}),
    );
    let tool = json!({"key": "q", "sourceType": "query", "inputSchema": {"id": {"type": "integer"}}});
    dir.json("mcps/sql.json", json!({"key": "sql", "tools": [tool]}));
}

#[tokio::test]
async fn check_takes_a_value_at_its_limit_and_names_the_limit_past_it() {
    let cases = [
        (window as fn(&Dir, usize), 3_660, "up to 10 years"),
        (key, 100, "1 to 100 letters"),
        (variables, 30_000, "over 30000 variables"),
    ];
    for (write, limit, told) in cases {
        let (_upstream, dir) = payments().await;
        write(&dir, limit);
        dir.ok(&["check"]).await;
        write(&dir, limit + 1);
        let check = dir.run(&["check"]).await;
        assert_ne!(check.code, 0);
        assert_has(&(check.stdout + &check.stderr), told);
    }
}

#[tokio::test]
async fn a_budget_adds_up_to_cedars_largest_decimal() {
    let (_upstream, dir) = payments().await;
    budget(&dir, "10y", r#"@sum("args.fee")"#);
    let server = dir.serve().await;
    for (fee, verdict) in [("922337203685477.5806", "ok"), ("0.0001", "ok"), ("0.0001", "invalid_arguments")]
    {
        let reply = server.client("bound").call("pay.refund", format!(r#"{{"amount":1,"fee":{fee}}}"#)).await;
        assert_eq!(reply.verdict(), verdict);
    }
}

/// `tests/load` makes the million calls.
#[tokio::test]
async fn a_policy_test_fills_and_repeats_only_so_much() {
    let (_upstream, dir) = payments().await;
    for (case, code, told) in [
        ("fill = { note = 16_777_216 }", 0, "1 passed"),
        ("fill = { note = 16_777_217 }", 2, "at most 16777216"),
        ("repeat = 1_000_001", 2, "`repeat` is at most 1000000"),
    ] {
        let test = format!("[[test]]\nas = 'bound'\ntool = 'pay.status'\nexpect = 'deny'\n{case}");
        dir.write("policies/tests/a.toml", test);
        let output = dir.run(&["test"]).await;
        assert_has(&(output.stdout + &output.stderr), told);
        assert_eq!(output.code, code);
    }
}

#[tokio::test]
async fn check_prints_up_to_50_problems() {
    for count in [50, 51] {
        let dir = Dir::new();
        (0..count).for_each(|number| dir.write(&format!("mcps/{number}.json"), "{"));
        let check = dir.run(&["check"]).await;
        let told = check.stdout + &check.stderr;
        assert_eq!(
            (told.matches("EOF while").count(), told.contains("1 more; ")),
            (50, count > 50),
            "{told}"
        );
    }
}

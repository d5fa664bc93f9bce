use super::*;

#[tokio::test]
async fn the_shipped_policies_have_full_coverage() {
    let output = Dir::empty().ok(&["test", "--require-coverage", "--dir", env!("CARGO_MANIFEST_DIR")]).await;
    assert_has(&output, " 0 failed");
}

#[tokio::test]
async fn a_failure_says_what_happened_and_covers_nothing() {
    let (_upstream, dir) = payments().await;
    dir.policy(&format!("@id(\"large\") forbid {ON_REFUND} when {{ context.args.amount > 500 }};"));
    let case = |name: &str, rest: &str| {
        format!("[[test]]\nname = '{name}'\nas = 'bound'\ntool = 'pay.refund'\n{rest}\n")
    };
    let good = case("small", "args = { amount = 500 }\nexpect = 'allow'");
    dir.write(
        "policies/tests/a.toml",
        good.clone() + &case("<large> & \"wrong\"", "args = { amount = 501 }\nexpect = 'allow'"),
    );
    let output = dir.run(&["test", "--junit", "results.xml"]).await;
    assert_eq!(output.code, 1);
    assert_has(
        &output.stdout,
        "a.toml:7: expected allow, but it was denied (forbidden) by forbid `large` (policies/custom.cedar:1)",
    );
    assert_has(&output.stdout, "never decided: forbid `large`");
    assert!(!output.stdout.contains("never decided: permit `binding`"));
    let junit = dir.read("results.xml");
    assert_has(&junit, r#"tests="2" failures="1""#);
    assert_has(&junit, "name=\"&#60;large&#62; &#38; &#34;wrong&#34;\"");
    assert_eq!(dir.run(&["test", "small"]).await.code, 0);

    for (expectation, code) in
        [("policy = 'large'", 0), ("policy = 'calls'", 1), ("reason = 'no_binding'", 1)]
    {
        dir.write(
            "policies/tests/a.toml",
            case("large", &format!("args = '{{\"amount\": 501}}'\nexpect = 'deny'\n{expectation}")),
        );
        assert_eq!(dir.run(&["test"]).await.code, code, "{expectation}");
    }
    let utf16 = format!("\u{feff}{}", good.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    dir.write("policies/tests/a.toml", utf16);
    assert_eq!([dir.run(&["test"]).await.code, dir.run(&["test", "--require-coverage"]).await.code], [0, 1]);
}

#[tokio::test]
async fn sequences_cover_budgets_history_approvals_and_shadows() {
    let (_upstream, dir) = payments().await;
    dir.agents(
        &[
            ("bound", "bindings = ['pay']\ngroups = ['approvers']"),
            ("boss", "groups = ['approvers']"),
            ("unbound", ""),
        ],
        "[groups.approvers]",
    );
    dir.policy(&format!(
        r#"@id("daily") @budget("24h") @sum("args.amount") forbid {ON_REFUND} when {{ context.spent.daily > 1000 }};
        @id("large") @approval forbid {ON_REFUND} when {{ context.args.amount > 500 }} unless {{ context.approved }};
        @id("looked") @budget("2d") @counts("pay.status") @succeeded forbid {ON_REFUND} when {{ context.spent.looked == 0 }};
        @id("night") @shadow forbid {ON_REFUND} when {{ context.time.toTime() < duration("6h") }};"#
    ));
    dir.write(
        "policies/tests/a.toml",
        r#"[[test]]
        as = "bound"
        tool = "pay.refund"
        args = { amount = 600 }
        at = "2030-01-01T01:00:00Z"
        steps = [
          { tool = "pay.status", fails = true, expect = "allow" },
          { expect = "deny", policy = "looked" },
          { tool = "pay.status", expect = "allow" },
          { expect = "deny", reason = "approval_required" },
          { approve = "bound", expect = "deny", reason = "own_call" },
          { approve = "unbound", expect = "deny", reason = "not_an_approver" },
          { approve = "boss" },
          { expect = "allow", shadow = "night" },
          { args = { amount = 401 }, expect = "deny", reason = "budget_exceeded" },
          { wait = "24h" },
          { expect = "deny", reason = "approval_required" },
          { reject = "boss" },
          { expect = "deny", reason = "approval_rejected" },
        ]"#,
    );
    let (code, found) = report(&dir, &["test"]).await;
    assert_eq!(code, 0, "{found}");
    assert!(
        found["uncovered"]
            .as_array()
            .unwrap()
            .iter()
            .all(|policy| policy["file"] == "policies/standard.cedar"),
        "{found}"
    );
    dir.replace("policies/custom.cedar", "24h", "25h");
    assert_eq!(report(&dir, &["test"]).await.1["tests"][0]["failure"]["line"], 17);
}

#[tokio::test]
async fn a_test_that_is_written_wrongly_never_passes() {
    let (_upstream, dir) = payments().await;
    assert_has(&dir.run(&["test"]).await.stderr, "there are no tests");
    for (case, fault) in [
        ("as = 'bound'\ntool = 'pay.refnd'\nexpect = 'deny'", "did you mean `pay.refund`"),
        ("as = 'bond'\ntool = 'pay.status'\nexpect = 'deny'", "did you mean `bound`"),
        ("as = 'bound'\ntool = 'pay.status'\nexpcet = 'deny'", "did you mean `expect`"),
        ("as = 'bound'\ntool = 'pay.status'", "expects nothing"),
        ("as = 'bound'\ntool = 'pay.status'\nsteps = [{}, { expect = 'allow' }]", "expects nothing"),
        ("as = 'bound'\ntool = 'pay.status'\nexpect = 'allow'\npolicy = 'bindng'", "did you mean `binding`"),
        ("as = 'bound'\ntool = 'pay.status'\nshadow = 'calls'\nsteps = [{ expect = 'allow' }]", "to a step"),
        ("as = 'bound'\ntool = 'pay.status'\nreject = 'bound'\nsteps = [{ expect = 'allow' }]", "to a step"),
        ("steps = [{ wait = '1s', shadow = 'calls' }, { expect = 'allow' }]", "this step expects nothing"),
        ("approve = 'bound'\nreject = 'bound'\nexpect = 'deny'", "either `approve` or `reject`"),
    ] {
        dir.write("policies/tests/a.toml", format!("[[test]]\n{case}"));
        let output = dir.run(&["test"]).await;
        assert_eq!(output.code, 2, "{case}");
        assert_has(&output.stderr, fault);
    }
    dir.write("policies/tests/b.yaml", "");
    assert_has(&dir.run(&["test"]).await.stderr, "b.yaml would be ignored");
}

#[tokio::test]
async fn a_bare_date_among_the_arguments_is_its_text() {
    let (_upstream, dir) = payments().await;
    dir.policy(&format!(
        r#"forbid {ON_REFUND} when {{ context.args has tags && context.args.tags.contains("2030-01-31") }};"#
    ));
    dir.write(
        "policies/tests/a.toml",
        "[[test]]\nas = 'bound'\ntool = 'pay.refund'\nsteps = [
          { args = { amount = 1, tags = [2030-01-31] }, expect = 'deny', reason = 'forbidden' },
          { args = { amount = 1, note = 2030-01-31T09:00:00Z, card = { country = 'NZ' } }, expect = 'allow' },
        ]",
    );
    assert_has(&dir.ok(&["test"]).await, "1 passed, 0 failed");
}

//! Who may decide a request and see its arguments, through the API and the command line.

use super::*;

#[tokio::test]
async fn policy_says_who_may_approve() {
    let not_for_b = r#"forbid (principal == User::"root", action == Action::"approve", resource)
        when { context.args.caller == "b" && context.args.tool == "pay.refund" && context.args.policies.contains("large") };"#;
    let (shop, server) = Shop::start(&format!("{LARGE_REFUND}{not_for_b}")).await;
    let of_a = request_for(&server.client("a"), json!({"amount": 600})).await;
    let of_b = request_for(&server.client("b"), json!({"amount": 600})).await;
    for (approver, request, status) in [
        ("nobody", &*of_a, 401),
        ("b", &of_a, 403),
        ("b", "unknown", 403),
        ("reader", &of_a, 403),
        ("root", &of_b, 403),
        ("root", "unknown", 404),
        ("root", &of_a, 200),
    ] {
        assert_eq!(approve(&server, approver, request).await, status, "{approver} approves {request}");
    }
    assert_eq!(shop.dir.rows_of("approval_decision").await[0]["details"]["reason"], "not_an_approver");
    let verdicts = [refund(&server.client("a"), 600).await, refund(&server.client("b"), 600).await];
    assert_eq!(verdicts, ["ok", "approval_required"]);
}

#[tokio::test]
async fn no_policy_lets_a_caller_decide_their_own_call() {
    let anyone = r#"permit (principal, action == Action::"approve", resource);"#;
    let (shop, server) = Shop::start(&format!("{LARGE_REFUND}{anyone}")).await;
    let request = request_for(&server.client("dana"), json!({"amount": 600})).await;
    assert_eq!(approve(&server, "dana", &request).await, 403);
    assert_eq!(shop.dir.rows_of("approval_decision").await[0]["details"]["reason"], "own_call");
    assert_eq!(approve(&server, "b", &request).await, 200);
}

#[tokio::test]
async fn an_approver_sees_the_exact_arguments_and_an_auditor_none() {
    let (_shop, server) = Shop::start(LARGE_REFUND).await;
    let arguments = r#"{"amount":600,"fee":0.10,"undeclared":[12345678901234567890123]}"#;
    expect(&server.client("a"), &[("pay.refund", arguments, "approval_required")]).await;
    let list =
        async |id| Client { path: "/v1/admin/approvals".into(), ..server.client(id) }.send("GET", "").await;
    assert_has(&list("dana").await.raw, arguments);
    let audited = list("reader").await.json[0].take();
    assert_eq!([&audited["caller"], &audited["tool"], &audited["status"]], ["a", "pay.refund", "waiting"]);
    assert_eq!((&audited["arguments"], list("a").await.status), (&Value::Null, 403));
}

#[tokio::test]
async fn the_commands_work_whether_or_not_the_gateway_runs() {
    for is_running in [true, false] {
        let (mut shop, server) = Shop::start(LARGE_REFUND).await;
        assert_has(&shop.dir.ok(&["approvals", "list"]).await, "No call is waiting");
        let good = request_for(&server.client("a"), json!({"amount": 600})).await;
        let bad = request_for(&server.client("a"), json!({"amount": 700})).await;
        let own =
            request_for(&server.client("dana"), json!({"amount": 800, "order": "\u{1b}[2J\u{202e}"})).await;
        let server = if is_running { Some(server) } else { (server.stop().await, None).1 };

        let listed = shop.dir.ok(&["approvals", "list"]).await;
        [&good, &bad, r#"{"amount":700}"#].into_iter().for_each(|part| assert_has(&listed, part));
        assert!(!listed.contains(['\u{1b}', '\u{202e}']), "{listed}");
        assert_eq!(shop.dir.run(&["approvals", "approve", &good]).await.code, 2);
        for (request, key) in
            [(&*good, "key-b"), (&good, "wrong"), (&own, "key-dana"), ("unknown", "key-dana")]
        {
            let refused = shop.dir.run(&["approvals", "approve", request, "--key", key]).await;
            assert!(refused.code == 1 && refused.stderr.contains("refused"), "{refused:?}");
        }
        shop.dir.set("GATEWRIGHT_KEY", "key-dana");
        assert_has(&shop.dir.ok(&["approvals", "approve", &good]).await, "approved by dana");
        shop.dir.ok(&["approvals", "reject", &bad, "--note", "Too much"]).await;
        let all: Value =
            serde_json::from_str(&shop.dir.ok(&["approvals", "list", "--format", "json"]).await).unwrap();
        assert_eq!(
            [&all[0]["status"], &all[1]["status"], &all[2]["status"]],
            ["approved", "rejected", "waiting"]
        );

        let server = match server {
            Some(server) => server,
            None => shop.dir.serve().await,
        };
        let client = server.client("a");
        assert_eq!([refund(&client, 600).await, refund(&client, 700).await], ["ok", "approval_rejected"]);
        shop.dir.ok(&["audit", "verify"]).await;
    }
}

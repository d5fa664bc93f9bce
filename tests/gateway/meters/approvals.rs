//! What an approval is good for.

use super::*;

const WAITS: &str = "approval_required";

#[tokio::test]
async fn an_approval_is_for_one_use_of_these_arguments_by_this_principal() {
    let (shop, server) = Shop::start(LARGE_REFUND).await;
    let (client, call) = (server.client("a"), json!({"amount": 600, "order": "x"}));
    assert_eq!(refund(&client, 500).await, "ok");
    let request = request_for(&client, call.clone()).await;
    let again = server.session("shop", "a").await.call("pay.refund", &call).await;
    assert_eq!(again.json["result"]["_meta"]["approval"], request);
    assert_has(again.text(), &format!("request {request}; try again"));
    assert_eq!(approve(&server, "dana", &request).await, 200);

    assert_ne!(request_for(&server.client("b"), call.clone()).await, request);
    for other in [
        json!({"amount": 601, "order": "x"}),
        json!({"amount": 600}),
        json!({"amount": 600, "order": "x", "undeclared": 1}),
    ] {
        assert_ne!(request_for(&client, other).await, request);
    }
    let explained = client.call("gateway.explain", json!({"tool": "pay.refund", "arguments": call})).await;
    assert_eq!(explained.json["result"]["structuredContent"]["allowed"], true);
    expect(&client, &[("pay.refund", r#"{"order": "x", "amount": 600}"#, "ok")]).await;
    assert_ne!(request_for(&client, call).await, request);
    assert_eq!((approve(&server, "dana", &request).await, shop.pay.calls().len()), (404, 2));
}

#[tokio::test]
async fn the_audit_links_request_approver_and_call() {
    let (shop, server) = Shop::start(LARGE_REFUND).await;
    let request = request_for(&server.client("a"), json!({"amount": 600})).await;
    assert_eq!(approve(&server, "dana", &request).await, 200);
    assert_eq!([refund(&server.client("a"), 600).await, refund(&server.client("a"), 1).await], ["ok", "ok"]);
    let rows = shop.dir.rows().await;
    let linked = rows.iter().filter(|row| row["details"]["approval"] == request);
    let story = linked
        .map(|row| json!([row["event_type"], row["result"], row["agent_id"], row["details"]["approver"]]));
    let expected = json!([
        ["resource_call", "denied", "a", null],
        ["approval_decision", "ok", "dana", "dana"],
        ["call_authorized", "ok", "a", "dana"],
        ["resource_call", "ok", "a", "dana"],
    ]);
    assert_eq!(Value::from_iter(story), expected);
}

#[tokio::test]
async fn only_a_call_that_lacks_nothing_else_becomes_a_request() {
    let (_shop, server) = Shop::start(&(cap(r#"@sum("args.amount")"#, 1_000) + LARGE_REFUND)).await;
    let client = server.client("a");
    assert_eq!(refund(&client, 1_001).await, "budget_exceeded");
    assert_eq!(refund(&server.client("unbound"), 600).await, "no_binding");
    client.call("gateway.explain", json!({"tool": "pay.refund", "arguments": {"amount": 600}})).await;
    assert_eq!(admin(&server, "dana", "GET", "approvals", "").await, (200, json!([])));

    // Nor does an approval lift any other policy.
    assert_eq!(approve(&server, "dana", &request_for(&client, json!({"amount": 600})).await).await, 200);
    assert_eq!([refund(&client, 500).await, refund(&client, 600).await], ["ok", "budget_exceeded"]);
}

#[tokio::test]
async fn an_approval_does_not_cover_a_policy_that_came_later() {
    let (shop, server) = Shop::start(LARGE_REFUND).await;
    let client = server.client("a");
    let first = request_for(&client, json!({"amount": 600})).await;
    assert_eq!(approve(&server, "dana", &first).await, 200);
    shop.edit(LARGE_REFUND, &(LARGE_REFUND.replace("large", "second") + LARGE_REFUND)).await;
    let second = request_for(&client, json!({"amount": 600})).await;
    assert_eq!((approve(&server, "dana", &second).await, &*refund(&client, 600).await), (200, "ok"));
}

#[tokio::test]
async fn a_rejection_is_told_to_the_caller_and_is_final() {
    let (shop, server) = Shop::start(LARGE_REFUND).await;
    let client = server.client("a");
    let request = request_for(&client, json!({"amount": 600})).await;
    let reject = async |note: &str| {
        admin(
            &server,
            "dana",
            "POST",
            &format!("approvals/{request}/reject"),
            &json!({"note": note}).to_string(),
        )
        .await
        .0
    };
    assert_eq!([reject(&"x".repeat(1_001)).await, reject("Ask the customer first").await], [400, 200]);
    let reply = client.call("pay.refund", json!({"amount": 600})).await;
    assert_eq!(reply.verdict(), "approval_rejected");
    assert_has(reply.text(), "Ask the customer first");
    assert_eq!((approve(&server, "root", &request).await, &*refund(&client, 601).await), (409, WAITS));
    assert_eq!(shop.dir.rows_of("approval_decision").await[0]["details"]["change"], "rejected");
    assert!(shop.pay.calls().is_empty());
}

#[tokio::test]
async fn requests_and_approvals_expire() {
    let shop = Shop::new(LARGE_REFUND).await;
    shop.dir.write("gatewright.toml", "[approvals]\nvalid_for = '200ms'");
    let server = shop.dir.serve().await;
    let client = server.client("a");
    let none_is_left = async || admin(&server, "dana", "GET", "approvals", "").await.1 == json!([]);
    let approved = request_for(&client, json!({"amount": 600})).await;
    assert_eq!(approve(&server, "dana", &approved).await, 200);
    eventually("the approval expires", &none_is_left).await;

    shop.dir.write("gatewright.toml", "[approvals]\nwait = '200ms'");
    shop.dir.ok(&["reload"]).await;
    let undecided = request_for(&client, json!({"amount": 600})).await;
    assert_ne!(undecided, approved);
    eventually("the request expires", &none_is_left).await;
    assert_eq!((approve(&server, "dana", &undecided).await, shop.pay.calls().len()), (404, 0));
}

#[tokio::test]
async fn each_step_survives_a_crash() {
    let (shop, server) = Shop::start(LARGE_REFUND).await;
    let crash = async |server: Server| {
        server.kill().await;
        shop.dir.serve().await
    };
    let request = request_for(&server.client("a"), json!({"amount": 600})).await;
    let server = crash(server).await;
    assert_eq!(request_for(&server.client("a"), json!({"amount": 600})).await, request);
    assert_eq!(approve(&server, "dana", &request).await, 200);
    let server = crash(server).await;
    assert_eq!(refund(&server.client("a"), 600).await, "ok");
    let server = crash(server).await;
    assert_eq!(refund(&server.client("a"), 600).await, WAITS);
}

#[tokio::test]
async fn one_caller_cannot_fill_the_queue() {
    let (_shop, server) = Shop::start(LARGE_REFUND).await;
    let client = server.client("a");
    let requests = (1_000..1_100).map(|amount| request_for(&client, json!({"amount": amount})));
    let requests = futures_util::future::join_all(requests).await;
    assert_eq!(
        [refund(&client, 600).await, refund(&server.client("b"), 600).await],
        ["too_many_approvals", WAITS]
    );
    assert_eq!((approve(&server, "dana", &requests[0]).await, &*refund(&client, 600).await), (200, WAITS));
}

#[tokio::test]
async fn a_prompt_is_approved_with_all_of_its_arguments() {
    let (_upstream, dir) = Scripted::start(Kind::Http("2025-11-25")).await;
    dir.agents(&[("a", "bindings = ['s']"), ("dana", "groups = ['approvers']")], "[groups.approvers]");
    dir.policy(r#"@approval forbid (principal, action == Action::"get_prompt", resource) unless { context.approved };"#);
    let server = dir.serve().await;
    let greet = async |whom| {
        server
            .client("a")
            .request("prompts/get", json!({"name": "s.greet", "arguments": {"whom": whom}}))
            .await
    };
    let request = greet("Ann").await.json["error"]["data"]["approval"].take();
    assert_has(&admin(&server, "dana", "GET", "approvals", "").await.1.to_string(), "Ann");
    assert_eq!(approve(&server, "dana", request.as_str().unwrap()).await, 200);
    assert_eq!([greet("Bob").await.verdict(), greet("Ann").await.verdict()], [WAITS, "ok"]);
}

//! A call that stops to ask for input is charged and approved once.

use super::*;
use crate::bridging::MODERN;

const KINDS: [Kind; 2] = [Kind::Http(MODERN), Kind::Http("2025-11-25")];
const ASK: &str = r#"forbid (principal, action == Action::"s.ask", resource)"#;

async fn asking(kind: Kind, policy: &str, settings: &str) -> (Dir, Server, Client) {
    let (_upstream, dir) = Scripted::start(kind).await;
    dir.agents(&[("a", "bindings = ['s']"), ("dana", "groups = ['approvers']")], "[groups.approvers]");
    dir.policy(policy);
    dir.write("gatewright.toml", settings);
    let server = dir.serve().await;
    let client = server.client("a").speaking(MODERN, json!({"elicitation": {}})).await;
    (dir, server, client)
}

async fn go_on(client: &Client, continuation: &Value) -> String {
    client.request("tools/call", continuation.clone()).await.verdict().to_owned()
}

fn asks(limit: u64) -> String {
    format!(r#"@id("asks") @budget("1h") {ASK} when {{ context.spent.asks > {limit} }};"#)
}

#[tokio::test]
async fn a_continuation_is_decided_again_but_not_charged() {
    for kind in KINDS {
        let (dir, _server, client) = asking(kind, &asks(2), "[budgets]\nmax_charges = 2").await;
        let (first, second) = (begin_asking(&client).await, begin_asking(&client).await);
        assert_ne!(client.use_tool("s.ask").await.verdict(), "ok");
        assert_eq!(go_on(&client, &first).await, "ok", "{kind:?}");
        for (limit, verdict) in [(1, "budget_exceeded"), (2, "ok")] {
            dir.policy(&asks(limit));
            dir.ok(&["reload"]).await;
            assert_eq!(go_on(&client, &second).await, verdict, "{kind:?}");
        }
    }
}

#[tokio::test]
async fn a_replayed_state_pays_again_if_it_runs_again() {
    let (_dir, _server, client) = asking(Kind::Http(MODERN), &asks(2), "").await;
    let continuation = begin_asking(&client).await;
    for verdict in ["ok", "ok", "budget_exceeded"] {
        assert_eq!(go_on(&client, &continuation).await, verdict);
    }

    // An older server's call is over once it has its answer, so nothing leaves, and nothing is charged.
    let (_dir, _server, client) = asking(Kind::Http("2025-11-25"), &asks(2), "").await;
    let continuation = begin_asking(&client).await;
    for verdict in ["ok", "invalid_request_state", "invalid_request_state"] {
        assert_eq!(go_on(&client, &continuation).await, verdict);
    }
    begin_asking(&client).await;
    assert_eq!(client.use_tool("s.ask").await.verdict(), "budget_exceeded");
}

#[tokio::test]
async fn a_continuation_on_another_endpoint_pays_that_endpoints_budget() {
    let (_dir, server, client) =
        asking(Kind::Http(MODERN), &format!(r#"@per("endpoint") {}"#, asks(1)), "").await;
    let elsewhere = server.endpoint("e", "a").speaking(MODERN, json!({"elicitation": {}})).await;
    let continuation = begin_asking(&client).await;
    begin_asking(&elsewhere).await;
    assert_eq!(
        [go_on(&elsewhere, &continuation).await, go_on(&client, &continuation).await],
        ["budget_exceeded", "ok"]
    );
}

#[tokio::test]
async fn one_approval_covers_a_call_with_its_continuation_and_no_replay() {
    for (kind, replayed) in KINDS.into_iter().zip(["approval_required", "invalid_request_state"]) {
        let (dir, server, client) =
            asking(kind, &format!("@approval {ASK} unless {{ context.approved }};"), "").await;
        let request = client.use_tool("s.ask").await.json["result"]["_meta"]["approval"].take();
        assert_eq!(approve(&server, "dana", request.as_str().unwrap()).await, 200);
        let continuation = begin_asking(&client).await;
        assert_eq!(go_on(&client, &continuation).await, "ok", "{kind:?}");
        assert_eq!(dir.last_call().await["details"]["approval"], request);
        assert_eq!(go_on(&client, &continuation).await, replayed);
    }
}

#[tokio::test]
async fn a_call_has_succeeded_only_after_its_last_round() {
    let policy = r#"@id("done") @budget("1h") @counts("s.ask") @succeeded
        forbid (principal, action == Action::"s.echo", resource) unless { context.spent.done == 1 };"#;
    for kind in KINDS {
        let (_dir, _server, client) = asking(kind, policy, "").await;
        let continuation = begin_asking(&client).await;
        assert_eq!(client.use_tool("s.echo").await.verdict(), "forbidden");
        assert_eq!(go_on(&client, &continuation).await, "ok");
        assert_eq!(client.use_tool("s.echo").await.verdict(), "ok");
    }
}

#[tokio::test]
async fn a_servers_questions_can_have_a_budget_of_their_own() {
    let policy = r#"@id("questions") @budget("1h")
        forbid (principal, action == Action::"elicit", resource) when { context.spent.questions > 1 };"#;
    let (dir, server, client) = asking(Kind::Http(MODERN), policy, "").await;
    assert_eq!(go_on(&client, &begin_asking(&client).await).await, "ok");
    assert_eq!(client.use_tool("s.ask").await.verdict(), "budget_exceeded");
    server.kill().await;
    let server = dir.serve().await;
    let client = server.client("a").speaking(MODERN, json!({"elicitation": {}})).await;
    assert_eq!(client.use_tool("s.ask").await.verdict(), "budget_exceeded");
}

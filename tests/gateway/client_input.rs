//! Servers that ask a client for input, in both forms and across them.

use futures_util::StreamExt;

use crate::bridging::MODERN;
use crate::support::*;

const ANSWER: &str = r#"{"action":"accept"}"#;

fn all_inputs() -> Value {
    json!({"elicitation": {}, "sampling": {}, "roots": {}})
}

fn ask(method: &str) -> Value {
    json!({"name": "s.ask", "arguments": {"method": method}})
}

fn response_to(question: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{ANSWER}}}"#, question["id"])
}

/// The call again, with an answer to its one question.
fn continued(mut call: Value, asked: &Value) -> Value {
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    (call["inputResponses"][key], call["requestState"]) =
        (json!({"action": "accept"}), asked["requestState"].clone());
    call
}

#[tokio::test]
async fn an_older_client_is_asked_on_its_stream_and_only_it_can_answer() {
    for kind in Kind::ALL {
        let (_upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        for client in [server.endpoint("e", "a"), server.client("a")] {
            let client = client.speaking("2025-11-25", all_inputs()).await;
            for method in ["elicitation/create", "sampling/createMessage"] {
                let mut messages = client.stream("tools/call", ask(method)).await;
                let question = messages.next().await.unwrap();
                assert_eq!(
                    (&question["method"], &question["params"]),
                    (&json!(method), &json!({"message": "Sure?"})),
                    "{kind:?}"
                );
                server
                    .session("e", "b")
                    .await
                    .send("POST", response_to(&question).replace("accept", "decline"))
                    .await;
                assert_eq!(client.send("POST", response_to(&question)).await.status, 202);
                assert_eq!(
                    messages.next().await.unwrap()["result"]["content"][0]["text"],
                    ANSWER,
                    "{kind:?}"
                );
            }
        }
        let rows = dir.rows_of("client_input").await;
        assert_eq!(
            [&rows[0]["details"]["action"], &rows[1]["details"]["action"], &rows[1]["result"]],
            ["elicit", "sample", "ok"]
        );
    }
}

#[tokio::test]
async fn a_modern_client_is_asked_in_a_result_and_only_it_can_continue() {
    for kind in Kind::ALL {
        let (upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let client = server.client("a").speaking(MODERN, all_inputs()).await;
        let asked = client.request("tools/call", ask("elicitation/create")).await.json["result"].take();
        assert_eq!(asked["resultType"], "input_required", "{kind:?}");
        let again = continued(ask("elicitation/create"), &asked);

        let mut tampered = again.clone();
        tampered["requestState"] = json!(format!("x{}", asked["requestState"].as_str().unwrap()));
        let refused = [
            (client.with("api-key", "key-b"), again.clone()),
            (client.clone(), tampered),
            (client.clone(), continued(ask("roots/list"), &asked)),
        ];
        for (client, call) in refused {
            assert_eq!(client.request("tools/call", call).await.codes(), (200, -32602), "{kind:?}");
        }
        assert_eq!(upstream.received("tools/call").len(), 1);

        assert_eq!(client.request("tools/call", again.clone()).await.text(), ANSWER, "{kind:?}");
        assert_eq!(dir.rows_of("call_authorized").await.len(), 2);
        if ![Kind::Http(MODERN), Kind::Stdio(MODERN)].contains(&kind) {
            assert_eq!(client.request("tools/call", again).await.verdict(), "invalid_request_state");
            assert_eq!(upstream.received("tools/call").len(), 1);
        }
    }
}

#[tokio::test]
async fn a_continuation_is_decided_again() {
    let (_upstream, dir) = Scripted::start(Kind::Http("2025-11-25")).await;
    let server = dir.serve().await;
    let client = server.client("a").speaking(MODERN, all_inputs()).await;
    let asked = client.request("tools/call", ask("elicitation/create")).await.json["result"].take();
    dir.agents(&[("a", "")], "");
    dir.ok(&["reload"]).await;
    assert_eq!(
        client.request("tools/call", continued(ask("elicitation/create"), &asked)).await.verdict(),
        "no_binding"
    );
}

#[tokio::test]
async fn policy_decides_whether_a_server_may_ask() {
    for kind in [Kind::Http("2025-11-25"), Kind::Http(MODERN)] {
        let (upstream, dir) = Scripted::start(kind).await;
        dir.policy(
            r#"@id("no_sampling") forbid (principal, action == Action::"sample", resource == Server::"s");"#,
        );
        assert_eq!(dir.run(&["check"]).await.stderr, "");
        let server = dir.serve().await;
        for revision in ["2025-11-25", MODERN] {
            let client = server.endpoint("e", "a").speaking(revision, all_inputs()).await;
            let reply = client.request("tools/call", ask("sampling/createMessage")).await;
            assert!(reply.text().contains("403") && !reply.raw.contains("Sure?"), "{}", reply.raw);
            let row = dir.rows_of("client_input").await.pop().unwrap();
            assert_eq!(
                (&row["result"], &row["details"]["policies"]),
                (&json!("denied"), &json!(["no_sampling"]))
            );
        }
        let call = upstream.received("tools/call").pop().unwrap();
        let in_call = call["params"]["_meta"].get("io.modelcontextprotocol/clientCapabilities").cloned();
        let told =
            in_call.or_else(|| Some(upstream.received("initialize").pop()?["params"]["capabilities"].take()));
        assert_eq!(told, Some(json!({"elicitation": {}, "roots": {}})));
    }
}

#[tokio::test]
async fn a_local_program_is_not_given_the_clients_roots() {
    for (kind, expected) in [(Kind::Http(MODERN), "input_required"), (Kind::Stdio(MODERN), "local_roots")] {
        let (_upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let reply = server
            .client("a")
            .speaking(MODERN, all_inputs())
            .await
            .request("tools/call", ask("roots/list"))
            .await;
        assert_has(&format!("{} {}", reply.raw, dir.rows_of("client_input").await[0]), expected);
    }
}

#[tokio::test]
async fn a_client_that_offers_no_input_is_not_asked() {
    for (kind, expected) in [(Kind::Http("2025-11-25"), "424"), (Kind::Http(MODERN), "no_client_input")] {
        let (_upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let reply = server.session("e", "a").await.request("tools/call", ask("elicitation/create")).await;
        assert!(reply.raw.contains(expected) && !reply.raw.contains("Sure?"), "{}", reply.raw);
    }
}

#[tokio::test]
async fn the_upstreams_time_stands_still_while_a_person_answers() {
    let (mut upstream, dir) = Scripted::start(Kind::Http("2025-11-25")).await;
    upstream.entry["timeout"] = json!("1s");
    dir.servers(json!({"s": upstream.entry}));
    let server = dir.serve().await;
    let client = server.endpoint("e", "a").speaking("2025-11-25", all_inputs()).await;
    let mut messages = client.stream("tools/call", ask("elicitation/create")).await;
    let question = messages.next().await.unwrap();
    assert_eq!(server.session("e", "a").await.use_tool("s.hang").await.verdict(), "timeout");
    client.send("POST", response_to(&question)).await;
    assert_eq!(messages.next().await.unwrap()["result"]["content"][0]["text"], ANSWER);
}

#[tokio::test]
async fn only_responses_to_what_was_asked_reach_the_server() {
    let (upstream, dir) = Scripted::start(Kind::Http(MODERN)).await;
    let server = dir.serve().await;
    let client = server.client("a").speaking(MODERN, all_inputs()).await;
    let mut call = ask("elicitation/create");
    call["inputResponses"] = json!({"unasked": {"action": "accept"}});
    let asked = client.request("tools/call", call.clone()).await.json["result"].take();
    assert_eq!(client.request("tools/call", continued(call, &asked)).await.text(), ANSWER);
    let sent = upstream.received("tools/call");
    assert_eq!(sent[0]["params"]["inputResponses"], Value::Null);
    assert_eq!(sent[1]["params"]["inputResponses"], json!({"q": {"action": "accept"}}));
}

#[tokio::test]
async fn a_question_that_could_be_for_either_of_two_sessions_is_put_to_neither() {
    let (upstream, dir) = Scripted::start(Kind::Stdio("2025-06-18")).await;
    let server = dir.serve().await;
    let session = async || server.endpoint("e", "a").speaking("2025-06-18", all_inputs()).await;
    let (one, other) = (session().await, session().await);
    let hanging = one.clone();
    tokio::spawn(async move { hanging.try_send("POST", Client::call_message("s.hang", "{}")).await });
    eventually("the call is in flight", async || upstream.received("tools/call").len() == 1).await;
    assert_has(other.request("tools/call", ask("elicitation/create")).await.text(), "cannot be asked");
    let mut messages = one.stream("tools/call", ask("elicitation/create")).await;
    assert_eq!(messages.next().await.unwrap()["method"], "elicitation/create");
}

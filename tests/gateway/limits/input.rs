//! A server's questions for a client.

use futures_util::StreamExt;

use super::*;
use crate::bridging::MODERN;

const OLDER: &str = "2025-11-25";

async fn asked_by(revision: &'static str, own: &str, settings: &str) -> (Scripted, Dir, Server, Client) {
    let (upstream, dir) = Scripted::start(Kind::Http(revision)).await;
    dir.raise_standard_rate();
    dir.write("gatewright.toml", settings);
    let server = dir.serve().await;
    let client = server.client("a").speaking(own, json!({"elicitation": {}})).await;
    (upstream, dir, server, client)
}

/// Answers every question. Returns how many came, and the call's response.
async fn answer_all(client: &Client, arguments: Value) -> (usize, Value) {
    let mut messages = client.stream("tools/call", json!({"name": "s.ask", "arguments": arguments})).await;
    let mut questions = 0;
    loop {
        let message = messages.next().await.unwrap();
        if message["method"].is_null() {
            return (questions, message);
        }
        questions += 1;
        let answer = json!({"jsonrpc": "2.0", "id": message["id"], "result": {"action": "accept"}});
        client.send("POST", answer.to_string()).await;
    }
}

#[tokio::test]
async fn one_request_brings_up_to_64_questions() {
    for revision in [OLDER, MODERN] {
        let (_upstream, _dir, _server, client) = asked_by(revision, OLDER, "").await;
        for (rounds, told) in [(64, "accept"), (65, "malformed_reply")] {
            let (questions, response) = answer_all(&client, json!({"rounds": rounds})).await;
            assert_eq!(questions, 64, "{revision}");
            assert_has(&response.to_string(), told);
        }
    }
}

#[tokio::test]
async fn each_question_of_a_round_counts() {
    let (_upstream, _dir, _server, client) = asked_by(MODERN, OLDER, "").await;
    for (at_once, asked, told) in [(32, 64, "accept"), (33, 33, "malformed_reply")] {
        let (questions, response) = answer_all(&client, json!({"rounds": 2, "at_once": at_once})).await;
        assert_eq!(questions, asked);
        assert_has(&response.to_string(), told);
    }
}

#[tokio::test]
async fn a_question_that_nobody_answers_is_withdrawn() {
    for (revision, told) in [(OLDER, "The client cannot be asked"), (MODERN, "no_client_input")] {
        let (_upstream, _dir, _server, client) =
            asked_by(revision, OLDER, "[upstreams]\ninput_timeout = '200ms'").await;
        let messages: Vec<Value> =
            client.stream("tools/call", json!({"name": "s.ask"})).await.collect().await;
        assert_eq!(
            [&messages[0]["method"], &messages[1]["method"]],
            ["elicitation/create", "notifications/cancelled"]
        );
        assert_has(&messages[2].to_string(), told);
    }
}

#[tokio::test]
async fn a_continuation_expires() {
    let (_upstream, _dir, _server, client) =
        asked_by(MODERN, MODERN, "[upstreams]\ninput_timeout = '200ms'").await;
    let again = begin_asking(&client).await;
    eventually("it is too late", async || {
        client.request("tools/call", again.clone()).await.verdict() == "invalid_request_state"
    })
    .await;
}

#[tokio::test]
async fn a_principal_has_up_to_32_held_calls() {
    let (upstream, _dir, _server, client) = asked_by(OLDER, MODERN, "").await;
    let mut held = Vec::new();
    for _ in 0..33 {
        held.push(begin_asking(&client).await);
    }
    eventually("one is cancelled", async || upstream.cancellations() == 1).await;
    for (number, verdict) in [(0, "invalid_request_state"), (1, "ok"), (32, "ok")] {
        assert_eq!(client.request("tools/call", held[number].clone()).await.verdict(), verdict);
    }
}

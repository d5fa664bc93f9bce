//! Exchanges that span requests, with each request at another replica.

use futures_util::StreamExt;

use crate::fleet::*;
use crate::support::*;

const OLDER: &str = "2025-11-25";
const KINDS: [Kind; 3] = [Kind::Http(MODERN), Kind::Http(OLDER), Kind::Stdio("2025-06-18")];
const ACCEPTED: &str = r#"{"action":"accept"}"#;
const UPDATED: &str = "notifications/resources/updated";

#[tokio::test]
async fn a_call_is_cancelled_through_another_replica_by_its_own_session_alone() {
    let (upstream, dir) = Scripted::start(Kind::Http(OLDER)).await;
    let fleet = Fleet::start(dir).await;
    let [own, other] =
        [fleet.endpoint("e", "a").in_session().await, fleet.endpoint("e", "a").in_session().await];
    let caller = fleet.to(0, &own);
    let call = tokio::spawn(async move { caller.use_tool("s.hang").await });
    eventually("the call arrives", async || !upstream.received("tools/call").is_empty()).await;
    let cancel = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}"#;
    fleet.to(1, &other).send("POST", cancel).await;
    // A reload is answered once every replica has read all that came before it.
    fleet.dir.ok(&["reload"]).await;
    assert!(!call.is_finished());
    assert_eq!(fleet.to(1, &own).send("POST", cancel).await.status, 202);
    eventually("the upstream hears of it", async || upstream.cancellations() == 1).await;
    assert_eq!(call.await.unwrap().raw, "");
}

#[tokio::test]
async fn an_older_client_answers_a_question_through_another_replica() {
    for kind in KINDS {
        let fleet = Fleet::start(Scripted::start(kind).await.1).await;
        let own = fleet.endpoint("e", "a").speaking(OLDER, json!({"elicitation": {}})).await;
        let other = fleet.endpoint("e", "b").in_session().await;
        let mut messages = fleet.to(0, &own).stream("tools/call", json!({"name": "s.ask"})).await;
        let id = messages.next().await.unwrap()["id"].take();
        for (client, action) in [(&other, "decline"), (&own, "accept")] {
            let answer = json!({"jsonrpc": "2.0", "id": id, "result": {"action": action}});
            assert_eq!(fleet.to(1, client).send("POST", answer.to_string()).await.status, 202);
        }
        assert_eq!(messages.next().await.unwrap()["result"]["content"][0]["text"], ACCEPTED, "{kind:?}");
    }
}

#[tokio::test]
async fn a_modern_client_continues_through_another_replica_and_pays_once() {
    for kind in KINDS {
        let (_upstream, dir) = Scripted::start(kind).await;
        dir.policy(&budget("s.ask", 1));
        let fleet = Fleet::start(dir).await;
        let client = fleet.client("a").speaking(MODERN, json!({"elicitation": {}})).await;
        let asked = fleet.to(0, &client).use_tool("s.ask").await.json["result"].take();
        let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
        let again = json!({"name": "s.ask", "inputResponses": {key: {"action": "accept"}}, "requestState": asked["requestState"]});
        let go_on = async |replica, client: &Client| {
            fleet.to(replica, client).request("tools/call", again.clone()).await
        };
        assert_eq!(go_on(1, &client.with("api-key", "key-b")).await.verdict(), "invalid_request_state");
        assert_eq!(go_on(1, &client).await.text(), ACCEPTED, "{kind:?}");
        assert_eq!(go_on(2, &client).await.verdict(), "budget_exceeded", "{kind:?}");
    }
}

#[tokio::test]
async fn an_update_reaches_the_newest_stream_once_wherever_it_was_subscribed_to() {
    let (upstream, dir) = Scripted::start(Kind::Http(OLDER)).await;
    let fleet = Fleet::start(dir).await;
    let session = fleet.endpoint("e", "a").in_session().await;
    let mut replaced = fleet.to(0, &session).events("GET", "").await;
    let mut stream = fleet.to(1, &session).events("GET", "").await;
    assert_eq!(replaced.next().await, None);
    let ask = async |replica, method, uri| {
        assert_eq!(fleet.to(replica, &session).request(method, json!({"uri": uri})).await.verdict(), "ok");
    };
    for (replica, uri) in [(2, "note://open"), (0, "note://open"), (0, "note://day/1")] {
        ask(replica, "resources/subscribe", uri).await;
    }
    for (heard, number) in [(&["note://open", "note://day/1"][..], 1), (&["note://day/1"], 2)] {
        eventually("a subscription ends", async || {
            upstream.received("resources/unsubscribe").len() == number
        })
        .await;
        for uri in ["note://open", "note://day/1"] {
            upstream.announce(uri, UPDATED, None);
        }
        for uri in heard {
            assert_eq!(stream.next().await.unwrap()["params"]["uri"], *uri);
        }
        ask(1, "resources/unsubscribe", "note://open").await;
    }
}

#[tokio::test]
async fn what_a_caller_has_passed_on_through_the_journal_is_paced() {
    let (_upstream, dir) = shop("").await;
    let dir = without_rate(dir);
    dir.agents(&["a", "b", "c", "d"].map(|id| (id, "bindings = ['pay']")), "");
    dir.write("gatewright.toml", "[limits]\nbytes_per_second = 1048576");
    let fleet = Fleet::start(dir).await;
    let accepted = async |id, message: String| {
        let session = fleet.to(0, &fleet.endpoint("shop", id)).in_session().await;
        let mut statuses = Vec::new();
        for _ in 0..40 {
            statuses.push(session.send("POST", message.clone()).await.status);
        }
        assert!(statuses.iter().all(|status| matches!(status, 200 | 202 | 429)), "{statuses:?}");
        assert_eq!(session.use_tool("pay.status").await.verdict(), "ok");
        statuses.iter().filter(|status| **status != 429).count() as u64
    };
    assert_eq!(accepted("a", Client::message("ping", "{}")).await, 40);

    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    let answer = json!({"jsonrpc": "2.0", "id": 1, "result": {}});
    let unsubscribe = Client::message("resources/unsubscribe", json!({"uri": "note://open"}));
    let mut passed_on = 0;
    for (id, message) in [("b", cancel.to_string()), ("c", answer.to_string()), ("d", unsubscribe)] {
        let count = accepted(id, message).await;
        assert!((1..40).contains(&count), "{id}: {count}");
        passed_on += count;
    }
    let sql = fleet.database.connect().await;
    let messages = "SELECT count(*) FROM gatewright.journal, unnest(kinds) AS kind WHERE kind = ascii('n')";
    eventually("the journal has those alone", async || sql.number(messages).await == passed_on).await;
}

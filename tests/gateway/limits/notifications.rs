//! Subscriptions, and the notifications that wait for a client.

use futures_util::StreamExt;
use futures_util::future::join_all;

use super::*;
use crate::bridging::MODERN;

const STDIO: Kind = Kind::Stdio("2025-06-18");
const UPDATED: &str = "notifications/resources/updated";

fn day(number: usize) -> String {
    format!("note://day/{number}")
}

async fn subscribe(session: &Client, number: usize) -> i64 {
    session.request("resources/subscribe", json!({"uri": day(number)})).await.codes().1
}

#[tokio::test]
async fn a_session_or_a_listen_request_has_up_to_256_subscriptions() {
    let (_upstream, dir) = Scripted::start(STDIO).await;
    dir.raise_standard_rate();
    let server = dir.serve().await;
    let session = server.session("e", "a").await;
    for some in Vec::from_iter(0..256).chunks(64) {
        assert_eq!(join_all(some.iter().map(|number| subscribe(&session, *number))).await, [0; 64]);
    }
    assert_eq!(subscribe(&session, 256).await, -32602);
    session.request("resources/unsubscribe", json!({"uri": day(0)})).await;
    let mut racing = join_all((256..266).map(|number| subscribe(&session, number))).await;
    racing.sort();
    assert_eq!(racing, [&[-32602; 9][..], &[0]].concat());
    assert_eq!(subscribe(&session, 1).await, 0, "one that is held can be renewed");

    let modern = server.client("b").speaking(MODERN, json!({})).await;
    let wanted =
        |count| json!({"notifications": {"resourceSubscriptions": Vec::from_iter((0..count).map(day))}});
    let granted = modern.stream("subscriptions/listen", wanted(256)).await.next().await.unwrap();
    assert_eq!(granted["params"]["notifications"], wanted(256)["notifications"]);
    assert_eq!(modern.request("subscriptions/listen", wanted(257)).await.codes().1, -32602);
}

#[tokio::test]
async fn up_to_256_notifications_wait_for_a_stream() {
    let (upstream, dir) = Scripted::start(STDIO).await;
    let server = dir.serve().await;
    let session = server.session("e", "a").await;
    assert_eq!([subscribe(&session, 0).await, subscribe(&session, 1).await], [0, 0]);
    (0..257).for_each(|_| _ = upstream.announce(&day(0), UPDATED, None));
    // Its answer comes through the same pipe, after them.
    assert_eq!(session.use_tool("s.echo").await.verdict(), "ok");
    let mut uris = session.events("GET", "").await.map(|mut notice| notice["params"]["uri"].take());
    assert_eq!(uris.by_ref().take(256).collect::<Vec<_>>().await, vec![day(0); 256]);
    upstream.announce(&day(1), UPDATED, None);
    assert_eq!(uris.next().await.unwrap(), day(1));
}

#[tokio::test]
async fn a_notification_takes_up_to_64_kibibytes_outside_its_calls_response() {
    for (kind, passed_on) in [(STDIO, [1, 0]), (Kind::Http("2025-06-18"), [1, 1])] {
        let (_upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let session = server.session("e", "a").await;
        session.request("logging/setLevel", json!({"level": "error"})).await;
        for (over, expected) in passed_on.into_iter().enumerate() {
            let tag = "x".repeat((64 << 10) + over - r#"{"level":"error","data":""}"#.len());
            let reply = session.call("s.report", json!({"tag": tag})).await.raw;
            assert_eq!(reply.matches("notifications/message").count(), expected, "{kind:?}");
            assert_has(&reply, r#""isError":false"#);
        }
    }
}

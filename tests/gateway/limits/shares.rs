use futures_util::StreamExt;

use super::*;

async fn listen(rig: &Rig, id: &str) -> http::Response<hyper::body::Incoming> {
    let client = rig.server.client(id).speaking("2026-07-28", json!({})).await;
    let (client, message) = client.framed("subscriptions/listen", json!({"notifications": {}}));
    client.open("POST", message).await.unwrap()
}

#[tokio::test]
async fn a_principal_has_only_so_many_requests_whatever_is_reloaded() {
    let rig = Rig::start("[limits]\nrequests_per_principal = 3").await;
    let mut streams = Vec::new();
    for open in 0..3 {
        assert_eq!(rig.fetch("greedy", 1).await, 200);
        rig.until_open(open).await;
        streams.push(listen(&rig, "greedy").await);
    }
    rig.dir.ok(&["reload"]).await;
    let refused = rig.server.client("greedy").send("POST", " ".repeat(MIB) + &ping()).await;
    assert_eq!((refused.status, &refused.headers["retry-after"]), (429, &1.into()));
    assert_eq!(refused.text(), "Try again later: the caller has too many requests in progress");
    assert_eq!(rig.fetch("calm", 1).await, 200);
    assert_eq!(rig.metric(r#"limit_refusals_total{limit="requests_per_principal"}"#).await, 1.0);
    streams.pop();
    eventually("there is room again", async || rig.fetch("greedy", 1).await == 200).await;
}

#[tokio::test]
async fn each_message_of_a_batch_counts_and_so_does_a_call_whose_client_has_gone() {
    let rig = Rig::start("[limits]\nrequests_per_principal = 3").await;
    let greedy = rig.server.client("greedy");
    assert_eq!(greedy.send("POST", batch(4, &ping())).await.status, 429);
    rig.until_open(0).await;
    assert_eq!(greedy.send("POST", batch(3, &ping())).await.json[2]["result"], json!({}));
    rig.until_open(0).await;
    let call = rig.send(&post("greedy", &Client::call_message("pay.silent", "{}"))).await;
    eventually("it has left", async || rig.upstream.calls().len() == 1).await;
    drop(call);
    eventually("its connection is gone", async || rig.metric("connections").await == 1.0).await;
    assert_eq!(greedy.send("POST", batch(3, &ping())).await.status, 429);
    eventually("two more fit", async || greedy.send("POST", batch(2, &ping())).await.status == 200).await;
}

#[tokio::test]
async fn no_principal_takes_more_requests_than_it_leaves_free() {
    let rig = Rig::start("[limits]\nconnections = 32").await;
    let mut streams = Vec::new();
    for (id, share) in [("greedy", 12), ("other", 6)] {
        for _ in 0..share {
            streams.push(listen(&rig, id).await);
        }
        assert_eq!(rig.fetch(id, 1).await, 503);
    }
    assert!(streams.iter().all(|stream| stream.status() == 200));
    assert_eq!(rig.fetch("calm", 1).await, 200);
}

#[tokio::test]
async fn one_agent_cannot_take_all_slots_of_an_upstream() {
    let rig = Rig::start("[upstreams]\nmax_concurrency = 8").await;
    let mut calls = Vec::new();
    for count in 1..=6 {
        calls.push(rig.send(&post("greedy", &Client::call_message("pay.silent", "{}"))).await);
        eventually("it has left", async || rig.upstream.calls().len() == count).await;
    }
    assert_eq!(rig.server.client("greedy").call("pay.silent", "{}").await.verdict(), "upstream_busy");
    assert_eq!(rig.fetch("calm", 1).await, 200);
}

#[tokio::test]
async fn an_unfinished_body_counts_with_its_declared_length() {
    let rig = Rig::start("[limits]\nbytes_per_principal = 3_000_000").await;
    let slow = rig.send(&head("greedy", 2 * MIB)).await;
    eventually("it counts", async || rig.metric("held_bytes").await > 0.0).await;
    let padded = async |client: Client, bytes| client.send("POST", " ".repeat(bytes) + &ping()).await.status;
    let greedy = rig.server.client("greedy");
    for client in [greedy.clone(), greedy.with("transfer-encoding", "chunked")] {
        assert_eq!((padded(client.clone(), 900_000).await, padded(client, 1_000_000).await), (200, 429));
    }
    assert_eq!(padded(rig.server.client("calm"), 1_000_000).await, 200);
    drop(slow);
    eventually("there is room again", async || padded(greedy.clone(), 1_000_000).await == 200).await;
}

#[tokio::test]
async fn a_body_of_many_values_counts_with_its_parsed_size() {
    let rig = Rig::start("[limits]\nbytes_per_principal = 3_000_000").await;
    for (values, status) in [(40_000, 200), (50_000, 429)] {
        let reply = rig.server.client("greedy").request("ping", json!({"zeros": vec![0; values]})).await;
        assert_eq!(reply.status, status);
    }
}

#[tokio::test]
async fn an_unread_reply_counts_until_it_is_read() {
    for (settings, status) in [("bytes_per_principal = 20_000_000", 429), ("bytes = 40_000_000", 503)] {
        let rig = Rig::start(&format!("[limits]\n{settings}")).await;
        let mut unread =
            rig.send(&post("greedy", &Client::call_message("pay.text", json!({"bytes": 15 * MIB})))).await;
        assert_eq!(unread.status().await, 200);
        let refused = rig.server.client("greedy").call("pay.text", json!({"bytes": 5 * MIB})).await;
        assert_eq!((refused.status, refused.verdict()), (status, "no_room_for_reply"));
        assert_has(refused.text(), "The call may have run");
        assert_eq!(rig.dir.last_call().await["details"]["reason"], "no_room_for_reply");
        assert_eq!((rig.fetch("greedy", 4 * MIB).await, rig.fetch("calm", 5 * MIB).await), (200, 200));

        unread.0.read_exact(&mut vec![0; 15 * MIB - 4_096]).await.unwrap();
        eventually("nothing is held", async || rig.metric("held_bytes").await == 0.0).await;
        assert_eq!(rig.fetch("greedy", 5 * MIB).await, 200);
    }
}

#[tokio::test]
async fn a_stream_without_end_stops_at_the_share() {
    let rig = Rig::start("[limits]\nbytes_per_principal = 1_000_000").await;
    rig.upstream.on_call(async |call| {
        let token = &call.json["params"]["_meta"]["progressToken"];
        let params = json!({"progressToken": token, "progress": 1, "message": "x".repeat(100_000)});
        sse(futures_util::stream::repeat(
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}),
        ))
    });
    let params = json!({"name": "pay.silent", "_meta": {"progressToken": 1}});
    let messages: Vec<Value> = rig.server.client("greedy").stream("tools/call", params).await.collect().await;
    assert!((2..=11).contains(&messages.len()), "{}", messages.len());
    assert_eq!(messages.last().unwrap()["error"]["data"]["reason"], "no_room_for_reply");
}

#[tokio::test]
async fn a_batch_of_lists_stops_at_the_share() {
    let rig = Rig::start("[limits]\nbytes_per_principal = 1_000_000").await;
    let reply =
        rig.server.client("greedy").send("POST", batch(12, &Client::message("tools/list", "{}"))).await;
    let refused =
        Vec::from_iter(reply.json.as_array().unwrap().iter().map(|one| one["error"]["code"] == 429));
    assert_eq!(refused, [vec![false; 10], vec![true; 2]].concat());
}

#[tokio::test]
async fn what_takes_no_rate_token_is_paced_and_calls_are_not() {
    // The first such message uses up hours.
    let rig = Rig::start("[limits]\nbytes_per_second = 1").await;
    let greedy = rig.server.client("greedy");
    assert_eq!(greedy.send("POST", ping()).await.status, 200);
    let large = " ".repeat(128 << 10) + &Client::call_message("pay.text", json!({"bytes": 1}));
    let notification = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into();
    for message in [ping(), Client::message("tools/list", "{}"), batch(1, &ping()), notification, large] {
        assert_eq!(greedy.send("POST", message).await.status, 429);
    }
    assert_eq!(listen(&rig, "greedy").await.status(), 429);
    assert_eq!(rig.fetch("greedy", MIB).await, 200);
    assert_eq!(rig.server.client("calm").send("POST", ping()).await.status, 200);
}

#[tokio::test]
async fn reading_the_audit_takes_room() {
    for (bytes, status) in [(4 * MIB, 200), (3 * MIB, 429)] {
        let rig = Rig::start(&format!("[limits]\nbytes_per_principal = {bytes}")).await;
        assert_eq!(rig.ops("/v1/admin/audit/export").send("GET", "").await.status, status);
    }
}

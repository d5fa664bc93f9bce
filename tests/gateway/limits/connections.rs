use super::*;

#[tokio::test]
async fn the_oldest_strangers_give_way_before_any_known_connection() {
    let rig = Rig::start("[limits]\nconnections = 16").await;
    let mut known = rig.send("").await;
    assert!(known.pings("calm").await);
    let mut strangers = Vec::new();
    for _ in 0..40 {
        strangers.push(rig.send("").await);
    }
    for stranger in &mut strangers[..25] {
        assert_eq!(stranger.until_closed().await, 0);
    }
    assert!(strangers[25].pings("calm").await && known.pings("calm").await);
    assert_eq!(rig.fetch("calm", 1).await, 200);
    assert!(rig.metric("connections").await <= 16.0 && rig.metric("connections_shed_total").await >= 25.0);
}

#[tokio::test]
async fn an_agent_cannot_keep_others_out_with_idle_connections_or_cut_off_a_call() {
    let rig = Rig::start("[limits]\nconnections = 16").await;
    let call = post("calm", &Client::call_message("pay.text", json!({"bytes": 1})));
    let (start, rest) = call.split_at(call.len() - 1);
    let mut slow = rig.send(start).await;
    rig.until_open(1).await;
    let mut idle = Vec::new();
    for number in 0..30 {
        idle.push(rig.send("").await);
        assert!(idle[number].pings("greedy").await);
    }
    assert_eq!(idle[0].until_closed().await, 0);
    slow.send(rest).await;
    assert_eq!(slow.status().await, 200);
}

#[tokio::test]
async fn unfinished_headers_and_bodies_time_out_but_an_idle_connection_stays() {
    let rig = Rig::start("[http]\nread_timeout = '1s'").await;
    let (mut unused, mut used) = (rig.send("").await, rig.send("").await);
    assert!(used.pings("calm").await);
    assert_eq!(rig.send(&head("greedy", 10)).await.status().await, 408);

    let mut dripping = rig.send("GET /healthz HTTP/1.1\r\nfiller: ").await;
    eventually("it is cut off", async || dripping.0.write_all(b"x").await.is_err()).await;
    assert!(unused.pings("calm").await && used.pings("calm").await);
}

#[tokio::test]
async fn an_idle_connection_is_closed_but_not_one_that_waits_for_its_answer() {
    let rig =
        Rig::start("[http]\nidle_timeout = '1s'\nread_timeout = '1s'\n[upstreams]\ntimeout = '3s'").await;
    let mut waiting = rig.send(&post("calm", &Client::call_message("pay.silent", "{}"))).await;
    assert_eq!(rig.send("").await.until_closed().await, 0);
    assert_eq!(waiting.status().await, 504);
    assert_eq!(waiting.until_closed().await, 0);
}

#[tokio::test]
async fn a_client_that_stops_reading_is_cut_off() {
    let rig = Rig::start("[http]\nwrite_timeout = '2s'").await;
    let mut stalled =
        rig.send(&post("greedy", &Client::call_message("pay.text", json!({"bytes": 15 * MIB})))).await;
    assert_eq!(stalled.status().await, 200);
    eventually("its reply is dropped", async || rig.metric("held_bytes").await == 0.0).await;
    assert!(stalled.until_closed().await < 14 * MIB);
    assert_eq!(rig.fetch("greedy", 15 * MIB).await, 200);
}

#[tokio::test]
async fn headers_take_up_to_32_kibibytes() {
    let rig = Rig::start("").await;
    for (length, status) in [(32 << 10, 200), ((32 << 10) + 1, 431)] {
        let text = of_length(length, |filler| format!("GET /healthz HTTP/1.1\r\nfiller: {filler}\r\n\r\n"));
        assert_eq!(rig.send(&text).await.status().await, status);
    }
}

#[tokio::test]
async fn strangers_hold_only_so_many_bytes_together() {
    let rig = Rig::start("").await;
    let login = "POST /v1/auth/token HTTP/1.1\r\nhost: localhost\r\ncontent-length: 65536\r\n\r\n";
    let (mut idle, mut senders) = (rig.send("").await, Vec::new());
    for count in 1..=700 {
        senders.push(rig.send(&(login.to_owned() + &" ".repeat(65_000))).await);
        if count == 550 {
            assert_eq!(rig.metric("connections_shed_total").await, 0.0);
        }
    }
    assert_eq!(senders[0].until_closed().await, 0);
    assert!(idle.pings("calm").await);
}

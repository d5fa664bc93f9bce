//! The parts of a request, and its reply.

use super::*;

#[tokio::test]
async fn ids_batches_and_header_fields_have_their_limits() {
    let rig = Rig::start("").await;
    let calm = rig.server.client("calm");
    for (over, status, header_status) in [(0, 200, 200), (1, 400, 431)] {
        let long_id = json!({"jsonrpc": "2.0", "id": "x".repeat(1_024 + over), "method": "ping"});
        assert_eq!(calm.send("POST", long_id.to_string()).await.status, status);
        assert_eq!(calm.send("POST", batch(100 + over, &ping())).await.status, status);
        let fields = format!("GET /healthz HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(100 + over));
        assert_eq!(rig.send(&fields).await.status().await, header_status);
    }
}

#[tokio::test]
async fn a_login_has_less_room_than_a_call() {
    let rig = Rig::start("").await;
    for (path, limit) in [("/v1/auth/token", 64 << 10), (crate::console::SIGN_IN, 8 << 10)] {
        for (length, status) in [(limit, 401), (limit + 1, 413)] {
            let body = of_length(length, |key| json!({"key": key}).to_string());
            assert_eq!(
                Client::new(&rig.server.address, path).send("POST", body).await.status,
                status,
                "{path}"
            );
        }
    }
}

#[tokio::test]
async fn a_reply_takes_up_to_16_mebibytes() {
    let rig = Rig::start("").await;
    assert_eq!((rig.fetch("calm", 16 * MIB - 100).await, rig.fetch("calm", 16 * MIB).await), (200, 502));
}

#[tokio::test]
async fn a_trace_state_keeps_the_members_that_fit_in_512_bytes() {
    let rig = Rig::start("").await;
    let first = format!("a={}", "x".repeat(256));
    for length in [512, 513] {
        let state = of_length(length, |filler| format!("{first},b={filler}"));
        let meta = json!({"traceparent": format!("00-{}-{}-01", "1".repeat(32), "2".repeat(16)), "tracestate": state});
        let call = json!({"name": "pay.text", "arguments": {"bytes": 1}, "_meta": meta});
        assert_eq!(rig.server.client("calm").request("tools/call", call).await.verdict(), "ok");
        let sent = rig.upstream.calls().pop().unwrap().json["params"]["_meta"]["tracestate"].take();
        assert_eq!(sent, *if length == 512 { &state } else { &first });
    }
}

#[tokio::test]
async fn a_row_holds_128_characters_of_an_unknown_name() {
    let rig = Rig::start("").await;
    for length in [128, 129] {
        assert_eq!(rig.server.client("calm").use_tool(&"é".repeat(length)).await.verdict(), "unknown_tool");
        assert_eq!(rig.dir.last_call().await["details"]["tool"], "é".repeat(128));
    }
}

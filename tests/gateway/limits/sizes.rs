//! The fixed limits of `docs/limits.md`, at each and just past it.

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
    let login = Client::new(&rig.server.address, "/v1/auth/token");
    assert_eq!(login.send("POST", " ".repeat(64 << 10)).await.status, 401);
    assert_eq!(login.send("POST", " ".repeat((64 << 10) + 1)).await.status, 413);
}

#[tokio::test]
async fn a_reply_takes_up_to_16_mebibytes() {
    let rig = Rig::start("").await;
    assert_eq!((rig.fetch("calm", 16 * MIB - 100).await, rig.fetch("calm", 16 * MIB).await), (200, 502));
}

//! Keys, sessions and the upstreams' health.

use super::*;

#[tokio::test]
async fn a_key_lasts_until_it_is_revoked_or_rotated_out() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    root.put("users/ann", json!({"bindings": ["pay"]})).await;
    let with = async |key: &str| verdict(&holder_of(&server, key), "pay.status").await;
    let (first, path) = root.new_key("ann").await;
    let session = server.endpoint("shop", "").with("api-key", &first).in_session().await;
    let second = text(&root.create("keys", json!({"id": "ann", "overlap": "1h"})).await["key"]);
    assert_eq!([verdict(&session, "pay.status").await, with(&second).await], ["ok", "ok"]);

    root.delete(204, &path).await;
    root.delete(404, &path).await;
    assert_eq!([verdict(&session, "pay.status").await, with(&second).await], ["401", "ok"]);

    let third = root.create("keys", json!({"id": "ann", "overlap": "0s", "expires_in": "90d"})).await;
    assert_eq!([with(&second).await, with(&text(&third["key"])).await], ["401", "ok"]);
    let listed = root.list("keys").await;
    let stored = listed.iter().find(|key| key["digest"] == third["digest"]).unwrap();
    assert_eq!([&stored["source"], &stored["expires"]], ["api", &text(&third["expires"])]);

    let from_file = listed.iter().find(|key| key["id"] == "bound").unwrap();
    root.delete(409, &format!("keys/{}", text(&from_file["digest"]))).await;
    root.expect(404, "POST", "keys", json!({"id": "nobody"})).await;
    root.expect(400, "POST", "keys", json!({"id": "ann", "expires_in": "100000y"})).await;
}

#[tokio::test]
async fn one_session_is_ended_and_the_others_go_on() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    let ended = server.session("shop", "bound").await;
    let listed = root.list("sessions").await;
    assert_eq!([&listed[0]["id"], &listed[0]["endpoint"]], ["bound", "shop"]);
    let kept = server.session("shop", "bound").await;

    let path = format!("sessions/{}", text(&listed[0]["session_id"]));
    root.delete(204, &path).await;
    root.delete(404, &path).await;
    assert_has(&ended.call("pay.status", json!({})).await.raw, "Session not found");
    assert_eq!(verdict(&kept, "pay.status").await, "ok");

    server.kill().await;
    let server = dir.serve().await;
    let remaining = Api::new(&server, "root").list("sessions").await;
    assert_eq!(remaining.len(), 1);
    assert_eq!(remaining[0]["session_id"], kept.headers["mcp-session-id"].to_str().unwrap());
}

#[tokio::test]
async fn each_upstream_shows_its_health() {
    let (upstream, dir) = staffed().await;
    let broken = Mock::backend().await;
    broken.set_down(true);
    let off = json!({"url": upstream.url, "disabled": true});
    dir.servers(json!({"broken": {"url": broken.url}, "off": off, "pay": {"url": upstream.url}}));
    let server = dir.serve().await;
    let root = Api::new(&server, "root");
    eventually("each is tried", async || {
        root.list("upstreams").await.iter().all(|each| each["status"] != "untried")
    })
    .await;
    let listed = root.list("upstreams").await;
    assert_eq!(Vec::from_iter(listed.iter().map(|each| &each["status"])), ["down", "disabled", "up"]);
    assert!(listed[0]["error"].is_string());
    assert_eq!(
        listed[2],
        json!({"name": "pay", "status": "up", "error": null, "tools": 2, "held_tools": []})
    );
}

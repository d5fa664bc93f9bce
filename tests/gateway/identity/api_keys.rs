//! The expiry and rotation of API keys.

use super::*;

async fn new_key(dir: &Dir, server: &Server, options: &[&str]) -> Client {
    bearing(server, dir.ok(&[&["key", "new", "bot"], options].concat()).await.trim())
}

async fn expiries(dir: &Dir) -> Vec<Value> {
    let keys: Vec<Value> = serde_json::from_str(&dir.ok(&["key", "list", "--format", "json"]).await).unwrap();
    keys.iter().map(|key| key["expires"].clone()).collect()
}

#[tokio::test]
async fn a_key_stops_at_its_expiry_without_a_reload() {
    let dir = open_directory();
    let server = dir.serve().await;
    let lasting = new_key(&dir, &server, &["--expires", "90d"]).await;
    let expiring = new_key(&dir, &server, &["--expires", "2s"]).await;
    eventually("the key expires", async || {
        expiring.request("ping", json!({})).await.raw.contains("has expired")
    })
    .await;
    assert_refused(&expiring, "has expired").await;
    assert_eq!(whoami(&lasting).await["auth"], "api_key");
}

#[tokio::test]
async fn an_overlap_shortens_the_other_keys_and_never_lengthens_them() {
    let dir = open_directory();
    let server = dir.serve().await;
    let second = new_key(&dir, &server, &["--overlap", "1h"]).await;
    assert_eq!([status(&server.client("bot")).await, status(&second).await], [200, 200]);
    let before = expiries(&dir).await;
    assert!(before[0].is_string() && before[1].is_null(), "{before:?}");

    new_key(&dir, &server, &["--overlap", "30d"]).await;
    assert_eq!(expiries(&dir).await[0], before[0]);
    let last = new_key(&dir, &server, &["--overlap", "0s"]).await;
    assert_refused(&server.client("bot"), "has expired").await;
    assert_refused(&second, "has expired").await;
    assert_eq!(status(&last).await, 200);
}

#[tokio::test]
async fn an_expiry_that_cannot_be_read_is_an_error() {
    let dir = open_directory();
    let write = |expiry: &str| {
        let key = format!("{{ digest = 'sha256:{}', {expiry} }}", "0".repeat(64));
        dir.write("policies/roster.toml", format!("[agents.bot]\nkeys = [{key}]"));
    };
    write("expires = 2099-06-01T00:00:00+02:00");
    assert_eq!(expiries(&dir).await, ["2099-05-31T22:00:00Z"]);
    for (expiry, why) in [("expires = 2099-06-01", "with a zone"), ("expiry = 1", "`digest` and `expires`")] {
        write(expiry);
        assert_has(&dir.run(&["check"]).await.stderr, why);
    }
}

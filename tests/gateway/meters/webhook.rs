//! Requests are announced with a signature, and their arguments stay sealed.

use aws_lc_rs::hmac;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

use super::*;

const KEY: &[u8; 32] = b"thirty-two bytes for the webhook";

async fn announcing(policies: &str) -> (Mock, Shop) {
    let (receiver, mut shop) = (Mock::backend().await, Shop::new(policies).await);
    shop.dir.set("HOOK_SECRET", &format!("whsec_{}", BASE64.encode(KEY)));
    let settings = format!("[approvals.webhook]\nurl = '{}/hook'\nsecret = '${{HOOK_SECRET}}'", receiver.url);
    shop.dir.write("gatewright.toml", settings);
    (receiver, shop)
}

/// A receiver's check, from the Standard Webhooks specification.
fn is_signed(headers: &http::HeaderMap, body: &str, key: &[u8]) -> bool {
    let [id, time, signatures] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| headers[name].to_str().unwrap());
    let (key, signed) = (hmac::Key::new(hmac::HMAC_SHA256, key), format!("{id}.{time}.{body}"));
    let is_recent = jiff::Timestamp::now().as_second().abs_diff(time.parse().unwrap()) < 300;
    let mut tags = signatures.split(' ').filter_map(|one| BASE64.decode(one.strip_prefix("v1,")?).ok());
    is_recent && !id.contains('.') && tags.any(|tag| hmac::verify(&key, signed.as_bytes(), &tag).is_ok())
}

#[tokio::test]
async fn each_request_is_announced_once_with_a_signature() {
    let (receiver, shop) = announcing(LARGE_REFUND).await;
    let server = shop.dir.serve().await;
    let mut requests = Vec::new();
    for (amount, announced) in [(600, 1), (600, 1), (700, 2)] {
        requests.push(request_for(&server.client("a"), json!({"amount": amount})).await);
        eventually("it is announced", async || receiver.seen().len() >= announced).await;
    }
    let posts = receiver.seen();
    assert_eq!(
        Vec::from_iter(posts.iter().map(|post| post.json["data"]["id"].as_str().unwrap())),
        requests[1..]
    );
    let post = &posts[0];
    assert_eq!([&post.json["type"], &post.json["data"]["caller"]], ["approval.requested", "a"]);
    assert_eq!(
        (&*post.method, &*post.target, post.header("content-type")),
        ("POST", "/hook", Some("application/json"))
    );
    assert!(is_signed(&post.headers, &post.raw, KEY));
    assert!(!is_signed(&post.headers, &posts[1].raw, KEY) && !is_signed(&post.headers, &post.raw, b"other"));
}

#[tokio::test]
async fn a_failed_announcement_is_repeated_under_its_id_and_stops_no_approval() {
    let (receiver, shop) = announcing(LARGE_REFUND).await;
    receiver.on(async |_| Some(http::StatusCode::BAD_GATEWAY.into_response()));
    let server = shop.dir.serve().await;
    let request = request_for(&server.client("a"), json!({"amount": 600})).await;
    eventually("it is tried again", async || receiver.seen().len() >= 2).await;
    assert!(receiver.seen().iter().all(|post| post.header("webhook-id") == Some(&request)));
    assert_eq!(
        (approve(&server, "dana", &request).await, &*refund(&server.client("a"), 600).await),
        (200, "ok")
    );
}

#[tokio::test]
async fn no_argument_is_in_clear_in_the_store_the_audit_the_log_or_the_webhook() {
    const ORDER: &str = "Qz7-private-order-Wx9";
    let (receiver, mut shop) = announcing(&(cap(r#"@per("args.order")"#, 5) + LARGE_REFUND)).await;
    shop.dir.set("GATEWRIGHT_LOG", "gatewright=trace");
    let server = shop.dir.serve().await;
    expect(&server.client("a"), &[("pay.refund", &json!({"order": ORDER}).to_string(), "ok")]).await;
    let request = request_for(&server.client("a"), json!({"amount": 600, "order": ORDER})).await;
    eventually("it is announced", async || !receiver.seen().is_empty()).await;
    assert_eq!(approve(&server, "dana", &request).await, 200);

    let stored = [shop.stored(Table::Charges).await, shop.stored(Table::Approvals).await].concat();
    assert_eq!(stored.len(), 2);
    let stored =
        stored.into_iter().map(|(key, value)| String::from_utf8_lossy(&[key, value].concat()).into_owned());
    for text in stored.chain([shop.dir.ok(&["audit", "export"]).await, server.output(), receiver.last().raw])
    {
        assert!(!text.contains(ORDER), "{text}");
    }
    assert_has(&shop.dir.ok(&["approvals", "list"]).await, ORDER);
}

#[tokio::test]
async fn a_secret_that_is_not_base64_is_a_load_error() {
    let (_receiver, shop) = announcing("").await;
    shop.dir.ok(&["check"]).await;
    shop.dir.replace("gatewright.toml", "${HOOK_SECRET}", "whsec_not base64");
    let check = shop.dir.run(&["check"]).await;
    assert_eq!(check.code, 2);
    assert_has(&check.stderr, "is not base64");
}

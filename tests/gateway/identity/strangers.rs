//! What failed logins cost the gateway and other callers, and what is kept of credentials.

use super::agent::Agent;
use super::provider::Provider;
use super::signer::Signer;
use super::*;

#[tokio::test]
async fn guesses_are_throttled_and_counted_in_two_rows() {
    let dir = open_directory();
    let server = dir.serve().await;
    for _ in 0..30 {
        assert_refused(&anonymous(&server), "no credential").await;
        assert_refused(&server.client("nobody"), "key is not known").await;
    }
    let throttled = server.client("nobody").initialize().await;
    assert_eq!(throttled.status, 429);
    assert!(throttled.headers.contains_key("retry-after"));
    assert_eq!(status(&server.client("bot")).await, 200);
    server.stop().await;

    let rows = dir.rows_of("login").await;
    assert_eq!(rows.len(), 2);
    assert_eq!([&rows[0]["result"], &rows[0]["details"]["source"]], ["denied", "127.0.0.1"]);
    assert_eq!(rows[1]["details"]["count"], 30);
}

#[tokio::test]
async fn a_throttled_address_still_tells_honest_clients_to_log_in_again() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let (agent, server) = (Agent::enroll(&dir, "kyc").await, provider.gateway(&dir, "").await);
    let before_restart = agent.log_in(&server).await;
    server.stop().await;
    let server = dir.serve().await;
    eventually("guesses are throttled", async || status(&server.client("nobody")).await == 429).await;

    let by_retired_key = provider.token_signed_by(&Signer::ec(), &server, json!({}));
    assert_refused(&bearing(&server, &by_retired_key), "no such key").await;
    assert_refused(&provider.client(&server, json!({"exp": now() - 60})), "has expired").await;
    assert_refused(&anonymous(&server), "no credential").await;
    assert_refused(&agent.client(&server, &before_restart), "since the gateway started").await;
    assert_eq!(status(&agent.client(&server, &agent.log_in(&server).await)).await, 200);
    assert_eq!(status(&provider.client(&server, json!({}))).await, 200);
}

#[tokio::test]
async fn many_addresses_get_a_bounded_number_of_rows() {
    let dir = open_directory();
    dir.write("gatewright.toml", "http.trusted_proxies = ['127.0.0.1']");
    let server = dir.serve().await;
    for host in 0..100 {
        status(&server.client("nobody").with("x-forwarded-for", &format!("192.0.2.{host}"))).await;
    }
    assert_eq!(status(&server.client("bot").with("x-forwarded-for", "192.0.2.99")).await, 200);
    server.stop().await;
    let rows = dir.rows_of("login").await;
    assert_eq!(rows.len(), 22);
    assert_eq!(rows.iter().map(|row| row["details"]["count"].as_u64().unwrap_or(1)).sum::<u64>(), 100);
}

#[tokio::test]
async fn no_credential_appears_in_a_reply_the_log_or_the_audit() {
    let (provider, mut dir) = (Provider::start().await, open_directory());
    dir.set("GATEWRIGHT_LOG", "trace");
    let agent = Agent::enroll(&dir, "kyc").await;
    let server = provider.gateway(&dir, "[http]\ntrusted_proxies = ['127.0.0.1']").await;
    let answer = agent.answer(&server, json!({})).await;
    let login_token = agent.redeem(&server, &answer).await.1["access_token"].as_str().unwrap().to_owned();
    let mut written = agent.redeem(&server, &answer).await.1.to_string();
    written += &whoami(&agent.client(&server, &login_token)).await.to_string();
    let secrets = [
        (dir.ok(&["key", "new", "bot"]).await.trim().to_owned(), 200),
        (provider.token(&server, json!({})), 200),
        (provider.token(&server, json!({"aud": "other"})), 401),
        ("gw_mistyped".into(), 401),
        (answer["client_assertion"].as_str().unwrap().into(), 401),
        (login_token, 401),
    ];
    for (host, (secret, expected)) in secrets.iter().enumerate() {
        // Only the first failure of an address has a row that says why.
        let client = bearing(&server, secret).with("x-forwarded-for", &format!("192.0.2.{host}"));
        let reply = client.use_tool("gateway.whoami").await;
        assert_eq!(reply.status, *expected);
        written += &format!("{reply:?}");
    }
    dir.ok(&["reload"]).await;
    eventually("all is written", async || {
        dir.rows_of("login").await.len() == 6 && server.output().matches("reloaded").count() >= 2
    })
    .await;
    written += &(server.output() + &dir.ok(&["audit", "export"]).await);
    for (secret, _) in &secrets {
        assert!(!written.contains(secret.rsplit('.').next().unwrap()), "{secret} is in:\n{written}");
    }
}

//! Where the gateway will listen, and whose word it takes for a caller's address.

use super::tls_client::Authority;
use super::*;

/// A running gateway holds the directory, so a start that passes the guard ends before it binds.
async fn refusal_to_listen_everywhere(settings: &str) -> String {
    let dir = open_directory();
    let _running = dir.serve().await;
    Authority::new().issue(&dir, "server", "localhost");
    dir.write("gatewright.toml", settings);
    dir.run(&["serve", "--listen", "0.0.0.0:0"]).await.stderr
}

#[tokio::test]
async fn listening_beyond_loopback_needs_tls_here_or_at_a_proxy() {
    let (plain, proxied, encrypted) = tokio::join!(
        refusal_to_listen_everywhere(""),
        refusal_to_listen_everywhere("http.behind_tls_proxy = true"),
        refusal_to_listen_everywhere("tls = { cert = 'server.crt', key = 'server.key' }"),
    );
    assert_has(&plain, "in the clear");
    assert_has(&proxied, "already running");
    assert_has(&encrypted, "already running");
}

#[tokio::test]
async fn a_forwarded_address_is_believed_only_from_a_trusted_proxy() {
    let dir = open_directory();
    dir.policy(
        r#"@reason("outside") forbid (principal, action, resource)
        unless { context.source.isInRange(ip("192.0.2.0/24")) };"#,
    );
    let server = dir.serve().await;
    let via =
        async |hops| server.client("bot").with("x-forwarded-for", hops).use_tool("gateway.whoami").await;
    assert_eq!(via("192.0.2.7").await.verdict(), "outside");

    dir.write("gatewright.toml", "http.trusted_proxies = ['127.0.0.1', '198.51.100.0/24']");
    dir.ok(&["reload"]).await;
    for hops in ["192.0.2.7", "192.0.2.7:4000", "anything, 192.0.2.7, 198.51.100.1", "::ffff:192.0.2.7"] {
        assert_eq!(via(hops).await.verdict(), "ok", "{hops}");
    }
    assert_eq!(via("192.0.2.7, 203.0.113.9").await.verdict(), "outside");
    assert_eq!(via("192.0.2.7, unknown").await.status, 403);
}

//! TLS on the listener, and client certificates.

use super::agent::Agent;
use super::tls_client::{Authority, TlsServer};
use super::*;

const KEY: Option<&str> = Some("key-bot");

#[tokio::test]
async fn a_reload_takes_a_new_certificate_but_not_one_without_its_key() {
    let (dir, first, second) = (open_directory(), Authority::new(), Authority::new());
    let server = TlsServer::start(&dir, &first, "").await;
    let mut open = server.connect(&first, None).await.unwrap();
    assert_eq!([open.caller(KEY).await, open.caller(None).await], ["bot", "401"]);
    assert!(Client::new(&server.address, "/healthz").try_send("GET", "").await.is_none());

    let old_key = dir.read("server.key");
    second.issue(&dir, "server", "localhost");
    let new_key = dir.read("server.key");
    dir.write("server.key", old_key);
    assert_has(&dir.run(&["reload"]).await.stderr, "the key must be that of the first certificate");
    assert_eq!(server.connect(&first, None).await.unwrap().caller(KEY).await, "bot");

    dir.write("server.key", new_key);
    dir.ok(&["reload"]).await;
    assert!(server.connect(&first, None).await.is_none());
    assert_eq!(server.connect(&second, None).await.unwrap().caller(KEY).await, "bot");
    assert_eq!(open.caller(KEY).await, "bot");
}

#[tokio::test]
async fn an_enrolled_certificate_identifies_the_holder_of_its_key_until_it_is_revoked() {
    let (dir, authority) = (open_directory(), Authority::new());
    Agent::enroll(&dir, "kyc").await;
    let server = TlsServer::start(&dir, &authority, "client_certificates = 'optional'").await;
    let connect = async |stem| server.connect(&authority, Some((&dir, stem))).await.unwrap();
    let mut open = connect("kyc/agent").await;
    assert_eq!(open.caller(None).await, "acme::kyc");
    assert_eq!([open.caller(KEY).await, open.caller(Some("wrong")).await], ["bot", "401"]);
    assert_eq!(server.connect(&authority, None).await.unwrap().caller(KEY).await, "bot");

    authority.issue(&dir, "other", "other.example");
    assert_eq!(connect("other").await.caller(None).await, "401");
    dir.write("other.crt", dir.read("kyc/agent.crt"));
    assert_eq!(connect("other").await.caller(None).await, "closed");

    dir.ok(&["key", "revoke", "acme::kyc"]).await;
    assert_eq!(open.caller(None).await, "401");
}

#[tokio::test]
async fn a_name_counts_only_while_the_client_authority_vouches_for_it() {
    let (dir, authority, other) = (open_directory(), Authority::new(), Authority::new());
    dir.agents(&[("bot", ""), ("named", "certificates = ['named.example']")], "");
    dir.write("ca.pem", authority.pem());
    authority.issue(&dir, "named", "named.example");
    authority.issue(&dir, "unlisted", "unlisted.example");
    other.issue(&dir, "foreign", "named.example");
    let settings = "client_certificates = 'required'\nclient_ca = 'ca.pem'";
    let server = TlsServer::start(&dir, &authority, settings).await;
    let connect = async |stem| server.connect(&authority, Some((&dir, stem))).await.unwrap();
    let mut open = connect("named").await;
    assert_eq!(open.caller(None).await, "named");
    for (stem, expected) in [("unlisted", ["401", "bot"]), ("foreign", ["401", "401"])] {
        let mut connection = connect(stem).await;
        assert_eq!([connection.caller(None).await, connection.caller(KEY).await], expected, "{stem}");
    }
    assert_eq!(server.connect(&authority, None).await.unwrap().caller(KEY).await, "closed");

    dir.ok(&["reload"]).await;
    assert_eq!(open.caller(None).await, "named");
    dir.write("ca.pem", other.pem());
    dir.ok(&["reload"]).await;
    assert_eq!(connect("foreign").await.caller(None).await, "named");
    assert_eq!(open.caller(None).await, "401");
}

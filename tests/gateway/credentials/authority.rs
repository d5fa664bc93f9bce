//! Upstreams and token endpoints whose certificates come from a private authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use tokio_rustls::TlsAcceptor;

use super::provider::Provider;
use super::*;

/// A new authority in PEM, and TLS with a certificate that it signed for `host`.
fn private_tls(host: &str) -> (String, TlsAcceptor) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Private authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let tls =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    (authority.pem(), std::sync::Arc::new(tls.unwrap()).into())
}

#[tokio::test]
async fn only_the_named_authority_vouches_for_a_server_and_only_for_its_own_name() {
    let ((authority, tls), (other_authority, misnamed_tls)) =
        (private_tls("127.0.0.1"), private_tls("other.test"));
    let upstream = Mock::start(vec![tool("status", json!({}))], Some(tls)).await;
    let misnamed = Mock::start(Vec::new(), Some(misnamed_tls)).await;
    let (_, dir) = payments().await;
    dir.write("other.pem", &other_authority);
    dir.write("ca.pem", &other_authority);
    dir.servers(json!({
        "pay": {"url": upstream.url, "ca": "ca.pem"},
        "plain": {"url": upstream.url},
        "misnamed": {"url": misnamed.url, "ca": "other.pem"},
    }));
    let server = dir.serve().await;
    eventually("each is tried", async || upstream.connections() >= 2 && misnamed.connections() >= 1).await;
    assert_ne!(verdict(&server.client("bound")).await, "ok");
    assert!(upstream.seen().is_empty() && misnamed.seen().is_empty());

    dir.write("ca.pem", authority);
    dir.ok(&["reload"]).await;
    assert_eq!(verdict(&server.client("bound")).await, "ok");
    dir.servers(json!({"pay": {"url": upstream.url}}));
    dir.ok(&["reload"]).await;
    assert_eq!(verdict(&server.client("bound")).await, "unreachable");

    dir.write("ca.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    dir.servers(json!({"pay": {"url": upstream.url, "ca": "ca.pem"}}));
    let check = dir.run(&["check"]).await;
    assert_eq!(check.code, 2);
    assert_has(&check.stderr, "ca.pem holds no");
}

#[tokio::test]
async fn a_token_endpoint_has_an_authority_of_its_own() {
    let (authority, tls) = private_tls("127.0.0.1");
    let (provider, (upstream, dir)) = (Provider::start(Some(tls)).await, payments().await);
    dir.write("ca.pem", authority);
    dir.servers(json!({"pay": {"url": upstream.url, "oauth": provider.oauth(json!({"ca": "ca.pem"}))}}));
    let server = dir.serve().await;
    assert_eq!(verdict(&server.client("bound")).await, "ok");
    dir.servers(json!({"pay": {"url": upstream.url, "oauth": provider.oauth(json!({}))}}));
    dir.ok(&["reload"]).await;
    assert_eq!(verdict(&server.client("bound")).await, "secret_unresolved");
    assert_eq!(provider.token_requests().len(), 1);
}

//! An identity provider's keys and tokens, DPoP proofs, and the gateway's certificate.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use gatewright::digest::{random_hex, sha256};
use jsonwebtoken::jwk::{Jwk, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{CertifiedKey, KeyPair};
use serde_json::json;
use tokio_rustls::TlsConnector;

const ISSUER: &str = "https://issuer.example";

/// How callers come in.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Key,
    KeyOverTls,
    /// With every call's spans sent to a collector.
    KeyTraced,
    Token,
    Dpop,
}

static ISSUER_KEY: LazyLock<EncodingKey> = LazyLock::new(|| {
    const PKCS8_HEADER_BYTES: usize = 26;
    let mut der = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).expect("an RSA key").serialize_der();
    EncodingKey::from_rsa_der(&der.split_off(PKCS8_HEADER_BYTES))
});
static CLIENT_KEY: LazyLock<EncodingKey> = LazyLock::new(|| {
    EncodingKey::from_ec_der(
        &KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a P-256 key").serialize_der(),
    )
});
static CLIENT_JWK: LazyLock<Jwk> =
    LazyLock::new(|| Jwk::from_encoding_key(&CLIENT_KEY, Algorithm::ES256).expect("a public key"));

pub static CERTIFICATE: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["localhost".to_owned()]).expect("a certificate"));

impl Entry {
    /// The text of `gatewright.toml`.
    pub fn settings(self, upstream: SocketAddr) -> String {
        match self {
            Entry::Key => String::new(),
            Entry::KeyTraced => format!("[traces.collector]\nurl = 'http://{upstream}/traces'"),
            Entry::KeyOverTls => "[tls]\ncert = 'cert.pem'\nkey = 'key.pem'\n".into(),
            Entry::Token | Entry::Dpop => format!(
                "[issuers.bench]\nurl = '{ISSUER}'\njwks_url = 'http://{upstream}/jwks'\naudiences = ['bench']\n\
                 principal_type = 'agent'\nprefix = ''\n"
            ),
        }
    }
}

pub fn key_set() -> String {
    json!({"keys": [Jwk::from_encoding_key(&ISSUER_KEY, Algorithm::RS256).expect("a public key")]})
        .to_string()
}

pub fn token(agent: usize, is_bound: bool) -> String {
    let expires = jiff::Timestamp::now().as_second() + 3_600;
    let claims = json!({"iss": ISSUER, "aud": "bench", "sub": format!("acme::bot{agent}"), "exp": expires});
    let mut claims = claims.as_object().expect("an object").clone();
    let thumbprint = CLIENT_JWK.thumbprint(ThumbprintHash::SHA256).expect("a thumbprint");
    claims.extend(is_bound.then(|| ("cnf".to_owned(), json!({"jkt": thumbprint}))));
    jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &ISSUER_KEY).expect("a token")
}

pub fn proof(token: &str, path: &str) -> String {
    let header = Header {
        typ: Some("dpop+jwt".into()),
        jwk: Some(CLIENT_JWK.clone()),
        ..Header::new(Algorithm::ES256)
    };
    let claims = json!({
        "htm": "POST", "htu": format!("http://localhost{path}"), "jti": random_hex::<12>(),
        "iat": jiff::Timestamp::now().as_second(), "ath": BASE64.encode(sha256(token.as_bytes())),
    });
    jsonwebtoken::encode(&header, &claims, &CLIENT_KEY).expect("a proof")
}

pub fn tls_connector() -> TlsConnector {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CERTIFICATE.cert.der().clone()).expect("a certificate");
    let builder =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("default TLS versions");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into()
}

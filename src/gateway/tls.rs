//! The listener's certificate and its trust in clients' certificates. Each reload reads the files again.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, SignatureScheme};

use crate::config::{ClientCertificates, Place, Problem, TlsSettings};
use crate::identity::Certificate;
use crate::upstream::{read_certificates, read_pem};

pub struct Tls {
    pub server: Arc<ServerConfig>,
    pub clients: ClientCertificates,
    authority: Option<Arc<dyn ClientCertVerifier>>,
}

impl Tls {
    pub fn load(settings: &TlsSettings, dir: &Path, place: &Place) -> Result<Tls, Problem> {
        let at = |key: &'static str| {
            move |fault: String| {
                place.at(key).error(fault).help("name a PEM file, from the gateway directory")
            }
        };
        let chain = read_certificates(dir, &settings.cert).map_err(at("cert"))?;
        let key = PrivateKeyDer::from_pem_slice(&read_pem(dir, &settings.key).map_err(at("key"))?);
        let key = key.map_err(|_| at("key")("the file holds no private key that is not encrypted".into()))?;
        let provider = Arc::new(aws_lc_rs::default_provider());
        let authority = settings.client_ca.as_ref().map(|name| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read_certificates(dir, name)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build()
                .map_err(|error| error.to_string())
        });
        let authority = authority.transpose().map_err(at("client_ca"))?;
        if authority.is_some() && settings.client_certificates == ClientCertificates::Off {
            return Err(place
                .at("client_ca")
                .error("no client is asked for a certificate")
                .help("add `client_certificates = \"optional\"`"));
        }
        let verifier =
            Arc::new(ProofOfKey { provider: Arc::clone(&provider), mode: settings.client_certificates });
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let server =
            server.and_then(|server| server.with_client_cert_verifier(verifier).with_single_cert(chain, key));
        let server = server.map_err(|error| {
            place.at("key").error(error.to_string()).help("the key must be that of the first certificate")
        })?;
        Ok(Tls { server: Arc::new(server), clients: settings.client_certificates, authority })
    }

    /// The certificate whose key a client has proved that it holds.
    pub fn client_certificate(&self, chain: &[CertificateDer<'_>]) -> Option<Certificate> {
        let (leaf, rest) = chain.split_first().filter(|_| self.clients != ClientCertificates::Off)?;
        let vouches = |authority: &Arc<dyn ClientCertVerifier>| {
            authority.verify_client_cert(leaf, rest, UnixTime::now()).is_ok()
        };
        Certificate::parse(leaf, self.authority.as_ref().is_some_and(vouches))
    }
}

/// The handshake proves only that the client holds its certificate's key. Whose certificate it is,
/// the roster says on each request, so that a revocation bites on open connections too.
#[derive(Debug)]
struct ProofOfKey {
    provider: Arc<CryptoProvider>,
    mode: ClientCertificates,
}

impl ClientCertVerifier for ProofOfKey {
    fn offer_client_auth(&self) -> bool {
        self.mode != ClientCertificates::Off
    }

    fn client_auth_mandatory(&self) -> bool {
        self.mode == ClientCertificates::Required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

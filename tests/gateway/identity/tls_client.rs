//! A gateway that listens with TLS, an authority for its certificates, and connections to it.

use std::process::Stdio;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct TlsServer {
    pub address: String,
    _child: tokio::process::Child,
}

pub struct Connection(SendRequest<String>);

impl Authority {
    pub fn new() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Writes `<stem>.crt` and `<stem>.key`.
    pub fn issue(&self, dir: &Dir, stem: &str, name: &str) {
        let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        dir.write(&format!("{stem}.crt"), params.signed_by(&key, &self.0).unwrap().pem());
        dir.write(&format!("{stem}.key"), key.serialize_pem());
    }
}

impl TlsServer {
    pub async fn start(dir: &Dir, authority: &Authority, rest: &str) -> TlsServer {
        authority.issue(dir, "server", "localhost");
        dir.write("gatewright.toml", format!("[tls]\ncert = 'server.crt'\nkey = 'server.key'\n{rest}"));
        let mut command = dir.command(&["serve", "--listen", "127.0.0.1:0"]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut log) = (BufReader::new(child.stderr.take().unwrap()).lines(), String::new());
        while let Some(line) = lines.next_line().await.unwrap() {
            if let Some((_, address)) = line.split_once("listening on https://") {
                tokio::spawn(async move { tokio::io::copy(lines.get_mut(), &mut tokio::io::sink()).await });
                return TlsServer { address: address.into(), _child: child };
            }
            log += &line;
        }
        panic!("the gateway ended:\n{log}");
    }

    /// With `<stem>.crt` and `<stem>.key` as the client's identity. `None` if the handshake fails.
    pub async fn connect(&self, trusted: &Authority, identity: Option<(&Dir, &str)>) -> Option<Connection> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(trusted.0.der().clone()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = rustls::ClientConfig::builder_with_provider(provider.clone().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some((dir, stem)) => {
                let chain = vec![CertificateDer::from_pem_file(dir.path(&format!("{stem}.crt"))).unwrap()];
                let key = PrivateKeyDer::from_pem_file(dir.path(&format!("{stem}.key"))).unwrap();
                // This way rustls does not check that the key is the certificate's.
                let key = provider.key_provider.load_private_key(key).unwrap();
                let identity = rustls::sign::CertifiedKey::new(chain, key);
                config.with_client_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(identity)))
            }
        };
        let stream = tokio::net::TcpStream::connect(&self.address).await.unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let stream = connector.connect("localhost".try_into().unwrap(), stream).await.ok()?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await.ok()?;
        tokio::spawn(connection);
        Some(Connection(sender))
    }
}

impl Connection {
    /// The caller's id, or the status of the refusal, or `closed`.
    pub async fn caller(&mut self, bearer: Option<&str>) -> String {
        let mut request =
            http::Request::post("/v1/mcp").body(Client::call_message("gateway.whoami", "{}")).unwrap();
        let client = Client::new("localhost", "/v1/mcp");
        let authorized = bearer.map(|secret| client.with("authorization", &format!("Bearer {secret}")));
        *request.headers_mut() = authorized.unwrap_or(client).headers;
        let sent = async { self.0.ready().await.and(self.0.send_request(request).await) };
        let Ok(response) = sent.await else { return "closed".into() };
        let (head, body) = response.into_parts();
        let reply: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
        reply["result"]["structuredContent"]["id"].as_str().unwrap_or(head.status.as_str()).to_owned()
    }
}

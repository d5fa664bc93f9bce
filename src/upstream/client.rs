//! The one HTTP client. It follows no redirect, and repeats no request that has begun to leave.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, HOST};
use http::{HeaderValue, Request, Response};
use http_body_util::Full;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Failure;
use super::connections::{Connections, ReplyBody};
use crate::config::SourceFile;
use crate::json::Json;
use crate::load::{self, Uncollected};

const DOCUMENT_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client(Arc<Connections>);

impl Client {
    /// Trusts the system's certificate authorities, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn with_system_roots() -> Client {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Client::with_roots(roots)
    }

    /// A client that trusts only the authorities in the file `ca`, or this one if there is no such file to name.
    pub fn trusting(&self, dir: &Path, ca: Option<&str>) -> Result<Client, String> {
        let Some(ca) = ca else { return Ok(self.clone()) };
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(read_certificates(dir, ca)?);
        if roots.is_empty() {
            return Err(format!("{ca} holds no certificate that can be read"));
        }
        Ok(Client::with_roots(roots))
    }

    fn with_roots(roots: rustls::RootCertStore) -> Client {
        #[expect(clippy::expect_used, reason = "the default provider supports the default versions")]
        let tls =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .expect("default TLS versions")
                .with_root_certificates(roots)
                .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        Client(Arc::new(Connections::new(connector.enable_http1().wrap_connector(tcp))))
    }

    pub async fn get_json(&self, url: &str, headers: &[(&'static str, String)]) -> Result<Json, Failure> {
        let request =
            headers.iter().fold(Request::get(url), |request, (name, value)| request.header(*name, value));
        self.json(
            request.body(Full::default()).map_err(|_| Failure::Unreachable("the URL is not valid".into()))?,
        )
        .await
    }

    /// For the small documents of issuers and Vault.
    pub async fn json(&self, mut request: Request<Full<Bytes>>) -> Result<Json, Failure> {
        let host = request
            .uri()
            .authority()
            .and_then(|authority| authority.as_str().rsplit('@').next()?.parse().ok());
        request.headers_mut().extend(host.map(|host| (HOST, host)));
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
        let exchange = async {
            let (head, body) = self.send(request).await?.into_parts();
            head.status.is_success().then_some(()).ok_or(Failure::Status(head.status))?;
            Json::parse(&read_body(body, 1 << 20).await?).map_err(|_| Failure::Malformed("it is not JSON"))
        };
        tokio::time::timeout(DOCUMENT_TIMEOUT, exchange).await.map_err(|_| Failure::Timeout)?
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<ReplyBody>, Failure> {
        self.0.send(request).await
    }
}

pub fn read_pem(dir: &Path, name: &str) -> Result<Vec<u8>, String> {
    let file = SourceFile::read(dir, name).map_err(|problem| problem.message)?;
    Ok(file.ok_or_else(|| format!("there is no file {name}"))?.text.as_bytes().to_vec())
}

pub fn read_certificates(dir: &Path, name: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(dir, name)?).collect();
    certificates
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{name} holds no certificate in PEM"))
}

pub async fn read_body(mut body: ReplyBody, limit: usize) -> Result<Bytes, Failure> {
    load::collect(&mut body, limit).await.map_err(|fault| match fault {
        Uncollected::TooLarge => Failure::TooLarge(limit),
        Uncollected::NoRoom(excess) => Failure::NoRoom(excess),
        Uncollected::Broken(error) => Failure::Broken(root_cause(&error)),
    })
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

//! From a `postgres://` URL to connections. No error of this module quotes the password.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Manager, Pool, PoolError, Runtime};
use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{CancelToken, Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::upstream::read_certificates;

/// The URL's own parameters override these. With them, a dead peer is noticed within 30 seconds.
const DEFAULTS: &str = "application_name=gatewright&connect_timeout=5&tcp_user_timeout=30000\
                        &keepalives_idle=15&keepalives_interval=5&keepalives_retries=3";

/// Someone must poll it for its client to work. `poll_message` also gives its notifications.
pub type Connection =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

#[derive(Clone)]
pub struct Database {
    pub config: Config,
    /// The file of authorities that was read.
    pub root_file: Option<String>,
    tls: MakeRustlsConnect,
}

/// Without `roots`, any certificate passes, as libpq's `prefer` and `require` have it.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Database {
    /// A relative `sslrootcert` is looked for in `dir`.
    pub fn parse(url: &str, dir: &Path) -> Result<Database, String> {
        let (mut config, mode, root_file) = read_url(url.trim())?;
        let is_socket = |host: &Host| matches!(host, Host::Unix(_));
        let is_local = config.get_hostaddrs().iter().all(IpAddr::is_loopback)
            && config.get_hosts().iter().all(|host| match host {
                Host::Tcp(name) => {
                    name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
                }
                Host::Unix(_) => true,
            });
        let root_file = root_file.as_deref();
        let default = if is_local && root_file.is_none() { "prefer" } else { "verify-full" };
        let mode = mode.as_deref().unwrap_or(default);
        let is_all_sockets = config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_socket);
        config.ssl_mode(match mode {
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" if !is_all_sockets => SslMode::Require,
            "require" | "verify-ca" | "verify-full" | "disable" => SslMode::Disable,
            _ => {
                return Err(
                    "`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full".into()
                );
            }
        });
        let certificates = match (mode, root_file) {
            ("disable", _) | ("allow" | "prefer" | "require", None) => None,
            ("verify-full", None | Some("system")) => Some(rustls_native_certs::load_native_certs().certs),
            // Anyone can get a certificate from a public authority, for a name of their own.
            (_, None | Some("system")) => {
                return Err(format!("`sslmode={mode}` needs a file in `sslrootcert`; or use verify-full"));
            }
            (_, Some(file)) => Some(read_certificates(dir, file)?),
        };
        Ok(Database {
            config,
            root_file: root_file.filter(|file| *file != "system" && mode != "disable").map(str::to_owned),
            tls: tls(certificates, mode == "verify-full").map_err(|error| error.to_string())?,
        })
    }

    /// It connects on first use. Whoever waits for a free connection sets their own time limit.
    pub fn pool(&self, size: usize) -> Pool {
        let builder = Pool::builder(Manager::new(self.config.clone(), self.tls.clone())).max_size(size);
        #[expect(clippy::expect_used, reason = "it fails only without a runtime")]
        builder.runtime(Runtime::Tokio1).create_timeout(Some(self.patience())).build().expect("a pool")
    }

    pub async fn connect(&self) -> Result<(Client, Connection), String> {
        let connected = tokio::time::timeout(self.patience(), self.config.connect(self.tls.clone())).await;
        connected.map_err(|_| "no answer in time")?.map_err(|error| describe(&error))
    }

    /// Asks the server to stop what the token's connection is running. It does not say whether it has.
    pub async fn cancel(&self, token: &CancelToken) {
        drop(tokio::time::timeout(self.patience(), token.cancel_query(self.tls.clone())).await);
    }

    /// `connect_timeout` is for each host, and covers neither the name's look-up, TLS nor the login.
    fn patience(&self) -> Duration {
        let turns = u32::try_from(self.config.get_hosts().len() + 1).unwrap_or(u32::MAX);
        self.config.get_connect_timeout().copied().unwrap_or_default().saturating_mul(turns)
    }
}

/// The error's own text names only its kind. The server's message can quote a statement's parameters.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => format!("{} (SQLSTATE {})", refusal.message(), refusal.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub fn describe_pool_error(error: &PoolError) -> String {
    match error {
        PoolError::Backend(error) => describe(error),
        PoolError::Timeout(_) => "no answer in time".into(),
        other => other.to_string(),
    }
}

/// With `sslmode` and `sslrootcert`, whose meaning the driver does not know.
fn read_url(url: &str) -> Result<(Config, Option<String>, Option<String>), String> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let rest = rest.ok_or("the URL must start with postgres://")?;
    // Otherwise a part of the password could be taken for a host or a database, and be sent or shown as one.
    if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
        return Err(
            "in the URL's user, password and parameters, write @ as %40, / as %2F and ? as %3F".into()
        );
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut mode, mut root_file, mut plain) = (None, None, format!("{base}?{DEFAULTS}"));
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let decoded = |value| Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
        match parameter.split_once('=') {
            Some(("sslmode", value)) => mode = decoded(value),
            Some(("sslrootcert", value)) => root_file = decoded(value),
            _ => plain.extend(["&", parameter]),
        }
    }
    let config: Config = plain.parse().map_err(|error| match query.contains("password=") {
        true => "the URL is not valid; in its password, write & as %26".to_owned(),
        false => describe(&error),
    })?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err("the URL names no host; for a Unix socket, add ?host=/var/run/postgresql".into());
    }
    Ok((config, mode, root_file))
}

fn tls(
    authorities: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
) -> Result<MakeRustlsConnect, rustls::Error> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let roots = authorities.map(|authorities| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        roots
    });
    let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
    let mut config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    // `sslnegotiation=direct` needs it.
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(MakeRustlsConnect::new(config))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            if self.checks_name {
                rustls::client::verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<SslMode, String> {
        Database::parse(url, Path::new(".")).map(|database| database.config.get_ssl_mode())
    }

    #[test]
    fn tls_is_required_beyond_this_machine() {
        for (rest, mode) in [
            ("db.example/app", SslMode::Require),
            ("localhost,db.example/app", SslMode::Require),
            ("localhost/app?hostaddr=192.0.2.1", SslMode::Require),
            ("db.example/app?sslmode=disable", SslMode::Disable),
            ("localhost/app", SslMode::Prefer),
            ("[::1]:5433/app", SslMode::Prefer),
            ("/app?host=/run/postgresql&sslmode=require", SslMode::Disable),
        ] {
            assert_eq!(parse(&format!("postgres://app:pw@{rest}")), Ok(mode), "{rest}");
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("host=db password=hunter2", "must start with"),
            ("postgres://app:a@hunter2@db/app", "%40"),
            ("postgres://app:a/hunter2@db/app", "%2F"),
            ("postgres://app:hunter2/app", "`port`"),
            ("postgres://db/app?password=a&hunter2=b", "%26"),
            ("postgres://app:hunter2@db/app?sslmod=require", "unknown option `sslmod`"),
            ("postgres://app:hunter2@db/app?sslmode=on", "must be disable"),
            ("postgres://app:hunter2@db/app?sslmode=verify-ca", "needs a file"),
            ("postgres://app:hunter2@db/app?sslrootcert=none.pem", "there is no file none.pem"),
            ("postgres://app:hunter2@/app", "names no host"),
        ] {
            let error = parse(url).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}

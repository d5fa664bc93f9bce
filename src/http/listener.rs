//! Accepts connections until the gateway stops, then lets their requests finish.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tower_service::Service;

use crate::gateway::{Gateway, Tls};
use crate::identity::Certificate;

/// Beyond the upstream timeout, for a reply to reach a slow client.
const DRAIN_MARGIN: Duration = Duration::from_secs(5);

/// What is the same for all requests on one connection.
pub struct Connection {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub scheme: &'static str,
    /// The URLs of the address that was reached.
    pub own_urls: Vec<String>,
    client_chain: Vec<CertificateDer<'static>>,
    /// What the chain is worth, and under which settings.
    judged: Mutex<(Weak<Tls>, Option<Arc<Certificate>>)>,
}

impl Connection {
    /// Judged again after a reload, so that a change of `client_ca` bites on open connections too.
    pub fn certificate(&self, tls: &Arc<Tls>) -> Option<Arc<Certificate>> {
        let mut judged = self.judged.lock();
        if judged.0.as_ptr() != Arc::as_ptr(tls) {
            *judged = (Arc::downgrade(tls), tls.client_certificate(&self.client_chain).map(Arc::new));
        }
        judged.1.clone()
    }
}

pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener) {
    let router = super::router(Arc::clone(&gateway));
    let connections = GracefulShutdown::new();
    while let Some(accepted) = gateway.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                drop(tokio::spawn(open(Arc::clone(&gateway), stream, router.clone(), connections.watcher())))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                // Most likely out of descriptors, which trying again at once would not cure.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
    drop(listener);
    let snapshot = gateway.snapshot();
    let timeouts = snapshot.upstreams.servers.values().map(|server| server.limits().timeout);
    let longest = timeouts.fold(snapshot.config.settings.upstreams.timeout, Duration::max);
    if tokio::time::timeout(longest + DRAIN_MARGIN, connections.shutdown()).await.is_err() {
        tracing::warn!("some connections were still open at shutdown");
    }
}

async fn open(gateway: Arc<Gateway>, stream: TcpStream, router: Router, watcher: Watcher) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let (peer, local) = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
    let (tls, read_timeout, may_be_plain) = {
        let snapshot = gateway.snapshot();
        let settings = &snapshot.config.settings.http;
        (
            snapshot.upstreams.tls.clone(),
            settings.read_timeout,
            settings.behind_tls_proxy || local.ip().to_canonical().is_loopback(),
        )
    };
    let scheme = if tls.is_some() { "https" } else { "http" };
    let own_urls = vec![format!("{scheme}://{local}"), format!("{scheme}://localhost:{}", local.port())];
    let connection =
        Connection { peer, local, scheme, own_urls, client_chain: Vec::new(), judged: Mutex::default() };
    let Some(tls) = tls else {
        // A reload may have taken TLS away from a listener that needs it.
        may_be_plain.then_some(())?;
        return converse(stream, connection, router, read_timeout, watcher).await;
    };
    let handshake = tokio::time::timeout(
        read_timeout,
        tokio_rustls::TlsAcceptor::from(Arc::clone(&tls.server)).accept(stream),
    );
    let stream = gateway.stopping.run_until_cancelled(Box::pin(handshake)).await?.ok()?.ok()?;
    let client_chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    Box::pin(converse(stream, Connection { client_chain, ..connection }, router, read_timeout, watcher)).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Connection,
    router: Router,
    read_timeout: Duration,
    watcher: Watcher,
) -> Option<()> {
    let connection = Arc::new(connection);
    let service = service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&connection));
        router.clone().call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(read_timeout);
    watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await.ok()
}

//! Accepts connections until the gateway stops, then lets their requests finish.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use http::HeaderValue;
use http::header::CONNECTION;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tower_service::Service;

use super::crowd::{Crowd, SWEEP_EVERY, Seat};
use super::socket::{Outgoing, Socket};
use crate::gateway::{Gateway, Tls};
use crate::identity::Certificate;
use crate::load;

/// Beyond the upstream timeout, for a reply to reach a slow client.
const DRAIN_MARGIN: Duration = Duration::from_secs(5);

const MAX_HEADER_BYTES: usize = 32 << 10;
const BUFFER_BYTES: usize = 64 << 10;

/// What is the same for all requests on one connection.
pub struct Connection {
    pub seat: Arc<Seat>,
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
    let (connections, crowd) = (GracefulShutdown::new(), Crowd::new());
    let sweeper = tokio::spawn(sweep(Arc::clone(&gateway), Arc::clone(&crowd)));
    while let Some(accepted) = gateway.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => crowd.admit(gateway.snapshot().config.settings.limits, |seat| {
                open(Arc::clone(&gateway), Socket { stream, seat }, router.clone(), connections.watcher())
            }),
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
    sweeper.abort();
}

/// One timer for all connections, so that no request sets one.
async fn sweep(gateway: Arc<Gateway>, crowd: Arc<Crowd>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        crowd.sweep(&gateway.snapshot().config.settings.http);
    }
}

async fn open(gateway: Arc<Gateway>, socket: Socket, router: Router, watcher: Watcher) -> Option<()> {
    let (stream, seat) = (&socket.stream, Arc::clone(&socket.seat));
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
    let connection = Connection {
        seat,
        peer,
        local,
        scheme,
        own_urls,
        client_chain: Vec::new(),
        judged: Mutex::default(),
    };
    let Some(tls) = tls else {
        // A reload may have taken TLS away from a listener that needs it.
        may_be_plain.then_some(())?;
        return converse(socket, connection, router, watcher).await;
    };
    let handshake = async { tokio_rustls::TlsAcceptor::from(Arc::clone(&tls.server)).accept(socket).await };
    let handshake = Box::pin(tokio::time::timeout(read_timeout, handshake));
    let stream = gateway.stopping.run_until_cancelled(handshake).await?.ok()?.ok()?;
    connection.seat.rest();
    let client_chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    Box::pin(converse(stream, Connection { client_chain, ..connection }, router, watcher)).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Connection,
    router: Router,
    watcher: Watcher,
) -> Option<()> {
    let connection = Arc::new(connection);
    let service = service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&connection));
        let turn = Some(connection.seat.begin_turn());
        let is_last = !connection.seat.is_worth_keeping_after(request.body().size_hint().upper());
        let responding = router.clone().call(request);
        async move {
            let (Ok(mut response), hold) = load::scope(None, responding).await;
            response.headers_mut().extend(is_last.then_some((CONNECTION, HeaderValue::from_static("close"))));
            Ok::<_, Infallible>(response.map(|body| Outgoing { body, hold, turn }))
        }
    });
    let mut builder = http1::Builder::new();
    builder.header_read_timeout(None).max_header_size(MAX_HEADER_BYTES).max_buf_size(BUFFER_BYTES);
    watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await.ok()
}

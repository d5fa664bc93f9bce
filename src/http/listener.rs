//! Accepts connections until the gateway stops, then lets their requests finish.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tower_service::Service;

use crate::gateway::Gateway;

/// Beyond the upstream timeout, for a reply to reach a slow client.
const DRAIN_MARGIN: Duration = Duration::from_secs(5);

/// Both ends of a request's connection.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener) {
    let router = super::router(Arc::clone(&gateway));
    let connections = GracefulShutdown::new();
    while let Some(accepted) = gateway.stopping.run_until_cancelled(listener.accept()).await {
        let accepted = accepted.and_then(|(stream, peer)| {
            stream.set_nodelay(true)?;
            Ok((Addresses { peer, local: stream.local_addr()? }, stream))
        });
        let Ok((addresses, stream)) =
            accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            // Most likely out of descriptors, which trying again at once would not cure.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let router = router.clone();
        let service = service_fn(move |mut request: http::Request<Incoming>| {
            request.extensions_mut().insert(addresses);
            router.clone().call(request)
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(gateway.snapshot().config.settings.http.read_timeout);
        tokio::spawn(connections.watch(builder.serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    let snapshot = gateway.snapshot();
    let timeouts = snapshot.upstreams.servers.values().map(|server| server.limits().timeout);
    let longest = timeouts.fold(snapshot.config.settings.upstreams.timeout, Duration::max);
    if tokio::time::timeout(longest + DRAIN_MARGIN, connections.shutdown()).await.is_err() {
        tracing::warn!("some connections were still open at shutdown");
    }
}

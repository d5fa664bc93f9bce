//! `serve`.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;

use super::{Done, Error, Exit, loader, watch};
use crate::config::Settings;
use crate::gateway::{Gateway, LoadError, Loader};
use crate::store::{Store, StoreError};
use crate::{control, http};

/// A command may have the store open for a moment.
const STORE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on [default: 127.0.0.1:8640, or `http.listen` in gatewright.toml]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Reload whenever a file changes. For authoring only: half of an edit can be valid, with a `forbid` missing
    #[arg(long)]
    pub watch: bool,
}

/// A gateway that is accepting calls.
pub struct Running {
    pub gateway: Arc<Gateway>,
    pub address: SocketAddr,
    server: JoinHandle<()>,
    signals: [Signal; 3],
}

pub async fn run(dir: &Path, options: Options) -> Done {
    start(loader(dir), options).await?.until_stopped().await
}

pub async fn start(loader: Loader, options: Options) -> Result<Running, Error> {
    let signals =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    let dir = loader.dir().to_owned();
    // Before anything is created, so that a mistyped directory stays as it was.
    let settings = Settings::of_gateway_directory(&dir).map_err(LoadError::Invalid)?;
    let address = options.listen.unwrap_or(settings.http.listen);
    if !address.ip().is_loopback() && !settings.http.behind_tls_proxy && settings.tls.is_none() {
        let fix = "in gatewright.toml, add a [tls] section, or set `http.behind_tls_proxy = true` if a proxy does TLS";
        return Err(format!("on {address}, credentials would cross the network in the clear; {fix}").into());
    }
    raise_descriptor_limit();
    let store = open_store(&dir).await?;
    let listener = bind(address)
        .map_err(|error| format!("cannot listen on {address}: {error}; choose another with --listen"))?;
    let address = listener.local_addr()?;

    let (gateway, problems) = Gateway::start(loader, store).await?;
    problems.iter().take(50).for_each(|problem| tracing::warn!("{problem}"));
    control::listen(Arc::clone(&gateway), &dir)?;
    control::hand_over(&dir)?;
    if options.watch {
        watch::start(Arc::clone(&gateway), &dir)?;
    }
    let server = tokio::spawn(http::serve(Arc::clone(&gateway), listener));
    tracing::info!("listening on {}://{address}", if settings.tls.is_some() { "https" } else { "http" });
    Ok(Running { gateway, address, server, signals })
}

impl Running {
    pub async fn until_stopped(self) -> Done {
        let Running { gateway, server, signals: [mut terminate, mut interrupt, mut hangup], .. } = self;
        // Once an upgrade has replaced the file, the kernel no longer tells its path.
        let program = std::env::current_exe();
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                () = gateway.restarting.cancelled() => break,
                // A reload that fails has logged why.
                _ = hangup.recv() => drop(gateway.reload().await),
            }
        }
        tracing::info!("stopping once the calls in flight have ended");
        gateway.stopping.cancel();
        server.await?;
        gateway.stop().await;
        if gateway.restarting.is_cancelled() {
            tracing::info!("starting again");
            let mut again = std::process::Command::new(program?);
            return Err(
                std::os::unix::process::CommandExt::exec(again.args(std::env::args_os().skip(1))).into()
            );
        }
        if !gateway.audit.is_available() {
            return Err(StoreError::failed("the last audit rows could not be written").into());
        }
        Ok(Exit::Good)
    }
}

async fn open_store(dir: &Path) -> Result<Arc<dyn Store>, Error> {
    if let Some(store) = control::shared::open(dir).await? {
        control::shared::join(dir, &store).await?;
        return Ok(Arc::new(store));
    }
    let started = Instant::now();
    loop {
        match control::open_store(dir) {
            Err(StoreError::InUse) if started.elapsed() < STORE_PATIENCE => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            Err(StoreError::InUse) => {
                return Err(format!("a gateway is already running in {}", dir.display()).into());
            }
            opened => return Ok(Arc::new(opened.map_err(|error| error.to_string())?)),
        }
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// The usual soft limit of 1,024 is reached by 500 calls in flight.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("the descriptor limit stays as it is: {error}");
    }
}

//! The running gateway's end of the control socket.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use rustix::fs::Access;
use tokio::net::{UnixListener, UnixStream};

use super::{AdminRequest, Listing, Reply, Request, framed, with_socket_path};
use crate::admin::{Input, Route};
use crate::audit;
use crate::gateway::{Gateway, Known, Visit};
use crate::store::{Entry, StoreError};

/// It replaces any socket that is there: one left by a crash, or that of another replica in the same directory.
pub fn listen(gateway: Arc<Gateway>, dir: &Path) -> std::io::Result<()> {
    let listener = with_socket_path(dir, |path| {
        let own = path.with_file_name(crate::digest::random_hex::<6>());
        UnixListener::bind(&own).and_then(|listener| std::fs::rename(own, path).map(|()| listener))
    })?;
    let dir = Arc::<Path>::from(dir);
    tokio::spawn(async move {
        while let Some(accepted) = gateway.stopping.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    drop(tokio::spawn(converse(Arc::clone(&gateway), Arc::clone(&dir), stream)))
                }
                // As when descriptors run out, which passes.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
    });
    Ok(())
}

async fn converse(gateway: Arc<Gateway>, dir: Arc<Path>, stream: UnixStream) -> std::io::Result<()> {
    let mut frames = framed(stream);
    while let Some(frame) = frames.next().await {
        let request = serde_json::from_slice(&frame?)?;
        let (reply, entries) = answer(&gateway, &dir, request).await.unwrap_or_else(|error| {
            // The command says itself that the store has failed.
            let cause = match error.downcast_ref() {
                Some(StoreError::Failed(cause)) => cause.clone(),
                _ => error.to_string(),
            };
            (Reply::Failed(cause), Vec::new())
        });
        frames.feed(Bytes::from(serde_json::to_vec(&reply)?)).await?;
        for part in entries.into_iter().flat_map(<[Vec<u8>; 2]>::from) {
            frames.feed(Bytes::from(part)).await?;
        }
        SinkExt::<Bytes>::flush(&mut frames).await?;
    }
    Ok(())
}

async fn answer(
    gateway: &Arc<Gateway>,
    dir: &Path,
    request: Request,
) -> Result<(Reply, Vec<Entry>), Box<dyn Error + Send + Sync>> {
    let listed = |entries: Vec<Entry>| Ok((Reply::Entries(entries.len()), entries));
    let mut warnings = String::new();
    match request {
        Request::Scan { table, from, limit } => {
            return listed(gateway.store.scan(table, &from, limit).await?);
        }
        Request::ScanBack { table, below, limit } => {
            return listed(gateway.store.scan_back(table, &below, limit).await?);
        }
        Request::Admin(request) => return Ok((Reply::Admin(administer(gateway, request).await), Vec::new())),
        // If they cannot be written, what is stored can still be read.
        Request::Sync => drop(gateway.audit.sync(Vec::new()).await),
        Request::Commit { event: None, changes } => gateway.audit.sync(changes).await?,
        Request::Commit { event: Some((event, change)), changes } => {
            let entry = audit::Entry::by_operator(&event, &gateway.snapshot().digest, Some(change));
            gateway.audit.record(entry, changes).await?;
        }
        Request::Reclaim => gateway.store.reclaim().await?,
        Request::CopyTo(folder) => {
            let folder = dir.join(folder);
            if rustix::fs::access(folder.parent().unwrap_or(dir), Access::WRITE_OK).is_ok() {
                gateway.store.copy_to(&folder).await?
            }
        }
        Request::ListTools => {
            let listing = Listing::fetch(dir, Known::read(&*gateway.store).await?).await?;
            return Ok((Reply::Tools(listing), Vec::new()));
        }
        Request::Restart => gateway.restarting.cancel(),
        Request::Reload => warnings = gateway.reload().await?.render(),
    }
    Ok((Reply::Done { warnings }, Vec::new()))
}

pub(super) async fn administer(gateway: &Arc<Gateway>, request: AdminRequest) -> Result<String, String> {
    let visit = Visit::local(gateway, &request.key).map_err(|rejection| rejection.to_string())?;
    let route = Route::find(&request.method, &request.route).ok_or("the gateway has no such route")?;
    let input = Input { id: request.id.map(Into::into), body: request.body.into(), ..Input::default() };
    visit.administer(route, input).await.map_err(|fault| fault.detail)
}

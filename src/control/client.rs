//! A command's end: the same operations, whether or not a gateway is running.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;

use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::{AdminRequest, Listing, Reply, Request, framed, open_store, server, shared, with_socket_path};
use crate::audit::{self, Audit};
use crate::config::STATE_FOLDER;
use crate::gateway::{Ask, Gateway, Known, LONGEST_LAG, LoadError, Loader, reload_request};
use crate::keyring::Keyring;
use crate::store::{Change, Entry, ReadStore, Store, StoreError, Table};

/// A gateway that is starting or draining holds the store and does not yet, or no longer, answer.
const PATIENCE: Duration = Duration::from_secs(40);

pub enum Operator {
    Running(Box<Mutex<Framed<UnixStream, LengthDelimitedCodec>>>),
    /// No gateway runs in this directory.
    Stopped(Arc<dyn Store>),
    /// Nothing has been stored in this directory, and reading should not change that.
    Unused,
}

pub enum Reloaded {
    Yes { warnings: String },
    Refused(String),
    NotRunning,
}

impl Operator {
    pub async fn connect(dir: &Path) -> Result<Operator, StoreError> {
        let started = Instant::now();
        loop {
            if let Ok(stream) = with_socket_path(dir, std::os::unix::net::UnixStream::connect) {
                let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
                let running = Operator::Running(Box::new(framed(stream.map_err(StoreError::failed)?).into()));
                return running.entries(Request::Sync).await.map(|_| running);
            }
            if let Some(store) = shared::open(dir).await? {
                return Ok(Operator::Stopped(Arc::new(store)));
            } else if !dir.join(STATE_FOLDER).exists() {
                return Ok(Operator::Unused);
            }
            match open_store(dir) {
                Err(StoreError::InUse) if started.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                opened => return Ok(Operator::Stopped(Arc::new(opened?))),
            }
        }
    }

    pub async fn reload(&self) -> Result<Reloaded, StoreError> {
        if let Operator::Stopped(store) = self
            && let Some(shared) = store.shared()
        {
            shared.commit(&[reload_request()].into()).await?;
            shared.settle(0, LONGEST_LAG).await?;
            return Ok(Reloaded::Yes {
                warnings: "Each replica loads its own copy of the files, and logs any fault in them.\n"
                    .into(),
            });
        }
        Ok(match self.ask(&Request::Reload).await? {
            Some((Reply::Done { warnings }, _)) => Reloaded::Yes { warnings },
            Some((Reply::Failed(report), _)) => Reloaded::Refused(report),
            _ => Reloaded::NotRunning,
        })
    }

    /// Commits `changes` with a row by the operator.
    pub async fn record(
        &self,
        dir: &Path,
        event: &str,
        change: String,
        changes: Vec<Change>,
    ) -> Result<(), StoreError> {
        let store = match self {
            Operator::Running(_) => {
                return self
                    .entries(Request::Commit { event: Some((event.into(), change)), changes })
                    .await
                    .map(drop);
            }
            Operator::Stopped(store) => store.clone(),
            Operator::Unused => Arc::new(open_store(dir)?),
        };
        join_if_shared(dir, &store).await?;
        let keyring = Keyring::read_or_create(dir, &*store).await?;
        let (audit, writer) = Audit::open(store, &keyring).await?;
        // No configuration is in force while the gateway is stopped.
        let recorded = audit.record(audit::Entry::by_operator(event, "", Some(change)), changes).await;
        audit.close();
        writer.await.map_err(StoreError::failed)?;
        recorded.map(drop).map_err(StoreError::failed)
    }

    /// Returns whether a gateway was running.
    pub async fn restart(&self) -> Result<bool, StoreError> {
        Ok(self.ask(&Request::Restart).await?.is_some())
    }

    /// It lets go of the store first, since servers may be slow to answer.
    pub async fn list_tools(self, dir: &Path, known: Known) -> Result<Listing, LoadError> {
        match self.ask(&Request::ListTools).await? {
            Some((Reply::Tools(listing), _)) => Ok(listing),
            Some((Reply::Failed(report), _)) => Err(StoreError::Unusable(report).into()),
            _ => {
                drop(self);
                Listing::fetch(dir, known).await
            }
        }
    }

    /// Returns JSON text, or why the request was refused.
    pub async fn administer(
        &self,
        dir: &Path,
        request: AdminRequest,
    ) -> Result<Result<String, String>, LoadError> {
        let store = match self {
            Operator::Running(_) => {
                let Some((Reply::Admin(answer), _)) = self.ask(&Request::Admin(request)).await? else {
                    return Err(StoreError::failed("the gateway did not understand").into());
                };
                return Ok(answer);
            }
            Operator::Stopped(store) => store.clone(),
            Operator::Unused => return Ok(Err("no gateway has run in this directory".into())),
        };
        join_if_shared(dir, &store).await?;
        let loader = Loader::new(dir.to_owned(), Default::default());
        let (snapshot, _) = loader.load(Known::read(&*store).await?, None, Ask::Nobody).await?;
        let gateway = Gateway::open(loader, store, snapshot).await?;
        let answer = server::administer(&gateway, request).await;
        gateway.close().await;
        Ok(answer)
    }

    async fn entries(&self, request: Request) -> Result<Vec<Entry>, StoreError> {
        match self.ask(&request).await? {
            Some((Reply::Failed(error), _)) => Err(StoreError::Failed(error)),
            reply => Ok(reply.map(|(_, entries)| entries).unwrap_or_default()),
        }
    }

    async fn ask(&self, request: &Request) -> Result<Option<(Reply, Vec<Entry>)>, StoreError> {
        let Operator::Running(frames) = self else { return Ok(None) };
        let exchange = async {
            let mut frames = frames.lock().await;
            frames.send(Bytes::from(serde_json::to_vec(request)?)).await?;
            let reply = serde_json::from_slice(&next_frame(&mut frames).await?)?;
            let mut entries = Vec::new();
            for _ in 0..if let Reply::Entries(count) = reply { count } else { 0 } {
                entries.push((next_frame(&mut frames).await?, next_frame(&mut frames).await?));
            }
            std::io::Result::Ok(Some((reply, entries)))
        };
        exchange
            .await
            .map_err(|error| StoreError::failed(format_args!("the gateway stopped answering: {error}")))
    }
}

async fn next_frame(frames: &mut Framed<UnixStream, LengthDelimitedCodec>) -> std::io::Result<Vec<u8>> {
    Ok(frames.next().await.ok_or(std::io::ErrorKind::UnexpectedEof)??.into())
}

#[async_trait]
impl ReadStore for Operator {
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        match self {
            Operator::Stopped(store) => store.scan(table, from, limit).await,
            _ => self.entries(Request::Scan { table, from: from.to_vec(), limit }).await,
        }
    }

    async fn scan_back(&self, table: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        match self {
            Operator::Stopped(store) => store.scan_back(table, below, limit).await,
            _ => self.entries(Request::ScanBack { table, below: below.to_vec(), limit }).await,
        }
    }
}

#[async_trait]
impl Store for Operator {
    async fn commit(&self, changes: &Arc<[Change]>) -> Result<(), StoreError> {
        match self {
            Operator::Stopped(store) => store.commit(changes).await,
            _ => self.entries(Request::Commit { event: None, changes: changes.to_vec() }).await.map(drop),
        }
    }

    async fn reclaim(&self) -> Result<(), StoreError> {
        match self {
            Operator::Stopped(store) => store.reclaim().await,
            _ => self.entries(Request::Reclaim).await.map(drop),
        }
    }

    async fn copy_to(&self, folder: &Path) -> Result<(), StoreError> {
        match self {
            Operator::Stopped(store) => store.copy_to(folder).await,
            // A gateway that cannot reach the folder writes nothing, so the caller looks for the copy.
            _ => self.entries(Request::CopyTo(folder.to_owned())).await.map(drop),
        }
    }
}

async fn join_if_shared(dir: &Path, store: &Arc<dyn Store>) -> Result<(), StoreError> {
    match store.shared() {
        Some(store) => shared::join(dir, store).await,
        None => Ok(()),
    }
}

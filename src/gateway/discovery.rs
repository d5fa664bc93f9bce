//! Keeps each server's tools current. Every server has its own task, so none waits for another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Gateway, LoadError};
use crate::audit::{Entry, event};
use crate::json::Json;
use crate::upstream::{Health, McpServer};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// A server that announces changes without end must not keep the gateway rebuilding.
const SHORTEST_GAP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Watchers(BTreeMap<SmolStr, (Arc<McpServer>, AbortOnDropHandle<()>)>);

impl Watchers {
    /// Starts and ends tasks to match the running snapshot's servers.
    pub fn follow(&mut self, gateway: &Arc<Gateway>) {
        let servers = &gateway.snapshot().upstreams.servers;
        self.0
            .retain(|key, (watched, _)| servers.get(key).is_some_and(|server| Arc::ptr_eq(server, watched)));
        for (key, server) in servers {
            self.0.entry(key.clone()).or_insert_with(|| {
                let (gateway, key, watched) = (Arc::clone(gateway), key.clone(), Arc::clone(server));
                let task = tokio::spawn(async move {
                    tokio::join!(refresh(&gateway, &key, &watched), listen(&watched));
                });
                (Arc::clone(server), AbortOnDropHandle::new(task))
            });
        }
    }
}

async fn refresh(gateway: &Arc<Gateway>, key: &SmolStr, server: &McpServer) {
    let mut retry = FIRST_RETRY;
    // An answer that came after the load had stopped waiting has not been taken in.
    let mut is_behind =
        !server.has_reported(gateway.snapshot().known.current.get(key).map(|listed| &*listed.text));
    loop {
        let was_down = matches!(server.health(), Health::Down(_));
        sleep(SHORTEST_GAP).await;
        if was_down || !std::mem::take(&mut is_behind) {
            drop(
                timeout(if was_down { retry } else { server.limits().refresh }, server.until_changed()).await,
            );
        }
        let pass_on_announcements = server.take_announcements();
        match server.discover().await {
            Ok(listed) => {
                retry = FIRST_RETRY;
                if was_down {
                    tracing::info!("`{key}` is available");
                }
                if let Err(error) = adopt(gateway, key, &listed).await {
                    tracing::error!("the new tools of `{key}` are held back: {}", error.summary());
                }
                pass_on_announcements();
            }
            Err(_) if was_down => retry = LONGEST_RETRY.min(retry * 2),
            Err(failure) => tracing::warn!("`{key}` is not available: {failure}"),
        }
    }
}

/// Also starts the gateway's own process of a stdio server again when it ends.
async fn listen(server: &McpServer) {
    let mut pause = FIRST_RETRY;
    loop {
        if matches!(server.health(), Health::Up) {
            let started = Instant::now();
            server.listen().await;
            pause =
                if started.elapsed() > pause { FIRST_RETRY } else { server.limits().refresh.min(pause * 2) };
        }
        sleep(pause).await;
    }
}

async fn adopt(gateway: &Arc<Gateway>, key: &SmolStr, listed: &Json) -> Result<(), LoadError> {
    if !gateway.snapshot().known.clone().learn(key, listed) {
        return Ok(());
    }
    let mut lock = gateway.lock_configuration().await?;
    let running = gateway.snapshot();
    let mut known = running.known.clone();
    known.learn(key, listed);
    let secrets = running.upstreams.secrets.clone();
    let (next, problems) = gateway.loader.rebuild(running, known, secrets).await?;
    let count = listed.get("tools").and_then(Json::as_array).map_or(0, <[Json]>::len);
    let mut entry =
        Entry::by_operator(event::UPSTREAM_CHANGED, &next.digest, Some(format!("it lists {count} tools")));
    entry.details.resource_id = Some(key.clone());
    gateway.swap(&mut lock, next, entry, &problems).await
}

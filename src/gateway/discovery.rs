//! Keeps each server's tools current. Every server has its own task, so none waits for another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;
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
        let servers = &gateway.snapshot().servers;
        self.0
            .retain(|key, (watched, _)| servers.get(key).is_some_and(|server| Arc::ptr_eq(server, watched)));
        for (key, server) in servers {
            self.0.entry(key.clone()).or_insert_with(|| {
                let task = tokio::spawn(watch(Arc::clone(gateway), key.clone(), Arc::clone(server)));
                (Arc::clone(server), AbortOnDropHandle::new(task))
            });
        }
    }
}

async fn watch(gateway: Arc<Gateway>, key: SmolStr, server: Arc<McpServer>) {
    let mut retry = FIRST_RETRY;
    loop {
        let health = server.health();
        let pause = match health {
            Health::Untried => Duration::ZERO,
            Health::Up => server.limits().refresh,
            Health::Down(_) => retry,
        };
        tokio::time::sleep(SHORTEST_GAP).await;
        drop(tokio::time::timeout(pause, server.changed.notified()).await);
        let was_down = matches!(health, Health::Down(_));
        match server.discover().await {
            Ok(listed) => {
                retry = FIRST_RETRY;
                if was_down {
                    tracing::info!("`{key}` is available");
                }
                if let Err(error) = adopt(&gateway, &key, &listed).await {
                    tracing::error!("the new tools of `{key}` are held back: {}", error.summary());
                }
            }
            Err(_) if was_down => retry = LONGEST_RETRY.min(retry * 2),
            Err(failure) => tracing::warn!("`{key}` is not available: {failure}"),
        }
    }
}

async fn adopt(gateway: &Arc<Gateway>, key: &SmolStr, listed: &Json) -> Result<(), LoadError> {
    let mut watchers = gateway.watchers.lock().await;
    let running = gateway.snapshot();
    let mut known = running.known.clone();
    if !known.learn(key, listed) {
        return Ok(());
    }
    let count = known.discovered.get(key).map_or(0, |definitions| definitions.tool_count());
    let (next, problems) = gateway.loader.rebuild(running, known).await?;
    let mut entry =
        Entry::by_operator(event::UPSTREAM_CHANGED, &next.digest, Some(format!("it lists {count} tools")));
    entry.details.resource_id = Some(key.clone());
    gateway.swap(&mut watchers, next, entry, &problems).await
}

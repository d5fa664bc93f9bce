//! Takes in what other replicas have committed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::roll::REPORT_EVERY;
use super::{Fleet, Position, Standing};
use crate::audit::{Entry, event};
use crate::digest::random_bytes;
use crate::gateway::discovery::Watchers;
use crate::gateway::known::MANAGED_KEY;
use crate::gateway::reload::PATIENCE;
use crate::gateway::session_table::ToolSets;
use crate::gateway::{Ask, Gateway, Known, LoadError};
use crate::meter;
use crate::store::{Change, ReadStore, StoreError, Table, get};

const RELOAD_KEY: &str = "reload";

const READ_EVERY: Duration = Duration::from_millis(200);
const TELL_EVERY: Duration = Duration::from_millis(100);

/// Committing it makes every replica load its files again.
pub fn reload_request() -> Change {
    Change::put(Table::Meta, RELOAD_KEY, random_bytes::<8>().into())
}

pub async fn last_reload_request(store: &dyn ReadStore) -> Result<Option<Vec<u8>>, StoreError> {
    get(store, Table::Meta, RELOAD_KEY).await
}

impl Gateway {
    /// Takes in what changed while this replica was starting. `reload` is the last request from before it read its files.
    pub(in crate::gateway) async fn join_fleet(
        self: &Arc<Gateway>,
        reload: Option<Vec<u8>>,
    ) -> Result<(), LoadError> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        let wants_reload = last_reload_request(&*self.store).await? != reload;
        fleet.standing.send_modify(|standing| {
            standing.fall_behind();
            standing.wants_reload |= wants_reload;
        });
        self.follow_configuration(&mut *self.watchers.lock().await).await?;
        self.catch_up(fleet, Instant::now()).await?;
        self.follow_fleet();
        Ok(())
    }

    /// It goes on while the gateway stops, since calls in flight still need it.
    fn follow_fleet(self: &Arc<Gateway>) {
        let gateway = Arc::clone(self);
        tokio::spawn(async move {
            let Some(fleet) = &gateway.fleet else { return };
            let listening = async {
                loop {
                    drop(fleet.store.listen(&fleet.news).await);
                    sleep(READ_EVERY).await;
                }
            };
            let telling = async {
                loop {
                    sleep(TELL_EVERY).await;
                    gateway.pass_on_tokens_and_notices();
                    let sessions = gateway.snapshot().config.settings.sessions;
                    // Otherwise another replica could take a session that is in use here for an idle one.
                    gateway.sessions.store_use_after(sessions.idle_timeout.min(sessions.give_way_after) / 4);
                }
            };
            let all = async {
                tokio::join!(
                    listening,
                    telling,
                    gateway.keep_reading(fleet),
                    gateway.keep_configured(fleet),
                    gateway.keep_reporting(fleet)
                )
            };
            gateway.closed.run_until_cancelled(all).await;
        });
    }

    async fn keep_reading(self: &Arc<Gateway>, fleet: &Fleet) {
        loop {
            drop(self.catch_up(fleet, Instant::now()).await);
            drop(timeout(READ_EVERY, fleet.news.notified()).await);
        }
    }

    /// Returns once all that was committed before `since` has been read. Callers share a read.
    pub(super) async fn catch_up(
        self: &Arc<Gateway>,
        fleet: &Fleet,
        since: Instant,
    ) -> Result<(), StoreError> {
        if fleet.cursor.try_lock().is_ok_and(|cursor| cursor.read_at > since) {
            return Ok(());
        }
        // A task, so that a caller who hangs up cannot leave news half taken in.
        let gateway = Arc::clone(self);
        let reading = tokio::spawn(async move {
            let Some(fleet) = &gateway.fleet else { return Ok(()) };
            let read = gateway.read_news(fleet, since).await;
            let was_reachable = fleet.standing.borrow().is_reachable;
            match &read {
                Err(error) if was_reachable => {
                    tracing::error!("requests are refused while the database is away: {error}")
                }
                Ok(()) if !was_reachable => tracing::info!("the database is back"),
                _ => {}
            }
            fleet.standing.send_modify(|standing| standing.is_reachable = read.is_ok());
            read
        });
        reading.await.map_err(StoreError::failed)?
    }

    async fn read_news(self: &Arc<Gateway>, fleet: &Fleet, since: Instant) -> Result<(), StoreError> {
        let mut cursor = fleet.cursor.lock().await;
        while cursor.read_at <= since {
            let began = Instant::now();
            let Some(news) = fleet.store.news_after(cursor.seq).await? else {
                self.restarting.cancel();
                return Err(StoreError::failed(
                    "the journal does not continue from where this replica stands, so it starts again",
                ));
            };
            let is_meta = |key: &str| {
                news.changes.iter().any(|change| change.table == Table::Meta && change.key == key.as_bytes())
            };
            let wants_reload = is_meta(RELOAD_KEY);
            let is_configuration = wants_reload
                || is_meta(MANAGED_KEY)
                || news.changes.iter().any(|change| change.table == Table::Pins);
            let sessions = news.changes.iter().filter(|change| change.table == Table::Sessions);
            let sessions = Vec::from_iter(sessions.filter_map(|change| change.value.as_deref()));
            let tools = self.sessions.tools_of(sessions, &*self.store).await?;
            for change in news.changes {
                self.take_in(fleet, change, &tools);
            }
            *cursor = Position { seq: news.seq, read_at: if news.is_all { began } else { cursor.read_at } };
            fleet.standing.send_modify(|standing| {
                if is_configuration {
                    standing.fall_behind();
                }
                standing.wants_reload |= wants_reload;
                standing.read = *cursor;
            });
            if is_configuration {
                fleet.changed.notify_one();
            }
        }
        Ok(())
    }

    fn take_in(self: &Arc<Gateway>, fleet: &Fleet, Change { table, key, value }: Change, tools: &ToolSets) {
        let id = String::from_utf8_lossy(&key);
        match (table, value) {
            (Table::Charges, Some(block)) => {
                self.meters.lock().ledger.restore(meter::Entry::read_all(&block).collect())
            }
            (Table::Approvals, sealed) => {
                let approvals = &mut self.meters.lock().approvals;
                if let Some(old) = approvals.get(&id).cloned() {
                    approvals.remove(&old);
                }
                if let Some(new) = sealed.and_then(|sealed| self.shelf.open(&sealed).ok()) {
                    approvals.put(new);
                }
            }
            (Table::Chains, _) => fleet.chains.forget(),
            (Table::Sessions, stored) => self.sessions.lock().follow(&id, stored.as_deref(), tools),
            (Table::Messages, Some(sealed)) => {
                if let Some(message) = fleet.open(&sealed) {
                    self.act_on(message);
                }
            }
            _ => {}
        }
    }

    async fn keep_configured(self: &Arc<Gateway>, fleet: &Fleet) {
        loop {
            if fleet.standing.borrow().behind.is_some()
                && let Err(error) = self.follow_configuration(&mut *self.watchers.lock().await).await
            {
                tracing::error!(
                    "requests are refused until another replica's change is in force here: {}",
                    error.summary()
                );
            }
            drop(timeout(REPORT_EVERY, fleet.changed.notified()).await);
        }
    }

    /// Puts in force what others have changed. It stores nothing that they would have to follow in turn.
    pub(in crate::gateway) async fn follow_configuration(
        self: &Arc<Gateway>,
        watchers: &mut Watchers,
    ) -> Result<(), LoadError> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        let before = *fleet.standing.borrow();
        if before.behind.is_none() {
            return Ok(());
        }
        // A change of this replica's own may still be on its way.
        self.audit.sync(Vec::new()).await?;
        let running = self.snapshot();
        let known = self.known_now().await?;
        let reloaded = match before.wants_reload {
            true => self.load_files(known.clone(), Ask::Newcomers(PATIENCE)).await.ok(),
            false => None,
        };
        let next = match reloaded {
            Some(loaded) => Some((event::CONFIG_RELOAD, loaded)),
            // Requests wait while a snapshot is built, so none is built for nothing.
            None if known.changes_from(&running.known).is_empty() => None,
            None => Some((event::CONFIG_FOLLOW, self.loader.revise(&running, known).await?)),
        };
        if let Some((event, (next, problems))) = next
            && (next.digest != running.digest || before.wants_reload)
        {
            let changes = Vec::from_iter(next.described.changes_from(Some(&running.described)));
            self.audit.record(Entry::by_operator(event, &next.digest, None), changes).await?;
            self.install(watchers, next, &problems);
        }
        fleet.standing.send_modify(|standing| {
            let has_more = standing.changes != before.changes;
            standing.behind = has_more.then_some(before.read);
            standing.wants_reload &= has_more;
        });
        fleet.applied.notify_one();
        Ok(())
    }

    /// After a change that may or may not have been stored. A replica gets no news of its own commits.
    pub(in crate::gateway) fn doubt_configuration(&self) {
        if let Some(fleet) = &self.fleet {
            fleet.standing.send_modify(Standing::fall_behind);
            fleet.changed.notify_one();
        }
    }

    /// Each replica keeps to what its own upstreams list, and shares the rest.
    pub(in crate::gateway) async fn known_now(&self) -> Result<Known, StoreError> {
        let own = self.snapshot().known.clone();
        if self.is_replica() { own.with_shared(&*self.store).await } else { Ok(own) }
    }
}

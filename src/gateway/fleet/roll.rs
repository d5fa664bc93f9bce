//! Who is alive, who leads, and what the leader does for those who are gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::Fleet;
use crate::audit::Chain;
use crate::gateway::Gateway;
use crate::store::{StoreError, Table, get_json};

pub(super) const REPORT_EVERY: Duration = Duration::from_secs(1);

/// How long a replica may be silent before it counts as dead. A younger chain may also be a command's.
const GRACE: Duration = Duration::from_secs(10);

/// Each start adds a chain, so their table is read again only when one may have begun or ended.
#[derive(Default)]
pub(super) struct Chains {
    changes: AtomicU64,
    /// Those of the live replicas. One may be stored as ended, if its replica has been taken for dead.
    live: parking_lot::Mutex<Vec<u64>>,
    /// With the number of changes that it includes.
    read: tokio::sync::Mutex<Option<(u64, Arc<[Chain]>)>>,
}

impl Chains {
    pub fn forget(&self) {
        self.changes.fetch_add(1, Relaxed);
    }
}

impl Gateway {
    /// Among replicas, one that has not ended may be out of date.
    pub(in crate::gateway) async fn chains(&self) -> Result<Arc<[Chain]>, StoreError> {
        let Some(Fleet { chains, .. }) = &self.fleet else {
            return Ok(Chain::all(&*self.store).await?.into());
        };
        let (mut read, changes) = (chains.read.lock().await, chains.changes.load(Relaxed));
        if let Some((_, all)) = read.as_ref().filter(|(included, _)| *included == changes) {
            return Ok(Arc::clone(all));
        }
        let (mut all, live) = (Chain::all(&*self.store).await?, chains.live.lock().clone());
        all.iter_mut().filter(|chain| live.contains(&chain.id.0)).for_each(|chain| chain.ended = None);
        Ok(Arc::clone(&read.insert((changes, all.into())).1))
    }

    pub(super) async fn keep_reporting(&self, fleet: &Fleet) {
        let own = self.audit.chain();
        let (mut heard_at, mut steady_since) = (Instant::now(), Instant::now());
        loop {
            let applied = fleet.standing.borrow().applied();
            let alive = fleet.store.report(own.0, applied.seq).await;
            // After an outage, the others get as long to come back as they would have had without it.
            if alive.is_err() || heard_at.elapsed() > GRACE / 2 {
                steady_since = Instant::now();
            }
            heard_at = Instant::now();
            let roll = alive.unwrap_or_default();
            if std::mem::replace(&mut *fleet.chains.live.lock(), roll.clone()) != roll {
                fleet.chains.forget();
            }
            fleet.leads.store(roll.first() == Some(&own.0), Relaxed);
            if self.leads()
                && steady_since.elapsed() > GRACE
                && let Err(error) = self.end_an_orphan(fleet, &roll).await
            {
                tracing::debug!("the chains of dead replicas stay open for now: {error}");
            }
            drop(timeout(REPORT_EVERY, fleet.applied.notified()).await);
        }
    }

    /// One at a time, so that this replica goes on reporting.
    async fn end_an_orphan(&self, fleet: &Fleet, alive: &[u64]) -> Result<(), StoreError> {
        let is_orphan = |chain: &Chain| {
            chain.ended.is_none()
                && !alive.contains(&chain.id.0)
                && Timestamp::now().duration_since(chain.started).unsigned_abs() > GRACE
        };
        let Some(id) = self.chains().await?.iter().find(|chain| is_orphan(chain)).map(|chain| chain.id)
        else {
            return Ok(());
        };
        let stored = get_json(&*self.store, Table::Chains, &id.to_string()).await?;
        if let Some(chain) = stored.filter(is_orphan) {
            self.audit.end_other(&*self.store, chain).await?;
        }
        fleet.chains.forget();
        Ok(())
    }

    pub(in crate::gateway) async fn tidy_fleet(&self) {
        if let Some(fleet) = self.fleet.as_ref().filter(|_| self.leads()) {
            drop(fleet.store.trim().await);
        }
    }

    pub(in crate::gateway) async fn leave_fleet(&self) {
        self.closed.cancel();
        if let Some(fleet) = &self.fleet {
            drop(fleet.store.leave(self.audit.chain().0).await);
        }
    }
}

//! The way rows get into the audit. Callers queue them; one writer commits whatever has queued up.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::read::{Reader, head};
use super::writer::{SETTLED_KEY, Writer};
use super::{Details, Entry, Outcome, Row, event};
use crate::store::{Change, Store, StoreError, Table, get_json};

#[derive(Clone)]
pub struct Audit(pub(super) Arc<Shared>);

#[derive(Default)]
pub(super) struct Shared {
    pub queue: Mutex<Queue>,
    pub wake: Notify,
}

#[derive(Default)]
pub(super) struct Queue {
    pub items: Vec<Item>,
    /// Someone waits for the next commit.
    pub urgent: bool,
    /// The last commit failed.
    pub failing: bool,
    pub closing: bool,
}

#[derive(Default)]
pub(super) struct Item {
    pub row: Option<(Timestamp, Entry)>,
    pub effects: Effects,
    pub waiter: Option<Waiter>,
}

/// What is committed together with a row.
#[derive(Default)]
pub struct Effects {
    pub changes: Vec<Change>,
    /// Those of one commit share one value in the store, which costs far less than one each.
    pub charges: Vec<u8>,
    /// The millisecond from which those are no longer needed.
    pub charges_expire: u64,
}

impl From<Vec<Change>> for Effects {
    fn from(changes: Vec<Change>) -> Effects {
        Effects { changes, ..Effects::default() }
    }
}

impl Effects {
    pub fn append(&mut self, other: &mut Effects) {
        self.changes.append(&mut other.changes);
        self.charges.append(&mut other.charges);
        self.charges_expire = self.charges_expire.max(other.charges_expire);
    }

    /// The key of the charges starts with their expiry, so the expired ones come first in their table.
    pub fn into_changes(mut self) -> Vec<Change> {
        if !self.charges.is_empty() {
            let key = [self.charges_expire.to_be_bytes(), crate::digest::random_bytes()].concat();
            self.changes.push(Change { table: Table::Charges, key, value: Some(self.charges) });
        }
        self.changes
    }
}

pub(super) enum Waiter {
    Synced(oneshot::Sender<u64>),
    /// The `OpenCall` itself is sent, so that it gets its outcome even if nobody waits any more.
    Call(oneshot::Sender<OpenCall>),
}

#[derive(Debug, thiserror::Error)]
#[error("the audit cannot be written")]
pub struct AuditUnavailable;

/// Proof that a call's `call_authorized` row is on disk. However it ends, it writes one outcome row.
pub struct OpenCall {
    audit: Audit,
    seq: u64,
    authorized: Option<Entry>,
}

impl Audit {
    /// Continues the stored chain, first closing the calls that a crash left open.
    pub async fn open(store: Arc<dyn Store>) -> Result<(Audit, tokio::task::JoinHandle<()>), StoreError> {
        let audit = Audit(Arc::default());
        let settled = get_json(&*store, Table::Meta, SETTLED_KEY).await?.unwrap_or(0);
        for (seq, authorized) in calls_without_outcome(&*store, settled).await? {
            OpenCall::new(audit.clone(), seq, authorized).fail("interrupted");
        }
        let writer = Writer::new(audit.clone(), head(&*store).await?, settled, store);
        Ok((audit, tokio::spawn(writer.run())))
    }

    /// Returns the row's `seq` once it and `effects` are on disk.
    pub async fn record(&self, entry: Entry, effects: impl Into<Effects>) -> Result<u64, AuditUnavailable> {
        self.wait_for(Some(entry), effects.into(), Waiter::Synced).await
    }

    pub async fn authorize(&self, entry: Entry, effects: Effects) -> Result<OpenCall, AuditUnavailable> {
        self.wait_for(Some(entry), effects, Waiter::Call).await
    }

    /// Returns once `effects` and everything queued before them are on disk.
    pub async fn sync(&self, effects: impl Into<Effects>) -> Result<(), AuditUnavailable> {
        self.wait_for(None, effects.into(), Waiter::Synced).await.map(drop)
    }

    /// Queues a row or changes that nothing waits for. They ride with the next commit.
    pub fn later(&self, entry: Option<Entry>, effects: impl Into<Effects>) {
        let item =
            Item { row: entry.map(|entry| (Timestamp::now(), entry)), effects: effects.into(), waiter: None };
        let mut queue = self.0.queue.lock();
        if queue.items.is_empty() {
            self.0.wake.notify_one();
        }
        queue.items.push(item);
    }

    pub fn is_available(&self) -> bool {
        !self.0.queue.lock().failing
    }

    /// Asks the writer to commit what is queued and then end.
    pub fn close(&self) {
        self.0.queue.lock().closing = true;
        self.0.wake.notify_one();
    }

    async fn wait_for<T>(
        &self,
        entry: Option<Entry>,
        effects: Effects,
        waiter: fn(oneshot::Sender<T>) -> Waiter,
    ) -> Result<T, AuditUnavailable> {
        let (sender, synced) = oneshot::channel();
        let item =
            Item { row: entry.map(|entry| (Timestamp::now(), entry)), effects, waiter: Some(waiter(sender)) };
        {
            let mut queue = self.0.queue.lock();
            if queue.failing || queue.closing {
                return Err(AuditUnavailable);
            }
            queue.items.push(item);
            if !std::mem::replace(&mut queue.urgent, true) {
                self.0.wake.notify_one();
            }
        }
        synced.await.map_err(|_| AuditUnavailable)
    }
}

impl OpenCall {
    pub(super) fn new(audit: Audit, seq: u64, authorized: Entry) -> OpenCall {
        OpenCall { audit, seq, authorized: Some(authorized) }
    }

    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn finish(mut self, result: Outcome, describe: impl FnOnce(&mut Details)) {
        self.write_outcome(result, describe);
    }

    pub fn fail(self, reason: &'static str) {
        self.finish(Outcome::Error, |details| details.reason = Some(reason.into()));
    }

    fn write_outcome(&mut self, result: Outcome, describe: impl FnOnce(&mut Details)) {
        let Some(mut entry) = self.authorized.take() else { return };
        entry.event_type = event::RESOURCE_CALL.into();
        entry.result = result;
        entry.details.policies.clear();
        entry.details.shadow.clear();
        entry.details.authorized_seq = Some(self.seq);
        describe(&mut entry.details);
        self.audit.later(Some(entry), Vec::new());
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.write_outcome(Outcome::Error, |details| details.reason = Some("cancelled".into()));
    }
}

async fn calls_without_outcome(store: &dyn Store, settled: u64) -> Result<BTreeMap<u64, Entry>, StoreError> {
    let mut open = BTreeMap::new();
    let mut reader = Reader::starting_at(settled + 1);
    loop {
        let lines = reader.read(store).await?;
        if lines.is_empty() {
            return Ok(open);
        }
        for row in serde_json::Deserializer::from_slice(&lines).into_iter::<Row>() {
            let Row { seq, entry, .. } = row.map_err(StoreError::failed)?;
            if let Some(authorized) = entry.details.authorized_seq {
                open.remove(&authorized);
            } else if entry.event_type == event::CALL_AUTHORIZED {
                open.insert(seq, entry);
            }
        }
    }
}

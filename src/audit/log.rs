//! The way rows get into the audit. Callers queue them; one writer commits whatever has queued up.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{Notify, oneshot};

use super::writer::Writer;
use super::{Chain, ChainId, Details, Entry, FactsKey, Filter, Outcome, Reader, Row, event, lines};
use crate::keyring::Keyring;
use crate::store::{Change, ReadStore, Store, StoreError, Table};

/// While the store fails, no more than this is kept for it, apart from the outcomes of calls in flight.
const MAX_BACKLOG: usize = 100_000;

#[derive(Clone)]
pub struct Audit(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub chain: ChainId,
    pub key: FactsKey,
    pub queue: Mutex<Queue>,
    pub wake: Notify,
    pub figures: Figures,
}

pub struct Figures {
    pub rows: Counter,
    pub commit_seconds: Histogram,
}

impl Default for Figures {
    fn default() -> Figures {
        Figures {
            rows: Counter::default(),
            commit_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 15)),
        }
    }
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

pub(super) struct Item {
    pub row: Option<(Timestamp, Entry)>,
    pub effects: Effects,
    pub waiter: Option<Waiter>,
    /// It must be in the same commit as the item before it.
    pub joins_previous: bool,
}

impl Item {
    fn new(entry: Option<Entry>, effects: Effects, waiter: Option<Waiter>) -> Item {
        Item { row: entry.map(|entry| (Timestamp::now(), entry)), effects, waiter, joins_previous: false }
    }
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

impl AuditUnavailable {
    pub const REASON: &str = "audit_unavailable";
}

/// Proof that a call's `call_authorized` row is on disk. However it ends, it writes one outcome row.
pub struct OpenCall {
    audit: Audit,
    seq: u64,
    authorized: Option<Entry>,
}

impl Audit {
    /// Continues the store's chain, first closing the calls that a crash left open in it. In a shared
    /// store it begins a chain of its own.
    pub async fn open(
        store: Arc<dyn Store>,
        keyring: &Keyring,
    ) -> Result<(Audit, tokio::task::JoinHandle<()>), StoreError> {
        let is_last = store.shared().is_some();
        let earlier = if is_last { Vec::new() } else { Chain::all(&*store).await? };
        let chain = earlier.into_iter().rfind(|chain| chain.ended.is_none()).unwrap_or_else(Chain::begin);
        let (queue, wake, figures) = Default::default();
        let audit =
            Audit(Arc::new(Shared { chain: chain.id, key: FactsKey::of(keyring), queue, wake, figures }));
        for interrupted in interrupted_calls(&*store, &chain).await? {
            audit.later(Some(interrupted), Vec::new());
        }
        let writer = Writer::new(audit.clone(), chain.id.head(&*store).await?, chain, is_last, store);
        Ok((audit, tokio::spawn(writer.run())))
    }

    /// Closes the open calls of a chain whose writer is gone, and marks it as ended.
    pub async fn end_other(&self, store: &dyn ReadStore, chain: Chain) -> Result<(), StoreError> {
        let (settled, interrupted) =
            (chain.id.head(store).await?.seq, interrupted_calls(store, &chain).await?);
        let ended = Chain { settled, ended: Some(Timestamp::now()), ..chain };
        let rows = interrupted.into_iter().map(|mut entry| {
            entry.details.authorized_chain = Some(chain.id);
            Item::new(Some(entry), Effects::default(), None)
        });
        let items = rows.chain([Item::new(None, vec![ended.to_change()].into(), None)]);
        // In one commit, so that no call is closed twice.
        self.0.queue.lock().items.extend(items.map(|item| Item { joins_previous: true, ..item }));
        self.sync(Vec::new()).await.map_err(StoreError::failed)
    }

    pub fn chain(&self) -> ChainId {
        self.0.chain
    }

    pub fn figures(&self) -> &Figures {
        &self.0.figures
    }

    pub fn key(&self) -> &FactsKey {
        &self.0.key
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
        let item = Item::new(entry, effects.into(), None);
        let mut queue = self.0.queue.lock();
        if queue.failing
            && queue.items.len() >= MAX_BACKLOG
            && item.row.as_ref().is_none_or(|(_, entry)| entry.details.authorized_seq.is_none())
        {
            return;
        }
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
        let item = Item::new(entry, effects, Some(waiter(sender)));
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
        let Some(mut entry) = self.authorized.take().map(|entry| outcome_of(entry, self.seq, result)) else {
            return;
        };
        describe(&mut entry.details);
        self.audit.later(Some(entry), Vec::new());
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.write_outcome(Outcome::Error, |details| details.reason = Some("cancelled".into()));
    }
}

/// What is said of the decision stays in the row that authorized the call.
fn outcome_of(authorized: Entry, seq: u64, result: Outcome) -> Entry {
    let (policies, shadow, facts, arguments_hash) = Default::default();
    let details =
        Details { policies, shadow, facts, arguments_hash, authorized_seq: Some(seq), ..authorized.details };
    Entry { event_type: smol_str::SmolStr::new_static(event::RESOURCE_CALL), result, details, ..authorized }
}

/// An outcome for each authorized call that has none.
async fn interrupted_calls(store: &dyn ReadStore, chain: &Chain) -> Result<Vec<Entry>, StoreError> {
    let mut open = BTreeMap::new();
    let mut reader = Reader::new(chain.id, chain.settled + 1..=u64::MAX - 1, &Filter::default());
    while let Some(text) = reader.read(store).await? {
        for line in lines(&text) {
            let Row { seq, entry, .. } = serde_json::from_slice(line).map_err(StoreError::failed)?;
            match entry.details.authorized_seq.filter(|_| entry.details.authorized_chain.is_none()) {
                Some(authorized) => drop(open.remove(&authorized)),
                None if entry.event_type == event::CALL_AUTHORIZED => drop(open.insert(seq, entry)),
                None => {}
            }
        }
    }
    let interrupted = open.into_iter().map(|(seq, entry)| outcome_of(entry, seq, Outcome::Error));
    Ok(interrupted
        .map(|entry| Entry {
            details: Details { reason: Some("interrupted".into()), ..entry.details },
            ..entry
        })
        .collect())
}

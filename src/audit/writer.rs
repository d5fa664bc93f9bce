//! Group commit: all that queued up during one disk sync shares the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::log::{Audit, Effects, Item, OpenCall, Waiter};
use super::read::block_key;
use super::row::Head;
use crate::store::{Change, Store, Table};

/// Every call up to the `seq` stored here has its outcome, so recovery reads only later rows.
pub const SETTLED_KEY: &str = "audit_settled";
const SETTLED_STEP: u64 = 10_000;

/// How long a row that nobody waits for may wait for company. Syncing it at once would make the
/// caller's next call queue behind that sync.
const LINGER: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const TYPICAL_ROW_BYTES: usize = 640;

pub struct Writer {
    audit: Audit,
    store: Arc<dyn Store>,
    head: Head,
    open_calls: BTreeSet<u64>,
    settled: u64,
    /// What a failed commit held. It may have reached the disk, so it is written again unchanged.
    unwritten: Vec<Change>,
}

impl Writer {
    pub fn new(audit: Audit, head: Head, settled: u64, store: Arc<dyn Store>) -> Writer {
        Writer { audit, store, head, open_calls: BTreeSet::new(), settled, unwritten: Vec::new() }
    }

    pub async fn run(mut self) {
        loop {
            self.wait_for_work().await;
            let (items, closing) = {
                let mut queue = self.audit.0.queue.lock();
                queue.urgent = false;
                let room = Vec::with_capacity(queue.items.len());
                (std::mem::replace(&mut queue.items, room), queue.closing)
            };
            let committed = self.commit(items, closing).await;
            if closing && (!committed || self.audit.0.queue.lock().items.is_empty()) {
                return;
            }
        }
    }

    async fn wait_for_work(&self) {
        if !self.unwritten.is_empty() {
            return tokio::time::sleep(RETRY_PAUSE).await;
        }
        let shared = &self.audit.0;
        loop {
            let (hurry, idle) = {
                let queue = shared.queue.lock();
                (queue.urgent || queue.closing, queue.items.is_empty())
            };
            if hurry {
                return;
            } else if idle {
                shared.wake.notified().await;
            } else if tokio::time::timeout(LINGER, shared.wake.notified()).await.is_err() {
                return;
            }
        }
    }

    async fn commit(&mut self, mut items: Vec<Item>, closing: bool) -> bool {
        let mut effects = Effects::from(std::mem::take(&mut self.unwritten));
        let mut block = Vec::with_capacity(items.len() * TYPICAL_ROW_BYTES);
        let seqs: Vec<u64> = items.iter_mut().map(|item| self.add(item, &mut block, &mut effects)).collect();
        let mut changes = effects.into_changes();
        if !block.is_empty() {
            changes.push(Change { table: Table::Audit, key: block_key(self.head.seq), value: Some(block) });
        }
        let settled = self.open_calls.first().map_or(self.head.seq, |oldest| oldest - 1);
        if closing || settled >= self.settled + SETTLED_STEP {
            self.settled = settled;
            changes.push(Change::put_json(Table::Meta, SETTLED_KEY, &settled));
        }

        let result = if changes.is_empty() { Ok(()) } else { self.store.commit(changes.clone()).await };
        let was_failing = std::mem::replace(&mut self.audit.0.queue.lock().failing, result.is_err());
        if let Err(error) = &result {
            self.unwritten = changes;
            if !was_failing {
                tracing::error!("calls are refused until the audit can be written: {error}");
            }
        }
        for (item, seq) in items.into_iter().zip(seqs) {
            self.answer(item, seq, result.is_ok());
        }
        result.is_ok()
    }

    fn add(&mut self, item: &mut Item, block: &mut Vec<u8>, effects: &mut Effects) -> u64 {
        effects.append(&mut item.effects);
        if let Some((timestamp, entry)) = &item.row {
            self.head.append(*timestamp, entry, block);
            if matches!(item.waiter, Some(Waiter::Call(_))) {
                self.open_calls.insert(self.head.seq);
            } else if let Some(authorized) = entry.details.authorized_seq {
                self.open_calls.remove(&authorized);
            }
        }
        self.head.seq
    }

    /// A waiter that is dropped unanswered learns that the audit is unavailable.
    fn answer(&self, item: Item, seq: u64, committed: bool) {
        match (item.waiter, item.row) {
            (Some(Waiter::Synced(sender)), _) if committed => drop(sender.send(seq)),
            (Some(Waiter::Call(sender)), Some((_, entry))) => {
                let call = OpenCall::new(self.audit.clone(), seq, entry);
                match committed {
                    true => drop(sender.send(call)),
                    false => call.fail("audit_unavailable"),
                }
            }
            _ => {}
        }
    }
}

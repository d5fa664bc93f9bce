//! Group commit: all that queued up during one disk sync shares the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::index::Run;
use super::log::{Audit, AuditUnavailable, Effects, Item, OpenCall, Waiter};
use super::{Chain, Head};
use crate::store::{Change, Store, Table};

/// How far the chain's `settled` may lag, which bounds what a recovery reads.
const SETTLE_EVERY: Duration = Duration::from_secs(1);

/// How long a row that nobody waits for may wait for company. Syncing it at once would make the
/// caller's next call queue behind that sync.
const LINGER: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const GATHER_AT_MOST: Duration = Duration::from_millis(3);

/// The backlog of an outage goes in portions, each of which needs little free disk and time.
const ITEMS_PER_COMMIT: usize = 4_096;
const TYPICAL_ROW_BYTES: usize = 768;

pub struct Writer {
    audit: Audit,
    store: Arc<dyn Store>,
    head: Head,
    chain: Chain,
    ends_chain: bool,
    /// When `chain` was last stored.
    settled_at: Option<Instant>,
    run: Run,
    /// More than one caller waited for the last commit.
    had_company: bool,
    open_calls: BTreeSet<u64>,
    /// What a failed commit held. It may have reached the disk, so it is written again unchanged.
    unwritten: Option<Arc<[Change]>>,
}

impl Writer {
    pub fn new(audit: Audit, head: Head, chain: Chain, ends_chain: bool, store: Arc<dyn Store>) -> Writer {
        let (run, open_calls) = Default::default();
        Writer {
            audit,
            store,
            head,
            chain,
            ends_chain,
            settled_at: None,
            had_company: false,
            run,
            open_calls,
            unwritten: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            if let Some(unwritten) = self.unwritten.take() {
                tokio::time::sleep(RETRY_PAUSE).await;
                let closing = self.audit.0.queue.lock().closing;
                match self.write(unwritten).await {
                    false if closing => return,
                    false => continue,
                    true => tracing::info!("the audit can be written again"),
                }
            }
            self.wait_for_work().await;
            self.wait_for_company().await;
            let (items, closing) = self.take_items();
            if self.commit(items, closing).await && closing && self.audit.0.queue.lock().items.is_empty() {
                return;
            }
        }
    }

    async fn wait_for_work(&self) {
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

    /// A commit costs as much as several calls. While more keep arriving, the processor is busy with them anyway.
    async fn wait_for_company(&self) {
        let (began, mut seen) = (Instant::now(), 0);
        while self.had_company && began.elapsed() < GATHER_AT_MOST {
            let queued = self.audit.0.queue.lock().items.len();
            if queued == std::mem::replace(&mut seen, queued) {
                return;
            }
            // The runtime polls its sockets before it comes back here, and then runs what has become ready.
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        }
    }

    /// Also says whether they are the last.
    fn take_items(&self) -> (Vec<Item>, bool) {
        let mut queue = self.audit.0.queue.lock();
        let end = queue.items.iter().skip(ITEMS_PER_COMMIT).position(|item| !item.joins_previous);
        let rest = match end {
            Some(end) => queue.items.split_off(ITEMS_PER_COMMIT + end),
            None => Vec::with_capacity(queue.items.len()),
        };
        queue.urgent = !rest.is_empty();
        (std::mem::replace(&mut queue.items, rest), queue.closing && end.is_none())
    }

    async fn commit(&mut self, mut items: Vec<Item>, closing: bool) -> bool {
        let (mut effects, mut block) =
            (Effects::default(), Vec::with_capacity(items.len() * TYPICAL_ROW_BYTES));
        let before = self.head.seq;
        let seqs: Vec<u64> = items.iter_mut().map(|item| self.add(item, &mut block, &mut effects)).collect();
        self.audit.0.figures.rows.inc_by(self.head.seq - before);
        let mut changes = effects.into_changes();
        if !block.is_empty() {
            changes.push(Change {
                table: Table::Audit,
                key: self.chain.id.key(self.head.seq),
                value: Some(block),
            });
            changes.extend(self.run.end_block(self.chain.id, self.head.seq));
        }
        // Readers sync before they begin, and an archive takes only what is settled.
        let is_awaited = items.iter().any(|item| item.row.is_none() && item.waiter.is_some());
        changes.extend(self.settle(closing, is_awaited));

        self.had_company = items.iter().filter(|item| item.waiter.is_some()).nth(1).is_some();
        let committed = changes.is_empty() || self.write(changes.into()).await;
        for (item, seq) in items.into_iter().zip(seqs) {
            self.answer(item, seq, committed);
        }
        committed
    }

    async fn write(&mut self, changes: Arc<[Change]>) -> bool {
        let began = Instant::now();
        let result = self.store.commit(&changes).await;
        self.audit.0.figures.commit_seconds.observe(began.elapsed().as_secs_f64());
        let mut queue = self.audit.0.queue.lock();
        let was_failing = std::mem::replace(&mut queue.failing, result.is_err());
        let Err(error) = result else { return true };
        if !was_failing {
            tracing::error!("calls are refused until the audit can be written: {error}");
        }
        // Those who queued up meanwhile are refused now, and not kept waiting for the store to return.
        let refused = Vec::from_iter(queue.items.extract_if(.., |item| item.waiter.is_some()));
        (self.unwritten, queue.urgent) = (Some(changes), false);
        drop((queue, refused));
        false
    }

    fn settle(&mut self, closing: bool, is_awaited: bool) -> Option<Change> {
        let settled = self.open_calls.first().map_or(self.head.seq, |oldest| oldest - 1);
        let is_due =
            |at: Instant| settled > self.chain.settled && (is_awaited || at.elapsed() >= SETTLE_EVERY);
        (self.head.seq > 0 && (closing || self.settled_at.is_none_or(is_due))).then_some(())?;
        let ended = (closing && self.ends_chain && self.open_calls.is_empty()).then(jiff::Timestamp::now);
        (self.chain.settled, self.chain.ended, self.settled_at) = (settled, ended, Some(Instant::now()));
        Some(self.chain.to_change())
    }

    fn add(&mut self, item: &mut Item, block: &mut Vec<u8>, effects: &mut Effects) -> u64 {
        effects.append(&mut item.effects);
        if let Some((timestamp, entry)) = &item.row {
            self.head.append(*timestamp, entry, &self.audit.0.key, block);
            self.run.add_row(self.head.seq, *timestamp, entry);
            if matches!(item.waiter, Some(Waiter::Call(_))) {
                self.open_calls.insert(self.head.seq);
            } else if let (Some(authorized), None) =
                (entry.details.authorized_seq, entry.details.authorized_chain)
            {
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
                    false => call.fail(AuditUnavailable::REASON),
                }
            }
            _ => {}
        }
    }
}

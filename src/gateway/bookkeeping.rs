//! Keeps the store in step with the budgets.

use std::sync::Arc;

use jiff::Timestamp;

use super::Gateway;
use crate::audit::{AuditUnavailable, Effects};
use crate::meter::{Charge, Entry, Meters, Receipt, Sweep, Tab, millis};
use crate::store::{Change, ReadStore, StoreError, Table};

const BLOCKS_PER_READ: usize = 1_024;

/// What an allowed call has taken from the meters. Unless the call is let out, dropping this gives it back.
pub struct Reservation(Option<Box<Held>>);

struct Held {
    gateway: Arc<Gateway>,
    tab: Tab,
    is_stored: bool,
    is_out: bool,
}

impl Reservation {
    pub fn new(gateway: &Arc<Gateway>, tab: Option<Tab>) -> Reservation {
        let held =
            |tab| Box::new(Held { gateway: Arc::clone(gateway), tab, is_stored: false, is_out: false });
        Reservation(tab.filter(|tab| !tab.is_empty()).map(held))
    }

    /// For a call that another replica has recorded, and that goes on here.
    pub fn paid_elsewhere(gateway: &Arc<Gateway>, receipt: Option<Receipt>) -> Reservation {
        let mut reservation =
            Reservation::new(gateway, Some(Tab { receipt: receipt.map(Arc::new), ..Tab::default() }));
        reservation.set_out(true);
        reservation
    }

    /// What must be committed with the call's row.
    pub fn effects(&mut self) -> Result<Effects, AuditUnavailable> {
        let Some(held) = &mut self.0 else { return Ok(Effects::default()) };
        // Otherwise refunds would pile up in the queue for as long as the store is failing.
        held.is_stored = held.gateway.audit.is_available();
        let used = held.tab.approval.iter().map(|approval| Change::delete(Table::Approvals, &approval.id));
        held.is_stored
            .then(|| Effects { changes: used.collect(), ..stored(&held.tab.charges, false) })
            .ok_or(AuditUnavailable)
    }

    pub fn set_out(&mut self, is_out: bool) {
        if let Some(held) = &mut self.0 {
            held.is_out = is_out;
        }
    }

    pub fn receipt(&self) -> Option<Receipt> {
        self.0.as_ref().map(|held| held.tab.receipt())
    }

    pub fn awaits_success(&self) -> bool {
        self.0.as_ref().is_some_and(|held| !held.tab.on_success.is_empty())
    }

    /// The reply waits for this, so that no crash can forget a success which the caller has seen.
    pub async fn succeed(&self) {
        let Some(held) = &self.0 else { return };
        let Held { gateway, tab, .. } = &**held;
        let charges = tab.succeed(&mut gateway.meters.lock(), millis(Timestamp::now()));
        gateway.audit.later(None, stored(&charges, false));
        drop(gateway.audit.sync(Vec::new()).await);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some(held) = self.0.take().filter(|held| !held.is_out) else { return };
        let Held { gateway, mut tab, is_stored, .. } = *held;
        // While this replica cannot write, another may use the approval.
        tab.approval.take_if(|_| is_stored && gateway.is_replica() && !gateway.audit.is_available());
        // First, so that the next use of the approval is stored after its return.
        if is_stored {
            let changes = tab.approval.iter().map(|approval| gateway.shelf.put(approval)).collect();
            gateway.audit.later(None, Effects { changes, ..stored(&tab.charges, true) });
        }
        tab.give_back(&mut gateway.meters.lock());
    }
}

fn stored(charges: &[Charge], is_refund: bool) -> Effects {
    let mut effects = Effects::default();
    for charge in charges {
        Entry { charge: *charge, is_refund }.write(&mut effects.charges);
        effects.charges_expire = effects.charges_expire.max(charge.millis() + charge.window_millis);
    }
    effects
}

pub async fn restore_charges(store: &dyn ReadStore, meters: &Meters) -> Result<(), StoreError> {
    let (mut entries, mut from) = (Vec::new(), Vec::new());
    loop {
        let blocks = store.scan(Table::Charges, &from, BLOCKS_PER_READ).await?;
        let Some((last, _)) = blocks.last() else { break };
        from = [last.as_slice(), &[u8::MAX]].concat();
        entries.extend(blocks.iter().flat_map(|(_, block)| Entry::read_all(block)));
    }
    meters.lock().ledger.restore(entries);
    Ok(())
}

impl Gateway {
    /// Drops the charges that no window needs any more, from memory and from the store.
    pub(super) async fn drop_expired_charges(&self) -> Result<(), Box<dyn std::error::Error>> {
        let now = millis(Timestamp::now());
        for budget in self.snapshot().policies.budgets() {
            self.meters.lock().ledger.retain_for(budget.book, budget.spec.window_millis(), now);
        }
        let mut sweep = Some(Sweep::default());
        while let Some(from) = sweep {
            sweep = self.meters.lock().ledger.sweep(from, now);
            tokio::task::yield_now().await;
        }
        while self.leads() {
            let mut blocks = self.store.scan(Table::Charges, b"", 64).await?;
            blocks.retain(|(key, _)| {
                key.first_chunk().is_some_and(|expiry| u64::from_be_bytes(*expiry) <= now)
            });
            if blocks.is_empty() {
                return Ok(());
            }
            self.store.commit(&self.without_expired(blocks, now).into_changes().into()).await?;
        }
        Ok(())
    }

    /// A charge whose window has grown since it was stored is stored again.
    fn without_expired(&self, blocks: Vec<crate::store::Entry>, now: u64) -> Effects {
        let mut effects = Effects::default();
        for (key, block) in blocks {
            let state = self.meters.lock();
            for entry in Entry::read_all(&block).filter(|entry| now < state.ledger.expiry_of(&entry.charge)) {
                entry.write(&mut effects.charges);
                effects.charges_expire = effects.charges_expire.max(state.ledger.expiry_of(&entry.charge));
            }
            effects.changes.push(Change { table: Table::Charges, key, value: None });
        }
        effects
    }
}

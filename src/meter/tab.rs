//! What one allowed call has taken from the meters.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Approval, Charge, Grant, State};

#[derive(Default)]
pub struct Tab {
    pub charges: Vec<Charge>,
    /// To be made if the call comes back well.
    pub on_success: Vec<Charge>,
    pub approval: Option<Arc<Approval>>,
    /// That of the round before, which this one has used up.
    pub receipt: Option<Arc<Receipt>>,
}

/// Lets one continuation of a call go on without paying again. A second is a call of its own.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Receipt {
    pub charges: Vec<Charge>,
    pub grant: Option<Grant>,
    /// Read and written under the meters' lock.
    pub is_used: AtomicBool,
}

impl Tab {
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty()
            && self.on_success.is_empty()
            && self.approval.is_none()
            && self.receipt.is_none()
    }

    pub fn grant(&self) -> Option<Grant> {
        self.approval.as_deref().map(Approval::grant).or_else(|| self.receipt.as_ref()?.grant.clone())
    }

    /// For the next round.
    pub fn receipt(&self) -> Receipt {
        let earlier = self.receipt.iter().flat_map(|receipt| &receipt.charges);
        Receipt {
            charges: earlier.chain(&self.charges).copied().collect(),
            grant: self.grant(),
            is_used: false.into(),
        }
    }

    /// For a call that never left.
    pub fn give_back(self, state: &mut State) {
        self.charges.iter().for_each(|charge| state.ledger.refund(charge));
        if let Some(approval) = self.approval {
            state.approvals.put(approval);
        }
        if let Some(receipt) = self.receipt {
            receipt.is_used.store(false, Relaxed);
        }
    }

    /// Returns the charges as they were entered.
    pub fn succeed(&self, state: &mut State, now: u64) -> Vec<Charge> {
        self.on_success.iter().map(|charge| state.ledger.charge(*charge, now)).collect()
    }
}

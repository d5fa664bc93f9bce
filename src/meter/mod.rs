//! The changing facts that policies read: rates, budgets and approvals. A meter only reports; policies decide.

mod approval;
mod budget;
mod charge;
mod ledger;
mod per;
mod rate;
mod tab;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};

pub use approval::{Approval, Approvals, Grant, MAX_WAITING, Status};
pub use budget::{Argument, BudgetSpec, UNIT};
pub use charge::{Account, Charge, Entry};
pub use ledger::{Ledger, Sweep};
pub use per::{Coordinates, Per};
pub use rate::{RateClock, RateSpec, Rates, Taken};
pub use tab::{Receipt, Tab};

use crate::keyring::{KeyedHash, Keyring};

/// Budgets and approvals. One lock is held from reading them to charging them, which makes them exact.
pub struct Meters {
    /// Keys are made of argument values, so they are kept only as keyed hashes.
    pub hash: KeyedHash,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub ledger: Ledger,
    pub approvals: Approvals,
}

impl Meters {
    pub fn new(keyring: &Keyring) -> Meters {
        Meters { hash: KeyedHash::new(&keyring.derive("meters")), state: Mutex::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

/// The ledger's time: milliseconds since 1970.
pub fn millis(time: Timestamp) -> u64 {
    time.as_millisecond().try_into().unwrap_or(0)
}

//! Bounds the requests in progress and the bytes that they hold, in all and for each principal.
//!
//! A request's [`Hold`] is local to its task, so that whatever reads bytes for it can count them, however deep
//! in an upstream's transport. The gateway's own work has no hold, and is never refused.

mod collect;
mod shares;

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::pin::pin;

use tokio::sync::{Semaphore, SemaphorePermit};

pub use collect::{Uncollected, collect};
pub use shares::{Excess, Hold, Shares};

tokio::task_local! {
    static HOLD: RefCell<Option<Hold>>;
}

/// Runs the work of one request. What it still holds at the end comes back with its output.
pub async fn scope<T>(hold: Option<Hold>, work: impl Future<Output = T>) -> (T, Option<Hold>) {
    let mut work = pin!(HOLD.scope(RefCell::new(hold), work));
    let output = work.as_mut().await;
    (output, work.take_value().and_then(RefCell::into_inner))
}

/// From here on, the current request counts for a principal.
pub fn begin(hold: Hold) {
    drop(HOLD.try_with(|current| current.replace(Some(hold))));
}

/// For a call that goes on in a task of its own. The bytes go with it.
pub fn hand_over() -> Option<Hold> {
    with_hold(Hold::split_off)
}

/// Counts bytes until the request ends.
pub fn take_bytes(bytes: usize) -> Result<(), Excess> {
    with_hold(|hold| hold.take_bytes(bytes)).unwrap_or(Ok(()))
}

pub fn take_requests(requests: usize) -> Result<(), Excess> {
    with_hold(|hold| hold.take_requests(requests)).unwrap_or(Ok(()))
}

/// Counts work against the principal's bytes a second. It is refused only if earlier work has used them up.
pub fn pace(bytes: usize) -> Result<(), Excess> {
    with_hold(|hold| hold.pace(bytes)).unwrap_or(Ok(()))
}

/// The same for work that can no longer be refused. The principal's next paced work is, until this is paid for.
pub fn owe(bytes: usize) {
    with_hold(|hold| hold.owe(bytes));
}

/// One of an upstream's slots. The last quarter is for principals with no more requests than there are free slots.
pub fn take_slot(slots: &Semaphore, all: NonZeroUsize) -> Option<SemaphorePermit<'_>> {
    let free = slots.available_permits();
    let has_enough =
        free <= all.get() / 4 && with_hold(|hold| hold.principals_requests() > free) == Some(true);
    (!has_enough).then(|| slots.try_acquire().ok())?
}

fn with_hold<T>(act: impl FnOnce(&mut Hold) -> T) -> Option<T> {
    HOLD.try_with(|hold| hold.borrow_mut().as_mut().map(act)).ok()?
}

//! What a replica does beyond a gateway that has its store to itself. Without a shared store, none of this waits or costs.
//!
//! Each replica holds the shared state in memory, and follows the others through the store's journal.

mod follow;
mod messages;
mod roll;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

pub use follow::{last_reload_request, reload_request};
pub use messages::{Message, RemoteOutcome};

use super::Gateway;
use crate::audit::{Audit, AuditUnavailable, ChainId};
use crate::digest::sha256_of_parts;
use crate::keyring::{Cipher, Keyring};
use crate::store::{Lock, PostgresStore, Turn};

/// A replica serves only while it knows all that was committed this long ago. So a revocation bites within a second.
pub const LONGEST_LAG: Duration = Duration::from_millis(900);

/// How long a request waits for a replica that is only busy taking in a change.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);

pub struct Fleet {
    store: PostgresStore,
    cipher: Cipher,
    /// Locked during a read of the journal.
    cursor: tokio::sync::Mutex<Position>,
    standing: watch::Sender<Standing>,
    /// The journal has grown.
    news: Notify,
    /// There is a change of the configuration to follow.
    changed: Notify,
    /// It is in force, which the others wait to hear.
    applied: Notify,
    leads: AtomicBool,
    chains: roll::Chains,
    /// The continuations that other replicas are running for this one.
    awaited: Mutex<HashMap<SmolStr, oneshot::Sender<RemoteOutcome>>>,
}

/// How far the journal has been read.
#[derive(Clone, Copy)]
struct Position {
    seq: i64,
    /// All that was committed before this has been read.
    read_at: Instant,
}

#[derive(Clone, Copy)]
struct Standing {
    read: Position,
    is_reachable: bool,
    /// While a change of the configuration is not in force: the position from before it.
    behind: Option<Position>,
    wants_reload: bool,
    /// How many changes of the configuration have been read.
    changes: u64,
}

/// A turn at a lock, with everything before it taken in.
pub struct OwnTurn(Option<Box<(Turn, Audit)>>);

impl Fleet {
    pub fn new(store: &PostgresStore, keyring: &Keyring, seq: i64) -> Fleet {
        let read = Position { seq, read_at: Instant::now() };
        // The configuration was read before this point in the journal.
        let standing =
            Standing { read, is_reachable: true, behind: Some(read), wants_reload: false, changes: 0 };
        let (news, changed, applied, leads, chains, awaited) = Default::default();
        let (cipher, cursor) = (Cipher::new(&keyring.derive("fleet")), read.into());
        Fleet {
            store: store.clone(),
            cipher,
            cursor,
            standing: watch::Sender::new(standing),
            news,
            changed,
            applied,
            leads,
            chains,
            awaited,
        }
    }

    pub fn seal(&self, value: &impl serde::Serialize) -> Vec<u8> {
        self.cipher.seal(&serde_json::to_vec(value).unwrap_or_default())
    }

    pub fn open<T: serde::de::DeserializeOwned>(&self, sealed: &[u8]) -> Option<T> {
        serde_json::from_slice(&self.cipher.open(sealed)?).ok()
    }
}

impl Standing {
    fn fall_behind(&mut self) {
        self.behind.get_or_insert(self.read);
        self.changes += 1;
    }

    /// Up to here, all that was read is in force.
    fn applied(&self) -> Position {
        self.behind.unwrap_or(self.read)
    }

    fn is_current(&self) -> bool {
        self.applied().read_at.elapsed() < LONGEST_LAG
    }
}

impl Gateway {
    pub fn is_replica(&self) -> bool {
        self.fleet.is_some()
    }

    /// Only among replicas, where a number alone names no row.
    pub fn own_chain(&self) -> Option<ChainId> {
        self.is_replica().then(|| self.audit.chain())
    }

    pub(super) fn is_in_step(&self) -> bool {
        self.fleet.as_ref().is_none_or(|fleet| fleet.standing.borrow().is_current())
    }

    /// One replica does what only one should: checkpoints, the stream, archives, and clearing up.
    pub(super) fn leads(&self) -> bool {
        self.fleet.as_ref().is_none_or(|fleet| fleet.leads.load(Relaxed))
    }

    /// False if this replica cannot confirm that it is current. A `session` that it does not know may have just been opened elsewhere.
    pub async fn get_in_step(self: &Arc<Gateway>, session: Option<&str>) -> bool {
        let Some(fleet) = &self.fleet else { return true };
        if session.is_some_and(|id| self.sessions.lock().get(id).is_none()) {
            let caught_up =
                tokio::time::timeout(CATCH_UP_PATIENCE, self.catch_up(fleet, Instant::now())).await;
            if !matches!(caught_up, Ok(Ok(()))) {
                return false;
            }
        }
        if !self.is_in_step() {
            let mut standing = fleet.standing.subscribe();
            let settled = standing.wait_for(|standing| standing.is_current() || !standing.is_reachable);
            drop(tokio::time::timeout(CATCH_UP_PATIENCE, settled).await);
        }
        self.is_in_step()
    }

    pub(super) async fn take_turn(self: &Arc<Gateway>, lock: Lock) -> Result<OwnTurn, AuditUnavailable> {
        let Some(fleet) = &self.fleet else { return Ok(OwnTurn(None)) };
        let taking = async {
            let turn = fleet.store.turn(lock).await?;
            self.catch_up(fleet, turn.began)
                .await
                .map(|()| OwnTurn(Some(Box::new((turn, self.audit.clone())))))
        };
        Box::pin(taking).await.map_err(|_| AuditUnavailable)
    }

    /// Whether no other replica has seen this used. Each checks its own memory first.
    pub async fn is_first_use(&self, what: &[&str], lifetime: Duration) -> Result<bool, AuditUnavailable> {
        let Some(fleet) = &self.fleet else { return Ok(true) };
        let digest = sha256_of_parts(what.iter().map(|part| part.as_bytes()));
        Box::pin(fleet.store.claim(digest.as_bytes(), lifetime)).await.map_err(|_| AuditUnavailable)
    }

    /// After this, a change that was made here is in force wherever calls are served.
    pub(super) async fn wait_for_others(&self) {
        let deadline = Instant::now() + LONGEST_LAG;
        if let Some(fleet) = &self.fleet
            && fleet.store.settle(self.audit.chain().0, LONGEST_LAG).await.is_err()
        {
            tokio::time::sleep_until(deadline).await;
        }
    }
}

impl OwnTurn {
    pub const NONE: OwnTurn = OwnTurn(None);

    /// What was done in the turn must have been committed. An error means that it was not exclusive after all.
    pub async fn end(mut self) -> Result<(), AuditUnavailable> {
        match self.0.take() {
            Some(held) => Box::pin(held.0.end()).await.then_some(()).ok_or(AuditUnavailable),
            None => Ok(()),
        }
    }

    /// For a turn in which nothing was changed.
    pub fn leave(&mut self) {
        self.0 = None;
    }
}

impl Drop for OwnTurn {
    /// Its holder has gone, perhaps with changes still queued, which the next turn must see.
    fn drop(&mut self) {
        if let Some((held, runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move {
                drop(held.1.sync(Vec::new()).await);
                drop(held);
            });
        }
    }
}

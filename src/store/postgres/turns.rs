//! Locks that hold across replicas. All who wait for one on a replica share its next turn, as rows share a commit.

use std::sync::OnceLock;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use super::{PostgresStore, STATEMENT_TIMEOUT, failed, silence};
use crate::postgres::Database;
use crate::store::StoreError;

/// The database ends a turn that lasts longer, so a replica that has frozen cannot stop the others for good.
const LONGEST_TURN_SECONDS: [u32; 2] = [5, 60];

#[derive(Clone, Copy)]
pub enum Lock {
    /// Budgets, approvals and the count of sessions.
    Meters,
    Configuration,
    Migration,
}

/// Dropping it leaves the turn. The lock is let go once everyone has left.
pub struct Turn {
    /// When the lock was taken.
    pub began: Instant,
    _inside: mpsc::Sender<()>,
    was_held: watch::Receiver<bool>,
}

type Waiter = oneshot::Sender<Result<Turn, StoreError>>;

#[derive(Default)]
pub(super) struct Queues([OnceLock<mpsc::UnboundedSender<Waiter>>; 2]);

impl PostgresStore {
    pub async fn turn(&self, lock: Lock) -> Result<Turn, StoreError> {
        let queue = self.0.turns.0.get(lock as usize).ok_or_else(silence)?.get_or_init(|| {
            let (queue, waiting) = mpsc::unbounded_channel();
            tokio::spawn(take_turns(self.0.database.clone(), lock, waiting));
            queue
        });
        let (waiter, turn) = oneshot::channel();
        queue.send(waiter).map_err(|_| silence())?;
        turn.await.map_err(|_| silence())?
    }
}

impl Turn {
    /// Whether the lock was held until everyone had left. If not, another replica may have acted meanwhile.
    pub async fn end(self) -> bool {
        let Turn { _inside: inside, mut was_held, .. } = self;
        drop(inside);
        was_held.changed().await.is_ok()
    }
}

impl Lock {
    /// The first number is ours among the users of advisory locks: the bytes `gwrt`.
    pub(super) fn statement(self) -> String {
        format!("SELECT pg_advisory_xact_lock(1735881332, {})", self as u8)
    }
}

async fn take_turns(database: Database, lock: Lock, mut waiting: mpsc::UnboundedReceiver<Waiter>) {
    let mut kept: Option<Client> = None;
    while let Some(first) = waiting.recv().await {
        let locked = begin(&database, kept.take().filter(|client| !client.is_closed()), lock).await;
        let ((inside, mut everyone), (held, was_held), began) =
            (mpsc::channel(1), watch::channel(false), Instant::now());
        for waiter in [first].into_iter().chain(std::iter::from_fn(|| waiting.try_recv().ok())) {
            let turn =
                locked.as_ref().map(|_| Turn { began, _inside: inside.clone(), was_held: was_held.clone() });
            drop(waiter.send(turn.map_err(StoreError::clone)));
        }
        let Ok(client) = locked else { continue };
        drop(inside);
        everyone.recv().await;
        if let Ok(Ok(())) = timeout(STATEMENT_TIMEOUT, client.batch_execute("COMMIT")).await {
            held.send_replace(true);
            kept = Some(client);
        }
    }
}

async fn begin(database: &Database, kept: Option<Client>, lock: Lock) -> Result<Client, StoreError> {
    let seconds = LONGEST_TURN_SECONDS.get(lock as usize).copied().unwrap_or_default();
    let client = match kept {
        Some(client) => client,
        None => {
            let (client, connection) = database.connect().await.map_err(StoreError::failed)?;
            tokio::spawn(connection);
            let limits = format!(
                "SET idle_in_transaction_session_timeout = '{seconds}s'; SET lock_timeout = '{}s'",
                2 * seconds
            );
            timeout(STATEMENT_TIMEOUT, client.batch_execute(&limits))
                .await
                .map_err(|_| silence())?
                .map_err(failed)?;
            client
        }
    };
    let patience = STATEMENT_TIMEOUT + std::time::Duration::from_secs((2 * seconds).into());
    timeout(patience, client.batch_execute(&format!("BEGIN; {}", lock.statement())))
        .await
        .map_err(|_| silence())?
        .map_err(failed)?;
    Ok(client)
}

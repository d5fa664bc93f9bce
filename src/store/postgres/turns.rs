//! Locks that hold across replicas. All who wait for one on a replica share its next turn, as rows share a commit.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use super::{PostgresStore, STATEMENT_TIMEOUT, failed, silence};
use crate::postgres::Database;
use crate::store::StoreError;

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

/// For `Meters` and `Configuration`. A migration takes its lock in its own transaction.
#[derive(Default)]
pub(super) struct Queues([OnceLock<mpsc::UnboundedSender<Waiter>>; 2]);

impl PostgresStore {
    pub async fn turn(&self, lock: Lock) -> Result<Turn, StoreError> {
        let queue = self.0.turns.0.get(lock as usize).ok_or_else(silence)?.get_or_init(|| {
            let (queue, waiting) = mpsc::unbounded_channel();
            tokio::spawn(take_turns(self.0.database.clone(), self.0.origin, lock, waiting));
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
    /// The database ends a turn that lasts longer, so a replica that has frozen cannot stop the others for good.
    fn longest_turn(self) -> Duration {
        Duration::from_secs(if let Lock::Meters = self { 5 } else { 60 })
    }

    /// The first number is ours among the users of advisory locks: the bytes `gwrt`.
    pub(super) fn statement(self) -> String {
        format!("SELECT pg_advisory_xact_lock(1735881332, {})", self as u8)
    }
}

async fn take_turns(
    database: Database,
    origin: i64,
    lock: Lock,
    mut waiting: mpsc::UnboundedReceiver<Waiter>,
) {
    let mut kept: Option<Client> = None;
    while let Some(first) = waiting.recv().await {
        let locked = begin(&database, kept.take().filter(|client| !client.is_closed()), origin, lock).await;
        let ((inside, mut everyone), (held, was_held), began) =
            (mpsc::channel(1), watch::channel(false), Instant::now());
        for waiter in [first].into_iter().chain(std::iter::from_fn(|| waiting.try_recv().ok())) {
            let turn =
                locked.as_ref().map(|_| Turn { began, _inside: inside.clone(), was_held: was_held.clone() });
            drop(waiter.send(turn.map_err(StoreError::clone)));
        }
        let Ok(client) = locked else { continue };
        drop(inside);
        // Whoever stays longer learns that the lock was lost, and holds up no later turn.
        if timeout(lock.longest_turn(), everyone.recv()).await.is_ok()
            && execute(&client, "COMMIT", STATEMENT_TIMEOUT).await.is_ok()
        {
            held.send_replace(true);
            kept = Some(client);
        }
    }
}

async fn begin(
    database: &Database,
    kept: Option<Client>,
    origin: i64,
    lock: Lock,
) -> Result<Client, StoreError> {
    let seconds = lock.longest_turn().as_secs();
    let client = match kept {
        Some(client) => client,
        None => {
            let (client, connection) = database.connect().await.map_err(StoreError::failed)?;
            tokio::spawn(connection);
            let limits = format!(
                "SET idle_in_transaction_session_timeout = '{seconds}s'; SET lock_timeout = '{}s'",
                2 * seconds
            );
            execute(&client, &limits, STATEMENT_TIMEOUT).await?;
            client
        }
    };
    let mut locking = format!("BEGIN; {}", lock.statement());
    if let Lock::Configuration = lock {
        // By this second lock, `gatewright.write` knows whose turn it is.
        locking += &format!("; SELECT pg_advisory_xact_lock('{origin}'::bigint)");
    }
    execute(&client, &locking, STATEMENT_TIMEOUT + 2 * lock.longest_turn()).await?;
    Ok(client)
}

async fn execute(client: &Client, statements: &str, patience: Duration) -> Result<(), StoreError> {
    timeout(patience, client.batch_execute(statements)).await.map_err(|_| silence())?.map_err(failed)
}

//! The request pipeline, over one immutable snapshot that a reload swaps. `pipeline.rs` tells its story.

mod administer;
mod approvals;
mod bookkeeping;
mod builtin;
mod content;
mod continuation;
mod custody;
mod discovery;
mod dispatch;
mod exchange;
mod fleet;
mod flood;
mod judge;
mod known;
mod listing;
mod live;
mod loader;
mod metrics;
mod notices;
mod offline;
mod outcome;
mod pipeline;
mod questions;
mod record;
mod refusal;
mod rehearsal;
mod relay;
mod reload;
mod resolve;
mod session_table;
mod sessions;
mod sign_ins;
mod snapshot;
mod strangers;
mod timers;
mod tls;

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use approvals::Shelf;
pub use content::List;
pub use exchange::{Answered, Delivery, Event, Exchange};
pub use fleet::{LONGEST_LAG, Message, reload_request};
pub use known::Known;
pub use live::{Live, MAX_SUBSCRIPTIONS};
pub use loader::{Ask, Loader, Survey};
pub use notices::listen;
pub use pipeline::Visit;
pub use refusal::{Refusal, RefusalKind};
pub use reload::LoadError;
pub use resolve::{Operation, vet};
pub use session_table::Session;
pub use snapshot::Snapshot;
pub use tls::Tls;

use self::continuation::Continuations;
use self::flood::Floods;
use self::session_table::SessionTable;
use crate::audit::{Audit, Entry, event};
use crate::config::Problems;
use crate::identity::Logins;
use crate::keyring::Keyring;
use crate::meter::Meters;
use crate::store::{PostgresStore, ReadStore, Store, Table, get};
use crate::telemetry::Telemetry;
use crate::upstream::Health;

pub struct Gateway {
    loader: Loader,
    snapshot: ArcSwap<Snapshot>,
    /// Held while the next snapshot is made.
    watchers: tokio::sync::Mutex<discovery::Watchers>,
    swaps: watch::Sender<()>,
    pub store: Arc<dyn Store>,
    /// Only on a shared store.
    fleet: Option<fleet::Fleet>,
    pub audit: Audit,
    custody: custody::Custody,
    audit_writer: tokio::sync::Mutex<Option<JoinHandle<()>>>,
    sessions: SessionTable,
    pub meters: Meters,
    pub keyring: Keyring,
    shelf: Shelf,
    floods: Floods,
    strangers: strangers::Strangers,
    pub logins: Logins,
    sign_in_rate: sign_ins::SignInRate,
    /// Held from the check of a console link to its being spent.
    using_link: tokio::sync::Mutex<()>,
    pub telemetry: Arc<Telemetry>,
    continuations: Continuations,
    /// Work that outlives its request, and that a shutdown waits for.
    tasks: TaskTracker,
    pub stopping: CancellationToken,
    /// Once the calls in flight have ended too.
    closed: CancellationToken,
    /// Asks whoever runs the gateway to stop it and start again.
    pub restarting: CancellationToken,
}

impl Gateway {
    /// Returns the gateway with the warnings about its directory.
    pub async fn start(loader: Loader, store: Arc<dyn Store>) -> Result<(Arc<Gateway>, Problems), LoadError> {
        let (reload, known) = (fleet::last_reload_request(&*store).await?, Known::read(&*store).await?);
        let (snapshot, problems) = loader.load(known.clone(), None, Ask::Everyone(reload::PATIENCE)).await?;
        let gateway = Gateway::open(loader, store, snapshot).await?;
        let snapshot = gateway.snapshot();
        let started = Entry::by_operator(event::GATEWAY_START, &snapshot.digest, None);
        gateway.audit.record(started, snapshot.known.changes_from(&known)).await?;
        reload::record_held_tools(&gateway.audit, None, &snapshot);
        gateway.watchers.lock().await.follow(&gateway);
        tokio::spawn(Arc::clone(&gateway).tidy());
        tokio::spawn(Arc::clone(&gateway).follow_secrets());
        gateway.look_after_audit();
        gateway.join_fleet(reload).await?;
        Ok((gateway, problems))
    }

    /// A gateway that does nothing of its own accord. A command uses one while none is running.
    pub async fn open(
        loader: Loader,
        store: Arc<dyn Store>,
        snapshot: Snapshot,
    ) -> Result<Arc<Gateway>, LoadError> {
        let keyring = Keyring::read_or_create(loader.dir(), &*store).await?;
        let (meters, shelf) = (Meters::new(&keyring), Shelf::new(&keyring));
        // Of one moment, so that what the journal brings afterwards is taken in exactly once.
        let moment = OptionFuture::from(store.shared().map(PostgresStore::moment)).await.transpose()?;
        let fleet = store
            .shared()
            .zip(moment.as_ref())
            .map(|(store, moment)| fleet::Fleet::new(store, &keyring, moment.journal_seq));
        let stored = moment.as_ref().map_or(&*store as &dyn ReadStore, |moment| moment);
        bookkeeping::restore_charges(stored, &meters).await?;
        shelf.read_all(stored).await?.into_iter().for_each(|approval| meters.lock().approvals.put(approval));
        let (logins, continuations) = match &fleet {
            Some(_) => (
                Logins::sealed_with(&keyring.derive("logins")),
                Continuations::shared(&keyring.derive("continuations")),
            ),
            None => Default::default(),
        };
        if fleet.is_some() {
            snapshot.rates.share();
        }
        let (audit, audit_writer) = Audit::open(Arc::clone(&store), &keyring).await?;
        if get(&*store, Table::Configurations, &snapshot.digest).await?.is_none() {
            audit.later(None, Vec::from_iter(snapshot.described.changes_from(None)));
        }
        Ok(Arc::new(Gateway {
            loader,
            snapshot: ArcSwap::from_pointee(snapshot),
            watchers: Default::default(),
            swaps: watch::Sender::new(()),
            sessions: SessionTable::read(stored, audit.clone(), fleet.is_some()).await?,
            fleet,
            meters,
            keyring,
            shelf,
            custody: Default::default(),
            store,
            audit,
            audit_writer: Some(audit_writer).into(),
            floods: Floods::default(),
            strangers: Default::default(),
            logins,
            sign_in_rate: Default::default(),
            using_link: Default::default(),
            telemetry: Arc::default(),
            continuations,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            closed: CancellationToken::new(),
            restarting: CancellationToken::new(),
        }))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// Changes whenever a new snapshot takes over.
    pub fn swaps(&self) -> watch::Receiver<()> {
        self.swaps.subscribe()
    }

    /// True once each upstream has been tried, and while calls can be recorded.
    pub fn is_ready(&self) -> bool {
        let untried = self
            .snapshot()
            .upstreams
            .servers
            .values()
            .any(|server| matches!(server.health(), Health::Untried));
        !untried && self.is_in_step() && self.audit.is_available() && !self.stopping.is_cancelled()
    }

    /// Lets the calls in flight end, then puts every row on disk.
    pub async fn stop(&self) {
        self.stopping.cancel();
        *self.watchers.lock().await = Default::default();
        self.tasks.close();
        self.tasks.wait().await;
        let snapshot = self.snapshot();
        futures_util::future::join_all(snapshot.upstreams.servers.values().map(|server| server.close()))
            .await;
        self.close_failure_window(true);
        self.sessions.store_last_use();
        self.audit
            .later(Some(Entry::by_operator(event::GATEWAY_STOP, &self.snapshot().digest, None)), Vec::new());
        self.last_checkpoint().await;
        self.close().await;
        self.telemetry.stop().await;
    }

    pub async fn close(&self) {
        self.audit.close();
        if let Some(writer) = self.audit_writer.lock().await.take() {
            drop(writer.await);
        }
        self.leave_fleet().await;
    }
}

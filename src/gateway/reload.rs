//! Replaces the running snapshot, all at once or not at all.

use std::sync::Arc;
use std::time::Duration;

use super::discovery::Watchers;
use super::fleet::{OwnTurn, reload_request};
use super::known::MANAGED_KEY;
use super::{Ask, Gateway, Known, Snapshot};
use crate::audit::{Audit, AuditUnavailable, Entry, Outcome, event};
use crate::config::{Problems, Severity};
use crate::store::{Lock, PostgresStore, StoreError, Table};

/// How long a start or a reload waits for a server's tools before it goes on with those that it knows.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{}the configuration is not valid", .0.render())]
    Invalid(Problems),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Audit(#[from] AuditUnavailable),
    #[error("loading failed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

pub(super) struct ConfigurationLock<'a> {
    watchers: tokio::sync::MutexGuard<'a, Watchers>,
    turn: OwnTurn,
}

impl From<Problems> for LoadError {
    fn from(problems: Problems) -> LoadError {
        LoadError::Invalid(problems)
    }
}

impl LoadError {
    /// Without the text of any file, so that it is fit for the log and the audit.
    pub fn summary(&self) -> String {
        let LoadError::Invalid(problems) = self else { return self.to_string() };
        let errors = problems.iter().filter(|problem| problem.severity == Severity::Error);
        errors.take(5).map(|problem| format!("{:.400}", problem.to_string())).collect::<Vec<_>>().join("; ")
    }
}

impl Gateway {
    /// Only its holder makes the next snapshot, on any replica, and from the newest stored state.
    pub(super) async fn lock_configuration(self: &Arc<Gateway>) -> Result<ConfigurationLock<'_>, LoadError> {
        let mut watchers = self.watchers.lock().await;
        let turn = self.take_turn(Lock::Configuration).await?;
        self.follow_configuration(&mut watchers).await?;
        Ok(ConfigurationLock { watchers, turn })
    }

    /// Calls in flight finish on the snapshot that they began with. Returns the warnings.
    pub async fn reload(self: &Arc<Gateway>) -> Result<Problems, LoadError> {
        // The new files may be what lets this replica follow the others again.
        let mut lock = ConfigurationLock {
            watchers: self.watchers.lock().await,
            turn: self.take_turn(Lock::Configuration).await?,
        };
        let (next, problems) = self.load_files(self.known_now().await?, Ask::Everyone(PATIENCE)).await?;
        let entry = Entry::by_operator(event::CONFIG_RELOAD, &next.digest, None);
        if self.is_replica() {
            self.audit.later(None, vec![reload_request()]);
        }
        self.swap(&mut lock, next, entry, &problems).await?;
        drop(lock);
        self.wait_for_others().await;
        tracing::info!("reloaded");
        Ok(problems)
    }

    pub(super) async fn load_files(&self, known: Known, ask: Ask) -> Result<(Snapshot, Problems), LoadError> {
        let running = self.snapshot();
        match self.loader.load(known, Some(Arc::clone(&running)), ask).await {
            Ok(loaded) => Ok(loaded),
            Err(error) => {
                tracing::error!("not reloaded, so the running configuration stays: {}", error.summary());
                let mut entry = Entry::by_operator(event::CONFIG_RELOAD, &running.digest, None);
                (entry.result, entry.details.error) = (Outcome::Error, Some(error.summary()));
                self.audit.later(Some(entry), Vec::new());
                Err(error)
            }
        }
    }

    /// Follows the rotation of secrets in files and in Vault.
    pub(super) async fn refresh_secrets(self: &Arc<Gateway>) -> Result<(), LoadError> {
        let before = self.snapshot();
        if before.upstreams.secrets.is_empty() {
            return Ok(());
        }
        // Outside the lock, since Vault may be slow.
        let secrets = self.loader.read_secrets(&before.files, &before.known, Some(&before), false).await;
        let changed = secrets.iter().filter(|(name, value)| {
            before.upstreams.secrets.get(*name).map(Result::as_ref).and_then(Result::ok)
                != value.as_ref().ok()
        });
        let changed = Vec::from_iter(changed.map(|(name, _)| name.as_str())).join(", ");
        if changed.is_empty() {
            return Ok(());
        }
        let mut lock = self.lock_configuration().await?;
        if !Arc::ptr_eq(&before, &self.snapshot()) {
            return Ok(());
        }
        let (next, problems) =
            self.loader.rebuild(Arc::clone(&before), before.known.clone(), secrets).await?;
        let entry = Entry::by_operator(event::SECRETS_CHANGED, &next.digest, Some(changed));
        self.swap(&mut lock, next, entry, &problems).await
    }

    /// The row comes first, so that no call names a configuration that the audit has not seen start.
    pub(super) async fn swap(
        self: &Arc<Gateway>,
        lock: &mut ConfigurationLock<'_>,
        next: Snapshot,
        mut entry: Entry,
        problems: &Problems,
    ) -> Result<(), LoadError> {
        let running = self.snapshot();
        let mut changes = next.changes_from(&running.known, Some(&running.described));
        drop(running);
        // Stored after its turn, it would undo what another replica has changed since.
        let managed =
            changes.iter().find(|change| change.table == Table::Meta && change.key == MANAGED_KEY.as_bytes());
        changes.extend(managed.filter(|_| self.is_replica()).map(PostgresStore::guard));
        let recorded = self.audit.record(entry.clone(), changes).await;
        if let Err(unavailable) = recorded.and(std::mem::replace(&mut lock.turn, OwnTurn::NONE).end().await) {
            if self.is_replica() {
                (entry.result, entry.details.reason) =
                    (Outcome::Error, Some(AuditUnavailable::REASON.into()));
                self.audit.later(Some(entry), Vec::new());
                self.doubt_configuration();
            }
            return Err(unavailable.into());
        }
        self.install(&mut lock.watchers, next, problems);
        Ok(())
    }

    pub(super) fn install(self: &Arc<Gateway>, watchers: &mut Watchers, next: Snapshot, problems: &Problems) {
        record_held_tools(&self.audit, Some(&self.snapshot()), &next);
        if self.is_replica() {
            next.rates.share();
        }
        let replaced = self.snapshot.swap(Arc::new(next));
        self.swaps.send_replace(());
        watchers.follow(self);
        problems
            .iter()
            .filter(|problem| problem.severity == Severity::Held)
            .for_each(|problem| tracing::warn!("{problem}"));
        // Freeing a large snapshot takes long enough to delay calls.
        tokio::task::spawn_blocking(move || drop(replaced));
    }
}

/// One row for each tool that has stopped matching its pin.
pub(super) fn record_held_tools(audit: &Audit, before: Option<&Snapshot>, next: &Snapshot) {
    let before = before.into_iter().flat_map(|before| &before.catalog.tools);
    let held_before: foldhash::HashSet<_> = before.filter(|tool| !tool.pinned).map(|tool| &tool.id).collect();
    for tool in next.catalog.tools.iter().filter(|tool| !tool.pinned && !held_before.contains(&tool.id)) {
        let mut entry = Entry::by_operator(event::TOOL_HELD, &next.digest, None);
        (entry.details.tool, entry.details.resource_id) =
            (Some(tool.id.clone()), tool.source.server().cloned());
        entry.details.reason = Some("definition_changed".into());
        audit.later(Some(entry), Vec::new());
    }
}

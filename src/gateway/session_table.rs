//! The open sessions: held in memory, and written through to the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio_util::sync::CancellationToken;

use super::Live;
use super::listing::FixedTools;
use crate::audit::Audit;
use crate::json::Json;
use crate::mcp::{Inputs, LogLevel, Peer, Revision};
use crate::store::{Change, ReadStore, StoreError, Table, read_table};

pub struct Session {
    pub id: SmolStr,
    pub ended: CancellationToken,
    pub live: Live,
    peer: Mutex<Peer>,
    pub principal: SmolStr,
    /// The principal, together with the user whom it acts for.
    pub(super) owner: SmolStr,
    pub endpoint: SmolStr,
    pub(super) tools: Arc<FixedTools>,
    /// Unix milliseconds. Writing each use would add a change to every call, so the store lags.
    last_use: AtomicI64,
    stored_use: AtomicI64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    principal: SmolStr,
    owner: SmolStr,
    endpoint: SmolStr,
    revision: SmolStr,
    inputs: Inputs,
    log_level: Option<LogLevel>,
    /// The digest under which its tools are stored, once for all sessions that have the same.
    tools: SmolStr,
    last_use: i64,
}

pub struct SessionTable(Mutex<Sessions>);

/// Changes are queued while the table is locked, so the store gets them in the same order.
pub struct Sessions {
    by_id: HashMap<SmolStr, Arc<Session>>,
    by_principal: HashMap<SmolStr, Vec<Arc<Session>>>,
    users_of_tools: HashMap<SmolStr, usize>,
    audit: Audit,
}

impl SessionTable {
    pub async fn read(store: &dyn ReadStore, audit: Audit) -> Result<SessionTable, StoreError> {
        let mut tool_sets = HashMap::default();
        for (digest, text) in read_table(store, Table::SessionTools).await? {
            tool_sets
                .insert(digest, Arc::new(FixedTools::new(&Json::parse(&text).map_err(StoreError::failed)?)));
        }
        let (by_id, by_principal, users_of_tools) = Default::default();
        let mut sessions = Sessions { by_id, by_principal, users_of_tools, audit };
        for (id, text) in read_table(store, Table::Sessions).await? {
            let stored: Stored = serde_json::from_slice(&text).map_err(StoreError::failed)?;
            let parts = tool_sets.get(stored.tools.as_str()).cloned().zip(Revision::parse(&stored.revision));
            let (tools, revision) =
                parts.ok_or_else(|| StoreError::failed("a stored session is incomplete"))?;
            let peer = Peer { revision, inputs: stored.inputs, log_level: stored.log_level };
            sessions.add(Arc::new(Session::new(
                id.into(),
                (stored.principal, stored.owner),
                stored.endpoint,
                peer,
                tools,
                stored.last_use,
            )));
        }
        Ok(SessionTable(Mutex::new(sessions)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Sessions> {
        self.0.lock()
    }

    pub fn expire_all(&self, idle_timeout: Duration) {
        let mut sessions = self.lock();
        let expired: Vec<_> =
            sessions.by_id.values().filter(|session| session.idle() >= idle_timeout).cloned().collect();
        expired.iter().for_each(|session| sessions.end(session));
    }

    pub fn store_last_use(&self) {
        let sessions = self.lock();
        let used = sessions
            .by_id
            .values()
            .filter(|session| session.last_use.load(Relaxed) != session.stored_use.load(Relaxed));
        sessions.audit.later(None, used.map(|session| session.to_change()).collect::<Vec<_>>());
    }
}

impl Sessions {
    pub fn get(&self, id: &str) -> Option<&Arc<Session>> {
        self.by_id.get(id)
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.by_id.values().cloned().collect()
    }

    /// A principal's sessions that have not timed out.
    pub fn open_of(&self, principal: &str, idle_timeout: Duration) -> impl Iterator<Item = &Arc<Session>> {
        self.by_principal
            .get(principal)
            .into_iter()
            .flatten()
            .filter(move |session| session.idle() < idle_timeout)
    }

    pub fn open(&mut self, session: &Arc<Session>) {
        let mut changes = vec![session.to_change()];
        if !self.users_of_tools.contains_key(&session.tools.digest) {
            changes.push(Change::put(Table::SessionTools, &session.tools.digest, session.tools.text.clone()));
        }
        self.add(Arc::clone(session));
        self.audit.later(None, changes);
    }

    pub fn end(&mut self, session: &Session) {
        if self.by_id.remove(&session.id).is_none() {
            return;
        }
        session.ended.cancel();
        self.by_principal
            .entry(session.principal.clone())
            .or_default()
            .retain(|other| other.id != session.id);
        let mut changes = vec![Change::delete(Table::Sessions, &session.id)];
        let digest = &session.tools.digest;
        if let Some(users) = self.users_of_tools.remove(digest).filter(|users| *users > 1) {
            self.users_of_tools.insert(digest.clone(), users - 1);
        } else {
            changes.push(Change::delete(Table::SessionTools, digest));
        }
        self.audit.later(None, changes);
    }

    fn add(&mut self, session: Arc<Session>) {
        *self.users_of_tools.entry(session.tools.digest.clone()).or_default() += 1;
        self.by_principal.entry(session.principal.clone()).or_default().push(Arc::clone(&session));
        self.by_id.insert(session.id.clone(), session);
    }
}

impl Session {
    pub(super) fn new(
        id: SmolStr,
        (principal, owner): (SmolStr, SmolStr),
        endpoint: SmolStr,
        peer: Peer,
        tools: Arc<FixedTools>,
        last_use: i64,
    ) -> Session {
        let (last_use, stored_use) = (last_use.into(), last_use.into());
        let (ended, live) = Default::default();
        Session {
            id,
            ended,
            live,
            peer: Mutex::new(peer),
            principal,
            owner,
            endpoint,
            tools,
            last_use,
            stored_use,
        }
    }

    pub fn peer(&self) -> Peer {
        *self.peer.lock()
    }

    /// It is stored along with the session's last use.
    pub fn set_log_level(&self, level: LogLevel) {
        self.peer.lock().log_level = Some(level);
        self.stored_use.store(0, Relaxed);
    }

    pub fn idle(&self) -> Duration {
        Duration::from_millis(
            (Timestamp::now().as_millisecond() - self.last_use.load(Relaxed)).try_into().unwrap_or(0),
        )
    }

    pub(super) fn touch(&self) {
        self.last_use.store(Timestamp::now().as_millisecond(), Relaxed);
    }

    fn to_change(&self) -> Change {
        let last_use = self.last_use.load(Relaxed);
        self.stored_use.store(last_use, Relaxed);
        let (principal, endpoint, tools) =
            (self.principal.clone(), self.endpoint.clone(), self.tools.digest.clone());
        let Peer { revision, inputs, log_level } = self.peer();
        let stored = Stored {
            principal,
            owner: self.owner.clone(),
            endpoint,
            revision: revision.as_str().into(),
            inputs,
            log_level,
            tools,
            last_use,
        };
        Change::put_json(Table::Sessions, &self.id, &stored)
    }
}

//! The open sessions: held in memory, and written through to the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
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
use crate::store::{Change, ReadStore, StoreError, Table, get, read_table};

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
    was_stored_here: AtomicBool,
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
    /// To another replica, a later use of a session that it does not know is one that has ended meanwhile.
    #[serde(default)]
    is_new: bool,
}

/// By digest.
pub type ToolSets = HashMap<SmolStr, Arc<FixedTools>>;

pub struct SessionTable(Mutex<Sessions>);

/// Changes are queued while the table is locked, so the store gets them in the same order.
pub struct Sessions {
    by_id: HashMap<SmolStr, Arc<Session>>,
    by_principal: HashMap<SmolStr, Vec<Arc<Session>>>,
    users_of_tools: HashMap<SmolStr, (Arc<FixedTools>, usize)>,
    audit: Audit,
    /// Another replica may be opening a session with the tools that this one would delete.
    keeps_tools: bool,
}

impl SessionTable {
    pub async fn read(
        store: &dyn ReadStore,
        audit: Audit,
        keeps_tools: bool,
    ) -> Result<SessionTable, StoreError> {
        let (by_id, by_principal, users_of_tools) = Default::default();
        let table =
            SessionTable(Mutex::new(Sessions { by_id, by_principal, users_of_tools, audit, keeps_tools }));
        let stored = read_table(store, Table::Sessions).await?;
        let tools = table.tools_of(Vec::from_iter(stored.iter().map(|(_, text)| &**text)), store).await?;
        for (id, text) in stored {
            let session =
                serde_json::from_slice::<Stored>(&text).ok().and_then(|stored| stored.revive(&id, &tools));
            table.lock().add(session.ok_or_else(|| StoreError::failed("a stored session is incomplete"))?);
        }
        Ok(table)
    }

    /// The tools of these stored sessions. The store is read only for those that no session here has.
    pub async fn tools_of(
        &self,
        sessions: Vec<&[u8]>,
        store: &dyn ReadStore,
    ) -> Result<ToolSets, StoreError> {
        let mut sets = ToolSets::default();
        for text in sessions {
            let Ok(Stored { tools: digest, .. }) = serde_json::from_slice(text) else { continue };
            let in_use = self.lock().users_of_tools.get(&digest).map(|(tools, _)| Arc::clone(tools));
            let tools = match in_use.or_else(|| sets.get(&digest).cloned()) {
                Some(tools) => tools,
                None => match get(store, Table::SessionTools, &digest).await? {
                    Some(text) => Arc::new(FixedTools::new(&Json::parse(&text).map_err(StoreError::failed)?)),
                    None => continue,
                },
            };
            sets.insert(digest, tools);
        }
        Ok(sets)
    }

    pub fn lock(&self) -> MutexGuard<'_, Sessions> {
        self.0.lock()
    }

    pub fn expire_all(&self, idle_timeout: Duration) {
        let mut sessions = self.lock();
        for session in sessions.matching(|session| session.idle() >= idle_timeout) {
            sessions.end(&session);
        }
    }

    pub fn store_last_use(&self) {
        self.store_use_after(Duration::ZERO);
    }

    /// Of the sessions that were last used more than `gap` after the use that is stored.
    pub fn store_use_after(&self, gap: Duration) {
        let sessions = self.lock();
        let is_due = |session: &&Arc<Session>| {
            u128::from(session.last_use.load(Relaxed).abs_diff(session.stored_use.load(Relaxed)))
                > gap.as_millis()
        };
        let changes =
            Vec::from_iter(sessions.by_id.values().filter(is_due).map(|session| session.to_change(false)));
        if !changes.is_empty() {
            sessions.audit.later(None, changes);
        }
    }
}

impl Sessions {
    pub fn get(&self, id: &str) -> Option<&Arc<Session>> {
        self.by_id.get(id)
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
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
        let mut changes = vec![session.to_change(true)];
        if !self.users_of_tools.contains_key(&session.tools.digest) {
            changes.push(Change::put(Table::SessionTools, &session.tools.digest, session.tools.text.clone()));
        }
        self.add(Arc::clone(session));
        self.audit.later(None, changes);
    }

    pub fn matching(&self, is_wanted: impl Fn(&Session) -> bool) -> Vec<Arc<Session>> {
        self.by_id.values().filter(|session| is_wanted(session)).cloned().collect()
    }

    pub fn end(&mut self, session: &Session) {
        if let Some(changes) = self.remove(&session.id) {
            self.audit.later(None, changes);
        }
    }

    /// Takes in what another replica has stored. `None` means that it has ended the session.
    pub fn follow(&mut self, id: &str, text: Option<&[u8]>, tools: &ToolSets) {
        match (self.by_id.get(id).cloned(), text.and_then(|text| serde_json::from_slice::<Stored>(text).ok()))
        {
            // A use that this replica stored at the same moment would bring it back.
            (Some(session), None) if session.was_stored_here.load(Relaxed) => self.end(&session),
            (Some(_), None) => drop(self.remove(id)),
            (Some(session), Some(stored)) => {
                session.peer.lock().log_level = stored.log_level;
                session.last_use.fetch_max(stored.last_use, Relaxed);
                session.stored_use.fetch_max(stored.last_use, Relaxed);
            }
            (None, stored) => {
                let new = stored.filter(|stored| stored.is_new);
                if let Some(session) = new.and_then(|stored| stored.revive(id, tools)) {
                    self.add(session);
                }
            }
        }
    }

    /// Returns what the store must forget.
    fn remove(&mut self, id: &str) -> Option<Vec<Change>> {
        let session = self.by_id.remove(id)?;
        session.ended.cancel();
        if let Some(own) = self.by_principal.get_mut(&session.principal) {
            own.retain(|other| other.id != id);
            if own.is_empty() {
                self.by_principal.remove(&session.principal);
            }
        }
        let (mut changes, digest) = (vec![Change::delete(Table::Sessions, id)], &session.tools.digest);
        match self.users_of_tools.get_mut(digest) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => {
                self.users_of_tools.remove(digest);
                changes.extend((!self.keeps_tools).then(|| Change::delete(Table::SessionTools, digest)));
            }
        }
        Some(changes)
    }

    fn add(&mut self, session: Arc<Session>) {
        self.users_of_tools
            .entry(session.tools.digest.clone())
            .or_insert_with(|| (Arc::clone(&session.tools), 0))
            .1 += 1;
        self.by_principal.entry(session.principal.clone()).or_default().push(Arc::clone(&session));
        self.by_id.insert(session.id.clone(), session);
    }
}

impl Stored {
    fn revive(self, id: &str, tools: &ToolSets) -> Option<Arc<Session>> {
        let peer = Peer {
            revision: Revision::parse(&self.revision)?,
            inputs: self.inputs,
            log_level: self.log_level,
        };
        let tools = Arc::clone(tools.get(&self.tools)?);
        Some(Arc::new(Session::new(
            id.into(),
            (self.principal, self.owner),
            self.endpoint,
            peer,
            tools,
            self.last_use,
        )))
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
            was_stored_here: false.into(),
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

    fn to_change(&self, is_new: bool) -> Change {
        self.was_stored_here.store(true, Relaxed);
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
            is_new,
        };
        Change::put_json(Table::Sessions, &self.id, &stored)
    }
}

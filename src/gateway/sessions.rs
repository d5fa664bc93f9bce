//! Opening, finding and ending a caller's sessions. Cedar decides whether one may open.

use std::sync::Arc;

use jiff::Timestamp;

use super::judge::{self, Denial, Permit};
use super::resolve::{Attempt, Outbound};
use super::{Gateway, Refusal, Session, Visit};
use crate::audit::{Outcome, event};
use crate::config::SessionSettings;
use crate::digest::random_hex;
use crate::policy::{Action, Purpose, reason};
use crate::store::Lock;

const ID_BYTES: usize = 16;

impl Session {
    /// Whether `text` could be an id that the gateway gave out.
    pub fn is_id(text: &str) -> bool {
        text.len() == 2 * ID_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

impl Gateway {
    /// Whoever it belongs to.
    pub fn session(&self, id: &str) -> Option<Arc<Session>> {
        self.sessions.lock().get(id).cloned()
    }

    pub fn find_sessions(&self, is_wanted: impl Fn(&Session) -> bool) -> Vec<Arc<Session>> {
        self.sessions.lock().matching(is_wanted)
    }
}

impl Visit {
    pub async fn open_session(&self) -> Result<Arc<Session>, Refusal> {
        let tools = self.snapshot.listings.fixed(&self.endpoint.key);
        let (principal, endpoint) = (self.caller.principal(), self.endpoint.key.clone());
        let principal = (principal.id().clone(), principal.owner.clone());
        let now = Timestamp::now().as_millisecond();
        let session = Arc::new(Session::new(
            random_hex::<ID_BYTES>().into(),
            principal,
            endpoint,
            self.peer,
            tools,
            now,
        ));
        let mut turn = self.gateway.take_turn(Lock::Meters).await?;
        let details = match self.admit(&session) {
            Ok(permit) => permit.into_details(),
            Err(denial) => {
                turn.leave();
                return Err(self.record_denial(*denial).await);
            }
        };
        let recorded = self
            .gateway
            .audit
            .record(self.entry(event::SESSION_OPEN, Outcome::Ok, details), Vec::new())
            .await;
        recorded.and(turn.end().await).inspect_err(|_| self.gateway.sessions.lock().end(&session))?;
        Ok(session)
    }

    /// Someone else's session looks the same as one that has ended.
    pub fn find_session(&self, id: &str) -> Option<Arc<Session>> {
        let session = self.gateway.session(id)?;
        let is_theirs =
            session.owner == self.caller.principal().owner && session.endpoint == self.endpoint.key;
        (is_theirs && session.idle() < self.session_settings().idle_timeout).then(|| session.touch())?;
        Some(session)
    }

    pub async fn end_session(&self, session: &Session) -> Result<(), Refusal> {
        self.gateway.sessions.lock().end(session);
        Ok(self.gateway.audit.sync(Vec::new()).await?)
    }

    pub(super) fn open_sessions(&self) -> usize {
        self.gateway
            .sessions
            .lock()
            .open_of(self.caller.principal().id(), self.session_settings().idle_timeout)
            .count()
    }

    /// The table stays locked from the count to the insertion, so the limit holds under concurrency.
    fn admit(&self, session: &Arc<Session>) -> Result<Permit, Box<Denial>> {
        let settings = self.session_settings();
        let mut table = self.gateway.sessions.lock();
        let mut open: Vec<Arc<Session>> =
            table.open_of(&session.principal, settings.idle_timeout).cloned().collect();
        open.sort_by_cached_key(|session| session.idle());
        let decide = |purpose, count: usize| judge::decide_with(self, self.opening(), purpose, &|| count);

        // Many clients never send DELETE, so at the limit the longest-idle sessions give way.
        let mut verdict = decide(Purpose::Attempt, open.len());
        let mut leaving = Vec::new();
        while verdict.as_ref().is_err_and(|denial| denial.cause.reason == reason::TOO_MANY_SESSIONS)
            && let Some(idlest) = open.pop_if(|session| session.idle() >= settings.give_way_after)
        {
            leaving.push(idlest);
            verdict = decide(Purpose::Inquiry, open.len());
        }
        if verdict.is_ok() {
            leaving.iter().for_each(|session| table.end(session));
            table.open(session);
        }
        verdict
    }

    fn opening(&self) -> Attempt<'_> {
        let action = Action::OpenSession { endpoint: &self.endpoint.key };
        Attempt {
            event: event::SESSION_OPEN,
            ..Attempt::new(self, action, ("Session", "a session".into()), Ok(Outbound::Nothing))
        }
    }

    fn session_settings(&self) -> SessionSettings {
        self.snapshot.config.settings.sessions
    }
}

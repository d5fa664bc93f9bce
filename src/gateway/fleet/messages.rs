//! What one replica passes to the others, for exchanges that span requests. It goes sealed, through the journal.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::sync::oneshot;

use crate::audit::AuditUnavailable;
use crate::digest::random_hex;
use crate::gateway::{Gateway, Session};
use crate::json::Json;
use crate::load;
use crate::mcp::{Answer, Id, Members};
use crate::meter::{Receipt, Taken};
use crate::store::{Change, Table};
use crate::upstream::Notice;

/// What a message costs of `limits.bytes_per_second`, for the principal whose request has caused it. The journal
/// keeps it for minutes and every replica reads it, so by default a principal gets 512 messages or 2 MiB a second.
const COST_PER_MESSAGE: usize = 512 << 10;
const COST_PER_BYTE: usize = 128;

/// JSON is held as text, so that numbers stay as they were written.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Tokens(Taken),
    Cancel {
        session: SmolStr,
        id: String,
    },
    Answer {
        session: SmolStr,
        id: String,
        is_error: bool,
        body: String,
    },
    Unsubscribe {
        session: SmolStr,
        uri: SmolStr,
    },
    /// The session has a new stream, which ends any older one.
    Listening {
        session: SmolStr,
        since: Timestamp,
    },
    Notice {
        session: SmolStr,
        server: SmolStr,
        method: SmolStr,
        params: String,
    },
    /// To the replica that holds a call: go on with it.
    Resume {
        errand: SmolStr,
        owner: SmolStr,
        handle: SmolStr,
        responses: Option<String>,
        receipt: Option<Receipt>,
    },
    Resumed {
        errand: SmolStr,
        outcome: RemoteOutcome,
    },
}

/// How a continuation went at the replica that holds its call.
#[derive(Serialize, Deserialize)]
pub enum RemoteOutcome {
    Result(String),
    Error(String),
    /// No such call is held any more.
    Gone,
    Failed(String),
}

impl Gateway {
    /// It is made only if there are others to hear it.
    pub fn tell_others(&self, message: impl FnOnce() -> Message) {
        let Some(fleet) = self.fleet.as_ref().filter(|_| self.audit.is_available()) else { return };
        let sealed = fleet.seal(&message());
        load::owe(COST_PER_MESSAGE + COST_PER_BYTE * sealed.len());
        self.audit.later(None, vec![Change { table: Table::Messages, key: Vec::new(), value: Some(sealed) }]);
    }

    /// On whichever replica holds it. It is stored before this returns, so it cannot end a later subscription.
    pub async fn end_subscription_elsewhere(
        self: &Arc<Gateway>,
        session: &Session,
        uri: &str,
    ) -> Result<(), AuditUnavailable> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        self.catch_up(fleet, tokio::time::Instant::now()).await.map_err(|_| AuditUnavailable)?;
        self.tell_others(|| Message::Unsubscribe { session: session.id.clone(), uri: uri.into() });
        self.audit.sync(Vec::new()).await
    }

    /// `None` if the replica that holds the call does not answer.
    pub(in crate::gateway) async fn resume_elsewhere(
        &self,
        owner: &SmolStr,
        handle: SmolStr,
        responses: Option<Json>,
        receipt: Option<Receipt>,
        patience: Duration,
    ) -> Option<RemoteOutcome> {
        let (awaited, errand) = (&self.fleet.as_ref()?.awaited, SmolStr::from(random_hex::<8>()));
        let (sender, outcome) = oneshot::channel();
        awaited.lock().retain(|_, sender| !sender.is_closed());
        awaited.lock().insert(errand.clone(), sender);
        let responses = responses.map(|responses| responses.to_string());
        self.tell_others(|| Message::Resume { errand, owner: owner.clone(), handle, responses, receipt });
        tokio::time::timeout(patience, outcome).await.ok()?.ok()
    }

    /// A notice goes to the replica that has the session's stream, if this one has not.
    pub(super) fn pass_on_tokens_and_notices(&self) {
        let taken = self.snapshot().rates.tell();
        if !taken.is_empty() {
            self.tell_others(|| Message::Tokens(taken));
        }
        let with_notices = self.find_sessions(|session| session.live.has_notices());
        for session in with_notices {
            for Notice { server, method, params } in session.live.take_unheard() {
                let params = String::from_utf8_lossy(&params.to_bytes()).into_owned();
                self.tell_others(|| Message::Notice { session: session.id.clone(), server, method, params });
            }
        }
    }

    /// `None` if the message is about nothing that this replica has.
    pub(super) fn act_on(self: &Arc<Gateway>, message: Message) -> Option<()> {
        let id_of = |text: &str| Id::new(Json::parse(text.as_bytes()).ok()?);
        match message {
            Message::Tokens(taken) => self.snapshot().rates.hear(taken),
            Message::Cancel { session, id } => _ = self.session(&session)?.live.cancel_call(&id_of(&id)?),
            Message::Answer { session, id, is_error, body } => {
                self.session(&session)?.live.answer_question(
                    &id_of(&id)?,
                    if is_error { Answer::Error } else { Answer::Result }(body.into()),
                );
            }
            Message::Unsubscribe { session, uri } => {
                drop(self.session(&session)?.live.subscriptions.lock().remove(&uri))
            }
            Message::Listening { session, since } => self.session(&session)?.live.end_stream_before(since),
            Message::Notice { session, server, method, params } => {
                let (session, params) = (self.session(&session)?, Members::parse(&Bytes::from(params))?);
                if session.live.is_heard() {
                    drop(session.live.outbox.try_send(Notice { server, method, params }));
                }
            }
            Message::Resume { errand, owner, handle, responses, receipt }
                if self.continuations.is_own(&handle) =>
            {
                let (gateway, responses) =
                    (Arc::clone(self), responses.and_then(|text| Json::parse(text.as_bytes()).ok()));
                self.tasks.spawn(async move {
                    let outcome =
                        crate::gateway::relay::resume_for_other(&gateway, &owner, handle, responses, receipt)
                            .await;
                    gateway.tell_others(|| Message::Resumed { errand, outcome });
                });
            }
            Message::Resume { .. } => {}
            Message::Resumed { errand, outcome } => {
                drop(self.fleet.as_ref()?.awaited.lock().remove(&errand)?.send(outcome))
            }
        }
        Some(())
    }
}

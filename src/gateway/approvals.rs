//! Stores, announces and decides the calls that wait for approval.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::json;
use smol_str::SmolStr;

use super::judge;
use super::resolve::{Attempt, Outbound};
use super::{Gateway, Refusal, Visit};
use crate::admin::Fault;
use crate::audit::{Details, Outcome, event};
use crate::keyring::{Cipher, Keyring};
use crate::meter::{Approval, Status};
use crate::policy::{Action, Cause, Purpose};
use crate::store::{Change, Lock, ReadStore, StoreError, Table, read_table};

const UNKNOWN_APPROVAL: &str = "unknown_approval";

/// In seconds, before each try at the webhook.
const ANNOUNCEMENT_PAUSES: [u64; 6] = [0, 1, 5, 30, 120, 600];

/// A request holds its call's arguments, so it is stored sealed.
pub struct Shelf(Cipher);

impl Shelf {
    pub fn new(keyring: &Keyring) -> Shelf {
        Shelf(Cipher::new(&keyring.derive("approvals")))
    }

    pub fn put(&self, approval: &Approval) -> Change {
        Change::put(
            Table::Approvals,
            &approval.id,
            self.0.seal(&serde_json::to_vec(approval).unwrap_or_default()),
        )
    }

    pub fn open(&self, sealed: &[u8]) -> Result<Arc<Approval>, StoreError> {
        let text =
            self.0.open(sealed).ok_or_else(|| StoreError::failed("a stored approval has been altered"))?;
        serde_json::from_slice(&text).map_err(StoreError::failed)
    }

    pub async fn read_all(&self, store: &dyn ReadStore) -> Result<Vec<Arc<Approval>>, StoreError> {
        read_table(store, Table::Approvals).await?.iter().map(|(_, sealed)| self.open(sealed)).collect()
    }
}

impl Gateway {
    /// A replica that lost its turn may still commit its decision, even after another's has been used. So a
    /// request gets one try in the whole fleet, and is dropped if that came to nothing.
    async fn claim_decision(&self, request: &Arc<Approval>) -> Result<(), Fault> {
        let id = &request.id;
        let lifetime = request.expires.duration_since(request.requested).unsigned_abs();
        match self.is_first_use(&["decision", id], lifetime).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(unavailable) => {
                self.meters.lock().approvals.put(Arc::clone(request));
                return Err(Refusal::from(unavailable).into());
            }
        }
        self.meters.lock().approvals.remove(request);
        self.audit.sync(vec![Change::delete(Table::Approvals, id)]).await.map_err(Refusal::from)?;
        let message = format!("An earlier decision on `{id}` was cut short. The caller's next try asks anew");
        Err(Fault::new(StatusCode::CONFLICT, message))
    }

    /// The message holds no argument: those are for approvers alone.
    pub(super) fn announce(self: &Arc<Gateway>, request: &Approval) {
        let Approval { id, caller, on_behalf_of, tool, policies, requested, expires, .. } = request;
        let data = json!({"id": id, "caller": caller, "on_behalf_of": on_behalf_of, "tool": tool, "policies": policies, "expires": expires});
        let body = bytes::Bytes::from(
            json!({"type": "approval.requested", "timestamp": requested, "data": data}).to_string(),
        );
        let (gateway, id) = (Arc::clone(self), id.clone());
        tokio::spawn(async move {
            for pause in ANNOUNCEMENT_PAUSES {
                tokio::time::sleep(Duration::from_secs(pause)).await;
                gateway
                    .meters
                    .lock()
                    .approvals
                    .get(&id)
                    .filter(|request| request.status == Status::Waiting)?;
                let sink = gateway.snapshot().upstreams.sinks.get("approvals.webhook").cloned()?;
                let failure = sink.post(&id, "application/json", body.clone()).await.err()?;
                tracing::warn!("the webhook did not take the request for approval {id}: {failure}");
            }
            Some(())
        });
    }

    pub(super) fn drop_expired_approvals(&self) {
        let expired = self.meters.lock().approvals.expire(Timestamp::now());
        if !expired.is_empty() && self.leads() {
            self.audit.later(
                None,
                Vec::from_iter(expired.iter().map(|one| Change::delete(Table::Approvals, &one.id))),
            );
        }
    }
}

impl Visit {
    pub fn could_approve_any(&self) -> bool {
        let slice = self.snapshot.policies.slice(self.caller.principal(), Action::Approve);
        slice.is_some_and(|slice| slice.could_allow(self.given(), None))
    }

    pub fn may_decide(&self, request: &Approval) -> bool {
        judge::decide(self, self.deciding(request), Purpose::Inquiry).is_ok()
    }

    /// Only someone who may decide learns what is wrong with their `note`.
    pub async fn decide_request(
        &self,
        id: &str,
        status: Status,
        note: Result<Option<SmolStr>, Fault>,
    ) -> Result<Arc<Approval>, Fault> {
        let turn = self.gateway.take_turn(Lock::Meters).await.map_err(Refusal::from)?;
        let (gateway, now) = (&self.gateway, Timestamp::now());
        let request =
            gateway.meters.lock().approvals.get(id).filter(|request| now < request.expires).cloned();
        let Some(request) = request else { return Err(self.refuse_unknown_request(id).await) };
        let details = match judge::decide(self, self.deciding(&request), Purpose::Attempt) {
            Ok(permit) => permit.into_details(),
            Err(denial) => return Err(self.record_denial(*denial).await.into()),
        };
        let note = note?;
        {
            let approvals = &mut gateway.meters.lock().approvals;
            approvals.get(id).filter(|current| current.status == Status::Waiting).ok_or_else(|| {
                Fault::new(StatusCode::CONFLICT, format!("`{id}` has been decided already"))
            })?;
            approvals.put(Arc::new(Approval { status: Status::Deciding, ..(*request).clone() }));
        }
        gateway.claim_decision(&request).await?;
        let approver = Some(self.caller.principal().id().clone());
        let expires =
            now.saturating_add(self.snapshot.config.settings.approvals.valid_for).unwrap_or(Timestamp::MAX);
        let decided =
            Arc::new(Approval { status, approver: approver.clone(), note, expires, ..(*request).clone() });
        let change = Some(if status == Status::Approved { "approved" } else { "rejected" }.into());
        let details = Details { approval: Some(request.id.clone()), approver, change, ..details };
        let entry = self.entry(event::APPROVAL_DECISION, Outcome::Ok, details);
        let recorded = gateway.audit.record(entry, vec![gateway.shelf.put(&decided)]).await;
        gateway.meters.lock().approvals.put(Arc::clone(if recorded.is_ok() { &decided } else { &request }));
        Ok(recorded.and(turn.end().await).map(|()| decided).map_err(Refusal::from)?)
    }

    /// It counts as an attempt, and tells nobody but an approver which ids exist.
    async fn refuse_unknown_request(&self, id: &str) -> Fault {
        let subject = ("Request", "this decision".into());
        let attempt = Attempt::new(self, Action::Approve, subject, Err(Cause::new(UNKNOWN_APPROVAL, None)));
        let attempt = Attempt { event: event::APPROVAL_DECISION, ..attempt };
        if let Err(denial) = judge::decide(self, attempt, Purpose::Attempt) {
            let refusal = self.record_denial(*denial).await;
            if refusal.reason != UNKNOWN_APPROVAL {
                return refusal.into();
            }
        }
        let message = format!("No request `{id:.64}` is waiting; it may have expired or been used");
        Fault::new(StatusCode::NOT_FOUND, message)
    }

    /// That nobody decides their own call is no policy, since no policy may be able to lift it.
    fn deciding(&self, request: &Approval) -> Attempt<'_> {
        let outbound = request.bars(&self.caller.principal().actor).map_or(Ok(Outbound::Nothing), Err);
        let (tool, approval, source) =
            (Some(request.tool.clone()), Some(request.id.clone()), Some(self.caller.source()));
        let details = Details { tool, approval, source, ..Details::default() };
        let attempt = Attempt::new(self, Action::Approve, ("Request", "this decision".into()), outbound);
        Attempt { event: event::APPROVAL_DECISION, details, arguments: request.as_arguments(), ..attempt }
    }
}

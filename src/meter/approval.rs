//! Calls that wait for a person, and what that person decided.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::audit::Actor;
use crate::json::Json;
use crate::object;
use crate::policy::{Cause, reason};

/// For each principal. It bounds the memory, and the approvers' queue, that one agent can fill.
pub const MAX_WAITING: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: SmolStr,
    pub status: Status,
    pub caller: SmolStr,
    pub on_behalf_of: Option<SmolStr>,
    /// The Cedar action.
    pub tool: SmolStr,
    pub server: Option<SmolStr>,
    pub arguments: Box<RawValue>,
    /// The `@approval` policies that stopped the call. It is no approval under any other.
    pub policies: Vec<SmolStr>,
    pub requested: Timestamp,
    pub expires: Timestamp,
    pub approver: Option<SmolStr>,
    pub note: Option<SmolStr>,
    /// A keyed hash of who calls what with which arguments.
    pub fingerprint: SmolStr,
}

impl Approval {
    /// The `context.args` of the action `approve`.
    pub fn as_arguments(&self) -> Json {
        object! {
            "caller": self.caller.clone(),
            "on_behalf_of": self.on_behalf_of.clone().unwrap_or_default(),
            "tool": self.tool.clone(),
            "server": self.server.clone().unwrap_or_default(),
            "policies": Json::from_iter(self.policies.iter().cloned()),
        }
    }

    /// Why `actor` may not decide it, whatever the policies say.
    pub fn bars(&self, actor: &Actor) -> Option<Cause> {
        let is_own = self.caller == actor.agent_id || Some(&self.caller) == actor.on_behalf_of.as_ref();
        is_own.then(|| Cause::new(reason::OWN_CALL, Some("Nobody may decide their own call")))
    }

    pub fn shown(&self, with_arguments: bool) -> Json {
        let bare = Approval { arguments: Box::default(), ..self.clone() };
        let mut shown = Json::of(&bare).into_object().unwrap_or_default();
        shown.remove("fingerprint");
        shown
            .with("arguments", Json::parse(self.arguments.get().as_bytes()).ok().filter(|_| with_arguments))
            .into()
    }

    pub fn grant(&self) -> Grant {
        Grant { id: self.id.clone(), approver: self.approver.clone(), policies: self.policies.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Waiting,
    /// A decision is on its way to the disk. Until it is there, it is not acted on.
    Deciding,
    Approved,
    Rejected,
}

/// What is left of an approval once its call has used it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: SmolStr,
    pub approver: Option<SmolStr>,
    pub policies: Vec<SmolStr>,
}

/// By caller.
#[derive(Default)]
pub struct Approvals(HashMap<SmolStr, Vec<Arc<Approval>>>);

impl Approvals {
    /// The request for this very call. One that is approved comes before any other.
    pub fn of_call(
        &self,
        caller: &str,
        fingerprint: &str,
        policies: &[SmolStr],
        now: Timestamp,
    ) -> Option<&Arc<Approval>> {
        let fits = |one: &&Arc<Approval>| {
            one.fingerprint == fingerprint
                && now < one.expires
                && policies.iter().all(|id| one.policies.contains(id))
        };
        self.0.get(caller)?.iter().filter(fits).max_by_key(|one| one.status == Status::Approved)
    }

    pub fn waiting_of(&self, caller: &str, now: Timestamp) -> usize {
        self.0
            .get(caller)
            .into_iter()
            .flatten()
            .filter(|one| one.status == Status::Waiting && now < one.expires)
            .count()
    }

    /// Those that have not expired, oldest first.
    pub fn all(&self, now: Timestamp) -> Vec<Arc<Approval>> {
        let mut all = Vec::from_iter(self.0.values().flatten().filter(|one| now < one.expires).cloned());
        all.sort_by(|left, right| (left.requested, &left.id).cmp(&(right.requested, &right.id)));
        all
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Approval>> {
        self.0.values().flatten().find(|one| one.id == id)
    }

    /// Adds it, or replaces the one with its id.
    pub fn put(&mut self, approval: Arc<Approval>) {
        self.remove(&approval);
        self.0.entry(approval.caller.clone()).or_default().push(approval);
    }

    pub fn remove(&mut self, approval: &Approval) {
        if let Some(all) = self.0.get_mut(&approval.caller) {
            all.retain(|one| one.id != approval.id);
        }
    }

    /// Returns those that it has dropped.
    pub fn expire(&mut self, now: Timestamp) -> Vec<Arc<Approval>> {
        let has_expired = |one: &mut Arc<Approval>| one.expires <= now && one.status != Status::Deciding;
        let expired = self.0.values_mut().flat_map(|all| all.extract_if(.., has_expired)).collect();
        self.0.retain(|_, all| !all.is_empty());
        expired
    }
}

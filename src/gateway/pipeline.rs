//! The story of a request.
//!
//! Each step returns a value that the next one needs and that nothing else can make: a `Caller` from
//! the directory, a `Permit` from Cedar, a `Recorded` from the audit. So code that dispatches without
//! a decision and a synced row does not compile.

use std::sync::Arc;

use super::fleet::OwnTurn;
use super::judge::Denial;
use super::{
    Delivery, Exchange, Gateway, Operation, Refusal, RefusalKind, Session, Snapshot, dispatch, judge, resolve,
};
use crate::audit::Outcome;
use crate::catalog::Endpoint;
use crate::identity::{Caller, Rejection};
use crate::mcp::{Peer, Revision};
use crate::policy::Purpose;
use crate::telemetry::{Collector, Observation};

/// Who is asking, where, and under which configuration.
#[derive(Clone)]
pub struct Visit {
    pub gateway: Arc<Gateway>,
    pub snapshot: Arc<Snapshot>,
    pub caller: Caller,
    pub peer: Peer,
    pub endpoint: Arc<Endpoint>,
    pub session: Option<Arc<Session>>,
}

impl Visit {
    pub async fn perform(self, operation: Operation, mut delivery: Delivery) -> Result<Exchange, Refusal> {
        let mut observation = self.observe(&operation, &mut delivery);
        let attempt = resolve::resolve(&self, operation);
        observation.is_about(attempt.tool.map(|tool| &tool.id), attempt.details.resource_id.as_ref());
        let recorded = match self.turn_for(&attempt).await {
            Ok(turn) => match judge::decide(&self, attempt, Purpose::Attempt) {
                Ok(permit) => self.record(permit, turn).await,
                Err(denial) => return Err(Box::pin(self.refuse(*denial, turn, observation)).await),
            },
            Err(unavailable) => Err(unavailable.into()),
        };
        match recorded {
            Ok(recorded) => Ok(dispatch::start(self, recorded, delivery, observation)),
            Err(refusal) => {
                observation.end(Outcome::Error, Some(refusal.reason.clone()));
                Err(refusal)
            }
        }
    }

    fn observe(&self, operation: &Operation, delivery: &mut Delivery) -> Observation {
        let collector = self.snapshot.config.settings.traces.as_ref().and_then(|traces| {
            let sink = self.snapshot.upstreams.sinks.get("traces.collector")?;
            Some(Collector { sink, sample_ratio: traces.sample_ratio })
        });
        let mut observation =
            self.gateway.telemetry.observe(method_of(operation), delivery.trace.take(), collector);
        observation.note(&[
            ("mcp.protocol.version", self.peer.revision.as_str()),
            ("gatewright.endpoint", &self.endpoint.key),
            ("gatewright.principal", &self.caller.principal().actor.agent_id),
        ]);
        if let Some(chain) =
            self.gateway.own_chain().filter(|_| self.snapshot.config.settings.traces.is_some())
        {
            observation.note(&[("gatewright.audit.chain", &chain.to_string())]);
        }
        observation
    }

    /// Operators get the audit's reason, which the caller is not always told.
    async fn refuse(&self, denial: Denial, mut turn: OwnTurn, mut observation: Observation) -> Refusal {
        let reason = denial.cause.reason.clone();
        // Only a new request for approval is something that the next turn must see.
        if denial.new_request.is_none() {
            turn.leave();
        }
        let refusal = self.record_denial(denial).await;
        if let Some(seq) = refusal.audit_seq {
            observation.note_audit_row(seq);
        }
        match refusal.kind {
            RefusalKind::AuditUnavailable => observation.end(Outcome::Error, Some(refusal.reason.clone())),
            _ => observation.end(Outcome::Denied, Some(reason)),
        }
        refusal
    }

    /// Someone at the console or a command, who is on no endpoint's path.
    pub fn of(gateway: &Arc<Gateway>, caller: Caller) -> Visit {
        let snapshot = gateway.snapshot();
        let (peer, endpoint) = (Peer::plain(Revision::MODERN), Arc::clone(&snapshot.catalog.aggregate));
        Visit { gateway: Arc::clone(gateway), snapshot, caller, peer, endpoint, session: None }
    }

    /// Someone at the gateway's own machine who shows an API key to a command.
    pub fn local(gateway: &Arc<Gateway>, key: &str) -> Result<Visit, Rejection> {
        let caller = gateway.snapshot().directory.identify_key(key, std::net::Ipv4Addr::LOCALHOST.into())?;
        Ok(Visit::of(gateway, caller))
    }

    /// The same visit under the running snapshot. `None` if its credential or its endpoint is gone.
    pub fn renewed(self) -> Option<Visit> {
        let snapshot = self.gateway.snapshot();
        let caller = snapshot.directory.identify_again(&self.caller)?;
        let endpoint = Arc::clone(snapshot.catalog.endpoint(&self.endpoint.key)?);
        Some(Visit { snapshot, caller, endpoint, ..self })
    }

    pub fn is_current(&self) -> bool {
        Arc::ptr_eq(&self.snapshot, &self.gateway.snapshot.load())
    }
}

fn method_of(operation: &Operation) -> &'static str {
    match operation {
        Operation::CallTool { .. } => "tools/call",
        Operation::GetPrompt(_) => "prompts/get",
        Operation::ReadResource(_) => "resources/read",
        Operation::Complete(_) => "completion/complete",
        Operation::Subscribe(..) => "resources/subscribe",
        Operation::Unreadable => "unreadable",
    }
}

//! The story of a request.
//!
//! Each step returns a value that the next one needs and that nothing else can make: a `Caller` from
//! the directory, a `Permit` from Cedar, a `Recorded` from the audit. So code that dispatches without
//! a decision and a synced row does not compile.

use std::sync::Arc;

use super::dispatch::{self, Delivery};
use super::{Exchange, Gateway, Operation, Refusal, Session, Snapshot, judge, resolve};
use crate::catalog::Endpoint;
use crate::identity::{Caller, Rejection};
use crate::mcp::{Peer, Revision};
use crate::policy::Purpose;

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
    pub async fn perform(self, operation: Operation, delivery: Delivery) -> Result<Exchange, Refusal> {
        let attempt = resolve::resolve(&self, operation);
        let permit = match judge::decide(&self, attempt, Purpose::Attempt) {
            Ok(permit) => permit,
            Err(denial) => return Err(Box::pin(self.record_denial(*denial)).await),
        };
        let recorded = self.record(permit).await?;
        Ok(dispatch::start(self, recorded, delivery))
    }

    /// Someone at the gateway's own machine who shows an API key to a command.
    pub fn local(gateway: &Arc<Gateway>, key: &str) -> Result<Visit, Rejection> {
        let snapshot = gateway.snapshot();
        let caller = snapshot.directory.identify_key(key, std::net::Ipv4Addr::LOCALHOST.into())?;
        let (peer, endpoint) = (Peer::plain(Revision::MODERN), Arc::clone(&snapshot.catalog.aggregate));
        Ok(Visit { gateway: Arc::clone(gateway), snapshot, caller, peer, endpoint, session: None })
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

//! Puts a decision on disk before anything follows from it.

use super::judge::{Denial, Permit};
use super::resolve::Outbound;
use super::{Refusal, Visit};
use crate::audit::{Details, Entry, OpenCall, Outcome, event};

/// Proof that a call is allowed, and that the row which says so is synced.
pub struct Recorded {
    call: OpenCall,
    outbound: Outbound,
}

impl Recorded {
    pub(super) fn into_parts(self) -> (OpenCall, Outbound) {
        (self.call, self.outbound)
    }
}

impl Visit {
    pub(super) async fn record(&self, permit: Permit) -> Result<Recorded, Refusal> {
        let (details, outbound) = permit.into_parts();
        let call =
            self.gateway.audit.authorize(self.entry(event::CALL_AUTHORIZED, Outcome::Ok, details)).await?;
        Ok(Recorded { call, outbound })
    }

    pub(super) async fn record_denial(&self, denial: Denial) -> Refusal {
        let refusal = Refusal::of_denial(&denial);
        let entry = self.entry(denial.event, Outcome::Denied, denial.details);
        let seq = match denial.cause.is_over_rate() {
            true => self.gateway.record_over_rate(entry).await,
            false => self.gateway.audit.record(entry, Vec::new()).await,
        };
        seq.map_or_else(Refusal::from, |seq| Refusal { audit_seq: Some(seq), ..refusal })
    }

    pub(super) fn entry(&self, event_type: &'static str, result: Outcome, details: Details) -> Entry {
        let (actor, config) = (self.caller.principal().actor.clone(), self.snapshot.digest.clone());
        Entry { event_type: smol_str::SmolStr::new_static(event_type), result, actor, config, details }
    }
}

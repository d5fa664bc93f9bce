//! Puts a decision on disk before anything follows from it.

use super::bookkeeping::Reservation;
use super::fleet::OwnTurn;
use super::judge::{Denial, Permit};
use super::resolve::Outbound;
use super::{Refusal, Visit};
use crate::audit::{AuditUnavailable, Details, Entry, OpenCall, Outcome, event};

/// Proof that a call is allowed, and that the row which says so is synced, with its charges.
pub struct Recorded {
    call: OpenCall,
    outbound: Outbound,
    reservation: Reservation,
}

impl Recorded {
    pub(super) fn into_parts(self) -> (OpenCall, Outbound, Reservation) {
        (self.call, self.outbound, self.reservation)
    }
}

impl Visit {
    pub(super) async fn record(&self, permit: Permit, turn: OwnTurn) -> Result<Recorded, Refusal> {
        let (details, outbound, mut reservation) = permit.into_parts();
        let entry = self.entry(event::CALL_AUTHORIZED, Outcome::Ok, details);
        let call = self.gateway.audit.authorize(entry, reservation.effects()?).await?;
        if let Err(lost) = turn.end().await {
            // Another replica may have used the same approval meanwhile, so nothing is given back.
            reservation.set_out(true);
            call.fail(AuditUnavailable::REASON);
            return Err(lost.into());
        }
        Ok(Recorded { call, outbound, reservation })
    }

    pub(super) async fn record_denial(&self, denial: Denial) -> Refusal {
        let (gateway, refusal) = (&self.gateway, Refusal::of_denial(&denial));
        let entry = self.entry(denial.event, Outcome::Denied, denial.details);
        let seq = match denial.new_request {
            None if denial.cause.is_over_rate() => gateway.record_over_rate(entry).await,
            None => gateway.audit.record(entry, Vec::new()).await,
            Some(request) => {
                let seq = gateway.audit.record(entry, vec![gateway.shelf.put(&request)]).await;
                seq.inspect(|_| gateway.announce(&request))
                    .inspect_err(|_| gateway.meters.lock().approvals.remove(&request))
            }
        };
        seq.map_or_else(Refusal::from, |seq| Refusal {
            audit_seq: Some(seq),
            audit_chain: gateway.own_chain(),
            ..refusal
        })
    }

    pub(super) fn entry(&self, event_type: &'static str, result: Outcome, details: Details) -> Entry {
        let (actor, config) = (self.caller.principal().actor.clone(), self.snapshot.digest.clone());
        Entry { event_type: smol_str::SmolStr::new_static(event_type), result, actor, config, details }
    }
}

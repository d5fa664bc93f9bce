//! For a call that lacks only an approval: finds one, or asks for one.

use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::{Hearing, Purpose, Question, Ruling};
use crate::digest::random_hex;
use crate::meter::{Approval, MAX_WAITING, Status};
use crate::policy::{Cause, Facts, reason};

impl Hearing<'_> {
    pub fn seek_approval(&mut self, ruling: &mut Ruling) {
        let Question { principal, time, arguments, .. } = *self.question;
        let policies = Vec::from_iter(ruling.causes().iter().filter_map(|cause| cause.policy.clone()));
        let facts = Facts { approved: Some(true), ..self.question.facts(&ruling.readings) };
        let if_approved = self.slice.decide(&facts, arguments);
        let granted_before = self.receipt.and_then(|receipt| receipt.grant.as_ref());
        if if_approved.is_err()
            || granted_before.is_some_and(|grant| policies.iter().all(|id| grant.policies.contains(id)))
        {
            (ruling.verdict, ruling.readings.approved) = (if_approved, true);
            return;
        }
        let (target, message) = (self.slice.target, self.question.message.canonical().to_vec());
        let call = [&principal.owner, &target.id, target.destination.as_deref().unwrap_or_default()];
        let fingerprint =
            hex::encode(self.meters.hash.of(call.map(str::as_bytes).into_iter().chain([&*message])));
        let refuse = |reason, message| {
            Err(vec![Cause { policy: policies.first().cloned(), ..Cause::new(reason, message) }])
        };
        match self.state.approvals.of_call(principal.id(), &fingerprint, &policies, time).cloned() {
            Some(approval) if approval.status == Status::Approved => {
                (ruling.verdict, ruling.readings.approved, ruling.tab.approval) =
                    (if_approved, true, Some(approval));
            }
            Some(request) => {
                if request.status == Status::Rejected {
                    ruling.verdict = refuse(reason::APPROVAL_REJECTED, request.note.as_deref());
                }
                ruling.request = Some((request, false));
            }
            None if self.question.purpose == Purpose::Inquiry => {}
            None if self.state.approvals.waiting_of(principal.id(), time) >= MAX_WAITING => {
                ruling.verdict = refuse(
                    reason::TOO_MANY_APPROVALS,
                    Some("Too many of your calls wait for approval already"),
                );
            }
            None => {
                let request = Arc::new(self.new_request(fingerprint, policies));
                self.state.approvals.put(Arc::clone(&request));
                ruling.request = Some((request, true));
            }
        }
    }

    fn new_request(&self, fingerprint: String, policies: Vec<SmolStr>) -> Approval {
        let Question { principal, time, message, settings, .. } = *self.question;
        Approval {
            id: random_hex::<8>().into(),
            status: Status::Waiting,
            caller: principal.id().clone(),
            on_behalf_of: principal.actor.on_behalf_of.clone(),
            tool: self.slice.target.id.clone(),
            server: self.slice.target.destination.clone(),
            arguments: serde_json::value::to_raw_value(message).unwrap_or_default(),
            policies,
            requested: time,
            expires: time.saturating_add(settings.approvals.wait).unwrap_or(Timestamp::MAX),
            approver: None,
            note: None,
            fingerprint: fingerprint.into(),
        }
    }
}

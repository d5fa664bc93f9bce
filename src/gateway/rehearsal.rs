//! Explains a call that the sender is about to make, with their real credential and address.

use jiff::Timestamp;

use super::{Visit, vet};
use crate::analysis::{Callables, Explanation};
use crate::json::Json;
use crate::policy::{Action, Given, Purpose, Question};

impl Visit {
    /// Nothing is sent, recorded or spent. The error says why there is no such tool.
    pub fn rehearse(
        &self,
        tool: &str,
        endpoint: Option<&str>,
        arguments: &Json,
    ) -> Result<Explanation, String> {
        let (snapshot, principal) = (&*self.snapshot, &**self.caller.principal());
        let callables = Callables::of(snapshot);
        let (callable, way) = callables.find(tool, endpoint)?;
        let found =
            callable.offers.get(way).zip(callable.endpoints.get(way)).and_then(|(offer, endpoint)| {
                let slice = snapshot.policies.slice(principal, Action::Tool(offer.tool))?;
                Some((vet(offer, snapshot.catalog.tools.get(offer.tool)?, arguments), endpoint, slice))
            });
        let ((args_bytes, fault), endpoint, slice) =
            found.ok_or_else(|| format!("`{tool}` is not a tool"))?;
        let question = Question {
            principal,
            given: Given { endpoint, auth: self.caller.auth() },
            time: Timestamp::now(),
            source: self.caller.source(),
            open_sessions: &|| self.open_sessions(),
            args_bytes,
            arguments: fault.as_ref().map_or(Ok(arguments), Err),
            message: arguments,
            receipt: None,
            purpose: Purpose::Inquiry,
            settings: &snapshot.config.settings,
        };
        let ruling = slice.rule(&question, &snapshot.rates, &self.gateway.meters);
        Ok(Explanation::of(&slice, &question.facts(&ruling.readings), question.arguments))
    }
}

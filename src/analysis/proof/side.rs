//! What the real decision code says of an example, under one configuration.

use jiff::Timestamp;
use smol_str::SmolStr;

use super::{Example, Model};
use crate::analysis::call::principal;
use crate::analysis::{Call, Callables, Simulator};
use crate::config::Holder;
use crate::gateway::Snapshot;
use crate::json::Json;
use crate::meter::Status;
use crate::policy::symbolic::{Fact, Renamed};
use crate::policy::{Cause, Facts, Purpose, Readings, Slice};

/// One configuration.
pub struct Side<'a> {
    pub snapshot: &'a Snapshot,
    pub callables: Callables<'a>,
    pub renamed: Renamed,
    /// No configuration at hand has an issuer, so a token is taken to be from one that is yet to be added.
    pub takes_any_token: bool,
}

impl<'a> Side<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Side<'a> {
        let takes_any_token = snapshot.config.settings.issuers.is_empty();
        Side { snapshot, callables: Callables::of(snapshot), renamed: Renamed::default(), takes_any_token }
    }

    /// The error is why the call would not get as far as the policies.
    pub fn call(&'a self, example: &Example) -> Result<Call<'a>, &'static str> {
        let (config, id) = (&self.snapshot.config, &example.principal);
        let callable = self.callables.get_or_unknown(&example.tool).ok_or("it does not exist")?;
        let way = callable
            .endpoints
            .iter()
            .position(|key| *key == example.endpoint)
            .ok_or("it is not on that endpoint")?;
        let mut token = example.token.clone();
        let mut kind = example.principal_type;
        if let Some(token) = token.as_mut().filter(|_| !self.takes_any_token) {
            let issuer = token.issuer.as_ref().and_then(|name| config.settings.issuers.get(name));
            let issuer = issuer
                .filter(|issuer| issuer.required_scopes.iter().all(|scope| token.scopes.contains(scope)));
            let issuer = issuer.ok_or("the token is not accepted")?;
            token.groups = token
                .groups
                .iter()
                .filter_map(|theirs| issuer.groups.get(theirs.as_str()))
                .cloned()
                .collect();
            kind = kind.or(Some(issuer.principal_type));
        }
        let given =
            self.renamed.holder(&Holder::from(example.grants.clone().unwrap_or_default()), &config.roster);
        let (kind, holder) = config
            .roster
            .holder(id)
            .or(kind.map(|kind| (kind, &given)))
            .ok_or("the principal does not exist")?;
        let call =
            Call::new(self.snapshot, principal(config, kind, id, holder, token.as_ref()), callable, way);
        Ok(Call {
            arguments: example.arguments.clone(),
            auth: example.auth.clone().unwrap_or(call.auth.clone()),
            source: example.source.unwrap_or(call.source),
            open_sessions: example.open_sessions.unwrap_or(0),
            ..call
        })
    }

    /// Decides the call on a gateway that has just started, or else with these readings of its meters.
    pub fn trial<T>(
        &'a self,
        example: &Example,
        readings: Option<&Readings>,
        read: impl FnOnce(&Slice<'_>, &Facts<'_>, Option<&Json>, &[Cause]) -> T,
    ) -> Result<T, &'static str> {
        let call = self.call(example)?;
        let fresh = || Simulator::new(self.snapshot, example.time.unwrap_or_else(Timestamp::now));
        let approved = example.approved.then(fresh).and_then(|simulator| {
            simulator.settle(&*simulator.attempt(&call, true).request?, Status::Approved);
            Some(simulator)
        });
        Ok(approved.unwrap_or_else(fresh).rule(&call, Purpose::Inquiry, None, |slice, question, ruling| {
            let (arguments, fault) =
                (question.arguments.ok(), ruling.causes().iter().find(|cause| cause.reveals_schema()));
            let Some(readings) = readings else {
                return read(slice, &question.facts(&ruling.readings), arguments, ruling.causes());
            };
            let facts = Facts { open_sessions: Some(call.open_sessions), ..question.facts(readings) };
            read(
                slice,
                &facts,
                arguments,
                &slice.decide(&facts, fault.map_or(question.arguments, Err)).err().unwrap_or_default(),
            )
        }))
    }

    /// `name_of` gives the name by which the model knows one of this side's meters.
    pub fn readings(&self, model: &Model, name_of: impl Fn(&SmolStr) -> SmolStr) -> Readings {
        let policies = &self.snapshot.policies;
        let total = |id| match model.get(&Fact::Spent(name_of(id))) {
            Some(Json::Number(total)) => total.scaled(4).map_or(u64::MAX, i64::unsigned_abs),
            _ => 0,
        };
        Readings {
            over_rate: policies
                .rates()
                .map(|(id, _)| id)
                .filter(|id| model.is_true(&Fact::OverRate(name_of(id))))
                .cloned()
                .collect(),
            spent: policies.budgets().map(|budget| (budget.id.clone(), total(&budget.id))).collect(),
            approved: model.is_true(&Fact::Context("approved")),
            open_sessions: None,
        }
    }
}

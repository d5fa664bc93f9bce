//! Resolves an operation, validates it, and asks Cedar.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::{Operation, Visit};
use crate::audit::{Details, event};
use crate::catalog::{Builtin, Offer, Source, Tool};
use crate::json::{Json, write_serialized};
use crate::meter;
use crate::policy::{Action, Cause, Facts, Given, Slice, reason};
use crate::upstream::BackendRequest;

/// A name that matches no tool is the caller's own text, so only its start is recorded.
const RECORDED_NAME_CHARS: usize = 128;

/// An operation with its tool looked up and its outgoing message built, ready to be judged.
pub struct Attempt<'a> {
    action: Action<'a>,
    tool: Option<&'a Tool>,
    event: &'static str,
    details: Details,
    arguments: Json,
    outbound: Result<Outbound, Cause>,
}

/// What leaves the gateway. It is built from the same values that Cedar is given.
pub enum Outbound {
    Backend {
        connector: SmolStr,
        request: BackendRequest,
    },
    Server {
        server: SmolStr,
        method: &'static str,
        params: Vec<u8>,
    },
    Builtin {
        tool: Builtin,
        arguments: Json,
    },
    /// The action takes effect inside the gateway.
    Nothing,
}

/// Proof that Cedar allowed exactly this message.
pub struct Permit {
    details: Details,
    outbound: Outbound,
}

pub struct Denial {
    pub event: &'static str,
    /// The cause that the caller is told.
    pub cause: Cause,
    pub details: Details,
    /// Until every empty bucket has a token again.
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tokens {
    Take,
    /// For a question about a call, or a second look at one whose tokens are already taken.
    Leave,
}

pub fn resolve(visit: &Visit, operation: Operation) -> Attempt<'_> {
    let Operation::CallTool { name, arguments } = operation else {
        let unreadable = Err(Cause::new(reason::MALFORMED_REQUEST, None));
        return Attempt::new(visit, Action::UnknownTool, event::REQUEST_REFUSED, unreadable);
    };
    let offer = name.as_deref().and_then(|name| visit.find_offer(name));
    let Some((offer, tool)) =
        offer.and_then(|offer| Some((offer, visit.snapshot.catalog.tools.get(offer.tool)?)))
    else {
        let cause = match name {
            Some(_) => Cause::new(reason::UNKNOWN_TOOL, None),
            None => {
                Cause::new(reason::MALFORMED_REQUEST, Some("Missing or invalid 'name' in tools/call params"))
            }
        };
        let mut attempt = Attempt::new(visit, Action::UnknownTool, event::RESOURCE_CALL, Err(cause));
        attempt.details.tool = name.map(|name| name.chars().take(RECORDED_NAME_CHARS).collect());
        return attempt;
    };
    let (arguments_bytes, outbound) = prepare(offer, tool, &arguments);
    let outbound = outbound.map_err(|fault| Cause::invalid_arguments(&fault));
    let mut attempt = Attempt::new(visit, Action::Tool(offer.tool), event::RESOURCE_CALL, outbound);
    attempt.details.action = Some(tool.id.clone()).filter(|id| Some(id) != name.as_ref());
    attempt.details.tool = name;
    attempt.details.resource_id = tool.source.destination().cloned();
    attempt.details.arguments_bytes = Some(arguments_bytes);
    Attempt { tool: Some(tool), arguments, ..attempt }
}

pub fn opening_a_session(visit: &Visit) -> Attempt<'_> {
    Attempt::new(
        visit,
        Action::OpenSession { endpoint: &visit.endpoint.key },
        event::SESSION_OPEN,
        Ok(Outbound::Nothing),
    )
}

/// Returns the size of the compact arguments, and the message or what is wrong with them.
fn prepare(offer: &Offer, tool: &Tool, arguments: &Json) -> (usize, Result<Outbound, String>) {
    let mut params = Vec::with_capacity(256);
    if let Source::Upstream { name, .. } = &tool.source {
        params.extend_from_slice(br#""name":"#);
        write_serialized(name.as_str(), &mut params);
        params.extend_from_slice(br#","arguments":"#);
    }
    let before = params.len();
    arguments.write(&mut params);
    let size = params.len() - before;
    let outbound = offer.arguments.check(arguments).and_then(|members| {
        Ok(match &tool.source {
            Source::Query(query) => {
                Outbound::Backend { connector: query.connector.clone(), request: query.bind(members)? }
            }
            Source::Automation { webhook, .. } => {
                Outbound::Backend { connector: webhook.connector.clone(), request: webhook.bind(members) }
            }
            Source::Upstream { server, .. } => {
                Outbound::Server { server: server.clone(), method: "tools/call", params }
            }
            Source::Builtin(tool) => Outbound::Builtin { tool: *tool, arguments: arguments.clone() },
        })
    });
    (size, outbound)
}

pub fn decide(visit: &Visit, attempt: Attempt<'_>, tokens: Tokens) -> Result<Permit, Box<Denial>> {
    decide_with(visit, attempt, tokens, &|| visit.open_sessions())
}

pub fn decide_with(
    visit: &Visit,
    attempt: Attempt<'_>,
    tokens: Tokens,
    open_sessions: &dyn Fn() -> usize,
) -> Result<Permit, Box<Denial>> {
    let Some(slice) = visit.snapshot.policies.slice(visit.caller.principal(), attempt.action) else {
        return Err(attempt.deny(Cause::new(reason::NO_PERMIT, None), &[], None));
    };
    let (over_rate, wait) =
        if tokens == Tokens::Take { take_tokens(visit, &slice, &attempt) } else { (Vec::new(), None) };
    let facts = Facts {
        given: visit.given(),
        args_bytes: attempt.details.arguments_bytes.unwrap_or(0),
        time: Timestamp::now(),
        source: visit.caller.source(),
        over_rate: &over_rate,
        open_sessions,
    };
    let arguments = attempt.outbound.as_ref().map(|_| &attempt.arguments).map_err(Cause::clone);
    let (causes, attempt) = match (slice.decide(&facts, arguments), attempt) {
        (Ok(allowed), Attempt { outbound: Ok(outbound), details, .. }) => {
            return Ok(Permit { details: Details { policies: allowed.into_permits(), ..details }, outbound });
        }
        (decision, attempt) => (decision.err().unwrap_or_default(), attempt),
    };
    // What is wrong with the arguments would reveal the schema of a tool that this caller cannot see.
    let is_hidden =
        || attempt.tool.is_some_and(|tool| !visit.always_lists(tool)) && !slice.could_allow(visit.given());
    let told = causes.iter().find(|cause| cause.reason != reason::INVALID_ARGUMENTS || !is_hidden());
    let told = told.cloned().unwrap_or_else(|| Cause::new(reason::FORBIDDEN, None));
    Err(attempt.deny(told, &causes, wait))
}

/// Returns the rates whose bucket was empty, and the longest wait among them.
fn take_tokens(visit: &Visit, slice: &Slice<'_>, attempt: &Attempt<'_>) -> (Vec<SmolStr>, Option<Duration>) {
    let metered = meter::Attempt {
        principal: visit.caller.principal().id(),
        tool: attempt.tool.map(|tool| &tool.id),
        server: attempt.tool.and_then(|tool| tool.source.destination()),
        endpoint: &visit.endpoint.key,
    };
    let empty = slice
        .rates()
        .filter_map(|id| Some((id.clone(), visit.snapshot.rates.get(id)?.take(&metered).err()?)));
    let (ids, waits): (Vec<SmolStr>, Vec<Duration>) = empty.unzip();
    (ids, waits.into_iter().max())
}

impl<'a> Attempt<'a> {
    fn new(
        visit: &Visit,
        action: Action<'a>,
        event: &'static str,
        outbound: Result<Outbound, Cause>,
    ) -> Attempt<'a> {
        let details = Details { endpoint: Some(visit.endpoint.key.clone()), ..Details::default() };
        Attempt { action, tool: None, event, details, arguments: crate::object! {}, outbound }
    }

    fn deny(self, cause: Cause, all: &[Cause], wait: Option<Duration>) -> Box<Denial> {
        let errors =
            all.iter().filter_map(|cause| Some(format!("{}: {}", cause.policy.as_ref()?, cause.error?)));
        let details = Details {
            reason: Some(cause.reason.clone()),
            policies: all.iter().filter_map(|cause| cause.policy.clone()).collect(),
            error: errors.reduce(|all, next| format!("{all}; {next}")),
            ..self.details
        };
        Box::new(Denial { event: self.event, cause, details, wait })
    }
}

impl Permit {
    pub(super) fn into_parts(self) -> (Details, Outbound) {
        (self.details, self.outbound)
    }
}

impl Visit {
    pub(super) fn given(&self) -> Given<'_> {
        Given { endpoint: &self.endpoint.key, auth: self.caller.auth() }
    }

    /// In a session, a query or automation goes by the name that it had at `initialize`. Its
    /// definition is always the current one.
    fn find_offer(&self, name: &str) -> Option<&Arc<Offer>> {
        let tool_of = |offer: &Arc<Offer>| self.snapshot.catalog.tools.get(offer.tool);
        let current = self.endpoint.offer(name);
        let Some(session) = &self.session else { return current };
        match session.tools.id_of(name) {
            Some(id) => current
                .into_iter()
                .chain(&self.endpoint.offers)
                .find(|offer| tool_of(offer).is_some_and(|tool| tool.id == *id)),
            None => current.filter(|offer| tool_of(offer).is_some_and(|tool| !tool.source.is_stack9())),
        }
    }
}

//! Looks up what an operation is about, validates it, and builds the message that would leave.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use smol_str::SmolStr;

use super::continuation::{Resumed, Resumption};
use super::{Visit, content};
use crate::audit::{Details, event};
use crate::catalog::{Builtin, Offer, Source, Tool};
use crate::json::{Json, Object, write_serialized};
use crate::meter::Receipt;
use crate::policy::{Action, Cause, reason};
use crate::upstream::{BackendRequest, Outbox};

/// A name that matches nothing is the caller's own text, so only its start is recorded.
const RECORDED_NAME_CHARS: usize = 128;

/// What is being asked.
pub enum Operation {
    /// `headers` are those of a modern request, which must agree with its arguments.
    CallTool {
        params: Object,
        headers: Option<HeaderMap>,
    },
    GetPrompt(Object),
    ReadResource(Object),
    Complete(Object),
    Subscribe(Object, Outbox),
    /// A message with no single reading. It is refused, but counts as an attempt.
    Unreadable,
}

/// An operation that is ready to be judged.
pub struct Attempt<'a> {
    pub action: Action<'a>,
    pub tool: Option<&'a Tool>,
    pub event: &'static str,
    /// What the caller asked for, such as `Tool` and its name.
    pub subject: (&'static str, SmolStr),
    pub details: Details,
    pub arguments: Json,
    /// All that would be sent, where that is more than policies see as its arguments.
    pub message: Option<Json>,
    pub outbound: Result<Outbound, Cause>,
}

/// What leaves the gateway. It is built from the same values that Cedar is given.
pub enum Outbound {
    Backend {
        connector: SmolStr,
        request: BackendRequest,
    },
    Server(ToServer),
    Subscription {
        server: SmolStr,
        uri: SmolStr,
        outbox: Outbox,
    },
    Builtin {
        tool: Builtin,
        arguments: Json,
    },
    /// The action takes effect inside the gateway.
    Nothing,
}

pub struct ToServer {
    pub server: SmolStr,
    pub method: &'static str,
    /// The members of `params`.
    pub params: bytes::Bytes,
    pub name: Option<SmolStr>,
    pub mirrored: Vec<(HeaderName, HeaderValue)>,
    pub resumed: Option<Box<Resumed>>,
}

pub fn resolve(visit: &Visit, operation: Operation) -> Attempt<'_> {
    match operation {
        Operation::CallTool { params, headers } => tool_call(visit, params, headers.as_ref()),
        Operation::GetPrompt(params) => content::get_prompt(visit, params),
        Operation::ReadResource(params) => content::read_resource(visit, params),
        Operation::Complete(params) => content::complete(visit, params),
        Operation::Subscribe(params, outbox) => content::subscribe(visit, &params, outbox),
        Operation::Unreadable => Attempt { event: event::REQUEST_REFUSED, ..Attempt::malformed(visit, "") },
    }
}

fn tool_call<'a>(visit: &'a Visit, mut params: Object, headers: Option<&HeaderMap>) -> Attempt<'a> {
    let Some(Json::String(name)) = params.remove("name") else {
        return Attempt::malformed(visit, "Missing or invalid 'name' in tools/call params");
    };
    let found = find_offer(visit, &name)
        .and_then(|offer| Some((offer, visit.snapshot.catalog.tools.get(offer.tool)?)));
    let Some((offer, tool)) = found else {
        let mut attempt = Attempt::unknown(visit, "Tool", &name);
        attempt.details.tool = Some(name.chars().take(RECORDED_NAME_CHARS).collect());
        return attempt;
    };
    let arguments = params.remove("arguments").filter(|arguments| *arguments != Json::Null);
    let arguments = arguments.unwrap_or(Object::default().into());
    let (size, outbound) = prepare(offer, tool, &arguments, headers);
    let outbound = outbound.and_then(|outbound| Resumption::of(visit, params).apply(visit, outbound));

    let mut attempt = Attempt::new(visit, Action::Tool(offer.tool), ("Tool", name.clone()), outbound);
    attempt.details.action = Some(tool.id.clone()).filter(|id| *id != name);
    attempt.details.tool = Some(name);
    attempt.details.resource_id = tool.source.destination().cloned();
    attempt.details.arguments_bytes = Some(size);
    Attempt { tool: Some(tool), arguments, ..attempt }
}

/// The size of a call's arguments, and why they would be refused before any policy is asked.
pub fn vet(offer: &Offer, tool: &Tool, arguments: &Json) -> (usize, Option<Cause>) {
    let (size, outbound) = prepare(offer, tool, arguments, None);
    (size, outbound.err())
}

/// Returns the size of the compact arguments, and the message or what is wrong with them.
fn prepare(
    offer: &Offer,
    tool: &Tool,
    arguments: &Json,
    headers: Option<&HeaderMap>,
) -> (usize, Result<Outbound, Cause>) {
    let mut params = Vec::with_capacity(256);
    if let Source::Upstream { name, .. } = &tool.source {
        params.extend_from_slice(br#""name":"#);
        write_serialized(name.as_str(), &mut params);
        params.extend_from_slice(br#","arguments":"#);
    }
    let before = params.len();
    arguments.write(&mut params);
    let size = params.len() - before;

    let mirrored = offer.arguments.mirrored.as_ref().ok();
    if let Some(Err(fault)) =
        mirrored.zip(headers).map(|(mirrored, headers)| mirrored.check(headers, arguments))
    {
        return (size, Err(Cause::new(reason::HEADER_MISMATCH, Some(&fault))));
    }
    let outbound = offer.arguments.check(arguments).and_then(|members| {
        Ok(match &tool.source {
            Source::Query(query) => {
                Outbound::Backend { connector: query.connector.clone(), request: query.bind(members)? }
            }
            Source::Automation { webhook, .. } => {
                Outbound::Backend { connector: webhook.connector.clone(), request: webhook.bind(members) }
            }
            Source::Upstream { server, name } => Outbound::Server(ToServer {
                mirrored: mirrored.map(|mirrored| mirrored.headers_for(arguments)).unwrap_or_default(),
                ..ToServer::new(server, "tools/call", params, Some(name))
            }),
            Source::Builtin(tool) => Outbound::Builtin { tool: *tool, arguments: arguments.clone() },
        })
    });
    (size, outbound.map_err(|fault| Cause::invalid_arguments(&fault)))
}

/// In a session, a query or automation goes by the name that it had at `initialize`. Its definition
/// is always the current one.
fn find_offer<'a>(visit: &'a Visit, name: &str) -> Option<&'a Arc<Offer>> {
    let tool_of = |offer: &Arc<Offer>| visit.snapshot.catalog.tools.get(offer.tool);
    let current = visit.endpoint.offer(name);
    let Some(session) = &visit.session else { return current };
    match session.tools.id_of(name) {
        Some(id) => current
            .into_iter()
            .chain(&visit.endpoint.offers)
            .find(|offer| tool_of(offer).is_some_and(|tool| tool.id == *id)),
        None => current.filter(|offer| tool_of(offer).is_some_and(|tool| !tool.source.is_stack9())),
    }
}

impl<'a> Attempt<'a> {
    pub fn new(
        visit: &Visit,
        action: Action<'a>,
        subject: (&'static str, SmolStr),
        outbound: Result<Outbound, Cause>,
    ) -> Attempt<'a> {
        let details = Details { endpoint: Some(visit.endpoint.key.clone()), ..Details::default() };
        Attempt {
            action,
            tool: None,
            event: event::RESOURCE_CALL,
            subject,
            details,
            arguments: crate::object! {},
            message: None,
            outbound,
        }
    }

    pub fn unknown(visit: &Visit, noun: &'static str, name: &str) -> Attempt<'a> {
        let subject = (noun, name.into());
        Attempt::new(visit, Action::UnknownTool, subject, Err(Cause::new(reason::UNKNOWN_TOOL, None)))
    }

    pub fn malformed(visit: &Visit, fault: &str) -> Attempt<'a> {
        let cause = Cause::new(reason::MALFORMED_REQUEST, Some(fault));
        Attempt::new(visit, Action::UnknownTool, ("Request", SmolStr::default()), Err(cause))
    }
}

impl Outbound {
    /// A tool call's arguments as they are already written for its server, where they come last.
    pub fn compact_arguments(&self, size: usize) -> Option<&[u8]> {
        let Outbound::Server(ToServer { method: "tools/call", params, .. }) = self else { return None };
        params.get(params.len().checked_sub(size)?..)
    }

    pub fn receipt(&self) -> Option<&Arc<Receipt>> {
        if let Outbound::Server(request) = self {
            Some(&request.resumed.as_ref()?.paid.as_ref()?.1)
        } else {
            None
        }
    }
}

impl ToServer {
    pub fn new(server: &SmolStr, method: &'static str, params: Vec<u8>, name: Option<&SmolStr>) -> ToServer {
        ToServer {
            server: server.clone(),
            method,
            params: params.into(),
            name: name.cloned(),
            mirrored: Vec::new(),
            resumed: None,
        }
    }
}

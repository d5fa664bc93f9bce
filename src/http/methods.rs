//! What each MCP request leads to.

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::HeaderMap;
use smol_str::SmolStr;

use super::dialect::{Dialect, modern_status};
use super::notices;
use super::response::Whole;
use crate::gateway::{Answered, Delivery, Event, List, Live, MAX_SUBSCRIPTIONS, Operation, Refusal, Visit};
use crate::json::{Json, Object};
use crate::load::{self, Excess};
use crate::mcp::{self, Answer, Id, LogLevel, Request, Revision, bridge, code, modern};
use crate::object;
use crate::telemetry::CallersTrace;

/// What a message that takes no token from a policy's rate costs of `limits.bytes_per_second`.
pub const UNRATED_BYTES: usize = 16 << 10;

pub enum Reply {
    Whole(Whole),
    /// Whole messages. The last is the response, unless the request was cancelled.
    Stream(BoxStream<'static, Bytes>),
}

/// `streams` says whether the reply may be a stream.
pub async fn answer(visit: Visit, request: Request, headers: &HeaderMap, streams: bool) -> Reply {
    let Request { id, method, params } = request;
    let revision = visit.peer.revision;
    let progress_token = params.get("_meta").and_then(|meta| meta.get("progressToken")).cloned();
    let trace = CallersTrace::of(headers, params.get("_meta"));
    let (method, operation) = match method.as_str() {
        "tools/call" => (
            "tools/call",
            Operation::CallTool { params, headers: revision.is_modern().then(|| headers.clone()) },
        ),
        "prompts/get" => ("prompts/get", Operation::GetPrompt(params)),
        "resources/read" => ("resources/read", Operation::ReadResource(params)),
        "completion/complete" => ("completion/complete", Operation::Complete(params)),
        "subscriptions/listen" if revision.is_modern() => {
            return Box::pin(notices::listen(visit, id, &params)).await;
        }
        _ => {
            let answered = Box::pin(answer_if_room(visit, &method, params)).await;
            return answered.map_or_else(Whole::from, |whole| fitted(whole, &method, revision)).into();
        }
    };
    let cancel = visit.session.as_ref().map(|session| session.live.begin_call(&id)).unwrap_or_default();
    let (dialect, chain) = (Dialect::of(&visit), visit.gateway.own_chain());
    let write = move |done: Result<Answered, Refusal>| {
        fitted(
            done.map_or_else(
                |refusal| dialect.write(&refusal.in_chain(chain), method),
                |done| Whole::ok(done.answer),
            ),
            method,
            revision,
        )
    };
    let mut exchange =
        match visit.perform(operation, Delivery { streams, progress_token, cancel, trace }).await {
            Ok(exchange) => exchange,
            Err(refusal) => return write(Err(refusal)).into(),
        };
    // Plain JSON, unless something has to reach the caller before the answer.
    match exchange.next().await {
        Some(Event::Done(done)) => write(done).into(),
        first => Reply::Stream(
            stream::iter(first).chain(exchange).map(move |event| message(event, &id, write)).boxed(),
        ),
    }
}

fn message(event: Event, id: &Id, write: impl Fn(Result<Answered, Refusal>) -> Whole) -> Bytes {
    match event {
        Event::Interim(message) => message,
        Event::Done(done) => write(done).answer.response(Some(id)),
    }
}

async fn answer_if_room(visit: Visit, method: &str, params: Object) -> Result<Whole, Excess> {
    load::pace(UNRATED_BYTES)?;
    let whole = answer_here(visit, method, params).await;
    if let (true, Answer::Result(list)) = (method.ends_with("/list"), &whole.answer) {
        load::pace(list.len())?;
        load::take_bytes(list.len())?;
    }
    Ok(whole)
}

/// The methods that the gateway answers itself.
async fn answer_here(visit: Visit, method: &str, params: Object) -> Whole {
    let invalid = |message| Answer::error(code::INVALID_PARAMS, message);
    Whole::ok(match (method, visit.peer.revision.is_modern(), visit.session.clone()) {
        _ if method.ends_with("/list")
            && params.get("cursor").is_some_and(|cursor| *cursor != Json::Null) =>
        {
            invalid("Invalid cursor")
        }
        ("tools/list", ..) => visit.list_tools(),
        ("prompts/list", ..) => visit.list(List::Prompts),
        ("resources/list", ..) => visit.list(List::Resources),
        ("resources/templates/list", ..) => visit.list(List::Templates),
        ("server/discover", true, _) => {
            let meta = Object::default().with(modern::SERVER_INFO, server_info(&visit));
            Answer::result(
                &introduction(&visit, true)
                    .with("supportedVersions", modern::supported_versions())
                    .with("_meta", meta)
                    .into(),
            )
        }
        ("ping", false, _) => Answer::empty(),
        ("logging/setLevel", _, Some(session)) => match params.get("level").and_then(LogLevel::parse) {
            Some(level) => {
                session.set_log_level(level);
                Answer::empty()
            }
            None => invalid("Missing or invalid 'level'"),
        },
        ("resources/subscribe" | "resources/unsubscribe", _, Some(session)) => {
            let uri = params.get("uri").and_then(Json::as_str).unwrap_or_default();
            if let Err(unavailable) = visit.gateway.end_subscription_elsewhere(&session, uri).await {
                return Dialect::of(&visit).write(&unavailable.into(), method);
            } else if method == "resources/subscribe" {
                return subscribe(visit, &session.live, params).await;
            }
            session.live.subscriptions.lock().remove(uri);
            Answer::empty()
        }
        _ => Answer::method_not_found(method),
    })
}

pub async fn subscribe(visit: Visit, live: &Live, params: Object) -> Whole {
    let uri = SmolStr::new(params.get("uri").and_then(Json::as_str).unwrap_or_default());
    let is_full = |all: &HashMap<_, _>| all.len() >= MAX_SUBSCRIPTIONS && !all.contains_key(&uri);
    let full = || {
        let message = format!("A session holds at most {MAX_SUBSCRIPTIONS} subscriptions");
        Whole::ok(Answer::error(code::INVALID_PARAMS, &message))
    };
    if is_full(&live.subscriptions.lock()) {
        return full();
    }
    let dialect = Dialect::of(&visit);
    let chain = visit.gateway.own_chain();
    let done =
        match visit.perform(Operation::Subscribe(params, live.outbox.clone()), Delivery::default()).await {
            Ok(mut exchange) => exchange.next().await,
            Err(refusal) => Some(Event::Done(Err(refusal))),
        };
    match done {
        Some(Event::Done(Ok(Answered { answer, subscription }))) => {
            let mut all = live.subscriptions.lock();
            // Others may have taken the last places meanwhile.
            if is_full(&all) {
                return full();
            }
            all.extend(subscription.map(|subscription| (uri, subscription)));
            Whole::ok(answer)
        }
        Some(Event::Done(Err(refusal))) => dialect.write(&refusal.in_chain(chain), "resources/subscribe"),
        Some(Event::Interim(_)) | None => {
            Whole::ok(Answer::error(code::INTERNAL, "The subscription was not made"))
        }
    }
}

/// What `initialize` and `server/discover` have in common. A server may be away now and have prompts later.
pub fn introduction(visit: &Visit, can_notify: bool) -> Object {
    let mut capabilities = Object::default().with("tools", object! {"listChanged": can_notify});
    if !visit.endpoint.servers.is_empty() {
        capabilities.insert("prompts", object! {"listChanged": can_notify});
        capabilities.insert("resources", object! {"listChanged": can_notify, "subscribe": can_notify});
        capabilities.insert("completions", object! {});
        if can_notify {
            capabilities.insert("logging", object! {});
        }
    }
    let mut result = Object::default().with("capabilities", capabilities);
    if let Some(text) = &visit.endpoint.description {
        result.insert("instructions", text.as_str());
    }
    result
}

pub fn server_info(visit: &Visit) -> Object {
    let mut server = mcp::implementation().into_object().unwrap_or_default();
    if let Some(title) = &visit.endpoint.title {
        server.insert("title", title.as_str());
    }
    server
}

fn fitted(whole: Whole, method: &str, revision: Revision) -> Whole {
    let answer = bridge::for_client(whole.answer, method, revision);
    let status = revision.is_modern().then(|| modern_status(&answer)).flatten();
    Whole { status: status.unwrap_or(whole.status), answer, ..whole }
}

impl From<Whole> for Reply {
    fn from(whole: Whole) -> Reply {
        Reply::Whole(whole)
    }
}

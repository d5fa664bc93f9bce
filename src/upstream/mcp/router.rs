//! Takes each message from a link to the one caller whom it is for, or to nobody.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::courier::Courier;
use super::link::Wire;
use super::{Common, untidy};
use crate::mcp::{Answer, Id, InputKind, Members, ServerMessage, code, modern};
use crate::upstream::Failure;

/// Of a notification outside a call's own response. It may wait in a queue, where no request counts it.
const MAX_NOTICE_BYTES: usize = 64 << 10;

/// What a server sends about a call before it answers.
pub enum Interim {
    Notification { method: SmolStr, params: Members },
    Ask(Ask),
}

/// An older server's request for client input. Dropped unanswered, it refuses.
pub struct Ask {
    pub kind: InputKind,
    pub params: Bytes,
    id: Option<Id>,
    router: Arc<Router>,
}

/// A notification that belongs to no call in flight.
pub struct Notice {
    pub server: SmolStr,
    pub method: SmolStr,
    pub params: Members,
}

/// A client's queue of such notifications. When it is full, they are dropped.
pub type Outbox = mpsc::Sender<Notice>;

pub struct Router {
    pub common: Arc<Common>,
    pub wire: Wire,
    /// Unless the server is a program.
    pub courier: Option<Arc<Courier>>,
    pub closed: CancellationToken,
    /// The principal whose link this is. On anyone else's, a message that names no request reaches no caller.
    pub owner: Option<SmolStr>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pending: BTreeMap<u64, Waiting>,
    /// That of the owner's client which used the link last.
    outbox: Option<Outbox>,
    failure: Option<Failure>,
    has_asked: bool,
    /// Dropped when the server shows that it still works.
    doubt: Option<oneshot::Sender<()>>,
}

struct Waiting {
    answer: Option<oneshot::Sender<Result<Answer, Failure>>>,
    interim: Option<mpsc::Sender<Interim>>,
    /// Stands for the client's session.
    outbox: Option<Outbox>,
}

/// A request's place in the router, which it leaves when this is dropped.
pub struct Pending<'a> {
    router: &'a Router,
    id: u64,
    answer: oneshot::Receiver<Result<Answer, Failure>>,
}

impl Router {
    pub fn new(
        common: Arc<Common>,
        wire: Wire,
        courier: Option<Arc<Courier>>,
        owner: Option<SmolStr>,
    ) -> Router {
        Router { common, wire, courier, closed: CancellationToken::new(), owner, state: Mutex::default() }
    }

    pub fn expect(
        &self,
        id: u64,
        interim: Option<&mpsc::Sender<Interim>>,
        outbox: Option<&Outbox>,
    ) -> Pending<'_> {
        let (sender, answer) = oneshot::channel();
        let mut state = self.state.lock();
        state
            .pending
            .insert(id, Waiting { answer: Some(sender), interim: interim.cloned(), outbox: outbox.cloned() });
        if outbox.is_some() && self.owner.is_some() {
            state.outbox = outbox.cloned();
        }
        Pending { router: self, id, answer }
    }

    /// `within` is the request whose own response carried the text. Returns the answer to it, if that is there.
    pub async fn receive(self: &Arc<Router>, text: Bytes, within: Option<u64>) -> Option<Answer> {
        self.take_in(ServerMessage::parse_all(&text), within).await
    }

    /// Takes a line of a program's output, which may be a banner, or a response behind other text.
    pub async fn receive_line(self: &Arc<Router>, line: Bytes) {
        let messages = ServerMessage::parse_all(&line);
        if !messages.is_empty() {
            self.state.lock().doubt = None;
            return drop(self.take_in(messages, None).await);
        }
        // Once the gateway has answered a request, a response inside a line may be the log of that answer.
        let may_be_echo = self.state.lock().has_asked && !line.starts_with(b"{");
        if let Some((id, answer)) = untidy::response_in(&line).filter(|_| !may_be_echo) {
            self.state.lock().doubt = None;
            self.complete(number(id.as_json()), answer.map(|answer| answer.map(|text| self.mask(text))));
        }
    }

    /// After a call got no answer, closes the link if `probe` gets none either and the server stays silent.
    pub fn doubt(self: &Arc<Router>, probe: Bytes) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (sender, heard) = oneshot::channel::<()>();
        match &mut self.state.lock().doubt {
            Some(_) => return,
            doubt => *doubt = Some(sender),
        }
        self.send_later(probe);
        let router = Arc::clone(self);
        runtime.spawn(self.closed.clone().run_until_cancelled_owned(async move {
            if tokio::time::timeout(router.common.limits.timeout, heard).await.is_err() {
                tracing::warn!("a process of `{}` has stopped answering, and is ended", router.common.key);
                router.close(Failure::Timeout);
            }
        }));
    }

    async fn take_in(
        self: &Arc<Router>,
        messages: Vec<ServerMessage>,
        within: Option<u64>,
    ) -> Option<Answer> {
        let mut own_answer = None;
        for message in messages {
            match message {
                ServerMessage::Response { id, answer } => {
                    let answer = answer.map(|text| self.mask(text));
                    // A server that could not read a request answers it with no id.
                    match id.map_or(within, |id| number(id.as_json())) {
                        id if id == within => own_answer = Some(answer),
                        id => self.complete(id, Ok(answer)),
                    }
                }
                ServerMessage::Request { id, method, params } => {
                    Box::pin(self.requested(id, &method, params, within)).await
                }
                ServerMessage::Notification { method, params } => {
                    _ = Box::pin(self.notified(method, params, within)).await
                }
            }
        }
        own_answer
    }

    pub async fn send(&self, message: Bytes) -> Result<(), Failure> {
        match &self.wire {
            Wire::Http(wire) => wire.notify(message).await,
            Wire::Pipe(_) if self.closed.is_cancelled() => Err(self.failure()),
            Wire::Pipe(pipe) => pipe.send(message).await.map_err(|_| self.failure()),
        }
    }

    pub fn send_later(self: &Arc<Router>, message: Bytes) {
        let (router, timeout) = (Arc::clone(self), self.common.limits.timeout);
        if let (false, Ok(runtime)) = (self.closed.is_cancelled(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { tokio::time::timeout(timeout, router.send(message)).await });
        }
    }

    pub fn close(&self, failure: Failure) {
        let mut state = self.state.lock();
        if state.failure.is_none() {
            state.failure = Some(failure);
            self.closed.cancel();
            if let Wire::Http(wire) = &self.wire {
                wire.say_goodbye(&self.common);
            }
        }
    }

    fn mask(&self, json: Bytes) -> Bytes {
        self.courier.iter().fold(self.common.mask.json(json), |json, courier| courier.mask(json))
    }

    fn failure(&self) -> Failure {
        self.state.lock().failure.clone().unwrap_or_else(|| Failure::Broken("it has closed".into()))
    }

    fn complete(&self, id: Option<u64>, answer: Result<Answer, Failure>) {
        let sender = id.and_then(|id| self.state.lock().pending.get_mut(&id)?.answer.take());
        if let Some(sender) = sender {
            drop(sender.send(answer));
        }
    }

    async fn requested(self: &Arc<Router>, id: Id, method: &str, params: Bytes, within: Option<u64>) {
        self.state.lock().has_asked = true;
        let Some(kind) = InputKind::of_method(method) else {
            let answer = if method == "ping" { Answer::empty() } else { Answer::method_not_found(method) };
            // In line, so that a server that sends requests without end is slowed by its own answers.
            return drop(
                tokio::time::timeout(self.common.limits.timeout, self.send(answer.response(Some(&id)))).await,
            );
        };
        let ask = Ask { kind, params: self.mask(params), id: Some(id), router: Arc::clone(self) };
        if let Some(call) = self.call_meant(within).filter(|_| within.is_some() || self.has_one_client()) {
            deliver(&call, Interim::Ask(ask), within.is_some()).await;
        }
    }

    async fn notified(&self, method: SmolStr, params: Bytes, within: Option<u64>) -> Option<()> {
        (within.is_some() || params.len() <= MAX_NOTICE_BYTES).then_some(())?;
        let params = Members::parse(&self.mask(params))?;
        let call = match method.strip_prefix("notifications/")? {
            "progress" => self.interim_of(
                number(&params.json("progressToken")?).filter(|id| within.is_none_or(|own| own == *id))?,
            ),
            "subscriptions/acknowledged" => {
                Some(self.interim_of(within.or_else(|| subscription_of(&params))?)?)
            }
            "resources/updated" => match subscription_of(&params) {
                Some(listening) => Some(self.interim_of(within.unwrap_or(listening))?),
                None => {
                    return self.common.subscribers.updated(&self.common.key, self.owner.as_ref(), &params);
                }
            },
            "message" | "elicitation/complete" => self.call_meant(within),
            other => {
                self.common.announce(
                    other.strip_suffix("/list_changed")?,
                    self.owner.is_none() && (within.is_none() || subscription_of(&params).is_some()),
                );
                return None;
            }
        };
        match call {
            Some(call) => deliver(&call, Interim::Notification { method, params }, within.is_some()).await,
            None if method == "notifications/progress" => {}
            None => {
                _ = self.state.lock().outbox.as_ref()?.try_send(Notice {
                    server: self.common.key.clone(),
                    method,
                    params,
                })
            }
        }
        None
    }

    /// The call on whose stream a message came, or else the newest call of the link's owner.
    fn call_meant(&self, within: Option<u64>) -> Option<mpsc::Sender<Interim>> {
        match within {
            Some(id) => self.interim_of(id),
            None => self
                .owner
                .as_ref()
                .and_then(|_| self.state.lock().pending.values().rev().find_map(|call| call.interim.clone())),
        }
    }

    /// Otherwise, a question that names no call could have one person confirm another's action.
    fn has_one_client(&self) -> bool {
        let state = self.state.lock();
        let mut clients =
            state.pending.values().filter(|call| call.interim.is_some()).map(|call| &call.outbox);
        let first = clients.next().unwrap_or(&None);
        clients.all(|other| match (first, other) {
            (Some(first), Some(other)) => first.same_channel(other),
            _ => first.is_none() && other.is_none(),
        })
    }

    fn interim_of(&self, id: u64) -> Option<mpsc::Sender<Interim>> {
        self.state.lock().pending.get(&id)?.interim.clone()
    }
}

/// A stream that other calls share must not wait for one slow caller.
async fn deliver(call: &mpsc::Sender<Interim>, interim: Interim, may_wait: bool) {
    if may_wait {
        return drop(call.send(interim).await);
    }
    if call.capacity() == 0 {
        tokio::task::yield_now().await;
    }
    drop(call.try_send(interim));
}

fn subscription_of(params: &Members) -> Option<u64> {
    number(params.json("_meta")?.get(modern::SUBSCRIPTION_ID)?)
}

/// Some servers give a numeric id back as a string.
fn number(id: &crate::json::Json) -> Option<u64> {
    id.scalar_text()?.parse().ok()
}

impl Pending<'_> {
    pub async fn answer(&mut self) -> Result<Answer, Failure> {
        tokio::select! {
            biased;
            Ok(answer) = &mut self.answer => answer,
            () = self.router.closed.cancelled() => Err(self.router.failure()),
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.router.state.lock().pending.remove(&self.id);
    }
}

impl Ask {
    pub fn respond(mut self, answer: &Answer) {
        self.send(answer);
    }

    fn send(&mut self, answer: &Answer) {
        if let Some(id) = self.id.take() {
            self.router.send_later(answer.response(Some(&id)));
        }
    }
}

impl Drop for Ask {
    fn drop(&mut self) {
        self.send(&Answer::error(code::METHOD_NOT_FOUND, "The client cannot be asked for this"));
    }
}

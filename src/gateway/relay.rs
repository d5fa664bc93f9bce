//! Carries one call between a client and an MCP server, whichever revision each speaks.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::bookkeeping::Reservation;
use super::continuation::{Resumed, State};
use super::exchange::Line;
use super::fleet::{LONGEST_LAG, RemoteOutcome};
use super::outcome::Trouble;
use super::resolve::ToServer;
use super::{Gateway, Refusal, Visit};
use crate::json::{Json, Object};
use crate::mcp::bridge::{self, InputRequired};
use crate::mcp::{self, Answer, InputKind, Members};
use crate::meter::Receipt;
use crate::object;
use crate::telemetry::Carrier;
use crate::upstream::{Ask, Call, Failure, Interim, McpServer, Running, Step};

/// How often one request may have its client asked for input.
const MAX_QUESTIONS: usize = 64;

/// The key of an older server's question, when it is put to a modern client.
const QUESTION: &str = "question";

pub struct Relay<'a> {
    pub visit: &'a Visit,
    pub line: &'a Line,
    pub server: &'a Arc<McpServer>,
    pub request: ToServer,
    pub reservation: &'a Reservation,
    pub trace: Option<Arc<Carrier>>,
}

enum Paused {
    Answered(Answer),
    /// By an older server, of a modern client.
    Asked(Box<Ask>),
}

impl Relay<'_> {
    pub async fn run(mut self) -> Result<Answer, Trouble> {
        let mut running = match self.request.resumed.take().map(|resumed| *resumed) {
            None => self.start(None, None),
            Some(Resumed { responses, state: State::Upstream { state, asked }, .. }) => {
                self.start(responses.and_then(|all| responses_to(asked, all)), state)
            }
            Some(Resumed { responses, state: State::Held(handle), .. })
                if !self.visit.gateway.continuations.is_own(&handle) =>
            {
                return Box::pin(self.run_elsewhere(handle, responses)).await;
            }
            Some(Resumed { responses, state: State::Held(handle), .. }) => {
                let held =
                    self.visit.gateway.continuations.take(&self.visit.caller.principal().owner, &handle);
                let (running, ask) = held.ok_or_else(Refusal::state_used)?;
                match responses
                    .as_ref()
                    .and_then(|all| all.get(QUESTION))
                    .filter(|one| one.as_object().is_some())
                {
                    Some(response) => ask.respond(&Answer::result(response)),
                    None => return Ok(self.hold(running, ask)),
                }
                running
            }
        };
        let mut asked = 0;
        loop {
            let paused = self.follow(&mut running).await;
            let result =
                match paused.map_err(|failure| if asked > 0 { failure.after_sending() } else { failure })? {
                    Paused::Asked(ask) => return Ok(self.hold(running, *ask)),
                    Paused::Answered(Answer::Result(result)) => result,
                    Paused::Answered(error) => return Ok(error),
                };
            let Some(required) = bridge::input_required(&result).map_err(Failure::Malformed)? else {
                return Ok(Answer::Result(result));
            };
            if self.visit.peer.revision.is_modern() {
                return Box::pin(self.pass_on(required)).await;
            }
            // A round without a question counts too, or it could repeat without end.
            asked += required.requests.len().max(1);
            if asked > MAX_QUESTIONS {
                return Err(Failure::Malformed("it keeps asking for input").into());
            }
            running = self.start(Box::pin(self.gather(&required)).await?, required.state);
        }
    }

    async fn run_elsewhere(&self, handle: SmolStr, responses: Option<Json>) -> Result<Answer, Trouble> {
        let (gateway, owner) = (&self.visit.gateway, &self.visit.caller.principal().owner);
        let (receipt, patience) = (self.reservation.receipt(), self.server.limits().timeout + LONGEST_LAG);
        let outcome = gateway.resume_elsewhere(owner, handle, responses, receipt, patience).await;
        match outcome.ok_or(Failure::Timeout)? {
            RemoteOutcome::Result(text) => Ok(Answer::Result(text.into())),
            RemoteOutcome::Error(text) => Ok(Answer::Error(text.into())),
            RemoteOutcome::Gone => Err(Refusal::state_used().into()),
            RemoteOutcome::Failed(cause) => Err(Failure::Broken(cause).into()),
        }
    }

    fn start(&self, responses: Option<Json>, state: Option<Json>) -> Running {
        let ToServer { method, params, name, mirrored, .. } = &self.request;
        let mut more = Object::default();
        for (key, value) in [("inputResponses", responses), ("requestState", state)] {
            if let Some(value) = value {
                more.insert(key, value);
            }
        }
        let params = if more.is_empty() {
            params.clone()
        } else {
            [params, &b","[..], &Json::from(more).to_members()].concat().into()
        };
        self.server.start(Call {
            owner: Some(self.visit.caller.principal().owner.clone()),
            behalf: self.visit.caller.behalf(),
            method,
            params,
            name: name.clone(),
            mirrored: mirrored.clone(),
            peer: self.visit.peer_towards(self.server),
            wants_progress: self.line.progress_token.is_some(),
            outbox: self.visit.session.as_ref().map(|session| session.live.outbox.clone()),
            trace: self.trace.clone(),
        })
    }

    /// The server's time runs only while no question of its is with the client. Progress does not extend it.
    async fn follow(&self, running: &mut Running) -> Result<Paused, Failure> {
        let window = self.server.limits().timeout;
        let mut deadline = Instant::now() + window;
        let (mut questions, mut asked) = (FuturesUnordered::new(), 0);
        loop {
            let step = tokio::select! {
                biased;
                () = sleep_until(deadline), if questions.is_empty() => return Err(Failure::Timeout),
                Some(()) = questions.next() => {
                    deadline = Instant::now() + window;
                    continue;
                }
                step = running.next() => step,
            };
            match step {
                Step::Done(done) => return done.map(Paused::Answered),
                Step::Interim(Interim::Notification { method, params }) => {
                    _ = timeout_at(deadline, self.notify(&method, params)).await
                }
                Step::Interim(Interim::Ask(_)) if asked == MAX_QUESTIONS => {
                    return Err(Failure::Malformed("it keeps asking for input"));
                }
                Step::Interim(Interim::Ask(ask)) => {
                    asked += 1;
                    match Box::pin(self.permit(ask.kind)).await {
                        Err(refusal) => {
                            ask.respond(&Answer::error(refusal.status.as_u16().into(), &refusal.message))
                        }
                        Ok(()) if self.visit.peer.revision.is_modern() => {
                            return Ok(Paused::Asked(Box::new(ask)));
                        }
                        Ok(()) => questions.push(Box::pin(self.put_to_client(ask))),
                    }
                }
            }
        }
    }

    async fn notify(&self, method: &str, params: Members) {
        let params = match (method, &self.line.progress_token) {
            ("notifications/progress", Some(token)) => params.with("progressToken", token.clone()),
            ("notifications/message", _) if self.visit.peer.wants_log(&params) => params,
            ("notifications/elicitation/complete", _) if !self.visit.peer.revision.is_modern() => params,
            _ => return,
        };
        self.line.send(mcp::notification(method, &params.to_bytes())).await;
    }

    /// From an older server to an older client.
    async fn put_to_client(&self, ask: Ask) {
        if let Some(answer) = self.ask_client(ask.kind, &ask.params).await {
            ask.respond(&answer);
        }
    }

    /// From an older server to a modern client.
    fn hold(&self, running: Running, ask: Ask) -> Answer {
        let (continuations, lifetime) =
            (&self.visit.gateway.continuations, self.server.limits().input_timeout);
        let question =
            Members::default().with("method", ask.kind.method()).with_text("params", ask.params.clone());
        let questions = Members::default().with_text(QUESTION, question.to_bytes());
        let state = State::Held(continuations.hold(self.visit, &self.request, running, ask, lifetime));
        let result = Members::default()
            .with("resultType", "input_required")
            .with_text("inputRequests", questions.to_bytes())
            .with("requestState", self.seal(&state));
        Answer::Result(result.to_bytes().into())
    }

    /// From a modern server to a modern client.
    async fn pass_on(&self, required: InputRequired) -> Result<Answer, Trouble> {
        self.permit_all(&required).await?;
        let asked = required.requests.into_iter().map(|request| request.key).collect();
        let state = State::Upstream { state: required.state, asked };
        Ok(Answer::Result(required.rest.with("requestState", self.seal(&state)).to_bytes().into()))
    }

    /// The `requestState` with which the client goes on.
    fn seal(&self, state: &State) -> String {
        let (receipt, lifetime) = (self.reservation.receipt(), self.server.limits().input_timeout);
        self.visit.gateway.continuations.seal(self.visit, &self.request, state, receipt, lifetime)
    }

    /// From a modern server to an older client.
    async fn gather(&self, required: &InputRequired) -> Result<Option<Json>, Trouble> {
        self.permit_all(required).await?;
        let mut responses = Object::default();
        for request in &required.requests {
            let answer = self.ask_client(request.kind, &request.params.to_vec()).await;
            let response = answer
                .and_then(|answer| answer.parse_result())
                .ok_or_else(|| Refusal::no_input(request.kind))?;
            responses.insert(request.key.clone(), response);
        }
        Ok(Some(responses.into()).filter(|_| !required.requests.is_empty()))
    }

    async fn permit_all(&self, required: &InputRequired) -> Result<(), Refusal> {
        for kind in InputKind::ALL {
            if required.requests.iter().any(|request| request.kind == kind) {
                self.permit(kind).await?;
            }
        }
        Ok(())
    }

    async fn permit(&self, kind: InputKind) -> Result<(), Refusal> {
        self.visit.permit_question(kind, &self.request.server).await
    }

    /// `None` if the client cannot be asked, or does not answer in time.
    async fn ask_client(&self, kind: InputKind, params: &[u8]) -> Option<Answer> {
        let session = self
            .visit
            .session
            .as_ref()
            .filter(|_| self.line.streams() && self.visit.peer.inputs.has(kind))?;
        let mut question = session.live.new_question();
        let asking = async {
            self.line.send(mcp::request(&question.id(), kind.method(), params)).await.then_some(())?;
            session.ended.run_until_cancelled(question.answer()).await?
        };
        let asking = self.visit.gateway.stopping.run_until_cancelled(asking);
        let answer =
            tokio::time::timeout(self.server.limits().input_timeout, asking).await.ok().flatten().flatten();
        if answer.is_none() {
            let withdrawal = object! {"requestId": question.id().as_json().clone()};
            self.line.try_send(mcp::notification("notifications/cancelled", &withdrawal.to_vec()));
        }
        answer
    }
}

/// Goes on with a call that is held here, once another replica has decided and recorded its continuation.
pub async fn resume_for_other(
    gateway: &Arc<Gateway>,
    owner: &str,
    handle: SmolStr,
    responses: Option<Json>,
    receipt: Option<Receipt>,
) -> RemoteOutcome {
    let Some((visit, mut request)) = gateway.continuations.take_origin(owner, &handle).map(|origin| *origin)
    else {
        return RemoteOutcome::Gone;
    };
    let Some(server) = visit.snapshot.upstreams.servers.get(&request.server) else {
        return RemoteOutcome::Gone;
    };
    request.resumed = Some(Box::new(Resumed { responses, state: State::Held(handle), paid: None }));
    let (line, reservation) = (Line::default(), Reservation::paid_elsewhere(gateway, receipt));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    match (Relay { visit: &visit, line: &line, server, request, reservation: &reservation, trace: None })
        .run()
        .await
    {
        Ok(Answer::Result(result)) => RemoteOutcome::Result(text(&result)),
        Ok(Answer::Error(error)) => RemoteOutcome::Error(text(&error)),
        Err(Trouble::Upstream(failure)) => RemoteOutcome::Failed(failure.to_string()),
        Err(Trouble::Database(_)) => RemoteOutcome::Gone,
        Err(Trouble::Refused(refusal)) => RemoteOutcome::Failed(refusal.reason.into()),
    }
}

fn responses_to(asked: Vec<SmolStr>, all: Json) -> Option<Json> {
    let mut all = all.into_object()?;
    let answered = asked.into_iter().filter_map(|key| Some((all.remove(&key)?, key)));
    Some(answered.fold(Object::default(), |kept, (response, key)| kept.with(key, response)).into())
}

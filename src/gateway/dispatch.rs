//! Sends a recorded call on, and records how it ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bookkeeping::Reservation;
use super::record::Recorded;
use super::relay::Relay;
use super::resolve::Outbound;
use super::{Refusal, RefusalKind, Visit, builtin};
use crate::audit::{Details, OpenCall, Outcome};
use crate::json::Json;
use crate::load;
use crate::mcp::{Answer, Members, Peer, bridge, tool_text};
use crate::telemetry::{CallersTrace, Carrier, Observation};
use crate::upstream::{BackendReply, Call, DatabaseError, Failure, QueryFailure, Subscription};

const INTERIM_BACKLOG: usize = 16;

/// How the caller can be reached while the call runs.
#[derive(Default)]
pub struct Delivery {
    /// The caller accepts a stream, so messages can precede the answer.
    pub streams: bool,
    pub progress_token: Option<Json>,
    /// Stops the call. Its row then says `cancelled`.
    pub cancel: Arc<CancellationToken>,
    pub trace: Option<Box<CallersTrace>>,
}

pub enum Event {
    /// A whole JSON-RPC message for the caller.
    Interim(Bytes),
    /// The last event. A call that was cancelled has none.
    Done(Result<Answered, Refusal>),
}

pub struct Answered {
    pub answer: Answer,
    pub subscription: Option<Subscription>,
}

/// A running call, as a stream of events. Dropping it cancels a modern client's call. An older
/// client's goes on, since for those a lost connection is not a cancellation.
pub struct Exchange {
    running: Option<BoxFuture<'static, Option<Result<Answered, Refusal>>>>,
    has_own_task: bool,
    interim: Option<mpsc::Receiver<Bytes>>,
    done: Option<Result<Answered, Refusal>>,
    cancel_on_drop: Option<Arc<CancellationToken>>,
    tasks: TaskTracker,
}

/// The way to the caller, for as long as the call runs.
#[derive(Default)]
pub struct Line {
    sender: Option<mpsc::Sender<Bytes>>,
    pub progress_token: Option<Json>,
}

pub enum Trouble {
    Upstream(Failure),
    Database(DatabaseError),
    /// A later step of the call was refused.
    Refused(Box<Refusal>),
}

enum Reply {
    Mcp(Answer, Option<Subscription>),
    Backend(BackendReply),
}

pub fn start(visit: Visit, recorded: Recorded, delivery: Delivery, mut observation: Observation) -> Exchange {
    let (call, outbound, mut reservation) = recorded.into_parts();
    observation.note_audit_row(call.seq());
    let trace = observation.admit();
    let Delivery { streams, progress_token, cancel, .. } = delivery;
    let (sender, interim) = streams.then(|| mpsc::channel(INTERIM_BACKLOG)).unzip();
    let line = Line { sender, progress_token: progress_token.filter(|_| streams) };
    let (tasks, cancel_on_drop) =
        (visit.gateway.tasks.clone(), visit.peer.revision.is_modern().then(|| cancel.clone()));
    let running = async move {
        reservation.set_out(!cancel.is_cancelled());
        let reply = cancel.run_until_cancelled(send(&visit, outbound, &line, &reservation, trace)).await?;
        reservation.set_out(reply.as_ref().err().is_none_or(Trouble::may_have_run));
        if reservation.awaits_success() && reply.as_ref().is_ok_and(Reply::is_success) {
            Box::pin(reservation.succeed()).await;
        }
        observation.note_tool_error(|| reply.as_ref().is_ok_and(Reply::is_tool_error));
        Some(conclude(call, observation, reply))
    };
    Exchange {
        running: Some(running.boxed()),
        has_own_task: false,
        interim,
        done: None,
        cancel_on_drop,
        tasks,
    }
}

async fn send(
    visit: &Visit,
    outbound: Outbound,
    line: &Line,
    reservation: &Reservation,
    trace: Option<Arc<Carrier>>,
) -> Result<Reply, Trouble> {
    let upstreams = &visit.snapshot.upstreams;
    let missing = || Failure::Unreachable("it is not configured".into());
    Ok(match outbound {
        Outbound::Backend { connector, request } => Reply::Backend(
            Box::pin(upstreams.backends.get(&connector).ok_or_else(missing)?.send(
                request,
                &visit.caller.behalf(),
                trace.as_deref(),
            ))
            .await?,
        ),
        Outbound::Server(request) => {
            let server = upstreams.servers.get(&request.server).ok_or_else(missing)?;
            Reply::Mcp(Relay { visit, line, server, request, reservation, trace }.run().await?, None)
        }
        Outbound::Subscription { server, uri, outbox } => {
            let server = upstreams.servers.get(&server).ok_or_else(missing)?;
            let (owner, peer) = (Some(visit.caller.principal().owner.clone()), visit.peer_towards(server));
            let subscribing = server.subscribe(
                Call {
                    owner,
                    behalf: visit.caller.behalf(),
                    peer: Peer { log_level: None, ..peer },
                    ..Call::own("", "")
                },
                uri,
                outbox,
            );
            let (answer, subscription) = Box::pin(subscribing).await?;
            let subscription = matches!(answer, Answer::Result(_)).then_some(subscription);
            Reply::Mcp(answer, subscription)
        }
        Outbound::Builtin { tool, arguments } => Reply::Mcp(builtin::run(visit, tool, arguments), None),
        Outbound::Nothing => Reply::Mcp(Answer::empty(), None),
    })
}

/// A tool that reports a failure of its own has still answered, so its row says `ok`.
fn conclude(
    call: OpenCall,
    observation: Observation,
    reply: Result<Reply, Trouble>,
) -> Result<Answered, Refusal> {
    let seq = call.seq();
    let finish = |outcome, describe: &dyn Fn(&mut Details)| {
        call.finish(outcome, |details| {
            describe(details);
            observation.end(outcome, details.reason.clone());
        });
    };
    let text_result = |text: &str, is_error| Answered {
        answer: Answer::result(&tool_text(text, is_error).into()),
        subscription: None,
    };
    match reply {
        Ok(Reply::Mcp(Answer::Result(result), subscription)) => {
            finish(Outcome::Ok, &|details| details.tool_error = bridge::reports_failure(&result));
            Ok(Answered { answer: Answer::Result(result), subscription })
        }
        Ok(Reply::Mcp(answer, _)) => {
            finish(Outcome::Error, &|details| {
                (details.reason, details.rpc_error) = (Some("rpc_error".into()), answer.error_code())
            });
            Ok(Answered { answer, subscription: None })
        }
        Ok(Reply::Backend(BackendReply { status, text })) if status.is_success() => {
            finish(Outcome::Ok, &|_| {});
            Ok(text_result(&text, false))
        }
        Ok(Reply::Backend(BackendReply { status, text })) => {
            finish(Outcome::Error, &|details| {
                (details.reason, details.http_status) =
                    (Some("backend_refused".into()), Some(status.as_u16()));
            });
            Ok(text_result(&format!("{status}: {text}"), true))
        }
        Err(Trouble::Refused(refusal)) => {
            let audit_seq = refusal.audit_seq.or(Some(seq));
            finish(Outcome::Error, &|details| details.reason = Some(refusal.reason.clone()));
            Err(Refusal { audit_seq, ..*refusal })
        }
        Err(Trouble::Database(error)) => {
            let refusal = refusal_of(&error, seq);
            finish(Outcome::Error, &|details| {
                (details.reason, details.error) = (Some(refusal.reason.clone()), Some(error.cause.clone()));
            });
            Err(refusal)
        }
        Err(Trouble::Upstream(failure)) => {
            let refusal = Refusal::of_failure(&failure, seq);
            finish(Outcome::Error, &|details| {
                (details.reason, details.error) = (Some(failure.reason().into()), Some(failure.to_string()));
                details.http_status =
                    if let Failure::Status(status) = failure { Some(status.as_u16()) } else { None };
            });
            Err(refusal)
        }
    }
}

fn refusal_of(error: &DatabaseError, audit_seq: u64) -> Refusal {
    let failed = Refusal::of_failure(&Failure::Broken(String::new()), audit_seq);
    let ran =
        if error.has_run { "The query has run, and has changed nothing." } else { "The call has not run." };
    match &error.for_caller {
        Some(cause) => Refusal {
            kind: RefusalKind::BadArguments,
            status: http::StatusCode::BAD_REQUEST,
            reason: "backend_refused".into(),
            message: format!("The database refused the arguments: {cause:.1000}"),
            advice: format!("{ran} Correct the arguments and call again."),
            ..failed
        },
        None => Refusal {
            reason: "query_failed".into(),
            message: "The query failed in the database".into(),
            advice: format!("{ran} Do not repeat it unchanged; tell the user."),
            ..failed
        },
    }
}

impl Trouble {
    fn may_have_run(&self) -> bool {
        match self {
            Trouble::Upstream(failure) => failure.may_have_run(),
            Trouble::Database(error) => error.has_run,
            Trouble::Refused(_) => true,
        }
    }
}

impl Reply {
    fn is_tool_error(&self) -> bool {
        let Reply::Mcp(Answer::Result(result), _) = self else { return false };
        Members::parse(result.outline())
            .is_some_and(|members| members.all("isError").any(|flag| flag == "true".as_bytes()))
    }

    fn is_success(&self) -> bool {
        match self {
            Reply::Mcp(Answer::Result(result), _) => bridge::is_success(result),
            Reply::Mcp(Answer::Error(_), _) => false,
            Reply::Backend(reply) => reply.status.is_success(),
        }
    }
}

impl Line {
    pub fn streams(&self) -> bool {
        self.sender.is_some()
    }

    /// Returns whether the caller is still there.
    pub async fn send(&self, message: Bytes) -> bool {
        match &self.sender {
            Some(sender) => sender.send(message).await.is_ok(),
            None => false,
        }
    }

    pub fn try_send(&self, message: Bytes) {
        self.sender.as_ref().map(|sender| sender.try_send(message));
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Trouble {
        Trouble::Upstream(failure)
    }
}

impl From<QueryFailure> for Trouble {
    fn from(failure: QueryFailure) -> Trouble {
        match failure {
            QueryFailure::Upstream(failure) => Trouble::Upstream(failure),
            QueryFailure::Database(error) => Trouble::Database(error),
        }
    }
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Trouble {
        Trouble::Refused(Box::new(refusal))
    }
}

impl Exchange {
    /// Until now the call ran only while this stream was polled, which saves a task for most calls.
    fn move_to_own_task(&mut self) {
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| !self.has_own_task);
        if let Some((runtime, running)) = runtime.and_then(|runtime| Some((runtime, self.running.take()?))) {
            let task = self.tasks.spawn_on(load::scope(load::hand_over(), running), &runtime);
            self.running = Some(task.map(|joined| joined.ok()?.0).boxed());
            self.has_own_task = true;
        }
    }
}

impl Stream for Exchange {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(Poll::Ready(done)) = self.running.as_mut().map(|running| running.poll_unpin(context)) {
            (self.running, self.done) = (None, done);
        }
        match self.interim.as_mut().map(|interim| interim.poll_recv(context)) {
            Some(Poll::Ready(Some(message))) => {
                // From here on a slow reader could stop the polling, and with it the call's time limit.
                self.move_to_own_task();
                Poll::Ready(Some(Event::Interim(message)))
            }
            Some(Poll::Pending) => Poll::Pending,
            _ if self.running.is_some() => Poll::Pending,
            _ => Poll::Ready(self.done.take().map(Event::Done)),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        match &self.cancel_on_drop {
            Some(cancel) if self.running.is_some() => cancel.cancel(),
            _ => self.move_to_own_task(),
        }
    }
}

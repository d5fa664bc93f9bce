//! Sends a recorded call on, and records how it ends.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::judge::Outbound;
use super::record::Recorded;
use super::{Refusal, Visit, builtin};
use crate::audit::{OpenCall, Outcome};
use crate::json::Json;
use crate::mcp::{Answer, tool_text};
use crate::upstream::{BackendReply, Call, Failure, Interim};

const INTERIM_BACKLOG: usize = 16;

/// How the caller can be reached while the call runs.
#[derive(Default)]
pub struct Delivery {
    /// The caller accepts a stream, so notifications can precede the answer.
    pub streams: bool,
    pub progress_token: Option<Json>,
}

pub enum Event {
    /// A whole JSON-RPC message for the caller.
    Interim(Bytes),
    /// Always the last event.
    Done(Result<Answer, Refusal>),
}

/// A running call, as a stream of events. Dropping it leaves the call to finish unobserved, since a
/// lost connection is not a cancellation.
pub struct Exchange {
    running: Option<BoxFuture<'static, Result<Answer, Refusal>>>,
    interim: Option<mpsc::Receiver<Bytes>>,
    done: Option<Result<Answer, Refusal>>,
    tasks: TaskTracker,
}

pub fn start(visit: Visit, recorded: Recorded, delivery: Delivery) -> Exchange {
    let (sender, interim) = delivery.streams.then(|| mpsc::channel(INTERIM_BACKLOG)).unzip();
    let tasks = visit.gateway.tasks.clone();
    let running = async move {
        let (call, outbound) = recorded.into_parts();
        let reply = send(&visit, outbound, delivery.progress_token.as_ref(), sender.as_ref()).await;
        conclude(call, reply)
    };
    Exchange { running: Some(running.boxed()), interim, done: None, tasks }
}

enum Reply {
    Mcp(Answer),
    Backend(BackendReply),
}

async fn send(
    visit: &Visit,
    outbound: Outbound,
    progress_token: Option<&Json>,
    interim: Option<&Interim>,
) -> Result<Reply, Failure> {
    let missing = || Failure::Unreachable("it is not configured".into());
    match outbound {
        Outbound::Backend { connector, request } => visit
            .snapshot
            .backends
            .get(&connector)
            .ok_or_else(missing)?
            .send(request)
            .await
            .map(Reply::Backend),
        Outbound::Server { server, method, params } => {
            let principal = Some(visit.caller.principal().id());
            let call = Call { principal, method, params: &params, progress_token, interim };
            visit.snapshot.servers.get(&server).ok_or_else(missing)?.call(call).await.map(Reply::Mcp)
        }
        Outbound::Builtin { tool, arguments } => Ok(Reply::Mcp(builtin::run(visit, tool, arguments))),
        Outbound::Nothing => Ok(Reply::Mcp(Answer::result(&crate::object! {}))),
    }
}

/// A tool that reports a failure of its own has still answered, so its row says `ok`.
fn conclude(call: OpenCall, reply: Result<Reply, Failure>) -> Result<Answer, Refusal> {
    match reply {
        Ok(Reply::Mcp(answer @ Answer::Result(_))) => {
            call.finish(Outcome::Ok, |_| {});
            Ok(answer)
        }
        Ok(Reply::Mcp(error)) => {
            call.finish(Outcome::Error, |details| {
                (details.reason, details.rpc_error) = (Some("rpc_error".into()), error.error_code());
            });
            Ok(error)
        }
        Ok(Reply::Backend(BackendReply { status, text })) if status.is_success() => {
            call.finish(Outcome::Ok, |_| {});
            Ok(Answer::result(&tool_text(&text, false).into()))
        }
        Ok(Reply::Backend(BackendReply { status, text })) => {
            call.finish(Outcome::Error, |details| {
                (details.reason, details.http_status) =
                    (Some("backend_refused".into()), Some(status.as_u16()));
            });
            Ok(Answer::result(&tool_text(&format!("{status}: {text}"), true).into()))
        }
        Err(failure) => {
            let refusal = Refusal::of_failure(&failure, call.seq());
            call.finish(Outcome::Error, |details| {
                (details.reason, details.error) = (Some(failure.reason().into()), Some(failure.to_string()));
                details.http_status =
                    if let Failure::Status(status) = failure { Some(status.as_u16()) } else { None };
            });
            Err(refusal)
        }
    }
}

impl Exchange {
    /// Stops the call now. Its row says `cancelled`.
    pub fn cancel(mut self) {
        self.running = None;
    }
}

impl Stream for Exchange {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(Poll::Ready(done)) = self.running.as_mut().map(|running| running.poll_unpin(context)) {
            (self.running, self.done) = (None, Some(done));
        }
        // Only `running` sends, and only while it is polled here, so there is nothing else to wait on.
        if let Some(Ok(message)) = self.interim.as_mut().map(mpsc::Receiver::try_recv) {
            return Poll::Ready(Some(Event::Interim(message)));
        }
        match self.running {
            Some(_) => Poll::Pending,
            None => Poll::Ready(self.done.take().map(Event::Done)),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let (Some(running), Ok(runtime)) = (self.running.take(), tokio::runtime::Handle::try_current()) {
            self.tasks.spawn_on(running, &runtime);
        }
    }
}

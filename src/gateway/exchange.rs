//! A running call, as its caller sees it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Refusal, Visit};
use crate::json::Json;
use crate::load;
use crate::mcp::Answer;
use crate::telemetry::CallersTrace;
use crate::upstream::Subscription;

const INTERIM_BACKLOG: usize = 16;

/// A stream of events. Dropping it cancels a modern client's call. An older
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

impl Exchange {
    /// `run` is given the way to the caller, and the token that cancels the call. It gives `None` if that has happened.
    pub(super) fn new<F>(
        visit: Visit,
        delivery: Delivery,
        run: impl FnOnce(Visit, Line, Arc<CancellationToken>) -> F,
    ) -> Exchange
    where
        F: Future<Output = Option<Result<Answered, Refusal>>> + Send + 'static,
    {
        let Delivery { streams, progress_token, cancel, .. } = delivery;
        let (sender, interim) = streams.then(|| mpsc::channel(INTERIM_BACKLOG)).unzip();
        let line = Line { sender, progress_token: progress_token.filter(|_| streams) };
        Exchange {
            has_own_task: false,
            interim,
            done: None,
            cancel_on_drop: visit.peer.revision.is_modern().then(|| Arc::clone(&cancel)),
            tasks: visit.gateway.tasks.clone(),
            running: Some(run(visit, line, cancel).boxed()),
        }
    }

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
        if let Some(sender) = &self.sender {
            drop(sender.try_send(message));
        }
    }
}

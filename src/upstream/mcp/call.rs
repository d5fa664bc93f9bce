//! A request to a server, and its progress.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue};
use smol_str::SmolStr;
use tokio::sync::mpsc;

use super::link::{Attempt, Link};
use super::{Interim, McpServer, Outbox};
use crate::load;
use crate::mcp::{Answer, Peer, Revision};
use crate::telemetry::Carrier;
use crate::upstream::{Behalf, Failure};

const INTERIM_BACKLOG: usize = 256;

#[derive(Clone)]
pub struct Call {
    /// The principal. `None` for the gateway's own requests.
    pub owner: Option<SmolStr>,
    pub behalf: Behalf,
    pub method: &'static str,
    /// The members of `params`, without the braces.
    pub params: Bytes,
    /// For a modern server over HTTP: the tool, prompt or URI, and the arguments that headers repeat.
    pub name: Option<SmolStr>,
    pub mirrored: Vec<(HeaderName, HeaderValue)>,
    pub peer: Peer,
    pub wants_progress: bool,
    /// Where notifications go that the server sends after the call.
    pub outbox: Option<Outbox>,
    pub trace: Option<Arc<Carrier>>,
}

/// A call in flight. It has no time limit of its own, and dropping it cancels it.
pub struct Running {
    answer: BoxFuture<'static, Result<Answer, Failure>>,
    done: Option<Result<Answer, Failure>>,
    interim: mpsc::Receiver<Interim>,
}

pub enum Step {
    Interim(Interim),
    Done(Result<Answer, Failure>),
}

impl Call {
    /// A request that any working server answers, and that changes nothing.
    pub(super) fn harmless(is_modern: bool) -> Call {
        Call::own(if is_modern { "server/discover" } else { "ping" }, "")
    }

    pub fn own(method: &'static str, params: impl Into<Bytes>) -> Call {
        let peer = Peer::plain(Revision::MODERN);
        Call {
            owner: None,
            behalf: Behalf::Gateway,
            method,
            params: params.into(),
            name: None,
            mirrored: Vec::new(),
            peer,
            wants_progress: false,
            outbox: None,
            trace: None,
        }
    }
}

impl McpServer {
    pub fn start(self: &Arc<McpServer>, call: Call) -> Running {
        let server = Arc::clone(self);
        Running::new(async move |interim| {
            let _slot =
                load::take_slot(&server.slots, server.limits().max_concurrency).ok_or(Failure::Busy)?;
            server.request(&call, Some(&interim)).await
        })
    }

    /// For the gateway's own requests, which a full server must not keep out.
    pub(super) async fn ask(&self, call: &Call) -> Result<Answer, Failure> {
        tokio::time::timeout(self.limits().timeout, self.request(call, None))
            .await
            .map_err(|_| Failure::Timeout)?
    }

    pub(super) async fn link_for(&self, call: &Call) -> Result<Arc<Link>, Failure> {
        let opening = self.pool.link_for(&self.common, call);
        tokio::time::timeout(self.limits().timeout, opening).await.map_err(|_| Failure::Timeout)?
    }

    async fn request(&self, call: &Call, interim: Option<&mpsc::Sender<Interim>>) -> Result<Answer, Failure> {
        let mut is_repeat = false;
        loop {
            let link = self.pool.link_for(&self.common, call).await?;
            match link.request(call, interim).await? {
                Attempt::Answered(answer) => return Ok(answer),
                Attempt::NotRun(failure) if is_repeat => return Err(failure),
                Attempt::NotRun(_) => link.close(),
            }
            is_repeat = true;
        }
    }
}

impl Running {
    pub(super) fn new<F>(request: impl FnOnce(mpsc::Sender<Interim>) -> F) -> Running
    where
        F: Future<Output = Result<Answer, Failure>> + Send + 'static,
    {
        let (sender, interim) = mpsc::channel(INTERIM_BACKLOG);
        Running { answer: request(sender).boxed(), done: None, interim }
    }

    /// `Done` comes last, after all that the server sent before its answer. Nothing is lost if the
    /// returned future is dropped.
    pub async fn next(&mut self) -> Step {
        loop {
            if let Ok(interim) = self.interim.try_recv() {
                return Step::Interim(interim);
            }
            if let Some(done) = self.done.take() {
                return Step::Done(done);
            }
            tokio::select! {
                biased;
                done = &mut self.answer => self.done = Some(done),
                Some(interim) = self.interim.recv() => return Step::Interim(interim),
            }
        }
    }
}

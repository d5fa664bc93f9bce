//! One session with a server, or one process of it. Ids and progress tokens on it are the gateway's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::courier::Courier;
use super::handshake::{Terms, Wish};
use super::http::HttpWire;
use super::router::{Interim, Router};
use super::{Call, Common, Reach, old_sse, process};
use crate::json::{Json, Object};
use crate::mcp::{self, Answer, LogLevel, Revision, modern};
use crate::object;
use crate::upstream::Failure;

const PIPE_BACKLOG: usize = 64;

pub struct Link {
    router: Arc<Router>,
    terms: Terms,
    next_id: AtomicU64,
    /// The most verbose level that an older server has been asked for.
    log_level: Mutex<Option<LogLevel>>,
}

/// How messages get to the server.
pub enum Wire {
    /// Each request has its own response.
    Http(Box<HttpWire>),
    /// All messages share one stream in each direction: stdio, or the old HTTP+SSE transport.
    Pipe(mpsc::Sender<Bytes>),
}

pub enum Attempt {
    Answered(Answer),
    /// The server did not know the session or the revision, so the request may be sent again on a new link.
    NotRun(Failure),
}

/// Tells the server if a request is dropped before its answer.
struct Unanswered<'a> {
    router: &'a Arc<Router>,
    id: Option<u64>,
    is_modern: bool,
}

impl Link {
    pub async fn connect(common: &Arc<Common>, wish: &Wish, use_old_sse: bool) -> Result<Link, Failure> {
        let courier = if let Ok(Reach::Url(destination)) = &common.reach {
            Some(Arc::new(Courier::new(destination, wish.behalf.clone())))
        } else {
            None
        };
        let router_over =
            |wire| Arc::new(Router::new(Arc::clone(common), wire, courier.clone(), wish.owner.clone()));
        let (sender, outgoing) = mpsc::channel(PIPE_BACKLOG);
        let router = match &courier {
            Some(courier) if !use_old_sse => router_over(Wire::Http(Box::new(HttpWire::new(courier)))),
            _ => router_over(Wire::Pipe(sender)),
        };
        match (common.reach.as_ref().map_err(Failure::clone)?, &courier) {
            (Reach::Program(program), _) => process::start(program, &router, outgoing)?,
            (Reach::Url(_), Some(courier)) if use_old_sse => {
                old_sse::connect(Arc::clone(courier), &router, outgoing).await?
            }
            (Reach::Url(_), _) => {}
        }
        let terms = Terms { revision: None, capabilities: Json::Null };
        Ok(Link { router, terms, next_id: AtomicU64::new(1), log_level: Mutex::new(None) })
    }

    pub async fn settle(&mut self, terms: Terms) -> Result<(), Failure> {
        self.terms = terms;
        let Some(revision) = self.terms.revision.filter(|revision| !revision.is_modern()) else {
            return Ok(());
        };
        if let Wire::Http(wire) = &self.router.wire {
            wire.set_revision(revision);
        }
        self.router.send(mcp::notification("notifications/initialized", b"{}")).await?;
        super::http::listen(&self.router).await;
        Ok(())
    }

    pub async fn request(
        &self,
        call: &Call,
        interim: Option<&mpsc::Sender<Interim>>,
    ) -> Result<Attempt, Failure> {
        if let Some(courier) = &self.router.courier {
            courier.act_for(&call.behalf);
        }
        if let Some(level) = call.peer.log_level.filter(|level| self.needs_log_level(*level)) {
            let set_level = Call::own("logging/setLevel", object! {"level": level.as_str()}.to_members());
            Box::pin(self.request_as(self.terms.revision, &set_level, None)).await?;
        }
        self.request_as(self.terms.revision, call, interim).await
    }

    pub async fn request_as(
        &self,
        revision: Option<Revision>,
        call: &Call,
        interim: Option<&mpsc::Sender<Interim>>,
    ) -> Result<Attempt, Failure> {
        let is_modern = revision.is_some_and(Revision::is_modern);
        let id = self.next_id.fetch_add(1, Relaxed);
        let message = message(id, call, is_modern);
        let mut pending = self.router.expect(id, interim, call.outbox.as_ref());
        // Over HTTP, a modern server takes a closed connection as the cancellation. Nothing that opens a link is cancelled.
        let needs_notice = self.terms.revision.is_some() && !(is_modern && self.is_http());
        let mut unanswered = Unanswered { router: &self.router, id: needs_notice.then_some(id), is_modern };
        let attempt = match &self.router.wire {
            Wire::Http(wire) => wire.request(&self.router, id, message, call, is_modern).await?,
            Wire::Pipe(_) => match self.router.send(message).await {
                Ok(()) => {
                    let answer = pending.answer().await?;
                    unanswered.id = None;
                    crate::load::take_bytes(answer.text().len()).map_err(Failure::NoRoom)?;
                    Attempt::Answered(answer)
                }
                Err(failure) => Attempt::NotRun(failure),
            },
        };
        unanswered.id = None;
        Ok(attempt)
    }

    pub fn offers(&self, capability: &str) -> Option<&Json> {
        self.terms.capabilities.get(capability)
    }

    pub fn is_modern(&self) -> bool {
        self.terms.revision.is_some_and(Revision::is_modern)
    }

    pub fn is_http(&self) -> bool {
        matches!(self.router.wire, Wire::Http(_))
    }

    pub fn is_stateless(&self) -> bool {
        self.is_modern() && self.is_http()
    }

    pub fn close(&self) {
        self.router.close(Failure::Broken("the gateway closed it".into()));
    }

    pub fn is_closed(&self) -> bool {
        self.router.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.router.closed.cancelled().await;
    }

    fn needs_log_level(&self, level: LogLevel) -> bool {
        let mut asked = self.log_level.lock();
        let is_needed =
            !self.is_modern() && self.offers("logging").is_some() && asked.is_none_or(|asked| level < asked);
        *asked = Some(asked.map_or(level, |asked| asked.min(level)));
        is_needed
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.router.send_later(mcp::notification(
                "notifications/cancelled",
                &object! {"requestId": id}.to_vec(),
            ));
            if let Ok(Reach::Program(_)) = self.router.common.reach {
                self.router.doubt(message(0, &Call::harmless(self.is_modern), self.is_modern));
            }
        }
    }
}

pub fn message(id: u64, call: &Call, is_modern: bool) -> Bytes {
    let mut meta = if is_modern { modern::meta_for(call.peer) } else { Object::default() };
    if call.wants_progress {
        meta.insert("progressToken", id);
    }
    if let Some(trace) = &call.trace {
        trace.add_to_meta(&mut meta);
    }
    let mut tail = Vec::new();
    if !meta.is_empty() {
        tail.extend_from_slice(if call.params.is_empty() { br#""_meta":"# } else { br#","_meta":"# });
        Json::from(meta).write(&mut tail);
    }
    mcp::envelope(Some(&id.into()), call.method, &[b"{", &call.params, &tail, b"}"])
}

//! An upstream MCP server.

mod session;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::{Notify, Semaphore, mpsc};

use self::session::{Attempt, Session, Wire};
use super::destination::{Builder, Destination, Fault};
use super::environment::Marks;
use super::{Client, Environment, Failure};
use crate::config::{Placed, Problems, ServerEntry, UpstreamSettings};
use crate::json::Json;
use crate::mcp::Answer;
use crate::object;

const MAX_LISTED: usize = 20_000;
const IDLE_SESSION: Duration = Duration::from_mins(30);

/// Carries the notifications that precede a call's answer to its caller.
pub type Interim = mpsc::Sender<Bytes>;

pub struct McpServer {
    entry: ServerEntry,
    wire: Result<Arc<Wire>, Failure>,
    slots: Semaphore,
    /// By principal, so that callers share no state. `None` is the gateway's own.
    sessions: Mutex<HashMap<Option<SmolStr>, Slot>>,
    limits: UpstreamSettings,
    health: Mutex<Health>,
    /// Raised when the server's tools may have changed.
    pub changed: Arc<Notify>,
}

/// How the last attempt to list the server's tools went.
#[derive(Clone)]
pub enum Health {
    Untried,
    Up,
    Down(Failure),
}

/// Locked during a handshake, so that calls that arrive together share one.
type Shared = Arc<tokio::sync::Mutex<Option<Arc<Session>>>>;

struct Slot {
    session: Shared,
    last_used: Instant,
}

pub struct Call<'a> {
    pub principal: Option<&'a SmolStr>,
    pub method: &'static str,
    /// The members of `params`, without the braces.
    pub params: &'a [u8],
    pub progress_token: Option<&'a Json>,
    pub interim: Option<&'a Interim>,
}

impl McpServer {
    pub fn new(
        entry: &Placed<ServerEntry>,
        defaults: UpstreamSettings,
        environment: &Environment,
        client: &Client,
        problems: &mut Problems,
    ) -> McpServer {
        let limits = entry.limits(defaults);
        let changed = Arc::new(Notify::new());
        let wire = destination(entry, environment).map_err(|fault| fault.report(problems));
        McpServer {
            entry: entry.value.clone(),
            wire: wire.map(|destination| {
                Arc::new(Wire::new(destination, client.clone(), limits, Arc::clone(&changed)))
            }),
            slots: Semaphore::new(limits.max_concurrency.get()),
            sessions: Mutex::default(),
            limits,
            health: Mutex::new(Health::Untried),
            changed,
        }
    }

    /// Whether a reload can keep this value, with its sessions, in place of `other`.
    pub fn is_same_as(&self, other: &McpServer) -> bool {
        self.entry == other.entry && self.limits == other.limits
    }

    pub fn limits(&self) -> UpstreamSettings {
        self.limits
    }

    pub async fn call(&self, call: Call<'_>) -> Result<Answer, Failure> {
        let wire = self.wire.as_ref().map_err(Failure::clone)?;
        let _slot = self.slots.try_acquire().map_err(|_| Failure::Busy)?;
        let exchange = async {
            let shared = self.slot(call.principal.filter(|_| !self.entry.shared));
            let mut lost = None;
            loop {
                let session = open_session(&shared, wire, lost.as_ref()).await?;
                match session.request(&call).await? {
                    Attempt::Answered(answer) => {
                        return Ok(answer.map(|text| wire.destination.mask.json(text)));
                    }
                    // The server did not know the session, so the call has not run.
                    Attempt::SessionLost(_) if lost.is_none() => lost = Some(session),
                    Attempt::SessionLost(status) => return Err(Failure::Status(status)),
                }
            }
        };
        tokio::time::timeout(self.limits.timeout, exchange).await.map_err(|_| Failure::Timeout)?
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Every page of the server's tools, or a failure: never a part of them.
    pub async fn discover(&self) -> Result<Json, Failure> {
        let listed = self.list_tools().await;
        *self.health.lock() =
            listed.as_ref().map_or_else(|failure| Health::Down(failure.clone()), |_| Health::Up);
        listed
    }

    async fn list_tools(&self) -> Result<Json, Failure> {
        let mut tools = Vec::new();
        let mut cursors = HashSet::new();
        let mut params = Vec::new();
        loop {
            let call = Call {
                principal: None,
                method: "tools/list",
                params: &params,
                progress_token: None,
                interim: None,
            };
            let Answer::Result(page) = self.call(call).await? else {
                return Err(Failure::Malformed("it answered `tools/list` with an error"));
            };
            let page =
                Json::parse(&page).map_err(|_| Failure::Malformed("its tool list has a repeated key"))?;
            tools.extend_from_slice(
                page.get("tools").and_then(Json::as_array).ok_or(Failure::Malformed("no `tools`"))?,
            );
            let Some(cursor) = page.get("nextCursor").and_then(Json::as_str) else {
                return Ok(object! {"tools": tools});
            };
            if !cursors.insert(cursor.to_owned()) || tools.len().max(cursors.len()) > MAX_LISTED {
                return Err(Failure::Malformed("its tool list does not end"));
            }
            params = format!(r#""cursor":{}"#, Json::from(cursor)).into_bytes();
        }
    }

    /// Ends the sessions that nobody has used for a while.
    pub fn tidy(&self) {
        self.sessions.lock().retain(|_, slot| slot.last_used.elapsed() < IDLE_SESSION);
    }

    fn slot(&self, principal: Option<&SmolStr>) -> Shared {
        let last_used = Instant::now();
        let mut sessions = self.sessions.lock();
        let slot =
            sessions.entry(principal.cloned()).or_insert_with(|| Slot { session: Arc::default(), last_used });
        slot.last_used = last_used;
        Arc::clone(&slot.session)
    }
}

async fn open_session(
    shared: &Shared,
    wire: &Arc<Wire>,
    lost: Option<&Arc<Session>>,
) -> Result<Arc<Session>, Failure> {
    let mut current = shared.lock().await;
    if current.take_if(|session| lost.is_some_and(|lost| Arc::ptr_eq(session, lost))).is_some() {
        wire.changed.notify_one();
    }
    match &*current {
        Some(session) => Ok(Arc::clone(session)),
        None => Ok(Arc::clone(current.insert(Arc::new(Box::pin(Session::open(Arc::clone(wire))).await?)))),
    }
}

fn destination(entry: &Placed<ServerEntry>, environment: &Environment) -> Result<Destination, Fault> {
    let mut builder = Builder::new(environment, Marks::Dollar);
    for (name, value) in &entry.headers {
        builder.header(name, value, &entry.place.at("headers").at(name))?;
    }
    builder.finish(&entry.url, &entry.place.at("url"))
}

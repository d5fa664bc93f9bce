//! An upstream MCP server, of any revision and over any transport.

mod call;
mod content;
mod courier;
mod handshake;
mod http;
mod link;
mod old_sse;
mod pool;
mod process;
mod router;
mod subscription;
mod untidy;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::task::TaskTracker;

pub use call::{Call, Running, Step};
pub use content::{Changes, Content, Listed};
pub use router::{Ask, Interim, Notice, Outbox};
pub use subscription::Subscription;

use self::pool::Pool;
use self::process::Program;
use self::subscription::Subscribers;
use super::destination::{Builder, Destination, Fault};
use super::environment::Marks;
use super::{Failure, Mask, Surroundings};
use crate::config::{Placed, Problems, ServerEntry, UpstreamSettings};

pub struct McpServer {
    common: Arc<Common>,
    slots: Semaphore,
    pool: Pool,
    health: Mutex<Health>,
    content: ArcSwap<Content>,
    last_reported: Mutex<Option<crate::digest::Digest>>,
    content_changes: watch::Sender<Changes>,
}

/// What every link to one server needs.
struct Common {
    key: smol_str::SmolStr,
    entry: ServerEntry,
    limits: UpstreamSettings,
    reach: Result<Reach, Failure>,
    mask: Arc<Mask>,
    fingerprint: String,
    /// Raised when what the server offers may have changed.
    changed: Notify,
    announced: Mutex<Changes>,
    subscribers: Subscribers,
    /// Goodbyes and exiting processes, which a shutdown waits for.
    partings: TaskTracker,
}

enum Reach {
    Url(Arc<Destination>),
    Program(Program),
}

/// How the last attempt to list the server's tools went.
#[derive(Clone)]
pub enum Health {
    Untried,
    Up,
    Down(Failure),
}

impl McpServer {
    pub fn new(
        key: &str,
        entry: &Placed<ServerEntry>,
        limits: UpstreamSettings,
        around: Surroundings<'_>,
        problems: &mut Problems,
    ) -> McpServer {
        let reached = reach(entry, around).map_err(|fault| fault.report(problems));
        let common = Common {
            key: key.into(),
            entry: entry.value.clone(),
            limits,
            mask: reached.as_ref().map(|(_, mask, _)| Arc::clone(mask)).unwrap_or_default(),
            fingerprint: reached
                .as_ref()
                .map_or_else(Failure::to_string, |(.., fingerprint)| fingerprint.clone()),
            reach: reached.map(|(reach, ..)| reach),
            changed: Notify::new(),
            announced: Mutex::default(),
            subscribers: Subscribers::default(),
            partings: TaskTracker::new(),
        };
        McpServer {
            common: Arc::new(common),
            slots: Semaphore::new(limits.max_concurrency.get()),
            pool: Pool::default(),
            health: Mutex::new(Health::Untried),
            content: ArcSwap::default(),
            last_reported: Mutex::new(None),
            content_changes: watch::Sender::default(),
        }
    }

    /// Whether a reload can keep this value, with its sessions and processes, in place of `other`.
    pub fn is_same_as(&self, other: &McpServer) -> bool {
        let how_it_is_reached = |server: &McpServer| {
            (server.common.entry.without_policy_facts(), server.common.fingerprint.clone())
        };
        how_it_is_reached(self) == how_it_is_reached(other) && self.limits() == other.limits()
    }

    pub fn has_its_secrets(&self) -> bool {
        self.common.reach.is_ok()
    }

    pub fn key(&self) -> &str {
        &self.common.key
    }

    pub fn limits(&self) -> UpstreamSettings {
        self.common.limits
    }

    pub fn free_slots(&self) -> usize {
        self.slots.available_permits()
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Ends the links that nobody has used for a while.
    pub fn tidy(&self) {
        self.pool.tidy();
    }

    /// Ends every session and process, and waits until they are gone.
    pub async fn close(&self) {
        self.pool.close();
        self.common.partings.close();
        self.common.partings.wait().await;
    }
}

impl Drop for McpServer {
    fn drop(&mut self) {
        self.pool.close();
    }
}

/// With the mask for its secrets, and their fingerprint.
fn reach(entry: &Placed<ServerEntry>, around: Surroundings<'_>) -> Result<(Reach, Arc<Mask>, String), Fault> {
    let mut builder = Builder::new(around, Marks::Dollar);
    let Some(url) = &entry.url else {
        let program = Program::new(entry, around.dir, around.environment, &mut builder)?;
        let fingerprint = builder.fingerprint();
        return Ok((Reach::Program(program), Arc::new(builder.into_mask()), fingerprint));
    };
    builder.secure(entry.ca.as_deref(), entry.oauth.as_ref(), &entry.place)?;
    for (name, value) in &entry.headers {
        builder.header(name, value, &entry.place.at("headers").at(name))?;
    }
    let destination = builder.finish(url, &entry.place.at("url"))?;
    let (mask, fingerprint) = (Arc::clone(&destination.mask), destination.fingerprint.clone());
    Ok((Reach::Url(Arc::new(destination)), mask, fingerprint))
}

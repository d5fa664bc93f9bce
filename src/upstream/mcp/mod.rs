//! An upstream MCP server, of any revision and over any transport.

mod call;
mod content;
mod handshake;
mod http;
mod link;
mod old_sse;
mod pool;
mod process;
mod router;
mod subscription;

use std::path::Path;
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
use super::{Client, Environment, Failure, Mask};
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
    client: Client,
    /// Raised when what the server offers may have changed.
    changed: Notify,
    announced: Mutex<Changes>,
    subscribers: Subscribers,
    /// Goodbyes and exiting processes, which a shutdown waits for.
    partings: TaskTracker,
}

enum Reach {
    Url(Box<Destination>),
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
        (dir, environment, client): (&Path, &Environment, &Client),
        problems: &mut Problems,
    ) -> McpServer {
        let reach = reach(entry, dir, environment).map_err(|fault| fault.report(problems));
        let common = Common {
            key: key.into(),
            entry: entry.value.clone(),
            limits,
            mask: reach.as_ref().map(|(_, mask)| Arc::clone(mask)).unwrap_or_default(),
            reach: reach.map(|(reach, _)| reach),
            client: client.clone(),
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
        let how_it_is_reached = |server: &McpServer| server.common.entry.without_policy_facts();
        how_it_is_reached(self) == how_it_is_reached(other) && self.limits() == other.limits()
    }

    pub fn key(&self) -> &str {
        &self.common.key
    }

    pub fn limits(&self) -> UpstreamSettings {
        self.common.limits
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

fn reach(
    entry: &Placed<ServerEntry>,
    dir: &Path,
    environment: &Environment,
) -> Result<(Reach, Arc<Mask>), Fault> {
    let mut builder = Builder::new(environment, Marks::Dollar);
    let Some(url) = &entry.url else {
        let program = Program::new(entry, dir, environment, &mut builder)?;
        return Ok((Reach::Program(program), Arc::new(builder.into_mask())));
    };
    for (name, value) in &entry.headers {
        builder.header(name, value, &entry.place.at("headers").at(name))?;
    }
    let destination = builder.finish(url, &entry.place.at("url"))?;
    let mask = Arc::clone(&destination.mask);
    Ok((Reach::Url(Box::new(destination)), mask))
}

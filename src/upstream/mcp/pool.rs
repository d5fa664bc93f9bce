//! Which link serves a call. Each principal has its own session or process, unless the server is shared.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio_util::sync::CancellationToken;

use super::handshake::{self, Wish};
use super::link::Link;
use super::{Call, Common, Reach};
use crate::mcp::Inputs;
use crate::upstream::{Behalf, Failure};

const IDLE_LINK: Duration = Duration::from_mins(30);
const MAX_HTTP_LINKS: usize = 20_000;
/// Finding the idlest link takes a look at all of them, so in a large pool several give way at once.
const GIVING_WAY_ONE_IN: usize = 200;

/// A process that ends sooner than this after its start is started again after a growing pause.
const STEADY: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Pool {
    slots: Mutex<HashMap<Key, (Arc<Slot>, Instant)>>,
    /// The server is modern and reached over HTTP, so a link to it holds no state.
    stateless: AtomicBool,
    /// It has turned down the modern revision, so later links need not ask.
    older_only: AtomicBool,
    /// Ends the handshakes that are under way.
    closing: CancellationToken,
}

/// A handshake fixes the capabilities of a session, so clients that differ in them cannot share one.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Key {
    owner: Option<SmolStr>,
    inputs: Inputs,
    prefers_handshake: bool,
}

/// Locked while a link opens, so that calls that arrive together share one handshake.
type Slot = tokio::sync::Mutex<SlotState>;

#[derive(Default)]
struct SlotState {
    link: Option<Arc<Link>>,
    last_start: Option<Instant>,
    pause: Duration,
    last_failure: Option<Failure>,
}

impl Pool {
    pub async fn link_for(&self, common: &Arc<Common>, call: &Call) -> Result<Arc<Link>, Failure> {
        let is_process = matches!(common.reach.as_ref().map_err(Failure::clone)?, Reach::Program(_));
        // A server that speaks both eras may ask for input only in the older way, which an older client can follow.
        let prefers_handshake = !call.peer.revision.is_modern() && !call.peer.inputs.is_empty();
        let is_everyones = common.entry.shared || (self.stateless.load(Relaxed) && !prefers_handshake);
        let key = match is_everyones || call.owner.is_none() {
            true => Key::default(),
            false => Key { owner: call.owner.clone(), inputs: call.peer.inputs, prefers_handshake },
        };
        let slot =
            self.slot(&key, if is_process { common.limits.max_processes.get() } else { MAX_HTTP_LINKS })?;
        let mut state = slot.lock().await;
        let link = match state.link.as_ref().filter(|link| !link.is_closed()) {
            Some(link) => Arc::clone(link),
            None => {
                if is_process {
                    state.back_off()?;
                }
                let opening =
                    self.closing.run_until_cancelled(self.open(common, &key, &call.behalf, &mut state));
                Box::pin(opening).await.ok_or(Failure::Unreachable("the gateway has closed it".into()))??
            }
        };
        // The server has stopped being stateless, so this link is no longer everyone's.
        if key.owner != call.owner && !common.entry.shared && !link.is_stateless() {
            self.stateless.store(false, Relaxed);
            drop(state);
            return Box::pin(self.link_for(common, call)).await;
        }
        Ok(link)
    }

    async fn open(
        &self,
        common: &Arc<Common>,
        key: &Key,
        behalf: &Behalf,
        state: &mut SlotState,
    ) -> Result<Arc<Link>, Failure> {
        if state.link.take().is_some() {
            common.changed.notify_one();
        }
        let handshake_first = key.prefers_handshake || self.older_only.load(Relaxed);
        let inputs = if key.owner.is_some() { key.inputs } else { common.own_inputs() };
        let opened = handshake::open(
            common,
            Wish { owner: key.owner.clone(), behalf: behalf.clone(), inputs, handshake_first },
        )
        .await;
        state.last_failure = opened.as_ref().err().cloned();
        let link = Arc::new(opened.map_err(Failure::before_sending)?);
        if !key.prefers_handshake {
            self.stateless.store(link.is_stateless() && !common.entry.exchanges_tokens(), Relaxed);
            self.older_only.store(!link.is_modern(), Relaxed);
        }
        Ok(Arc::clone(state.link.insert(link)))
    }

    pub fn tidy(&self) {
        self.slots.lock().retain(|_, (slot, last_use)| last_use.elapsed() < IDLE_LINK || is_in_use(slot));
    }

    pub fn close(&self) {
        self.closing.cancel();
        for (_, (slot, _)) in self.slots.lock().drain() {
            slot.try_lock().iter().flat_map(|state| &state.link).for_each(|link| link.close());
        }
    }

    /// At the limit, an idle link of whoever has the most gives way, so that one principal's many kinds of
    /// client do not end another's only process. The gateway's own link does not count.
    fn slot(&self, key: &Key, limit: usize) -> Result<Arc<Slot>, Failure> {
        let mut slots = self.slots.lock();
        if let Some((slot, last_use)) = slots.get_mut(key) {
            *last_use = Instant::now();
            return Ok(Arc::clone(slot));
        }
        if key.owner.is_some() && slots.len() - usize::from(slots.contains_key(&Key::default())) >= limit {
            let mut counts: HashMap<_, usize> = HashMap::default();
            slots.keys().chain([key]).for_each(|key| *counts.entry(&key.owner).or_default() += 1);
            let idle = slots.iter().filter(|(key, (slot, _))| key.owner.is_some() && !is_in_use(slot));
            let mut idle = Vec::from_iter(
                idle.map(|(key, (_, last_use))| ((Reverse(counts.get(&key.owner)), *last_use), key)),
            );
            idle.sort_unstable_by_key(|(rank, _)| *rank);
            let leaving = Vec::from_iter(
                idle.iter().take(limit.div_ceil(GIVING_WAY_ONE_IN)).map(|(_, key)| (*key).clone()),
            );
            if leaving.is_empty() {
                return Err(Failure::Busy);
            }
            for key in leaving {
                slots.remove(&key);
            }
        }
        Ok(Arc::clone(&slots.entry(key.clone()).or_insert((Arc::default(), Instant::now())).0))
    }
}

impl SlotState {
    fn back_off(&mut self) -> Result<(), Failure> {
        let since_start = self.last_start.map_or(Duration::MAX, |started| started.elapsed());
        if since_start < self.pause {
            let waiting =
                || Failure::Unreachable("its process keeps ending, and will be started again shortly".into());
            return Err(self.last_failure.clone().map_or_else(waiting, Failure::before_sending));
        }
        let is_steady = since_start >= self.pause + STEADY;
        self.pause =
            if is_steady { Duration::ZERO } else { (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE) };
        self.last_start = Some(Instant::now());
        Ok(())
    }
}

fn is_in_use(slot: &Arc<Slot>) -> bool {
    let has_users = |state: &SlotState| state.link.as_ref().is_some_and(|link| Arc::strong_count(link) > 1);
    Arc::strong_count(slot) > 1 || slot.try_lock().map_or(true, |state| has_users(&state))
}

//! The open connections: which have stalled, and which give way when there are too many.
//!
//! Requests only write to their own connection's atomics. The table is locked to accept, to close and to sweep.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use smol_str::SmolStr;
use tokio::task::AbortHandle;

use crate::config::{HttpSettings, Limits};
use crate::load::{self, Excess, Shares};
use crate::telemetry::Scrape;

pub const SWEEP_EVERY: Duration = Duration::from_millis(250);

/// What may have been read for requests that have no principal yet: unfinished headers, logins, refused bodies.
const UNCLAIMED_BYTES: isize = 32 << 20;
/// The read buffer that every connection has.
const LEAST_BUFFERED: usize = 8 << 10;
/// What a connection holds at most, with a login's body.
const MOST_BUFFERED: usize = 128 << 10;
/// Among more connections than this, one whose buffers have grown is not kept alive.
const MANY: usize = 1_024;
const NOT_STALLED: u64 = u64::MAX;

pub struct Crowd {
    shares: Shares,
    seats: Mutex<HashMap<u64, (Arc<Seat>, AbortHandle)>>,
    /// Three quarters of the descriptors. The rest are for upstreams and the store.
    capacity: NonZeroUsize,
    began: Instant,
    /// Milliseconds since `began`, as of the last sweep or new connection.
    now: AtomicU64,
    arrivals: AtomicU64,
    open: AtomicUsize,
    gave_way: AtomicU64,
    /// Signed, since closing a connection can subtract what its own task is about to add.
    unclaimed: AtomicIsize,
}

/// One connection's place in the crowd.
pub struct Seat {
    pub crowd: Arc<Crowd>,
    number: u64,
    phase: AtomicU8,
    since: AtomicU64,
    /// It has carried a principal's request.
    is_known: AtomicBool,
    /// Bytes read since then, outside such a request.
    heard: AtomicUsize,
    stalled_since: AtomicU64,
}

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    /// A TLS handshake or a request's headers have begun.
    Hearing,
    /// A request that has no principal, or none yet.
    Serving,
    Claimed,
}

/// From a request's headers until the last byte of its response is written.
pub struct Turn(Arc<Seat>);

/// Takes a connection off the table when its task ends.
struct Leaving(Arc<Seat>);

impl Crowd {
    pub fn new() -> Arc<Crowd> {
        let (shares, seats, now, arrivals, open, gave_way, unclaimed) = Default::default();
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = NonZeroUsize::new((descriptors / 4 * 3) as usize).unwrap_or(NonZeroUsize::MIN);
        Arc::new(Crowd {
            shares,
            seats,
            capacity,
            began: Instant::now(),
            now,
            arrivals,
            open,
            gave_way,
            unclaimed,
        })
    }

    /// Runs a new connection, in the place of others if there are too many.
    pub fn admit<F>(self: &Arc<Crowd>, limits: Limits, converse: impl FnOnce(Arc<Seat>) -> F)
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let limit = limits.connections.min(self.capacity).get();
        if self.len() >= limit {
            self.thin_out(limit);
        }
        let seat = Arc::new(Seat {
            crowd: Arc::clone(self),
            number: self.arrivals.fetch_add(1, Relaxed),
            phase: AtomicU8::new(Phase::Idle as u8),
            since: self.tick().into(),
            is_known: false.into(),
            heard: 0.into(),
            stalled_since: NOT_STALLED.into(),
        });
        // Boxed, or the task would have room for it twice.
        let (leaving, conversation) = (Leaving(Arc::clone(&seat)), Box::pin(converse(Arc::clone(&seat))));
        let mut seats = self.seats.lock();
        let task = tokio::spawn(async move { (conversation.await, drop(leaving)) });
        seats.insert(seat.number, (seat, task.abort_handle()));
        self.open.store(seats.len(), Relaxed);
    }

    pub fn report(&self, scrape: &mut Scrape) {
        scrape.gauge("connections", "Open connections of clients", self.len() as f64);
        let gave_way = [([], self.gave_way.load(Relaxed))];
        scrape.counters("connections_shed", "Connections that were closed to make room", gave_way);
        scrape.gauge(
            "open_requests",
            "Requests in progress, listening streams included",
            self.shares.requests() as f64,
        );
        scrape.gauge("held_bytes", "Memory that large bodies and replies hold", self.shares.bytes() as f64);
        let refusals =
            self.shares.refusals().map(|(excess, count)| ([("limit", excess.setting().into())], count));
        scrape.counters(
            "limit_refusals",
            "Requests and replies that a key of [limits] has refused",
            refusals,
        );
    }

    fn len(&self) -> usize {
        self.open.load(Relaxed)
    }

    /// Makes room for many at once, so that a flood of connections does not sort the table for each.
    fn thin_out(&self, limit: usize) {
        let mut excess = (self.len() + limit.div_ceil(32)).saturating_sub(limit);
        let arrivals = self.arrivals.load(Relaxed);
        // The newest have had no time to authenticate.
        let rank = |seat: &Seat| match seat.is_known.load(Relaxed) {
            false if arrivals - seat.number > limit as u64 / 8 => 0,
            true => 1,
            false => 2,
        };
        self.give_way(|seat| Some(rank(seat)), || excess.checked_sub(1).map(|left| excess = left).is_some());
    }

    pub fn sweep(&self, settings: &HttpSettings) {
        let now = self.tick();
        // `since` may be a sweep older than what it marks.
        let is_over = |since: &AtomicU64, limit: Duration| {
            Duration::from_millis(now.saturating_sub(since.load(Relaxed))) > limit + SWEEP_EVERY
        };
        let overdue = self.find(|seat| {
            is_over(&seat.stalled_since, settings.write_timeout)
                || (seat.is_in(Phase::Idle) && is_over(&seat.since, settings.idle_timeout))
                || (seat.is_in(Phase::Hearing) && is_over(&seat.since, settings.read_timeout))
        });
        overdue.iter().for_each(|seat| self.close(seat));
    }

    fn shed_unclaimed_bytes(&self) {
        self.give_way(
            |seat| (counted(seat.heard.load(Relaxed)) > 0).then_some(0),
            || self.unclaimed.load(Relaxed) > UNCLAIMED_BYTES / 4 * 3,
        );
    }

    /// Closes the lowest in rank, and among those the longest idle, for as long as it `is_needed`.
    fn give_way(&self, rank: impl Fn(&Seat) -> Option<u8>, mut is_needed: impl FnMut() -> bool) {
        let mut seats = self.find(|seat| !seat.is_in(Phase::Claimed) && rank(seat).is_some());
        seats.sort_by_cached_key(|seat| (rank(seat), seat.since.load(Relaxed), seat.number));
        let seats = seats.iter().filter(|seat| !seat.is_in(Phase::Claimed));
        let closed = seats.take_while(|_| is_needed()).map(|seat| self.close(seat)).count();
        self.gave_way.fetch_add(closed as u64, Relaxed);
    }

    fn find(&self, is_wanted: impl Fn(&Seat) -> bool) -> Vec<Arc<Seat>> {
        self.seats.lock().values().map(|(seat, _)| seat).filter(|seat| is_wanted(seat)).cloned().collect()
    }

    fn close(&self, seat: &Seat) {
        let mut seats = self.seats.lock();
        let removed = seats.remove(&seat.number);
        self.open.store(seats.len(), Relaxed);
        drop(seats);
        seat.forget_heard();
        if let Some((_, task)) = removed {
            task.abort();
        }
    }

    fn tick(&self) -> u64 {
        let now = self.began.elapsed().as_millis() as u64;
        self.now.store(now, Relaxed);
        now
    }
}

impl Seat {
    pub fn begin_turn(self: &Arc<Seat>) -> Turn {
        self.enter(Phase::Serving);
        Turn(Arc::clone(self))
    }

    /// Counts the request for a principal. If there is room for it, nothing takes its connection away.
    pub fn claim(&self, principal: &SmolStr, limits: Limits) -> Result<(), Excess> {
        let limits = Limits { connections: limits.connections.min(self.crowd.capacity), ..limits };
        load::begin(self.crowd.shares.enter(principal, limits)?);
        self.enter(Phase::Claimed);
        self.is_known.store(true, Relaxed);
        self.forget_heard();
        Ok(())
    }

    pub fn rest(&self) {
        self.enter(Phase::Idle);
    }

    /// Read buffers never shrink, so after a large request only closing frees them.
    pub fn is_worth_keeping_after(&self, body_bytes: Option<u64>) -> bool {
        body_bytes.is_some_and(|bytes| bytes <= LEAST_BUFFERED as u64) || self.crowd.len() <= MANY
    }

    pub fn note_read(&self, bytes: usize) {
        if bytes == 0 || self.is_in(Phase::Claimed) {
            return;
        }
        if self.is_in(Phase::Idle) {
            self.enter(Phase::Hearing);
        }
        let before = self.heard.fetch_add(bytes, Relaxed);
        let more = counted(before + bytes) - counted(before);
        if more > 0 && self.crowd.unclaimed.fetch_add(more, Relaxed) > UNCLAIMED_BYTES {
            self.crowd.shed_unclaimed_bytes();
        }
    }

    pub fn note_write(&self, is_blocked: bool) {
        if !is_blocked {
            self.stalled_since.store(NOT_STALLED, Relaxed);
        } else {
            self.stalled_since.fetch_min(self.crowd.now.load(Relaxed), Relaxed);
        }
    }

    fn enter(&self, phase: Phase) {
        self.since.store(self.crowd.now.load(Relaxed), Relaxed);
        self.phase.store(phase as u8, Relaxed);
    }

    fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) == phase as u8
    }

    fn forget_heard(&self) {
        let bytes = counted(self.heard.swap(0, Relaxed));
        if bytes > 0 {
            self.crowd.unclaimed.fetch_sub(bytes, Relaxed);
        }
    }
}

/// How much of what a connection has sent counts towards `UNCLAIMED_BYTES`.
fn counted(heard: usize) -> isize {
    (heard.clamp(LEAST_BUFFERED, MOST_BUFFERED) - LEAST_BUFFERED).cast_signed()
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.rest();
    }
}

impl Drop for Leaving {
    fn drop(&mut self) {
        self.0.crowd.close(&self.0);
    }
}

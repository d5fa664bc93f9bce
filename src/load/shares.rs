//! The counts of what is in use.
//!
//! Requests and bytes follow one rule: a principal may have its share, and no more than it leaves free. So the
//! greedy stop short of the total, however many they are, and whoever uses little still finds room.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http::StatusCode;
use smol_str::SmolStr;

use crate::config::Limits;

/// The limit on requests bounds this much of each, so a small call is never refused for its bytes.
const UNCOUNTED_BYTES: usize = 32 << 10;
const BUCKETS: usize = 1_024;
/// A bucket that has grown this long drops the principals who have nothing in progress.
const LONG_BUCKET: usize = 16;
const BURST: Duration = Duration::from_secs(1);

/// By principal. A look-up takes no lock, and a share outlives reloads and new tokens.
pub struct Shares {
    buckets: Vec<ArcSwap<Vec<Arc<Share>>>>,
    hasher: foldhash::fast::RandomState,
    totals: Arc<Totals>,
}

struct Totals {
    requests: AtomicUsize,
    bytes: AtomicUsize,
    refusals: [AtomicU64; Excess::ALL.len()],
    began: Instant,
}

struct Share {
    id: SmolStr,
    requests: AtomicUsize,
    bytes: AtomicUsize,
    /// When its paced work so far is paid for, in nanoseconds since `began`.
    paid_at: AtomicU64,
    totals: Arc<Totals>,
}

/// A part of a principal's share, which is given back when this is dropped.
pub struct Hold {
    share: Arc<Share>,
    limits: Limits,
    requests: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Excess {
    #[error("the caller has too many requests in progress")]
    OwnRequests,
    #[error("the caller's requests and replies hold too much memory")]
    OwnBytes,
    #[error("the caller sends lists, pings or large requests too fast")]
    OwnPace,
    #[error("the gateway has too many requests in progress")]
    Requests,
    #[error("the gateway's memory for requests and replies is full")]
    Bytes,
}

impl Shares {
    /// The hold of one new request.
    pub fn enter(&self, principal: &SmolStr, limits: Limits) -> Result<Hold, Excess> {
        let mut hold = Hold { share: self.share_of(principal), limits, requests: 0, bytes: 0 };
        hold.take_requests(1).map(|()| hold)
    }

    pub fn requests(&self) -> usize {
        self.totals.requests.load(Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.totals.bytes.load(Relaxed)
    }

    pub fn refusals(&self) -> impl Iterator<Item = (Excess, u64)> {
        Excess::ALL.into_iter().zip(self.totals.refusals.iter().map(|count| count.load(Relaxed)))
    }

    fn share_of(&self, id: &SmolStr) -> Arc<Share> {
        #[expect(clippy::indexing_slicing, reason = "there are `BUCKETS` of them")]
        let bucket = &self.buckets[self.hasher.hash_one(id) as usize % BUCKETS];
        loop {
            let shares = bucket.load();
            if let Some(share) = shares.iter().find(|share| share.id == *id) {
                return Arc::clone(share);
            }
            let (requests, bytes, paid_at) = Default::default();
            let new = Share { id: id.clone(), requests, bytes, paid_at, totals: Arc::clone(&self.totals) };
            let kept =
                shares.iter().filter(|share| shares.len() < LONG_BUCKET || Arc::strong_count(share) > 1);
            let next = Vec::from_iter(kept.cloned().chain([Arc::new(new)]));
            bucket.compare_and_swap(&shares, Arc::new(next));
        }
    }
}

impl Default for Shares {
    fn default() -> Shares {
        let (requests, bytes, refusals) = Default::default();
        Shares {
            buckets: std::iter::repeat_with(ArcSwap::default).take(BUCKETS).collect(),
            hasher: Default::default(),
            totals: Arc::new(Totals { requests, bytes, refusals, began: Instant::now() }),
        }
    }
}

impl Hold {
    pub(super) fn take_requests(&mut self, more: usize) -> Result<(), Excess> {
        let (own, all) = self.count_requests(self.requests + more);
        let excess = if own > self.limits.requests_per_principal.get() {
            Excess::OwnRequests
        } else if own + all > self.limits.requests() {
            Excess::Requests
        } else {
            return Ok(());
        };
        self.count_requests(self.requests - more);
        Err(self.refuse(excess))
    }

    pub(super) fn take_bytes(&mut self, more: usize) -> Result<(), Excess> {
        let excess = match self.count_bytes(self.bytes + more) {
            Some((own, _)) if own > self.limits.bytes_per_principal.get() => Excess::OwnBytes,
            Some((own, all)) if own + all > self.limits.bytes.get() => Excess::Bytes,
            _ => return Ok(()),
        };
        self.count_bytes(self.bytes - more);
        Err(self.refuse(excess))
    }

    pub(super) fn pace(&mut self, bytes: usize) -> Result<(), Excess> {
        self.pay_later(bytes, BURST.as_nanos() as u64).map_err(|_| self.refuse(Excess::OwnPace))
    }

    pub(super) fn owe(&mut self, bytes: usize) {
        _ = self.pay_later(bytes, u64::MAX);
    }

    /// Adds to the principal's debt, unless that is over `credit` nanoseconds already.
    fn pay_later(&self, bytes: usize, credit: u64) -> Result<(), u64> {
        let now = self.share.totals.began.elapsed().as_nanos() as u64;
        let cost = (bytes as u64).saturating_mul(1_000_000_000) / self.limits.bytes_per_second.get() as u64;
        let add = |paid_at: u64| {
            (paid_at.saturating_sub(now) <= credit).then(|| paid_at.max(now).saturating_add(cost))
        };
        self.share.paid_at.try_update(Relaxed, Relaxed, add).map(drop)
    }

    pub(super) fn principals_requests(&self) -> usize {
        self.share.requests.load(Relaxed)
    }

    /// One more request, which takes over these bytes.
    pub(super) fn split_off(&mut self) -> Hold {
        let mut other = self.beside(0);
        other.count_requests(1);
        other.bytes = std::mem::take(&mut self.bytes);
        other
    }

    /// For bytes that are in memory already, and so cannot be refused.
    pub fn beside(&self, bytes: usize) -> Hold {
        Hold { share: Arc::clone(&self.share), limits: self.limits, requests: 0, bytes: 0 }.resized(bytes)
    }

    pub fn resized(mut self, bytes: usize) -> Hold {
        self.count_bytes(bytes);
        self
    }

    fn count_requests(&mut self, requests: usize) -> (usize, usize) {
        let before = std::mem::replace(&mut self.requests, requests);
        shift(&self.share.requests, &self.share.totals.requests, before, requests).unwrap_or_default()
    }

    fn count_bytes(&mut self, bytes: usize) -> Option<(usize, usize)> {
        let [before, after] =
            [std::mem::replace(&mut self.bytes, bytes), bytes].map(|all| all.saturating_sub(UNCOUNTED_BYTES));
        shift(&self.share.bytes, &self.share.totals.bytes, before, after)
    }

    fn refuse(&self, excess: Excess) -> Excess {
        if let Some(count) = self.share.totals.refusals.get(excess as usize) {
            count.fetch_add(1, Relaxed);
        }
        excess
    }
}

/// Returns both new counts, unless nothing changes.
fn shift(own: &AtomicUsize, all: &AtomicUsize, before: usize, after: usize) -> Option<(usize, usize)> {
    let change = after.wrapping_sub(before);
    let add = |count: &AtomicUsize| count.fetch_add(change, Relaxed).wrapping_add(change);
    (change != 0).then(|| (add(own), add(all)))
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.count_requests(0);
        self.count_bytes(0);
    }
}

impl Excess {
    const ALL: [Excess; 5] =
        [Excess::OwnRequests, Excess::OwnBytes, Excess::OwnPace, Excess::Requests, Excess::Bytes];

    pub fn status(self) -> StatusCode {
        match self {
            Excess::OwnRequests | Excess::OwnBytes | Excess::OwnPace => StatusCode::TOO_MANY_REQUESTS,
            Excess::Requests | Excess::Bytes => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The key in `[limits]` that raises it.
    pub fn setting(self) -> &'static str {
        match self {
            Excess::OwnRequests => "requests_per_principal",
            Excess::OwnBytes => "bytes_per_principal",
            Excess::OwnPace => "bytes_per_second",
            Excess::Requests => "connections",
            Excess::Bytes => "bytes",
        }
    }
}

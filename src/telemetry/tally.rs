//! The counts. Each thread adds to its own, so a call waits for no other; a reader sums them.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Add;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smol_str::SmolStr;

use super::history::Counts;
use super::latency::Histogram;

/// Labels come from the configuration, but a server can rename its tools for as long as the gateway runs.
const MAX_SERIES: usize = 10_000;

pub struct Shards(Box<[Shard]>);

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Tally>);

#[derive(Default)]
pub struct Tally {
    /// A call may end on another thread than it began on, so only the sum means anything.
    pub in_flight: i64,
    pub calls: HashMap<Series, u64>,
    /// By upstream.
    pub durations: HashMap<SmolStr, Histogram>,
    pub admissions: Histogram,
    pub policies: HashMap<SmolStr, u64>,
    pub failed_logins: HashMap<&'static str, u64>,
    pub minute: Counts,
}

/// What is not known or does not apply is empty, which Prometheus reads as no label.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Series {
    pub method: &'static str,
    pub upstream: SmolStr,
    pub tool: SmolStr,
    pub result: &'static str,
    pub reason: SmolStr,
}

impl Default for Shards {
    fn default() -> Shards {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Shards((0..cores * 2).map(|_| Shard::default()).collect())
    }
}

impl Shards {
    pub fn own(&self) -> MutexGuard<'_, Tally> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        #[expect(clippy::indexing_slicing, reason = "a remainder is in range")]
        self.0[THREAD.with(|thread| thread % self.0.len())].0.lock()
    }

    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, Tally>> {
        self.0.iter().map(|shard| shard.0.lock())
    }

    pub fn sum<K: Clone + Ord, V: Copy + Default + Add<Output = V>>(
        &self,
        part: impl Fn(&Tally) -> &HashMap<K, V>,
    ) -> BTreeMap<K, V> {
        // Copied first, so that no call waits for the sorting.
        let copies = Vec::from_iter(self.each().map(|tally| part(&tally).clone()));
        let mut sums = BTreeMap::new();
        for (key, value) in copies.into_iter().flatten() {
            let sum: &mut V = sums.entry(key).or_default();
            *sum = *sum + value;
        }
        sums
    }
}

impl Tally {
    pub fn count_call(&mut self, mut series: Series) {
        if self.calls.len() >= MAX_SERIES && !self.calls.contains_key(&series) {
            series.tool = SmolStr::new_static("other");
        }
        add(&mut self.calls, series, 1);
    }
}

impl Series {
    pub fn labels(self) -> [(&'static str, SmolStr); 5] {
        [
            ("method", SmolStr::new_static(self.method)),
            ("upstream", self.upstream),
            ("tool", self.tool),
            ("result", SmolStr::new_static(self.result)),
            ("reason", self.reason),
        ]
    }
}

pub fn add<K: Eq + Hash>(counts: &mut HashMap<K, u64>, key: K, count: u64) {
    *counts.entry(key).or_default() += count;
}

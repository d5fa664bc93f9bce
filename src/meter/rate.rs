//! Token buckets for `@rate` policies.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::keyed::DefaultKeyedStateStore;
use governor::{Quota, RateLimiter};
use parking_lot::{Mutex, MutexGuard};
use smol_str::SmolStr;

use super::{Coordinates, Per};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateSpec {
    quota: Quota,
    pub per: Per,
}

/// The buckets of every `@rate` policy, by its id.
pub struct Rates(HashMap<SmolStr, Arc<Rate>>);

#[derive(Clone)]
pub enum RateClock {
    Since(Instant),
    /// For policy tests and replays.
    Manual(FakeRelativeClock),
}

type Key = [Option<SmolStr>; 4];

struct Rate {
    spec: RateSpec,
    buckets: RateLimiter<Key, DefaultKeyedStateStore<Key>, RateClock, NoOpMiddleware<Nanos>>,
    /// Only among replicas.
    exchange: OnceLock<Mutex<Exchange>>,
}

/// Each replica has the whole bucket, and takes from it what the others have taken from theirs.
#[derive(Default)]
struct Exchange {
    untold: HashMap<Key, u32>,
    /// What the bucket could not pay yet. It comes before any call.
    owed: HashMap<Key, u32>,
}

/// By rate and bucket, the tokens that one replica has taken.
pub type Taken = Vec<(SmolStr, Key, u32)>;

impl RateSpec {
    /// Reads `100/s` or `5/10m`. The burst starts out as the count.
    pub fn parse(rate: &str, per: Per) -> Option<RateSpec> {
        let (count, period) = rate.split_once('/')?;
        let (count, period) = (count.trim().parse::<NonZeroU32>().ok()?, period.trim());
        let period =
            humantime::parse_duration(period).or_else(|_| humantime::parse_duration(&format!("1{period}")));
        let quota = Quota::with_period(period.ok()? / count.get())?;
        RateSpec { quota, per }.with_burst(count)
    }

    /// `None` if a full bucket would take longer to refill than governor's clock can count.
    pub fn with_burst(self, burst: NonZeroU32) -> Option<RateSpec> {
        const CENTURY: Duration = Duration::from_hours(24 * 365 * 100);
        let fits = self.quota.replenish_interval().checked_mul(burst.get())? <= CENTURY;
        fits.then(|| RateSpec { quota: self.quota.allow_burst(burst), ..self })
    }

    /// The time in which one token comes back.
    pub fn interval(&self) -> Duration {
        self.quota.replenish_interval()
    }

    pub fn burst(&self) -> u32 {
        self.quota.burst_size().get()
    }
}

impl Rates {
    /// A rate that is the same as `before` keeps its buckets, so a reload refills none.
    pub fn new<'a>(
        specs: impl Iterator<Item = (&'a SmolStr, RateSpec)>,
        before: Option<&Rates>,
        clock: &RateClock,
    ) -> Rates {
        let rates = specs.map(|(id, spec)| {
            let same = before.and_then(|before| before.0.get(id)).filter(|rate| rate.spec == spec);
            let new = || Rate {
                spec,
                buckets: RateLimiter::new(spec.quota, Default::default(), clock.clone()),
                exchange: OnceLock::new(),
            };
            (id.clone(), same.map_or_else(|| Arc::new(new()), Arc::clone))
        });
        Rates(rates.collect())
    }

    /// Takes a token. If there is none, it says how long until there is.
    pub fn take(&self, id: &str, call: &Coordinates<'_>) -> Option<Duration> {
        let rate = self.0.get(id)?;
        let key = rate.spec.per.key(call).map(Option::<&SmolStr>::cloned);
        let Some(mut exchange) = rate.exchange() else { return rate.take(&key) };
        let wait =
            exchange.owed.get_mut(&key).and_then(|owed| rate.pay(&key, owed)).or_else(|| rate.take(&key));
        if wait.is_none() {
            *exchange.untold.entry(key).or_default() += 1;
        }
        wait
    }

    /// From now on, what is taken is noted for the other replicas.
    pub fn share(&self) {
        self.0.values().for_each(|rate| _ = rate.exchange.get_or_init(Mutex::default));
    }

    /// What has been taken here since the last time.
    pub fn tell(&self) -> Taken {
        let mut taken = Taken::new();
        for (id, rate) in &self.0 {
            let Some(mut exchange) = rate.exchange() else { continue };
            exchange.owed.retain(|key, owed| rate.pay(key, owed).is_some());
            taken.extend(exchange.untold.drain().map(|(key, count)| (id.clone(), key, count)));
        }
        taken
    }

    /// Takes from these buckets what another replica has told of.
    pub fn hear(&self, taken: Taken) {
        for (id, key, mut count) in taken {
            let Some(rate) = self.0.get(&id) else { continue };
            let Some(mut exchange) = rate.exchange() else { continue };
            if rate.pay(&key, &mut count).is_some() {
                *exchange.owed.entry(key).or_default() += count;
            }
        }
    }

    /// Forgets the buckets that are full again.
    pub fn tidy(&self) {
        self.0.values().for_each(|rate| rate.buckets.retain_recent());
    }
}

impl Rate {
    fn exchange(&self) -> Option<MutexGuard<'_, Exchange>> {
        self.exchange.get().map(Mutex::lock)
    }

    fn take(&self, key: &Key) -> Option<Duration> {
        Some(self.buckets.check_key(key).err()?.wait_time_from(self.buckets.clock().now()))
    }

    /// If something is still owed, says how long until there is a token beyond that.
    fn pay(&self, key: &Key, owed: &mut u32) -> Option<Duration> {
        while *owed > 0 {
            if let Some(wait) = self.take(key) {
                return Some(wait + self.spec.interval() * *owed);
            }
            *owed -= 1;
        }
        None
    }
}

impl Clock for RateClock {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        match self {
            RateClock::Since(start) => start.elapsed().into(),
            RateClock::Manual(clock) => clock.now(),
        }
    }
}

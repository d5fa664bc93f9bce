//! Token buckets for `@rate` policies. A bucket only reports that it is empty; the policy decides.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota};
use smol_str::SmolStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateSpec {
    quota: Quota,
    per: Per,
}

/// What tells one bucket from another. With nothing set, all attempts share a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Per {
    principal: bool,
    tool: bool,
    server: bool,
    endpoint: bool,
}

pub struct Attempt<'a> {
    pub principal: &'a SmolStr,
    pub tool: Option<&'a SmolStr>,
    pub server: Option<&'a SmolStr>,
    pub endpoint: &'a SmolStr,
}

pub struct Rate {
    spec: RateSpec,
    buckets: DefaultKeyedRateLimiter<[Option<SmolStr>; 4]>,
}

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
}

impl Per {
    pub const WORDS: [&str; 5] = ["principal", "tool", "server", "endpoint", "all"];

    /// Reads `principal, tool`. The error is the word that was not understood.
    pub fn parse(list: &str) -> Result<Per, &str> {
        let mut per = Per::default();
        for word in list.split(',').map(str::trim) {
            match word {
                "principal" => per.principal = true,
                "tool" => per.tool = true,
                "server" => per.server = true,
                "endpoint" => per.endpoint = true,
                "all" => {}
                _ => return Err(word),
            }
        }
        Ok(per)
    }
}

impl Rate {
    pub fn new(spec: RateSpec) -> Rate {
        Rate { spec, buckets: DefaultKeyedRateLimiter::keyed(spec.quota) }
    }

    pub fn spec(&self) -> RateSpec {
        self.spec
    }

    /// Takes a token, or says how long until there is one.
    pub fn take(&self, attempt: &Attempt<'_>) -> Result<(), Duration> {
        let per = self.spec.per;
        let key = [
            per.principal.then(|| attempt.principal.clone()),
            attempt.tool.filter(|_| per.tool).cloned(),
            attempt.server.filter(|_| per.server).cloned(),
            per.endpoint.then(|| attempt.endpoint.clone()),
        ];
        self.buckets.check_key(&key).map_err(|empty| empty.wait_time_from(self.buckets.clock().now()))
    }

    /// Forgets the buckets that are full again.
    pub fn tidy(&self) {
        self.buckets.retain_recent();
    }
}

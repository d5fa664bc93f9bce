//! The last 24 hours by minute, in memory.

use std::collections::BTreeMap;
use std::mem::take;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use super::latency::{Percentiles, Spread};
use super::tally::add;

const KEPT_MINUTES: i64 = 24 * 60;

/// The calls that ended in one minute.
#[derive(Clone, Debug, Serialize)]
pub struct Minute {
    pub start: Timestamp,
    /// The sum of `ok`, `denied` and `errors`.
    pub calls: u64,
    pub ok: u64,
    pub denied: u64,
    pub errors: u64,
    /// By the audit's reason.
    pub denials: BTreeMap<SmolStr, u64>,
    /// Of the allowed calls, if there were any.
    pub latency_ms: Option<Percentiles>,
}

/// By minutes since 1970.
#[derive(Default)]
pub struct History(BTreeMap<i64, Box<Counts>>);

#[derive(Default)]
pub struct Counts {
    pub minute: i64,
    pub ok: u64,
    pub errors: u64,
    pub denials: HashMap<SmolStr, u64>,
    pub latency: Spread,
}

impl History {
    /// Leaves `counts` empty, with the memory that it has.
    pub fn take_in(&mut self, counts: &mut Counts) {
        if counts.ok + counts.errors == 0 && counts.denials.is_empty() {
            return;
        }
        let kept = self.0.entry(counts.minute).or_default();
        kept.ok += take(&mut counts.ok);
        kept.errors += take(&mut counts.errors);
        counts.denials.drain().for_each(|(reason, count)| add(&mut kept.denials, reason, count));
        kept.latency.take_in(&mut counts.latency);
        if self.0.len() > KEPT_MINUTES as usize {
            self.0.pop_first();
        }
    }

    pub fn minutes(&self, started: Timestamp, now: Timestamp) -> Vec<Minute> {
        let (last, quiet) = (minute_of(now), Box::default());
        let minutes = minute_of(started).clamp(last + 1 - KEPT_MINUTES, last)..=last;
        Vec::from_iter(minutes.map(|minute| {
            let Counts { ok, errors, denials, latency, .. } = &**self.0.get(&minute).unwrap_or(&quiet);
            let denied = denials.values().sum();
            Minute {
                start: Timestamp::from_second(minute * 60).unwrap_or_default(),
                calls: ok + errors + denied,
                ok: *ok,
                denied,
                errors: *errors,
                denials: denials.clone().into_iter().collect(),
                latency_ms: latency.percentiles(),
            }
        }))
    }
}

pub fn minute_of(time: Timestamp) -> i64 {
    time.as_second() / 60
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_a_day_and_shows_the_quiet_minutes() {
        let (mut history, mut counts) = (History::default(), Counts::default());
        for minute in (0..5000).filter(|minute| *minute != 4998) {
            for _thread in 0..2 {
                (counts.minute, counts.ok) = (minute, 3);
                add(&mut counts.denials, "no_binding".into(), 1);
                history.take_in(&mut counts);
            }
        }
        assert_eq!(history.0.len(), 1440);
        let at = |minute: i64| Timestamp::from_second(minute * 60).unwrap();
        assert_eq!(history.minutes(at(0), at(4999)).len(), 1440);
        let minutes = history.minutes(at(4997), at(4999));
        let shown = Vec::from_iter(minutes.iter().map(|minute| (minute.start, minute.calls, minute.denied)));
        assert_eq!(shown, [(at(4997), 8, 2), (at(4998), 0, 0), (at(4999), 8, 2)]);
    }
}

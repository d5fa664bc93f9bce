//! One call, from its start to its end.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use smol_str::SmolStr;

use super::Telemetry;
use super::history::minute_of;
use super::tally::{Series, add};
use crate::audit::Outcome;

/// The call is counted when this is dropped: as cancelled, unless it was given another end.
pub struct Observation {
    telemetry: Arc<Telemetry>,
    began: Instant,
    admitted_after: Option<Duration>,
    outcome: Outcome,
    series: Series,
}

impl Telemetry {
    pub fn observe(self: &Arc<Telemetry>, method: &'static str) -> Observation {
        self.shards.own().in_flight += 1;
        Observation {
            telemetry: Arc::clone(self),
            began: Instant::now(),
            admitted_after: None,
            outcome: Outcome::Error,
            series: Series { method, reason: SmolStr::new_static("cancelled"), ..Series::default() },
        }
    }
}

impl Observation {
    /// These become labels, so they must be the catalog's own names and never the caller's.
    pub fn is_about(&mut self, tool: Option<&SmolStr>, upstream: Option<&SmolStr>) {
        self.series.tool = tool.cloned().unwrap_or_default();
        self.series.upstream = upstream.cloned().unwrap_or_default();
    }

    pub fn admit(&mut self) {
        self.admitted_after = Some(self.began.elapsed());
    }

    pub fn end(mut self, outcome: Outcome, reason: Option<SmolStr>) {
        (self.outcome, self.series.reason) = (outcome, reason.unwrap_or_default());
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let (duration, minute) = (self.began.elapsed(), minute_of(Timestamp::now()));
        let mut series = take(&mut self.series);
        let tally = &mut *self.telemetry.shards.own();
        tally.in_flight -= 1;
        if tally.minute.minute != minute {
            self.telemetry.history.lock().take_in(&mut tally.minute);
            tally.minute.minute = minute;
        }
        series.result = match self.outcome {
            Outcome::Ok => {
                tally.minute.ok += 1;
                "ok"
            }
            Outcome::Denied => {
                add(&mut tally.minute.denials, series.reason.clone(), 1);
                "denied"
            }
            Outcome::Error => {
                tally.minute.errors += 1;
                "error"
            }
        };
        if let Some(admitted_after) = self.admitted_after {
            tally.admissions.observe(admitted_after);
            tally.durations.entry(series.upstream.clone()).or_default().observe(duration);
            tally.minute.latency.observe(duration);
        }
        tally.count_call(series);
    }
}

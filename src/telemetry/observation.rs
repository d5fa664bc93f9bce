//! One call, from its start to its end.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use opentelemetry::KeyValue;
use smol_str::SmolStr;

use super::export::Export;
use super::history::minute_of;
use super::tally::{Series, add};
use super::trace::{Spans, Trace};
use super::{CallersTrace, Carrier, Collector, Telemetry};
use crate::audit::Outcome;

/// The call is counted when this is dropped: as cancelled, unless it was given another end.
pub struct Observation {
    telemetry: Arc<Telemetry>,
    began: Instant,
    admitted_after: Option<Duration>,
    outcome: Outcome,
    series: Series,
    trace: Option<Trace>,
}

impl Telemetry {
    pub fn observe(
        self: &Arc<Telemetry>,
        method: &'static str,
        callers: Option<Box<CallersTrace>>,
        collector: Option<Collector<'_>>,
    ) -> Observation {
        let tracer =
            collector.map(|collector| self.export.get_or_init(|| Export::start(collector)).tracer(collector));
        self.shards.own().in_flight += 1;
        Observation {
            telemetry: Arc::clone(self),
            began: Instant::now(),
            admitted_after: None,
            outcome: Outcome::Error,
            trace: Trace::begin(tracer, callers),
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

    /// For the span. Nothing that a caller wrote belongs in it.
    pub fn note(&mut self, attributes: &[(&'static str, &str)]) {
        if let Some(spans) = self.spans() {
            attributes.iter().for_each(|(key, value)| spans.note(KeyValue::new(*key, value.to_string())));
        }
    }

    pub fn note_audit_row(&mut self, seq: u64) {
        if let Some(spans) = self.spans() {
            spans.note(KeyValue::new("gatewright.audit.seq", seq.cast_signed()));
        }
    }

    /// Only a span tells that a tool has reported a failure, so other calls are spared the look.
    pub fn note_tool_error(&mut self, has_one: impl FnOnce() -> bool) {
        if let Some(spans) = self.spans() {
            spans.has_tool_error = has_one();
        }
    }

    /// The call is allowed and recorded. Returns the trace context for its upstream.
    pub fn admit(&mut self) -> Option<Arc<Carrier>> {
        self.admitted_after = Some(self.began.elapsed());
        let trace = self.trace.as_mut().filter(|_| !self.series.upstream.is_empty())?;
        Some(Arc::new(trace.go_upstream()))
    }

    pub fn end(mut self, outcome: Outcome, reason: Option<SmolStr>) {
        (self.outcome, self.series.reason) = (outcome, reason.unwrap_or_default());
    }

    fn spans(&mut self) -> Option<&mut Spans> {
        self.trace.as_mut()?.spans()
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let (duration, minute) = (self.began.elapsed(), minute_of(Timestamp::now()));
        let result = match self.outcome {
            Outcome::Ok => "ok",
            Outcome::Denied => "denied",
            Outcome::Error => "error",
        };
        let series = Series { result, ..take(&mut self.series) };
        if let Some(spans) = self.spans() {
            spans.end(&series);
        }

        let tally = &mut *self.telemetry.shards.own();
        tally.in_flight -= 1;
        if tally.minute.minute != minute {
            self.telemetry.history.lock().take_in(&mut tally.minute);
            tally.minute.minute = minute;
        }
        match self.outcome {
            Outcome::Ok => tally.minute.ok += 1,
            Outcome::Denied => add(&mut tally.minute.denials, series.reason.clone(), 1),
            Outcome::Error => tally.minute.errors += 1,
        }
        if let Some(admitted_after) = self.admitted_after {
            tally.admissions.observe(admitted_after);
            tally.durations.entry(series.upstream.clone()).or_default().observe(duration);
            tally.minute.latency.observe(duration);
        }
        tally.count_call(series);
    }
}

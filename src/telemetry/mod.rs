//! What operators see of a running gateway: metrics, a day's history, traces and logs.

mod context;
mod export;
mod history;
mod latency;
mod logs;
mod observation;
mod scrape;
mod tally;
mod trace;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::registry::{Metric, Registry};
use smol_str::SmolStr;

pub use context::{CallersTrace, Carrier};
pub use export::Collector;
pub use logs::start_logging;
pub use observation::Observation;
pub use scrape::{CONTENT_TYPE, Scrape};

use self::export::Export;
use self::history::{History, Minute};
use self::tally::{Shards, add};

const PREFIX: &str = "gatewright";

pub struct Telemetry {
    pub started: Timestamp,
    shards: Shards,
    history: Mutex<History>,
    registered: Mutex<Registry>,
    /// Started by the first call that has a collector.
    export: OnceLock<Export>,
}

impl Default for Telemetry {
    fn default() -> Telemetry {
        Telemetry {
            started: Timestamp::now(),
            shards: Shards::default(),
            history: Mutex::default(),
            registered: Registry::with_prefix(PREFIX).into(),
            export: OnceLock::new(),
        }
    }
}

impl Telemetry {
    /// Adds a counter, gauge or histogram that its owner keeps up to date, as `gatewright_<name>`.
    /// What can be read at the time of a scrape belongs in `gateway/metrics.rs` instead.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registered.lock().register(name, help, metric);
    }

    /// Counts one decision for each of the policies that made it.
    pub fn count_policies(&self, policies: &[SmolStr]) {
        let mut tally = self.shards.own();
        policies.iter().for_each(|policy| add(&mut tally.policies, policy.clone(), 1));
    }

    pub fn count_failed_login(&self, reason: &'static str) {
        add(&mut self.shards.own().failed_logins, reason, 1);
    }

    /// How often each policy has decided since the start. One that never has is absent.
    pub fn policy_counts(&self) -> BTreeMap<SmolStr, u64> {
        self.shards.sum(|tally| &tally.policies)
    }

    /// Each minute since the start, for at most 24 hours, oldest first. The last one is still running.
    pub fn history(&self) -> Vec<Minute> {
        self.shards.each().for_each(|mut tally| self.history.lock().take_in(&mut tally.minute));
        self.history.lock().minutes(self.started, Timestamp::now())
    }

    /// Calls that have begun and not ended.
    pub fn in_flight(&self) -> u64 {
        self.shards.each().map(|tally| tally.in_flight).sum::<i64>().try_into().unwrap_or(0)
    }

    /// Sends the spans that are still queued, if the collector is quick about it.
    pub async fn stop(&self) {
        if let Some(export) = self.export.get() {
            export.stop().await;
        }
    }

    /// All that has been counted, with the `readings` of this moment, in Prometheus's text format.
    pub fn scrape(&self, mut readings: Scrape) -> Result<String, std::fmt::Error> {
        let calls = self.shards.sum(|tally| &tally.calls);
        readings.counters(
            "calls",
            "Calls that have ended",
            calls.into_iter().map(|(series, count)| (series.labels(), count)),
        );
        readings.gauge("calls_in_flight", "Calls that have begun and not ended", self.in_flight() as f64);
        let durations = self.shards.sum(|tally| &tally.durations);
        readings.histograms(
            "call_duration_seconds",
            "From the start of an allowed call to its end",
            durations.into_iter().map(|(upstream, histogram)| ([("upstream", upstream)], histogram)),
        );
        readings.histograms(
            "admission_duration_seconds",
            "From the start of an allowed call until it is decided and its audit row is synced",
            [([], self.shards.each().fold(Default::default(), |all, tally| tally.admissions + all))],
        );
        readings.counters(
            "policy_decisions",
            "Decisions that a policy made or shared in",
            self.policy_counts().into_iter().map(|(policy, count)| ([("policy", policy)], count)),
        );
        let failed_logins = self.shards.sum(|tally| &tally.failed_logins);
        readings.counters(
            "failed_logins",
            "Requests whose credential was refused",
            failed_logins.into_iter().map(|(reason, count)| ([("reason", reason.into())], count)),
        );
        if let Some((accepted, lost)) = self.export.get().map(Export::counts) {
            let series = [([("result", "ok".into())], accepted), ([("result", "error".into())], lost)];
            readings.counters("exported_spans", "Spans that were sent to the collector", series);
        }
        readings.gauge("start_time_seconds", "When the gateway started", self.started.as_second() as f64);
        let version = [("version", env!("CARGO_PKG_VERSION").into())];
        readings.gauges("build_info", "The version that is running", [(version, 1.0)]);
        readings.encode(&self.registered.lock())
    }
}

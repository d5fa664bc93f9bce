//! Who may read the metrics, and the figures that are read at the time of a scrape.

use jiff::Timestamp;
use smol_str::SmolStr;

use super::resolve::{Attempt, Outbound};
use super::{Gateway, Refusal, Visit, judge};
use crate::audit::{Details, event};
use crate::meter::Status;
use crate::policy::{Action, Purpose};
use crate::telemetry::Scrape;
use crate::upstream::Health;

impl Visit {
    /// Only a refusal gets a row. So scrapes do not fill the audit, and go on while it cannot be written.
    pub async fn read_metrics(&self) -> Result<Scrape, Refusal> {
        let attempt = Attempt {
            event: event::ADMIN_REQUEST,
            details: Details {
                method: Some(SmolStr::new_static("GET /metrics")),
                source: Some(self.caller.source()),
                ..Details::default()
            },
            arguments: crate::object! {"area": "metrics"},
            ..Attempt::new(self, Action::Inspect, ("Request", "this request".into()), Ok(Outbound::Nothing))
        };
        match judge::decide(self, attempt, Purpose::Attempt) {
            Ok(_) => Ok(self.gateway.readings()),
            Err(denial) => Err(self.record_denial(*denial).await),
        }
    }
}

impl Gateway {
    fn readings(&self) -> Scrape {
        let (snapshot, mut scrape) = (self.snapshot(), Scrape::default());
        scrape.gauge("ready", "1 while /readyz answers 200", self.is_ready());
        scrape.gauge("audit_available", "1 while rows can be written", self.audit.is_available());

        let (servers, backends) = (&snapshot.upstreams.servers, &snapshot.upstreams.backends);
        let upstream = |key: &SmolStr| [("upstream", key.clone())];
        scrape.gauges(
            "upstream_up",
            "1 if the last attempt to list an MCP server's tools succeeded",
            servers.iter().map(|(key, server)| (upstream(key), matches!(server.health(), Health::Up).into())),
        );
        let servers = servers.iter().map(|(key, server)| ("server", key, server.free_slots()));
        let connectors = backends.iter().map(|(key, backend)| ("connector", key, backend.free_slots()));
        scrape.gauges(
            "upstream_free_slots",
            "How many more calls an upstream takes at once",
            servers
                .chain(connectors)
                .map(|(kind, key, free)| ([("kind", kind.into()), ("upstream", key.clone())], free as f64)),
        );
        let held = snapshot.catalog.tools.iter().filter(|tool| !tool.pinned).count();
        scrape.gauge("tools_held", "Tools that no longer match their pins", held as f64);
        let unresolved = snapshot.upstreams.secrets.values().filter(|secret| secret.is_err()).count();
        scrape.gauge("secrets_unreadable", "Secrets in files or Vault that have no value", unresolved as f64);

        scrape.gauge("sessions", "Open sessions", self.sessions.lock().count() as f64);
        let mut waiting = self.meters.lock().approvals.all(Timestamp::now());
        waiting.retain(|request| request.status == Status::Waiting);
        scrape.gauge("approvals_waiting", "Calls that wait for a decision", waiting.len() as f64);
        scrape.gauge(
            "approval_oldest_age_seconds",
            "How long the oldest of them has waited",
            waiting
                .first()
                .map_or(0.0, |oldest| oldest.requested.duration_until(Timestamp::now()).as_secs_f64()),
        );

        self.read_audit_figures(&mut scrape);

        let reloads = self.loader.reloads();
        scrape.counters(
            "reloads",
            "Times that the files were loaded again",
            [([("result", "ok".into())], reloads.ok), ([("result", "error".into())], reloads.failed)],
        );
        scrape.gauge(
            "last_reload_successful",
            "0 from a failed reload until a good one",
            !reloads.last_failed,
        );
        scrape
    }
}

//! `gatewright.toml`.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::access::{AdminSettings, ConsoleSettings, Network, TlsSettings, VaultSettings};
use super::issuers::IssuerSettings;
use super::schema::TimeSpan;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A `postgres://` URL. Without one, the store is sled in the state folder.
    pub store: Option<String>,
    pub http: HttpSettings,
    pub limits: super::Limits,
    pub sessions: SessionSettings,
    /// Limits for each server and connector separately.
    pub upstreams: UpstreamSettings,
    pub tls: Option<TlsSettings>,
    /// The identity providers whose tokens are accepted, by name.
    pub issuers: BTreeMap<SmolStr, IssuerSettings>,
    pub vault: VaultSettings,
    pub admin: AdminSettings,
    pub console: ConsoleSettings,
    pub budgets: BudgetSettings,
    pub approvals: ApprovalSettings,
    pub traces: Option<TraceSettings>,
    pub audit: super::AuditSettings,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// A change needs a restart.
    pub listen: SocketAddr,
    /// Allows plain HTTP beyond loopback.
    pub behind_tls_proxy: bool,
    pub public_url: Option<PublicUrl>,
    /// Whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<Network>,
    /// Host names besides localhost, the listener's own address and that of `public_url`.
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub max_body_bytes: usize,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub read_timeout: Duration,
    /// How long a client may take nothing of a response.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub write_timeout: Duration,
    /// Between requests. It is longer than a load balancer's own, which would otherwise send into a closing connection.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub idle_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SessionSettings {
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub idle_timeout: Duration,
    /// At the session limit, one that has been idle this long gives way to a new one.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub give_way_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamSettings {
    /// For a whole call, even while progress arrives.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub timeout: Duration,
    pub max_reply_bytes: usize,
    pub max_concurrency: NonZeroUsize,
    /// Of one stdio server.
    pub max_processes: NonZeroUsize,
    /// How long a call waits for its client's input. The upstream's own time does not run meanwhile.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub input_timeout: Duration,
    /// How often a server's tools are listed again.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub refresh: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BudgetSettings {
    /// The live charges that one principal may have in all budgets together.
    pub max_charges: usize,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalSettings {
    /// How long a request waits for a decision.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub wait: Duration,
    /// How long a decision holds.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub valid_for: Duration,
    pub webhook: Option<SinkSettings>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceSettings {
    pub collector: SinkSettings,
    /// Of the calls that come without a trace context. Those with one keep their caller's choice.
    #[serde(default = "all", deserialize_with = "ratio")]
    #[schemars(range(min = 0, max = 1))]
    pub sample_ratio: f64,
}

fn all() -> f64 {
    1.0
}

fn ratio<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Some(f64::deserialize(deserializer)?)
        .filter(|ratio| (0.0..=1.0).contains(ratio))
        .ok_or_else(|| serde::de::Error::custom("not a ratio, expected a number from 0 to 1"))
}

/// A URL that the gateway posts to. Its strings may hold references to secrets.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkSettings {
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Signs each post, as Standard Webhooks describes.
    pub secret: Option<String>,
    pub ca: Option<String>,
}

impl Settings {
    /// Each with its path in the file.
    pub fn sinks(&self) -> impl Iterator<Item = (Vec<&str>, &SinkSettings)> {
        let traces = self.traces.iter().map(|traces| (vec!["traces", "collector"], &traces.collector));
        self.approvals
            .webhook
            .iter()
            .map(|sink| (vec!["approvals", "webhook"], sink))
            .chain(traces)
            .chain(self.audit.sinks())
    }
}

impl Default for BudgetSettings {
    fn default() -> BudgetSettings {
        BudgetSettings { max_charges: 2_000_000 }
    }
}

impl Default for ApprovalSettings {
    fn default() -> ApprovalSettings {
        ApprovalSettings { wait: Duration::from_hours(24), valid_for: Duration::from_hours(1), webhook: None }
    }
}

/// Where clients reach the gateway, without a slash at the end.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct PublicUrl(pub String);

impl TryFrom<String> for PublicUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<PublicUrl, Self::Error> {
        let url =
            url::Url::parse(&text).ok().filter(|url| url.scheme().starts_with("http") && url.path() == "/");
        let fault =
            "not the gateway's address, expected a URL without a path, such as \"https://gw.example\"";
        url.map(|url| PublicUrl(url.origin().ascii_serialization())).ok_or(fault)
    }
}

impl Default for HttpSettings {
    fn default() -> HttpSettings {
        HttpSettings {
            listen: (Ipv4Addr::LOCALHOST, 8640).into(),
            behind_tls_proxy: false,
            public_url: None,
            trusted_proxies: Vec::new(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            max_body_bytes: 2 << 20,
            read_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_mins(1),
            idle_timeout: Duration::from_mins(15),
        }
    }
}

impl Default for SessionSettings {
    fn default() -> SessionSettings {
        SessionSettings { idle_timeout: Duration::from_mins(30), give_way_after: Duration::from_mins(2) }
    }
}

impl Default for UpstreamSettings {
    fn default() -> UpstreamSettings {
        UpstreamSettings {
            timeout: Duration::from_secs(30),
            max_reply_bytes: 16 << 20,
            max_concurrency: const { NonZeroUsize::new(512).unwrap() },
            max_processes: const { NonZeroUsize::new(32).unwrap() },
            input_timeout: Duration::from_mins(10),
            refresh: Duration::from_mins(1),
        }
    }
}

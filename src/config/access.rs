//! The parts of `gatewright.toml` that say who may come in, and what the admin API may reach.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::schema::TimeSpan;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    /// A PEM file with the gateway's certificate chain.
    pub cert: String,
    /// A PEM file with its private key.
    pub key: String,
    #[serde(default)]
    pub client_certificates: ClientCertificates,
    /// Certificates that this authority signed may be named in the roster by a URI or a DNS name.
    pub client_ca: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientCertificates {
    #[default]
    Off,
    Optional,
    Required,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleSettings {
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub idle_timeout: Duration,
    /// How long a sign-in lasts, however much it is used.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub max_age: Duration,
}

impl Default for ConsoleSettings {
    fn default() -> ConsoleSettings {
        ConsoleSettings { idle_timeout: Duration::from_mins(30), max_age: Duration::from_hours(12) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PrincipalType {
    Agent,
    Workload,
    #[default]
    User,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdminSettings {
    /// The first part of the ids of agents that the API creates.
    pub org: Option<String>,
    pub allowed_upstreams: Vec<AllowedOrigin>,
    /// For each secret's reference, where the API may have it sent.
    pub allowed_secrets: BTreeMap<String, Vec<AllowedOrigin>>,
}

/// A scheme, an exact host, and a port or `*`. A wildcard host would let whoever controls a name pick the address.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct AllowedOrigin {
    url: Url,
    any_port: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VaultSettings {
    pub url: Option<String>,
    pub token: Option<String>,
    pub namespace: Option<String>,
    pub ca: Option<String>,
}

/// An address, or a network such as "10.0.0.0/8".
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Network(pub IpNet);

impl PrincipalType {
    pub fn as_str(self) -> &'static str {
        match self {
            PrincipalType::Agent => "agent",
            PrincipalType::Workload => "workload",
            PrincipalType::User => "user",
        }
    }
}

impl AdminSettings {
    /// Why the API may not have the gateway call `url` with this secret, if it may not.
    pub fn objection(&self, url: &str, secret: Option<&str>) -> Option<String> {
        // A reference in the URL would be filled in, and so send any secret at all.
        let parsed = Url::parse(url).ok().filter(|parsed| {
            !url.contains("${") && parsed.password().is_none() && parsed.username().is_empty()
        });
        let Some(url) = parsed else { return Some("`endpoint_url` must be a plain URL".into()) };
        let admits = |origins: &[AllowedOrigin]| origins.iter().any(|origin| origin.admits(&url));
        let origin = url.origin().ascii_serialization();
        match secret {
            _ if !admits(&self.allowed_upstreams) => {
                Some(format!("{origin} is not in `admin.allowed_upstreams` in gatewright.toml"))
            }
            Some(secret) if !self.allowed_secrets.get(secret).is_some_and(|origins| admits(origins)) => Some(
                format!("`admin.allowed_secrets` in gatewright.toml does not allow this secret for {origin}"),
            ),
            _ => None,
        }
    }
}

impl AllowedOrigin {
    fn admits(&self, url: &Url) -> bool {
        (url.scheme(), url.host()) == (self.url.scheme(), self.url.host())
            && (self.any_port || url.port_or_known_default() == self.url.port_or_known_default())
    }
}

impl std::fmt::Display for AllowedOrigin {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}{}", self.url.origin().ascii_serialization(), if self.any_port { ":*" } else { "" })
    }
}

impl TryFrom<String> for AllowedOrigin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<AllowedOrigin, Self::Error> {
        let (origin, any_port) = text.strip_suffix(":*").map_or((&*text, false), |origin| (origin, true));
        let url = Url::parse(origin)
            .ok()
            .filter(|url| url.scheme().starts_with("http") && url.path() == "/" && !origin.contains('*'));
        let fault = "not an origin, expected one such as \"https://kyc.internal\" or \"http://127.0.0.1:*\"";
        url.map(|url| AllowedOrigin { url, any_port }).ok_or(fault)
    }
}

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Network, Self::Error> {
        let network = text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into()));
        network.map(Network).ok_or("not a network, expected one such as \"10.0.0.0/8\" or \"10.0.0.7\"")
    }
}

/// Keys and tokens that came over plain HTTP could be anyone's, unless it never left the machine.
pub fn is_safe_url(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match (url.scheme(), url.host()) {
        ("https", _) | ("http", Some(Host::Domain("localhost"))) => true,
        ("http", Some(Host::Ipv4(address))) => address.is_loopback(),
        ("http", Some(Host::Ipv6(address))) => address.is_loopback(),
        _ => false,
    })
}

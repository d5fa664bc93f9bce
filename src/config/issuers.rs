//! The `[issuers]` section of `gatewright.toml`: the identity providers whose tokens count.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::schema::{OneOrMany, TimeSpan};
use super::{Config, PrincipalType, Problems};
use crate::json::Json;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IssuerSettings {
    /// Exactly as in its tokens' `iss`.
    pub url: String,
    /// By default it is discovered from `url`.
    pub jwks_url: Option<String>,
    pub ca: Option<String>,
    /// How often its keys are fetched again.
    #[serde(default = "five_minutes", with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub refresh: Duration,
    /// In place of the gateway's own URLs.
    #[serde(default)]
    pub audiences: Vec<String>,
    #[serde(default)]
    pub required_scopes: Vec<SmolStr>,
    #[serde(default = "subject")]
    pub principal_claim: ClaimPath,
    #[serde(default)]
    pub principal_type: PrincipalType,
    /// What its principals' ids start with. By default the issuer's name and a slash.
    pub prefix: Option<String>,
    pub groups_claim: Option<ClaimPath>,
    /// The issuer's groups that count, and the roster's group for each.
    #[serde(default)]
    pub groups: BTreeMap<String, SmolStr>,
    #[serde(default = "scope")]
    pub scopes_claim: ClaimPath,
    pub acts_for_claim: Option<ClaimPath>,
    pub sign_in: Option<SignInSettings>,
}

/// The console, as a client of an issuer.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignInSettings {
    pub client_id: String,
    /// It may hold references to secrets. A public client has none.
    pub client_secret: Option<String>,
    #[serde(default)]
    pub client_auth: super::ClientAuth,
    /// Beside `openid` and the issuer's `required_scopes`.
    #[serde(default)]
    pub scopes: Vec<SmolStr>,
    /// On the button. By default the issuer's name.
    pub label: Option<String>,
}

/// A string is one claim's name, dots and all. A list leads into nested objects.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Json")]
#[schemars(with = "OneOrMany")]
pub struct ClaimPath(pub Vec<SmolStr>);

impl IssuerSettings {
    pub fn prefix_for(&self, name: &str) -> SmolStr {
        self.prefix.as_deref().map_or_else(|| smol_str::format_smolstr!("{name}/"), SmolStr::new)
    }
}

impl Config {
    pub(super) fn check_issuers(&self, problems: &mut Problems) {
        let groups: BTreeSet<&str> = self.roster.groups.keys().map(SmolStr::as_str).collect();
        for (name, issuer) in &self.settings.issuers {
            let place = self.settings.place.at("issuers").at(name);
            for (key, url) in [("url", Some(&issuer.url)), ("jwks_url", issuer.jwks_url.as_ref())] {
                if url.is_some_and(|url| !super::is_safe_url(url)) {
                    problems.push(
                        place
                            .at(key)
                            .error("an issuer's keys must come over HTTPS")
                            .help("write an https:// URL"),
                    );
                }
            }
            if name.contains('/')
                || self.settings.issuers.iter().any(|(other, its)| other < name && its.url == issuer.url)
            {
                problems.push(
                    place
                        .error("an issuer needs a name without `/`, and a `url` of its own")
                        .help("rename it, or merge the two"),
                );
            }
            if issuer.groups_claim.is_none() && !issuer.groups.is_empty() {
                problems
                    .push(place.at("groups").error("no claim holds these groups").help("add `groups_claim`"));
            }
            for (theirs, ours) in issuer.groups.iter().filter(|(_, ours)| !groups.contains(ours.as_str())) {
                let problem = place.at("groups").at(theirs).error(format!("there is no group `{ours}`"));
                problems.push(
                    problem
                        .help(format!("add `[groups.{ours}]` to the roster"))
                        .suggest(ours, groups.iter().copied()),
                );
            }
        }
    }
}

impl TryFrom<Json> for ClaimPath {
    type Error = &'static str;

    fn try_from(written: Json) -> Result<ClaimPath, Self::Error> {
        let steps = written.as_array().unwrap_or(std::slice::from_ref(&written));
        let steps: Option<Vec<SmolStr>> = steps.iter().map(|step| step.as_str().map(SmolStr::new)).collect();
        steps
            .filter(|steps| !steps.is_empty())
            .map(ClaimPath)
            .ok_or("not a claim, expected its name, or a list of names for a nested one")
    }
}

fn five_minutes() -> Duration {
    Duration::from_mins(5)
}

fn subject() -> ClaimPath {
    ClaimPath(vec!["sub".into()])
}

fn scope() -> ClaimPath {
    ClaimPath(vec!["scope".into()])
}

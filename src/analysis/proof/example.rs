//! A concrete call that bears a finding out, and how a report shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Serialize;
use smol_str::{SmolStr, format_smolstr};

use super::Model;
use crate::analysis::Token;
use crate::config::{Grants, PrincipalType};
use crate::json::Json;
use crate::policy::symbolic::Fact;

/// Arguments are cut to this in text, though not in JSON.
const SHOWN_CHARS: usize = 300;

/// What is left out does not matter.
#[derive(Clone, Serialize)]
pub struct Example {
    pub principal: SmolStr,
    pub witness: Witness,
    /// For a principal whom the roster does not list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal_type: Option<PrincipalType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grants: Option<Grants>,
    /// Its groups are the issuer's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    pub tool: SmolStr,
    pub endpoint: SmolStr,
    pub arguments: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_sessions: Option<usize>,
    /// If it is asked for, a person gives their approval.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approved: bool,
    /// What the meters show, where no sequence of calls is given.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub readings: BTreeMap<String, Json>,
}

/// How it comes that there is such a caller.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Witness {
    Listed,
    /// Their token is all that it takes.
    Token,
    /// Someone would have to add them, or an issuer.
    Future,
}

impl Example {
    pub fn with_readings(mut self, model: &Model) -> Example {
        for (variable, value) in model.0.iter().filter(|(_, value)| **value != Json::Bool(false)) {
            match &variable.fact {
                Fact::Spent(id) => self.readings.insert(format!("spent.{id}"), value.clone()),
                Fact::OverRate(id) => self.readings.insert(format!("over_rate.{id}"), value.clone()),
                _ => None,
            };
        }
        self
    }

    pub fn call_text(&self) -> String {
        let arguments = self.arguments.to_string();
        let rest = if arguments.chars().count() > SHOWN_CHARS {
            format!("… ({} bytes)", arguments.len())
        } else {
            String::new()
        };
        format!("{} calls {} {arguments:.SHOWN_CHARS$}{rest}", self.principal, self.tool)
    }

    /// The call, and on further lines all else that it takes.
    pub fn lines(&self) -> Vec<String> {
        let list = |noun: &str, names: &mut dyn Iterator<Item = &SmolStr>| {
            Some(format!("{noun} {}", Vec::from_iter(names.map(SmolStr::as_str)).join(", ")))
                .filter(|text| text.len() > noun.len() + 1)
        };
        let joined = |start: &str, parts: Vec<Option<String>>| {
            Some(format!("{start} {}", Vec::from_iter(parts.into_iter().flatten()).join("; ")))
                .filter(|text| text.len() > start.len() + 1)
        };
        let who = self.principal_type.map(|kind| match self.witness {
            Witness::Token => format!("who is any {} that the identity provider knows", kind.as_str()),
            _ => format!("who is no {} in the roster today, but could be added", kind.as_str()),
        });
        let grants =
            self.grants.as_ref().and_then(|Grants { groups, role, apps, bindings, capabilities }| {
                let apps =
                    BTreeSet::from_iter(apps.iter().map(|(app, role)| format_smolstr!("{app} = {}", role.0)));
                joined(
                    "holding",
                    vec![
                        list("group", &mut groups.iter()),
                        list("role", &mut role.iter()),
                        list("app", &mut apps.iter()),
                        list("binding", &mut bindings.iter()),
                        list("capability", &mut capabilities.iter()),
                    ],
                )
            });
        let token = self.token.as_ref().and_then(|Token { issuer, scopes, groups, acts_for }| {
            joined(
                "with a token from",
                vec![
                    Some(
                        issuer
                            .as_ref()
                            .map_or("an issuer that is yet to be configured".into(), ToString::to_string),
                    ),
                    list("scopes", &mut scopes.iter()).or(Some("no scopes".into())),
                    list("groups", &mut groups.iter()),
                    list("acting for", &mut acts_for.iter()),
                ],
            )
        });
        let circumstances = joined(
            "on",
            vec![
                Some(self.endpoint.to_string()),
                self.auth.as_ref().map(|auth| format!("by {auth}")),
                self.source.map(|source| format!("from {source}")),
                self.time.map(|time| format!("at {time}")),
                self.open_sessions.map(|count| format!("with {count} sessions open")),
                self.approved.then(|| "with a person's approval".into()),
            ],
        );
        let readings = joined(
            "when",
            self.readings.iter().map(|(name, value)| Some(format!("{name} is {value}"))).collect(),
        );
        let details = [who, grants, token, circumstances, readings]
            .into_iter()
            .flatten()
            .map(|line| format!("  {line}"));
        [self.call_text()].into_iter().chain(details).collect()
    }
}

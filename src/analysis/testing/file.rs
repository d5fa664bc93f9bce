//! A file in `policies/tests/`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::analysis::Token;
use crate::catalog::ServerDefinitions;
use crate::config::schema::TimeSpan;
use crate::config::{Placed, Problems, Roster};
use crate::gateway::Snapshot;
use crate::json::Json;
use crate::meter::Status;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TestFile {
    /// These two add to the directory's own, for this file's tests alone.
    roster: Option<Roster>,
    servers: BTreeMap<SmolStr, Server>,
    pub test: Vec<Case>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Server {
    transport: Transport,
    tools: BTreeMap<SmolStr, Tool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Transport {
    #[default]
    Http,
    Stdio,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Tool {
    schema: Option<Value>,
    /// Its definition is no longer the pinned one.
    changed: bool,
}

/// A test, or one of its steps.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Case {
    pub name: Option<String>,
    pub steps: Vec<Case>,

    #[serde(rename = "as")]
    pub principal: Option<SmolStr>,
    pub tool: Option<SmolStr>,
    /// A table, or JSON in a string.
    pub args: Option<Value>,
    /// String arguments of these lengths.
    pub fill: Option<BTreeMap<SmolStr, u32>>,
    pub endpoint: Option<SmolStr>,
    pub auth: Option<SmolStr>,
    pub token: Option<Token>,
    pub source: Option<IpAddr>,
    pub open_sessions: Option<usize>,

    #[schemars(with = "Option<String>")]
    pub at: Option<Timestamp>,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "TimeSpan")]
    pub wait: Option<Duration>,
    pub repeat: Option<NonZeroU32>,
    /// The tool answers with an error.
    pub fails: bool,
    /// Who decides the newest waiting call.
    pub approve: Option<SmolStr>,
    pub reject: Option<SmolStr>,

    pub expect: Option<Expect>,
    pub reason: Option<SmolStr>,
    pub policy: Option<SmolStr>,
    pub shadow: Option<SmolStr>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    Allow,
    Deny,
}

impl Case {
    /// A step says only how its call differs from the test's.
    pub fn within(&self, test: &Case) -> Case {
        let (step, test) = (self.clone(), test.clone());
        let is_same_tool = step.tool.is_none() || step.tool == test.tool;
        Case {
            principal: step.principal.or(test.principal),
            args: step.args.or(test.args.filter(|_| is_same_tool)),
            fill: step.fill.or(test.fill.filter(|_| is_same_tool)),
            tool: step.tool.or(test.tool),
            endpoint: step.endpoint.or(test.endpoint),
            auth: step.auth.or(test.auth),
            token: step.token.or(test.token),
            source: step.source.or(test.source),
            open_sessions: step.open_sessions.or(test.open_sessions),
            ..step
        }
    }

    pub fn has_expectations(&self) -> bool {
        let named = [&self.reason, &self.policy, &self.shadow];
        self.expect.is_some() || self.repeat.is_some() || named.iter().any(|name| name.is_some())
    }

    /// Who decides the newest waiting call, and how.
    pub fn verdict(&self) -> Option<(SmolStr, Status)> {
        let approval = self.approve.clone().map(|approver| (approver, Status::Approved));
        approval.or_else(|| Some((self.reject.clone()?, Status::Rejected)))
    }

    pub fn arguments(&self) -> Result<Json, String> {
        const MAX_FILL: u32 = 1 << 24;
        let mut arguments = match &self.args {
            Some(Value::String(text)) => {
                Json::parse(text.as_bytes()).map_err(|error| format!("`args` is not JSON: {error}"))?
            }
            Some(table) => Json::of(&with_dates_as_text(table)),
            None => crate::object! {},
        };
        for (name, length) in self.fill.iter().flatten() {
            let members = arguments.into_object().filter(|_| *length <= MAX_FILL);
            let members = members
                .ok_or(format!("`fill` needs `args` to be a table, and lengths of at most {MAX_FILL}"))?;
            arguments = members.with(name.clone(), "x".repeat(*length as usize)).into();
        }
        Ok(arguments)
    }
}

impl Placed<TestFile> {
    /// `None` if the file adds nothing to the directory.
    pub(super) fn staged(&self, snapshot: &Snapshot) -> Result<Option<Snapshot>, Problems> {
        if self.roster.is_none() && self.servers.is_empty() {
            return Ok(None);
        }
        let (mut files, mut known, mut problems) =
            ((*snapshot.files).clone(), snapshot.known().clone(), Problems::default());
        if !self.servers.is_empty() {
            // Its pins are in `known` by now, and it would drop those below.
            files.lock = None;
        }
        for (key, server) in &self.servers {
            let place = self.place.at("servers").at(key);
            let entry = match server.transport {
                Transport::Http => json!({"url": "http://localhost"}),
                Transport::Stdio => json!({"command": "unused"}),
            };
            let entry =
                problems.take(serde_json::from_value(entry).map_err(|error| place.error(error.to_string())));
            entry.into_iter().for_each(|value| {
                _ = files.servers.entry(key.clone()).or_insert(Placed { value, place: place.clone() })
            });
            for (all, is_current) in [(&mut known.pins, false), (&mut known.current, true)] {
                let tools = server.tools.iter().map(|(name, tool)| {
                    let schema = tool.schema.clone().unwrap_or(json!({"type": "object"}));
                    json!({"name": name, "inputSchema": schema, "description": if is_current && tool.changed { "changed" } else { "" }})
                });
                let listed = Json::of(&json!({"tools": Vec::from_iter(tools)}));
                all.insert(key.clone(), Arc::new(ServerDefinitions::new(&listed)));
            }
        }
        if let Some(Roster { agents, users, groups, roles, automations }) = self.roster.clone() {
            let roster = &mut files.roster.value;
            roster.agents.extend(agents);
            roster.users.extend(users);
            roster.groups.extend(groups);
            roster.roles.extend(roles);
            roster.automations.extend(automations);
            // So that a fault in what was added is shown in this file.
            files.roster.place = self.place.at("roster");
        }
        Snapshot::offline(files, known, problems).map(|(snapshot, _)| Some(snapshot))
    }
}

/// JSON has no dates. Left as they are, they would fail the tool's schema, and so pass for any denial.
fn with_dates_as_text(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(with_dates_as_text).collect(),
        Value::Object(members) => match toml_edit::Datetime::deserialize(value) {
            Ok(date) => date.to_string().into(),
            Err(_) => {
                members.iter().map(|(name, member)| (name.clone(), with_dates_as_text(member))).collect()
            }
        },
        _ => value.clone(),
    }
}

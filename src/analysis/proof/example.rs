//! A concrete call made from the solver's values, and what the real decision code says of it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Serialize;
use smol_str::{SmolStr, format_smolstr};

use super::{Cast, Model, Setting, Want, Wanted};
use crate::analysis::call::principal;
use crate::analysis::{Call, Callables, Simulator, Token};
use crate::config::{Grants, Holder, PrincipalType};
use crate::gateway::Snapshot;
use crate::json::Json;
use crate::meter::Status;
use crate::policy::symbolic::{Fact, Renamed, caller};
use crate::policy::{Cause, Facts, Purpose, Readings, Slice};

/// Arguments are cut to this in text, though not in JSON.
const SHOWN_CHARS: usize = 300;

/// One configuration.
pub struct Side<'a> {
    pub snapshot: &'a Snapshot,
    pub callables: Callables<'a>,
    pub renamed: Renamed,
    /// No configuration at hand has an issuer, so a token is taken to be from one that is yet to be added.
    pub takes_any_token: bool,
}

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

impl Setting<'_> {
    pub fn example(&self, model: &Model, more: &Wanted, attempt: usize) -> Option<Example> {
        let text = |name| model.get(&Fact::Context(name)).and_then(Json::as_str);
        let count =
            |name| model.get(&Fact::Context(name)).and_then(|count| usize::try_from(count.as_i64()?).ok());
        let mut wanted = Wanted::new();
        for (variable, value) in &model.0 {
            let (path, want) = match (&variable.fact, value) {
                (Fact::Argument(path), _) => (path, Want::Value(value.clone())),
                (Fact::Given(path), Json::Bool(false)) => (path, Want::Absent),
                (Fact::Given(path), _) if !wanted.contains_key(path) => (path, Want::Present),
                (Fact::Unfit(path), Json::Bool(true)) => (path, Want::Unfit),
                _ => continue,
            };
            wanted.insert(path.clone(), want);
        }
        wanted.extend(more.clone());
        // To Cedar, an address is a range. A caller has one end of it.
        let range = text("source").and_then(|text| {
            text.parse::<ipnet::IpNet>().or_else(|_| text.parse::<IpAddr>().map(Into::into)).ok()
        });
        let mut example = Example {
            principal: SmolStr::default(),
            witness: Witness::Listed,
            principal_type: None,
            grants: None,
            token: None,
            tool: self.callable.name.clone(),
            endpoint: text("endpoint").map(SmolStr::new).or(self
                .callable
                .endpoints
                .get(self.way)
                .cloned())?,
            arguments: self.schema.instance(&wanted, count("args_bytes").unwrap_or(0), attempt),
            auth: text("auth").filter(|auth| *auth != "token").map(SmolStr::new),
            source: range
                .map(|range| if attempt.is_multiple_of(2) { range.addr() } else { range.broadcast() }),
            time: text("time").and_then(|time| time.parse().ok()),
            open_sessions: count("open_sessions"),
            approved: model.is_true(&Fact::Context("approved")),
            readings: BTreeMap::new(),
        };
        match self.cast {
            Cast::Listed(id) => example.principal = id.clone(),
            Cast::Member(_) | Cast::Anyone(_) => self.cast_someone(model, &mut example),
        }
        example.auth = example.auth.filter(|auth| example.token.is_none() || auth == "cookie");
        Some(example)
    }

    fn cast_someone(&self, model: &Model, example: &mut Example) {
        let config = &self.side.snapshot.config;
        let text =
            |name| model.get(&Fact::Caller(name)).and_then(Json::as_str).filter(|text| !text.is_empty());
        let set = |name| {
            let items = model.get(&Fact::Caller(name)).and_then(Json::as_array).unwrap_or_default();
            items.iter().filter_map(Json::as_str).map(SmolStr::new)
        };
        let has_token = model.is_true(&Fact::Caller(caller::HAS_TOKEN));
        let issuer = text(caller::ISSUER).and_then(|name| config.settings.issuers.get_key_value(name));
        let issuer = issuer.or(config.settings.issuers.first_key_value()).filter(|_| has_token);
        let id_of = |id, org, name: &str| {
            let prefix = issuer.map(|(name, issuer)| issuer.prefix_for(name)).unwrap_or_default();
            let made_up = || {
                text(org)
                    .map_or_else(|| format_smolstr!("{prefix}{name}"), |org| format_smolstr!("{org}::{name}"))
            };
            text(id).map_or_else(made_up, SmolStr::new)
        };
        example.principal = id_of(caller::ID, caller::ORG, "someone-new");
        example.token = has_token.then(|| Token {
            issuer: issuer.map(|(name, _)| name.clone()).or(text(caller::ISSUER).map(SmolStr::new)),
            scopes: set(caller::SCOPES)
                .chain(issuer.into_iter().flat_map(|(_, issuer)| issuer.required_scopes.clone()))
                .collect(),
            groups: set(caller::CLAIMS).filter_map(|claim| Some(claim.split_once('/')?.1.into())).collect(),
            acts_for: model
                .is_true(&Fact::Caller(caller::DELEGATES))
                .then(|| id_of(caller::USER_ID, caller::USER_ORG, "some-user")),
        });
        let apps = model.0.iter().filter_map(|(variable, role)| match &variable.fact {
            Fact::App(app) => Some((app.clone(), role.as_i64()?.try_into().ok()?)),
            _ => None,
        });
        let (mut groups, mut role) =
            (Vec::from_iter(set(caller::GROUPS)), text(caller::ROLE).map(SmolStr::new));
        match self.cast {
            Cast::Anyone(population) => {
                groups.retain(|name| population.groups.contains(name));
                role.take_if(|name| !population.roles.contains(name));
            }
            Cast::Listed(group) | Cast::Member(group) => groups.push(group.clone()),
        }
        let bindings = set(caller::BINDINGS).filter(|key| config.servers.contains_key(key)).collect();
        let grants = Grants {
            groups,
            role,
            apps: apps.collect(),
            bindings,
            capabilities: set(caller::CAPABILITIES).collect(),
        };
        let is_listed = config.roster.holder(&example.principal).is_some();
        example.witness = match issuer {
            Some(_) if is_listed || grants == Grants::default() => Witness::Token,
            _ if is_listed && !has_token => Witness::Listed,
            _ => Witness::Future,
        };
        let kind = text(caller::TYPE).and_then(|kind| serde_json::from_value(kind.into()).ok());
        example.principal_type = kind
            .or(issuer.map(|(_, issuer)| issuer.principal_type))
            .or((example.auth.as_deref() == Some("cookie")).then_some(PrincipalType::User))
            .or(Some(PrincipalType::Agent))
            .filter(|_| !is_listed);
        example.grants = Some(grants).filter(|grants| !is_listed && *grants != Grants::default());
    }
}

impl<'a> Side<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Side<'a> {
        let takes_any_token = snapshot.config.settings.issuers.is_empty();
        Side { snapshot, callables: Callables::of(snapshot), renamed: Renamed::default(), takes_any_token }
    }

    /// The error is why the call would not get as far as the policies.
    pub fn call(&'a self, example: &Example) -> Result<Call<'a>, &'static str> {
        let (config, id) = (&self.snapshot.config, &example.principal);
        let callable = self.callables.get(&example.tool).or(self
            .callables
            .unknown
            .as_ref()
            .filter(|one| one.name == example.tool));
        let callable = callable.ok_or("it does not exist")?;
        let way = callable
            .endpoints
            .iter()
            .position(|key| *key == example.endpoint)
            .ok_or("it is not on that endpoint")?;
        let mut token = example.token.clone();
        let mut kind = example.principal_type;
        if let Some(token) = token.as_mut().filter(|_| !self.takes_any_token) {
            let issuer = token.issuer.as_ref().and_then(|name| config.settings.issuers.get(name));
            let issuer = issuer
                .filter(|issuer| issuer.required_scopes.iter().all(|scope| token.scopes.contains(scope)));
            let issuer = issuer.ok_or("the token is not accepted")?;
            token.groups = token
                .groups
                .iter()
                .filter_map(|theirs| issuer.groups.get(theirs.as_str()))
                .cloned()
                .collect();
            kind = kind.or(Some(issuer.principal_type));
        }
        let given =
            self.renamed.holder(&Holder::from(example.grants.clone().unwrap_or_default()), &config.roster);
        let (kind, holder) = config
            .roster
            .holder(id)
            .or(kind.map(|kind| (kind, &given)))
            .ok_or("the principal does not exist")?;
        let call =
            Call::new(self.snapshot, principal(config, kind, id, holder, token.as_ref()), callable, way);
        Ok(Call {
            arguments: example.arguments.clone(),
            auth: example.auth.clone().unwrap_or(call.auth.clone()),
            source: example.source.unwrap_or(call.source),
            open_sessions: example.open_sessions.unwrap_or(0),
            ..call
        })
    }

    /// Decides the call on a gateway that has just started, or else with these readings of its meters.
    pub fn trial<T>(
        &'a self,
        example: &Example,
        readings: Option<&Readings>,
        read: impl FnOnce(&Slice<'_>, &Facts<'_>, Option<&Json>, &[Cause]) -> T,
    ) -> Result<T, &'static str> {
        let call = self.call(example)?;
        let fresh = || Simulator::new(self.snapshot, example.time.unwrap_or_else(Timestamp::now));
        let approved = example.approved.then(fresh).and_then(|simulator| {
            simulator.settle(&*simulator.attempt(&call, true).request?, Status::Approved);
            Some(simulator)
        });
        Ok(approved.unwrap_or_else(fresh).rule(&call, Purpose::Inquiry, None, |slice, question, ruling| {
            let (arguments, fault) =
                (question.arguments.ok(), ruling.causes().iter().find(|cause| cause.reveals_schema()));
            let Some(readings) = readings else {
                return read(slice, &question.facts(&ruling.readings), arguments, ruling.causes());
            };
            let facts = Facts { open_sessions: Some(call.open_sessions), ..question.facts(readings) };
            read(
                slice,
                &facts,
                arguments,
                &slice.decide(&facts, fault.map_or(question.arguments, Err)).err().unwrap_or_default(),
            )
        }))
    }

    /// `name_of` gives the name by which the model knows one of this side's meters.
    pub fn readings(&self, model: &Model, name_of: impl Fn(&SmolStr) -> SmolStr) -> Readings {
        let policies = &self.snapshot.policies;
        let total = |id| match model.get(&Fact::Spent(name_of(id))) {
            Some(Json::Number(total)) => total.scaled(4).map_or(u64::MAX, i64::unsigned_abs),
            _ => 0,
        };
        Readings {
            over_rate: policies
                .rates()
                .map(|(id, _)| id)
                .filter(|id| model.is_true(&Fact::OverRate(name_of(id))))
                .cloned()
                .collect(),
            spent: policies.budgets().map(|budget| (budget.id.clone(), total(&budget.id))).collect(),
            approved: model.is_true(&Fact::Context("approved")),
            open_sessions: None,
        }
    }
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

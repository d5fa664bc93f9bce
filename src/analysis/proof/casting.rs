//! Makes an example of the solver's values: the call, and someone to make it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use smol_str::{SmolStr, format_smolstr};

use super::example::Witness;
use super::{Cast, Example, Model, Setting, Want, Wanted};
use crate::analysis::Token;
use crate::config::{Grants, PrincipalType};
use crate::json::Json;
use crate::policy::symbolic::{Fact, caller};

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

//! A call that nobody has made.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Callable, Callables, no_such};
use crate::config::{Config, Holder, PrincipalType};
use crate::gateway::Snapshot;
use crate::identity::Principal;
use crate::json::Json;
use crate::policy::{Cause, Given, Subject, reason};

/// The values of `context.auth`.
pub(super) const CREDENTIALS: [&str; 5] = ["api_key", "dpop", "certificate", "token", "cookie"];

/// The reason given for a principal whose credentials the gateway would not accept.
pub(super) const DISABLED: &str = "disabled";

/// A call as a person describes it.
#[derive(Clone, Default)]
pub struct MadeUp {
    pub principal: SmolStr,
    /// A [`Callable`]'s name, or a tool's name on an endpoint.
    pub tool: SmolStr,
    /// Null means none.
    pub arguments: Json,
    /// By default, the first that offers the tool.
    pub endpoint: Option<SmolStr>,
    pub auth: Option<SmolStr>,
    pub token: Option<Token>,
    pub source: Option<IpAddr>,
    /// By default, now.
    pub time: Option<jiff::Timestamp>,
    pub open_sessions: usize,
}

/// What an issuer's token says, once its claims are mapped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Token {
    /// By default, the one whose prefix the id has.
    pub issuer: Option<SmolStr>,
    pub scopes: BTreeSet<SmolStr>,
    /// By their names in the roster.
    pub groups: BTreeSet<SmolStr>,
    pub acts_for: Option<SmolStr>,
}

/// The same within one snapshot.
#[derive(Clone)]
pub struct Call<'a> {
    pub principal: Arc<Principal>,
    pub(super) subject: Arc<Subject>,
    pub callable: &'a Callable<'a>,
    /// The position of its endpoint among those of the callable.
    pub(super) way: usize,
    pub arguments: Json,
    pub auth: SmolStr,
    pub source: IpAddr,
    pub open_sessions: usize,
    /// Why the gateway would refuse it whatever the policies say, apart from its arguments.
    pub(super) fault: Option<Cause>,
}

impl MadeUp {
    pub fn resolve<'a>(&self, snapshot: &Snapshot, callables: &'a Callables<'a>) -> Result<Call<'a>, String> {
        let principal = self.principal(&snapshot.config)?;
        let (callable, way) = callables.find(&self.tool, self.endpoint.as_deref()).map_err(|fault| {
            let mut away =
                snapshot.catalog.unreached.iter().filter(|key| self.tool.starts_with(&format!("{key}.")));
            away.next().map_or(fault, |key| {
                format!("the tools of `{key}` are not known; reach it once with `gatewright pin`")
            })
        })?;
        let mut call = Call::new(snapshot, principal, callable, way);
        if let Some(auth) = &self.auth {
            CREDENTIALS.contains(&&**auth).then_some(()).ok_or_else(|| {
                format!("`{auth}` is not a kind of credential; use one of {}", CREDENTIALS.join(", "))
            })?;
            call.auth = auth.clone();
        }
        if self.arguments != Json::Null {
            call.arguments = self.arguments.clone();
        }
        Ok(Call { source: self.source.unwrap_or(call.source), open_sessions: self.open_sessions, ..call })
    }

    fn principal(&self, config: &Config) -> Result<Principal, String> {
        let (id, roster, issuers) = (&self.principal, &config.roster, &config.settings.issuers);
        let named = self.token.as_ref().and_then(|token| issuers.get_key_value(token.issuer.as_ref()?));
        let by_prefix = issuers.iter().filter(|(name, issuer)| id.starts_with(&*issuer.prefix_for(name)));
        let issuer = named.or(by_prefix.max_by_key(|(name, issuer)| issuer.prefix_for(name).len()));
        let nobody = Holder::default();
        let (kind, holder) = (roster
            .holder(id)
            .or(issuer.map(|(_, issuer)| (issuer.principal_type, &nobody))))
        .ok_or_else(|| no_such("agent or user", id, roster.principals().map(|(id, ..)| id.as_str())))?;
        let mut token = self.token.clone();
        if roster.holder(id).is_none() || self.auth.as_deref() == Some("token") {
            token.get_or_insert_default();
        }
        if let Some(token) = &mut token {
            token.issuer = token.issuer.take().or(issuer.map(|(name, _)| name.clone()));
            if let Some(group) = token.groups.iter().find(|group| !roster.groups.contains_key(*group)) {
                return Err(no_such("group", group, roster.groups.keys().map(SmolStr::as_str)));
            }
        }
        Ok(principal(config, kind, id, holder, token.as_ref()))
    }
}

/// The holder as policies see them when they bring this token.
pub(super) fn principal(
    config: &Config,
    kind: PrincipalType,
    id: &SmolStr,
    holder: &Holder,
    token: Option<&Token>,
) -> Principal {
    let roster = &config.roster;
    let Some(Token { issuer, scopes, groups, acts_for }) = token.cloned() else {
        return Principal::new(kind, id, holder, roster);
    };
    let holder = Holder { groups: holder.groups.iter().cloned().chain(groups).collect(), ..holder.clone() };
    let user = |id: SmolStr| {
        Principal::new(PrincipalType::User, &id, &roster.users.get(&id).cloned().unwrap_or_default(), roster)
    };
    Principal::new(kind, id, &holder, roster).with_token(
        issuer.unwrap_or("issuer".into()),
        scopes,
        acts_for.map(user),
    )
}

impl<'a> Call<'a> {
    /// Without arguments, from this machine.
    pub(super) fn new(
        snapshot: &Snapshot,
        principal: Principal,
        callable: &'a Callable<'a>,
        way: usize,
    ) -> Call<'a> {
        let is_disabled =
            |id: &SmolStr| snapshot.config.roster.holder(id).is_some_and(|(_, holder)| holder.disabled);
        let fault = match [principal.id()].into_iter().chain(&principal.actor.on_behalf_of).any(is_disabled) {
            true => Some(Cause::new(DISABLED, Some("The roster has this principal as disabled"))),
            false => {
                (callable.target.id == reason::UNKNOWN_TOOL).then(|| Cause::new(reason::UNKNOWN_TOOL, None))
            }
        };
        Call {
            subject: snapshot.policies.subject_of(&principal),
            auth: if principal.issuer.is_some() { "token" } else { "api_key" }.into(),
            principal: Arc::new(principal),
            arguments: crate::object! {},
            source: Ipv4Addr::LOCALHOST.into(),
            open_sessions: 0,
            callable,
            way,
            fault,
        }
    }

    pub fn given(&self) -> Given<'_> {
        Given {
            endpoint: self.callable.endpoints.get(self.way).unwrap_or(&self.callable.name),
            auth: &self.auth,
        }
    }

    /// The size of the arguments, and what is wrong with the call before any policy is asked.
    pub(super) fn vetted(&self) -> (usize, Option<Cause>) {
        let target = self.callable.target;
        let (size, fault) = match self.callable.offers.get(self.way).zip(target.tool.as_ref()) {
            Some((offer, tool)) => crate::gateway::vet(offer, tool, &self.arguments),
            None => (if target.can_wait() { self.arguments.to_vec().len() } else { 0 }, None),
        };
        (size, self.fault.clone().or(fault))
    }
}

//! Keys, sessions, budgets and the upstreams' health.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::paging::OnlyOf;
use super::{Desk, Fault, Handled, Input, Route, source};
use crate::config::{Key, KeyDigest, KeyTerms};
use crate::gateway::Visit;
use crate::identity::new_api_key;
use crate::json::Json;
use crate::policy::Given;
use crate::upstream::Health;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    /// An agent or a user that the API created.
    id: SmolStr,
    /// A time such as `90d`.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    expires_in: Option<Duration>,
    /// For a rotation: how much longer the principal's other keys last.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    overlap: Option<Duration>,
}

pub fn keys(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let only: OnlyOf = input.query()?;
    let keys = desk
        .snapshot
        .config
        .roster
        .principals()
        .filter(|(id, ..)| only.admits(id))
        .flat_map(|(id, _, holder)| holder.keys.iter().map(move |key| (id, key)));
    let is_from_file = |digest| !desk.managed.keys.contains_key(digest);
    Ok(keys.map(|(id, key)| json!({"id": id, "digest": key.digest, "expires": key.expires, "source": source(is_from_file(&key.digest))})).collect())
}

pub fn new_key(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let NewKey { id, expires_in, overlap } = input.parse()?;
    if desk.snapshot.files.roster.holder(&id).is_some() {
        return Err(Fault::from_a_file(&id));
    }
    desk.snapshot.config.roster.holder(&id).ok_or_else(|| Fault::not_found("agent or user", &id))?;
    let terms = KeyTerms::from_now(expires_in, overlap).map_err(Fault::invalid)?;
    for other in desk.edit().keys.values_mut().filter(|key| key.id == id) {
        other.expires = terms.for_other_key(other.expires);
    }
    let ((key, digest), expires) = (new_api_key(), terms.expires);
    desk.edit().keys.insert(digest, Key { id: id.clone(), expires });
    Ok(json!({"id": id, "key": key, "digest": digest, "expires": expires}))
}

pub fn revoke_key(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let digest = KeyDigest::try_from(input.id().to_string()).map_err(Fault::invalid)?;
    let is_in_file = desk
        .snapshot
        .files
        .roster
        .principals()
        .any(|(.., holder)| holder.keys.iter().any(|key| key.digest == digest));
    match desk.edit().keys.remove(&digest) {
        _ if is_in_file => Err(Fault::from_a_file(&input.id())),
        Some(_) => Ok(Value::Null),
        None => Err(Fault::not_found("key", &input.id())),
    }
}

pub fn sessions(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let only: OnlyOf = input.query()?;
    let idle_timeout = desk.snapshot.config.settings.sessions.idle_timeout;
    let open = desk
        .gateway
        .find_sessions(|session| only.admits(&session.principal) && session.idle() < idle_timeout);
    let described = open.iter().map(|session| {
        json!({"session_id": session.id, "id": session.principal, "endpoint": session.endpoint,
            "revision": session.peer().revision.as_str(), "idle_seconds": session.idle().as_secs()})
    });
    Ok(described.collect())
}

pub fn end_session(desk: &mut Desk<'_>, input: &Input) -> Handled {
    let session = desk.gateway.session(&input.id());
    desk.ended_session = Some(session.ok_or_else(|| Fault::not_found("session", &input.id()))?);
    Ok(Value::Null)
}

pub fn upstreams(desk: &mut Desk<'_>, _: &Input) -> Handled {
    let mut by_server = BTreeMap::<_, Vec<_>>::new();
    for tool in desk.snapshot.catalog.tools.iter() {
        by_server.entry(tool.source.server()).or_default().push(tool);
    }
    let described = desk.snapshot.config.servers.keys().map(|key| {
        let (status, error) = match desk.snapshot.upstreams.servers.get(key).map(|server| server.health()) {
            None => ("disabled", None),
            Some(Health::Untried) => ("untried", None),
            Some(Health::Up) => ("up", None),
            Some(Health::Down(failure)) => ("down", Some(failure.to_string())),
        };
        let tools = by_server.remove(&Some(key)).unwrap_or_default();
        let held: Vec<&SmolStr> = tools.iter().filter(|tool| !tool.pinned).map(|tool| &tool.id).collect();
        json!({"name": key, "status": status, "error": error, "tools": tools.len(), "held_tools": held})
    });
    Ok(described.collect())
}

pub async fn usage(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Call {
        tool: Option<SmolStr>,
        arguments: Option<String>,
        endpoint: Option<SmolStr>,
    }
    visit.admit_request(route, input).await?;
    let (Call { tool, arguments, endpoint }, snapshot) = (input.query()?, &visit.snapshot);
    let principal = snapshot
        .directory
        .principal(&input.id())
        .ok_or_else(|| Fault::not_found("agent or user", &input.id()))?;
    let arguments = arguments.map(|text| Json::parse(text.as_bytes())).transpose();
    let arguments = arguments.map_err(|error| Fault::invalid(format!("`arguments` is not JSON: {error}")))?;
    let tools = snapshot
        .catalog
        .tools
        .iter()
        .map(|tool| &tool.id)
        .enumerate()
        .filter(|(_, id)| tool.as_ref().is_none_or(|tool| tool == *id));
    let given = Given { endpoint: endpoint.as_ref().unwrap_or(&visit.endpoint.key), auth: "api_key" };
    let usage = snapshot.policies.usage(
        (&principal, given),
        tools,
        arguments.as_ref(),
        (&visit.gateway.meters, Timestamp::now()),
    );
    Ok(Json::of(&usage).to_string())
}

//! Runs the gateway's own tools.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use super::resolve::resolve;
use super::{Operation, Refusal, Visit, judge};
use crate::catalog::Builtin;
use crate::json::{Json, Object};
use crate::mcp::{Answer, tool_text};
use crate::object;
use crate::policy::Purpose;

pub fn run(visit: &Visit, tool: Builtin, arguments: Json) -> Answer {
    let result = match tool {
        Builtin::WhoAmI => whoami(visit),
        Builtin::Explain => explain(visit, arguments.into_object().unwrap_or_default()),
        Builtin::Usage => usage(visit, &arguments),
    };
    Answer::result(&tool_text(&result.to_string(), false).with("structuredContent", result).into())
}

fn whoami(visit: &Visit) -> Json {
    let principal = visit.caller.principal();
    let list = |names: &BTreeSet<SmolStr>| names.iter().cloned().collect::<Json>();
    let privileges = principal.privileges.by_operation().into_iter();
    object! {
        "id": principal.id().clone(),
        "principal_type": principal.actor.principal_type.clone(),
        "org": principal.actor.org_id.clone(),
        "auth": visit.caller.auth(),
        "issuer": principal.issuer.clone(),
        "scopes": list(&principal.scopes),
        "acts_for": principal.actor.on_behalf_of.clone(),
        "missing_claims": missing_claims(visit),
        "groups": list(&principal.groups),
        "roles": list(&principal.roles),
        "privileges": privileges.fold(Object::default(), |all, (operation, entities)| all.with(operation, list(entities))),
        "apps": principal.apps.iter().fold(Object::default(), |all, (app, role)| all.with(app.clone(), *role)),
        "bindings": list(&principal.bindings),
        "capabilities": list(&principal.capabilities),
    }
}

/// Says no more than the call itself would. A bucket cannot be read without taking from it, so rates
/// are not predicted.
fn explain(visit: &Visit, mut question: Object) -> Json {
    let name = question.remove("tool");
    let attempt = resolve(visit, Operation::CallTool { params: question.with("name", name), headers: None });
    match judge::decide(visit, attempt, Purpose::Inquiry) {
        Ok(_) => object! {"allowed": true},
        Err(denial) => {
            let refusal = Refusal::of_denial(&denial);
            refusal
                .facts()
                .with("allowed", false)
                .with("message", refusal.text())
                .with("missing_claims", missing_claims(visit))
                .into()
        }
    }
}

/// Only of the tools that the caller is shown.
fn usage(visit: &Visit, question: &Json) -> Json {
    let (shown, name) = (visit.shown(), question.get("tool").and_then(Json::as_str));
    let offers = visit
        .endpoint
        .offers
        .iter()
        .zip(shown.iter())
        .filter(|(offer, is_shown)| **is_shown && name.is_none_or(|name| offer.name == name));
    let tools = offers.map(|(offer, _)| (offer.tool, &offer.name));
    let (caller, meters) =
        ((&**visit.caller.principal(), visit.given()), (&visit.gateway.meters, jiff::Timestamp::now()));
    object! {"budgets": Json::of(&visit.snapshot.policies.usage(caller, tools, question.get("arguments"), meters))}
}

/// The claims that the issuer's settings name and the caller's token lacks: a common cause of a refusal.
fn missing_claims(visit: &Visit) -> Json {
    visit.caller.principal().missing_claims.iter().cloned().collect()
}

//! The policies in force, what they would make of a call, and whom they let do what.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::paging::Paging;
use super::{Fault, Input, Route};
use crate::analysis::review::{Filter, Review};
use crate::analysis::{self, Callables, MadeUp};
use crate::gateway::Visit;
use crate::json::Json;
use crate::policy::Rule;

const MAX_COLUMNS: usize = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// By default the sender, with the credential and the address of this request.
    principal: Option<SmolStr>,
    /// Its name on the endpoint, or in policies.
    tool: SmolStr,
    #[serde(rename = "arguments")]
    _arguments: Option<serde_json::Map<String, Value>>,
    endpoint: Option<SmolStr>,
    auth: Option<SmolStr>,
    source: Option<IpAddr>,
    #[schemars(with = "Option<String>")]
    time: Option<Timestamp>,
}

pub async fn list(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    #[derive(Deserialize)]
    struct Query {
        id: Option<SmolStr>,
    }
    visit.admit_request(route, input).await?;
    let (Query { id }, paging) = (input.query()?, input.query::<Paging>()?);
    let (rules, telemetry) = (visit.snapshot.policies.rules(), &visit.gateway.telemetry);
    let counts = telemetry.policy_counts();
    let decisions = |rule: &Rule| counts.get(&rule.id).copied().unwrap_or(0);
    let (total, page) = paging.cut(with_sources(rules).filter(|(rule, source)| {
        id.as_ref().is_none_or(|id| *id == rule.id) && paging.matches([&rule.id, &*rule.file.name, source])
    }));
    let described = page.into_iter().map(|(rule, source)| {
        let cited = rule.citation();
        json!({
            "id": cited.id, "effect": cited.effect, "file": cited.file, "line": cited.line, "source": source,
            "decisions": decisions(rule), "is_shadow": rule.annotations.shadow, "asks_approval": rule.annotations.approval,
        })
    });
    let (items, most) = (Value::from_iter(described), rules.iter().map(decisions).max().unwrap_or(0));
    Ok(json!({"total": total, "items": items, "counted_since": telemetry.started, "most_decisions": most})
        .to_string())
}

pub async fn explain(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    visit.admit_request(route, input).await?;
    let Question { principal, tool, endpoint, auth, source, time, .. } = input.parse()?;
    // Read again, as a call's are, so that its numbers stay exact.
    let arguments = Json::parse(&input.body).ok().and_then(|body| body.into_object()?.remove("arguments"));
    let arguments = arguments.filter(|given| *given != Json::Null).unwrap_or_else(|| crate::object! {});
    off_the_request_path(visit, move |visit| {
        let explanation = match principal {
            Some(principal) => {
                let call =
                    MadeUp { principal, tool, endpoint, auth, source, time, arguments, ..MadeUp::default() };
                analysis::explain(&visit.snapshot, &call, Some(&visit.gateway.meters))?
            }
            None if auth.is_some() || source.is_some() || time.is_some() => {
                return Err("`auth`, `source` and `time` go with a `principal`".into());
            }
            None => visit.rehearse(&tool, endpoint.as_deref(), &arguments)?,
        };
        Ok(Json::of(&explanation).to_string())
    })
    .await
}

/// Only the cells in the window are worked out.
pub async fn access(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    #[derive(Deserialize)]
    struct Query {
        tool_search: Option<String>,
        tool_offset: Option<usize>,
        tool_limit: Option<usize>,
    }
    visit.admit_request(route, input).await?;
    let (Query { tool_search, tool_offset, tool_limit }, rows) = (input.query()?, input.query::<Paging>()?);
    let columns = Paging {
        search: tool_search.unwrap_or_default(),
        offset: tool_offset.unwrap_or(0),
        limit: tool_limit.unwrap_or(MAX_COLUMNS).min(MAX_COLUMNS),
    };
    off_the_request_path(visit, move |Visit { snapshot, .. }| {
        let names = Callables::of(snapshot).all.into_iter().map(|callable| callable.name);
        let (all_tools, tools) = columns.cut(names.filter(|name| columns.matches([&**name])));
        let mut review =
            Review::new(snapshot, &Filter { principals: Vec::new(), tools: tools.clone() }, None)?;
        let total;
        (total, review.parties) =
            rows.cut(review.parties.drain(..).filter(|party| rows.matches([&**party.id])));
        // To a review, no tools means all of them.
        let items = if tools.is_empty() { Vec::new() } else { Vec::from_iter(review.rows()) };
        Ok(json!({"total": total, "items": items, "tools": {"total": all_tools, "items": tools}}).to_string())
    })
    .await
}

/// Each with the comments that lead up to it, so that together they are the whole of their files.
fn with_sources(rules: &[Rule]) -> impl Iterator<Item = (&Rule, &str)> {
    rules.iter().enumerate().map(|(position, rule)| {
        let neighbour =
            |at: Option<usize>| rules.get(at?).filter(|other| Arc::ptr_eq(&other.file, &rule.file));
        let start = neighbour(position.checked_sub(1)).map_or(0, |before| before.span.end);
        let end = neighbour(Some(position + 1)).map_or(rule.file.text.len(), |_| rule.span.end);
        (rule, rule.file.text.get(start..end).unwrap_or_default().trim())
    })
}

async fn off_the_request_path(
    visit: &Visit,
    work: impl FnOnce(&Visit) -> Result<String, String> + Send + 'static,
) -> Result<String, Fault> {
    let visit = visit.clone();
    let done = tokio::task::spawn_blocking(move || work(&visit)).await;
    done.map_err(|_| Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "It failed"))?.map_err(Fault::invalid)
}

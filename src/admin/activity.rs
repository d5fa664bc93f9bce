//! What this process has seen of the calls, by minute.

use serde::Deserialize;
use serde_json::json;

use super::{Fault, Input, Route};
use crate::gateway::Visit;

pub async fn show(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        minutes: Option<usize>,
    }
    visit.admit_request(route, input).await?;
    let (Query { minutes }, telemetry) = (input.query()?, &visit.gateway.telemetry);
    let mut history = telemetry.history();
    history.drain(..history.len().saturating_sub(minutes.unwrap_or(60)));
    Ok(json!({"started": telemetry.started, "in_flight": telemetry.in_flight(), "minutes": history})
        .to_string())
}

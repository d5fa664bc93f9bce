//! The calls that wait for approval.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::{Fault, Input, Route};
use crate::gateway::Visit;
use crate::json::Json;
use crate::meter::Status;

const MAX_NOTE_BYTES: usize = 1_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    /// After a rejection, the caller is shown it.
    note: Option<SmolStr>,
}

/// An approver sees what they may decide. Whoever may inspect sees the rest too, without the arguments.
pub async fn list(visit: &Visit, route: &Route, input: &Input) -> Result<String, Fault> {
    let may_inspect = visit.admit_request_or(route, input, visit.could_approve_any()).await?;
    let all = visit.gateway.meters.lock().approvals.all(Timestamp::now());
    let shown = all
        .iter()
        .map(|request| (request, visit.may_decide(request)))
        .filter(|(_, may_decide)| may_inspect || *may_decide);
    Ok(Json::from_iter(shown.map(|(request, may_decide)| request.shown(may_decide))).to_string())
}

pub async fn approve(visit: &Visit, _: &Route, input: &Input) -> Result<String, Fault> {
    decide(visit, input, Status::Approved).await
}

pub async fn reject(visit: &Visit, _: &Route, input: &Input) -> Result<String, Fault> {
    decide(visit, input, Status::Rejected).await
}

async fn decide(visit: &Visit, input: &Input, status: Status) -> Result<String, Fault> {
    Ok(visit.decide_request(&input.id(), status, note_in(input)).await?.shown(true).to_string())
}

fn note_in(input: &Input) -> Result<Option<SmolStr>, Fault> {
    let Decision { note } = if input.body.is_empty() { Decision::default() } else { input.parse()? };
    if note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        return Err(Fault::invalid(format!("A note has at most {MAX_NOTE_BYTES} bytes")));
    }
    Ok(note.filter(|note| !note.is_empty()))
}

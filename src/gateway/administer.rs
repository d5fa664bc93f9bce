//! Takes a request of the admin API through Cedar, the audit and, if it changes anything, a new snapshot.

use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;
use smol_str::SmolStr;

use super::judge::{self, Tokens};
use super::resolve::{Attempt, Outbound};
use super::{Known, LoadError, Refusal, Snapshot, Visit};
use crate::admin::{Desk, Fault, Input, Route};
use crate::audit::{Details, Outcome, event};
use crate::config::{Problem, Problems, Severity};
use crate::policy::Action;

impl Visit {
    pub async fn administer(self, route: &'static Route, input: Input) -> Result<Value, Fault> {
        // A task, so that a client who hangs up cannot stop a change between its row and its effect.
        let tasks = self.gateway.tasks.clone();
        tasks
            .spawn(self.administer_in_task(route, input))
            .await
            .map_err(|_| Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "It failed"))?
    }

    async fn administer_in_task(self, route: &Route, input: Input) -> Result<Value, Fault> {
        let gateway = Arc::clone(&self.gateway);
        // Judged first, so that nobody who may not change anything gets in line for the lock.
        let mut details = self.judge_request(route, &input, Tokens::Take).await?;
        let mut watchers = if route.is_read() { None } else { Some(gateway.watchers.lock().await) };
        let is_current = self.is_current();
        let visit = self
            .renewed()
            .ok_or_else(|| Fault::new(StatusCode::UNAUTHORIZED, "The credential has been revoked"))?;
        if !is_current {
            details = visit.judge_request(route, &input, Tokens::Leave).await?;
        }

        let mut desk = Desk::new(&visit.snapshot, gateway.sessions.lock().all());
        let outcome = async {
            let reply = (route.handle)(&mut desk, &input)?;
            let next = if desk.managed == *visit.snapshot.known.managed {
                None
            } else {
                Some(visit.next_snapshot(&desk).await?)
            };
            Ok::<_, Fault>((reply, next))
        };
        let (reply, next) = match outcome.await {
            Ok(done) => done,
            Err(fault) => {
                let details = Details { http_status: Some(fault.status.as_u16()), ..details };
                gateway
                    .audit
                    .record(visit.entry(event::ADMIN_REQUEST, Outcome::Error, details), Vec::new())
                    .await
                    .map_err(Refusal::from)?;
                return Err(fault);
            }
        };
        let mut entry = visit.entry(
            event::ADMIN_REQUEST,
            Outcome::Ok,
            Details { change: desk.describe_change(), ..details },
        );
        match next.zip(watchers.as_mut()) {
            Some(((next, problems), watchers)) => {
                entry.config = next.digest.clone();
                gateway.swap(watchers, next, entry, &problems).await.map_err(fault_of)?;
            }
            None => {
                desk.ended_session.iter().for_each(|session| gateway.sessions.lock().end(session));
                gateway.audit.record(entry, Vec::new()).await.map_err(Refusal::from)?;
            }
        }
        Ok(reply)
    }

    async fn judge_request(&self, route: &Route, input: &Input, tokens: Tokens) -> Result<Details, Refusal> {
        let action = if route.is_read() { Action::Inspect } else { Action::Administer };
        let attempt = Attempt::new(self, action, ("Request", "this request".into()), Ok(Outbound::Nothing));
        // Whoever revokes a key may give the key itself in place of its digest.
        let is_fit_to_record = |id: &&SmolStr| route.area() != "keys" || id.starts_with("sha256:");
        let details = Details {
            method: Some(smol_str::format_smolstr!("{} {}", route.method, route.path)),
            item: input.id.as_ref().filter(is_fit_to_record).map(|id| id.chars().take(128).collect()),
            source: Some(self.caller.source()),
            ..Details::default()
        };
        let arguments = crate::object! {"area": route.area()};
        match judge::decide(
            self,
            Attempt { event: event::ADMIN_REQUEST, details, arguments, ..attempt },
            tokens,
        ) {
            Ok(permit) => Ok(permit.into_parts().0),
            Err(denial) => Err(self.record_denial(*denial).await),
        }
    }

    async fn next_snapshot(&self, desk: &Desk<'_>) -> Result<(Snapshot, Problems), Fault> {
        let (loader, running) = (&self.gateway.loader, &self.snapshot);
        let known = Known { managed: Arc::new(desk.managed.clone()), ..running.known.clone() };
        let secrets = match desk.managed.resources == running.known.managed.resources {
            true => running.upstreams.secrets.clone(),
            false => loader.read_secrets(&running.files, &known, Some(running), false).await,
        };
        let rebuilt = loader.rebuild(Arc::clone(running), known, secrets).await;
        if let Ok((_, problems)) | Err(LoadError::Invalid(problems)) = &rebuilt {
            // An endpoint that is left out for a fault is only a warning later on, but must not be accepted now.
            let is_senders = |problem: &&Problem| {
                problem.severity != Severity::Warning && desk.has_just_written(&problem.file)
            };
            if let Some(problem) = problems.iter().find(is_senders) {
                return Err(Fault::new(StatusCode::BAD_REQUEST, problem.to_string()));
            }
        }
        rebuilt.map_err(fault_of)
    }
}

fn fault_of(error: LoadError) -> Fault {
    match error {
        LoadError::Invalid(_) => Fault::new(
            StatusCode::CONFLICT,
            format!("The configuration would not be valid: {}", error.summary()),
        ),
        _ => Fault::new(StatusCode::SERVICE_UNAVAILABLE, error.summary()),
    }
}

//! Takes a request of the admin API through Cedar, the audit and, if it changes anything, a new snapshot.

use std::sync::Arc;

use futures_util::FutureExt;
use http::StatusCode;
use serde_json::Value;
use smol_str::SmolStr;

use super::judge;
use super::resolve::{Attempt, Outbound};
use super::{Known, LoadError, Refusal, Snapshot, Visit};
use crate::admin::{Desk, Fault, Handler, Input, Route};
use crate::audit::{Details, Outcome, event};
use crate::config::{Problem, Problems, Severity};
use crate::load;
use crate::policy::{Action, Purpose};

impl Visit {
    /// Returns JSON text.
    pub async fn administer(self, route: &'static Route, input: Input) -> Result<String, Fault> {
        let tasks = self.gateway.tasks.clone();
        let work = async move {
            match route.handle {
                Handler::Desk(handle) => Ok(self.at_desk(route, handle, input).await?.to_string()),
                Handler::Direct(handle) => handle(&self, route, &input).await,
                Handler::Download(_) => {
                    Err(Fault::new(StatusCode::NOT_ACCEPTABLE, "This route streams its reply"))
                }
            }
        };
        // A task, so that a client who hangs up cannot stop a change between its row and its effect.
        // It counts against the sender's share for as long as it runs.
        let task = tasks.spawn(load::scope(load::hand_over(), work).map(|(reply, _hold)| reply));
        task.await.map_err(|_| Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "It failed"))?
    }

    /// Judges and records a request that changes no configuration.
    pub async fn admit_request(&self, route: &Route, input: &Input) -> Result<(), Fault> {
        self.admit_request_or(route, input, false).await.map(drop)
    }

    /// With `has_other_right`, it goes on even if no permit covers its own action. Returns whether one does.
    pub async fn admit_request_or(
        &self,
        route: &Route,
        input: &Input,
        has_other_right: bool,
    ) -> Result<bool, Fault> {
        let (details, is_allowed) = match judge::decide(self, self.requesting(route, input), Purpose::Attempt)
        {
            Ok(permit) => (permit.into_details(), true),
            Err(denial)
                if has_other_right && denial.cause.lacks_permit && denial.details.policies.len() <= 1 =>
            {
                (self.requesting(route, input).details, false)
            }
            Err(denial) => return Err(self.record_denial(*denial).await.into()),
        };
        self.record_request(Outcome::Ok, details).await?;
        Ok(is_allowed)
    }

    /// Whether the policies would let this caller use the route. Nothing is recorded.
    pub fn may(&self, route: &Route) -> bool {
        judge::decide(self, self.requesting(route, &Input::default()), Purpose::Inquiry).is_ok()
    }

    async fn at_desk(
        self,
        route: &Route,
        handle: fn(&mut Desk<'_>, &Input) -> Result<Value, Fault>,
        input: Input,
    ) -> Result<Value, Fault> {
        let gateway = Arc::clone(&self.gateway);
        // Judged first, so that nobody who may not change anything gets in line for the lock.
        let mut details = self.judge_request(route, &input, Purpose::Attempt).await?;
        let lock =
            if route.is_read() { None } else { Some(gateway.lock_configuration().await.map_err(fault_of)?) };
        let is_current = self.is_current();
        let visit = self
            .renewed()
            .ok_or_else(|| Fault::new(StatusCode::UNAUTHORIZED, "The credential has been revoked"))?;
        if !is_current {
            details = visit.judge_request(route, &input, Purpose::Inquiry).await?;
        }

        let mut desk = Desk::new(&gateway, &visit.snapshot);
        let outcome =
            async { Ok::<_, Fault>((handle(&mut desk, &input)?, visit.next_snapshot(&desk).await?)) };
        let (reply, next) = match outcome.await {
            Ok(done) => done,
            Err(fault) => {
                let details = Details { http_status: Some(fault.status.as_u16()), ..details };
                visit.record_request(Outcome::Error, details).await?;
                return Err(fault);
            }
        };
        if let Some(((next, problems), mut lock)) = next.zip(lock) {
            let details = Details { change: desk.describe_change(), ..details };
            let mut entry = visit.entry(event::ADMIN_REQUEST, Outcome::Ok, details);
            entry.config = next.digest.clone();
            gateway.swap(&mut lock, next, entry, &problems).await.map_err(fault_of)?;
            drop(lock);
            gateway.wait_for_others().await;
        } else {
            if let Some(session) = &desk.ended_session {
                gateway.sessions.lock().end(session);
            }
            visit.record_request(Outcome::Ok, details).await?;
        }
        Ok(reply)
    }

    async fn record_request(&self, outcome: Outcome, details: Details) -> Result<(), Refusal> {
        self.gateway.audit.record(self.entry(event::ADMIN_REQUEST, outcome, details), Vec::new()).await?;
        Ok(())
    }

    async fn judge_request(
        &self,
        route: &Route,
        input: &Input,
        purpose: Purpose,
    ) -> Result<Details, Refusal> {
        match judge::decide(self, self.requesting(route, input), purpose) {
            Ok(permit) => Ok(permit.into_details()),
            Err(denial) => Err(self.record_denial(*denial).await),
        }
    }

    fn requesting(&self, route: &Route, input: &Input) -> Attempt<'_> {
        let (action, name) =
            if route.is_read() { (Action::Inspect, "inspect") } else { (Action::Administer, "administer") };
        let attempt = Attempt::new(self, action, ("Request", "this request".into()), Ok(Outbound::Nothing));
        // Whoever revokes a key may give the key itself in place of its digest.
        let is_fit_to_record = |id: &&SmolStr| route.area() != "keys" || id.starts_with("sha256:");
        let details = Details {
            method: Some(smol_str::format_smolstr!("{} {}", route.method, route.path)),
            item: input.id.as_ref().filter(is_fit_to_record).map(|id| id.chars().take(128).collect()),
            action: Some(SmolStr::new_static(name)),
            source: Some(self.caller.source()),
            ..Details::default()
        };
        let arguments = crate::object! {"area": route.area()};
        Attempt { event: event::ADMIN_REQUEST, details, arguments, ..attempt }
    }

    /// `None` if the request has changed nothing.
    async fn next_snapshot(&self, desk: &Desk<'_>) -> Result<Option<(Snapshot, Problems)>, Fault> {
        let Some(managed) = desk.changed() else { return Ok(None) };
        let (loader, running) = (&self.gateway.loader, &self.snapshot);
        let known = Known { managed: Arc::new(managed.clone()), ..running.known.clone() };
        let rebuilt = loader.revise(running, known).await;
        if let Ok((_, problems)) | Err(LoadError::Invalid(problems)) = &rebuilt {
            // An endpoint that is left out for a fault is only a warning later on, but must not be accepted now.
            let is_senders = |problem: &&Problem| {
                problem.severity != Severity::Warning && desk.has_just_written(&problem.file)
            };
            if let Some(problem) = problems.iter().find(is_senders) {
                return Err(Fault::new(StatusCode::BAD_REQUEST, problem.to_string()));
            }
        }
        rebuilt.map(Some).map_err(fault_of)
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

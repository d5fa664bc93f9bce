//! How a call ended: the row that says so, and what its caller is told.

use super::{Answered, Refusal, RefusalKind};
use crate::audit::{Details, OpenCall, Outcome};
use crate::mcp::{Answer, bridge, tool_text};
use crate::telemetry::Observation;
use crate::upstream::{BackendReply, DatabaseError, Failure, QueryFailure, Subscription};

pub enum Trouble {
    Upstream(Failure),
    Database(DatabaseError),
    /// A later step of the call was refused.
    Refused(Box<Refusal>),
}

pub enum Reply {
    Mcp(Answer, Option<Subscription>),
    Backend(BackendReply),
}

/// A tool that reports a failure of its own has still answered, so its row says `ok`.
pub fn conclude(
    call: OpenCall,
    observation: Observation,
    reply: Result<Reply, Trouble>,
) -> Result<Answered, Refusal> {
    let seq = call.seq();
    let finish = |outcome, describe: &dyn Fn(&mut Details)| {
        call.finish(outcome, |details| {
            describe(details);
            observation.end(outcome, details.reason.clone());
        });
    };
    let text_result = |text: &str, is_error| Answered {
        answer: Answer::result(&tool_text(text, is_error).into()),
        subscription: None,
    };
    match reply {
        Ok(Reply::Mcp(Answer::Result(result), subscription)) => {
            finish(Outcome::Ok, &|details| details.tool_error = bridge::reports_failure(&result));
            Ok(Answered { answer: Answer::Result(result), subscription })
        }
        Ok(Reply::Mcp(answer, _)) => {
            finish(Outcome::Error, &|details| {
                (details.reason, details.rpc_error) = (Some("rpc_error".into()), answer.error_code())
            });
            Ok(Answered { answer, subscription: None })
        }
        Ok(Reply::Backend(BackendReply { status, text })) if status.is_success() => {
            finish(Outcome::Ok, &|_| {});
            Ok(text_result(&text, false))
        }
        Ok(Reply::Backend(BackendReply { status, text })) => {
            finish(Outcome::Error, &|details| {
                (details.reason, details.http_status) =
                    (Some("backend_refused".into()), Some(status.as_u16()));
            });
            Ok(text_result(&format!("{status}: {text}"), true))
        }
        Err(Trouble::Refused(refusal)) => {
            let audit_seq = refusal.audit_seq.or(Some(seq));
            finish(Outcome::Error, &|details| details.reason = Some(refusal.reason.clone()));
            Err(Refusal { audit_seq, ..*refusal })
        }
        Err(Trouble::Database(error)) => {
            let refusal = refusal_of(&error, seq);
            finish(Outcome::Error, &|details| {
                (details.reason, details.error) = (Some(refusal.reason.clone()), Some(error.cause.clone()));
            });
            Err(refusal)
        }
        Err(Trouble::Upstream(failure)) => {
            let refusal = Refusal::of_failure(&failure, seq);
            finish(Outcome::Error, &|details| {
                (details.reason, details.error) = (Some(failure.reason().into()), Some(failure.to_string()));
                details.http_status =
                    if let Failure::Status(status) = failure { Some(status.as_u16()) } else { None };
            });
            Err(refusal)
        }
    }
}

fn refusal_of(error: &DatabaseError, audit_seq: u64) -> Refusal {
    let failed = Refusal::of_failure(&Failure::Broken(String::new()), audit_seq);
    let ran =
        if error.has_run { "The query has run, and has changed nothing." } else { "The call has not run." };
    match &error.for_caller {
        Some(cause) => Refusal {
            kind: RefusalKind::BadArguments,
            status: http::StatusCode::BAD_REQUEST,
            reason: "backend_refused".into(),
            message: format!("The database refused the arguments: {cause:.1000}"),
            advice: format!("{ran} Correct the arguments and call again."),
            ..failed
        },
        None => Refusal {
            reason: "query_failed".into(),
            message: "The query failed in the database".into(),
            advice: format!("{ran} Do not repeat it unchanged; tell the user."),
            ..failed
        },
    }
}

impl Trouble {
    pub fn may_have_run(&self) -> bool {
        match self {
            Trouble::Upstream(failure) => failure.may_have_run(),
            Trouble::Database(error) => error.has_run,
            Trouble::Refused(_) => true,
        }
    }
}

impl Reply {
    pub fn is_tool_error(&self) -> bool {
        matches!(self, Reply::Mcp(Answer::Result(result), _) if bridge::reports_failure(result))
    }

    pub fn is_success(&self) -> bool {
        match self {
            Reply::Mcp(Answer::Result(result), _) => bridge::is_success(result),
            Reply::Mcp(Answer::Error(_), _) => false,
            Reply::Backend(reply) => reply.status.is_success(),
        }
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Trouble {
        Trouble::Upstream(failure)
    }
}

impl From<QueryFailure> for Trouble {
    fn from(failure: QueryFailure) -> Trouble {
        match failure {
            QueryFailure::Upstream(failure) => Trouble::Upstream(failure),
            QueryFailure::Database(error) => Trouble::Database(error),
        }
    }
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Trouble {
        Trouble::Refused(Box::new(refusal))
    }
}

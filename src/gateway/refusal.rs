//! Why a caller gets no result, in words for the caller. `http/dialect.rs` puts it on the wire.

use std::time::Duration;

use http::StatusCode;
use smol_str::SmolStr;

use super::judge::Denial;
use crate::audit::AuditUnavailable;
use crate::json::Object;
use crate::mcp::{InputKind, code};
use crate::policy::reason;
use crate::upstream::Failure;

#[derive(Debug)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub status: StatusCode,
    pub reason: SmolStr,
    /// For what was not found, the name or URI that was asked for.
    pub subject: Option<SmolStr>,
    /// What happened.
    pub message: String,
    /// What a model should do next.
    pub advice: String,
    pub retry_after: Option<Duration>,
    pub audit_seq: Option<u64>,
    /// Only among replicas, where a number alone names no row.
    pub audit_chain: Option<crate::audit::ChainId>,
    /// The id of the request for approval that the call waits for.
    pub approval: Option<SmolStr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusalKind {
    /// There is no such tool, or the caller may not know that there is.
    UnknownTool,
    Denied,
    BadArguments,
    /// A fault in the use of MCP, which has this error code in every dialect.
    Protocol(i64),
    /// Over a rate or a limit, or the upstream failed.
    Unavailable,
    AuditUnavailable,
}

const ASK_FOR_ACCESS: &str =
    "Do not retry. Go on without this tool, or tell the user that an administrator must grant access.";

impl Refusal {
    pub fn in_chain(self, chain: Option<crate::audit::ChainId>) -> Refusal {
        Refusal { audit_chain: self.audit_seq.and(chain), ..self }
    }

    pub(super) fn of_denial(denial: &Denial) -> Refusal {
        use RefusalKind::{BadArguments, Denied, Unavailable, UnknownTool};
        let Denial { cause, details, wait, subject: (noun, tool), .. } = denial;
        let (kind, status, message, advice) = match cause.reason.as_str() {
            _ if cause.is_over_rate() => {
                let advice = format!("Wait {} ms, then try again.", wait.unwrap_or_default().as_millis() + 1);
                (Unavailable, StatusCode::TOO_MANY_REQUESTS, "Too many requests".to_owned(), advice)
            }
            _ if cause.wants_approval() && details.approval.is_some() => {
                let id = details.approval.as_deref().unwrap_or_default();
                let advice =
                    "Tell the user. Once it is approved, call again with exactly the same arguments.";
                (
                    Denied,
                    StatusCode::FORBIDDEN,
                    format!("This call waits for approval as request {id}; try again later"),
                    advice.to_owned(),
                )
            }
            reason::APPROVAL_REJECTED => {
                let advice = "Do not retry. Tell the user.".to_owned();
                (Denied, StatusCode::FORBIDDEN, "An approver has rejected this call".to_owned(), advice)
            }
            // The two must look the same, so a policy's own message is left out.
            reason::UNKNOWN_TOOL | reason::MISSING_CAPABILITY => {
                let (message, advice) = (format!("{noun} '{tool:.128}' not found"), "Get the list again.");
                let refusal =
                    Refusal::new(UnknownTool, StatusCode::NOT_FOUND, reason::UNKNOWN_TOOL, message, advice);
                return Refusal { subject: Some(tool.clone()), ..refusal };
            }
            reason::NO_BINDING => {
                let message = format!(
                    "No active binding for resource '{}'",
                    details.resource_id.as_deref().unwrap_or(tool)
                );
                (Denied, StatusCode::FORBIDDEN, message, ASK_FOR_ACCESS.to_owned())
            }
            reason::TOO_LARGE => {
                let message =
                    format!("The arguments are too large ({} bytes)", details.arguments_bytes.unwrap_or(0));
                (
                    BadArguments,
                    StatusCode::PAYLOAD_TOO_LARGE,
                    message,
                    "Send less, or a reference to the data.".to_owned(),
                )
            }
            reason::INVALID_ARGUMENTS | reason::MALFORMED_REQUEST => {
                let advice = "Correct the arguments and call again.".to_owned();
                (BadArguments, StatusCode::BAD_REQUEST, "Invalid arguments".to_owned(), advice)
            }
            reason::HEADER_MISMATCH | reason::INVALID_STATE => {
                let code = if cause.reason == reason::INVALID_STATE {
                    code::INVALID_PARAMS
                } else {
                    code::HEADER_MISMATCH
                };
                (
                    RefusalKind::Protocol(code),
                    StatusCode::BAD_REQUEST,
                    "Invalid request".to_owned(),
                    "Begin the call anew.".to_owned(),
                )
            }
            reason::TOO_MANY_SESSIONS => {
                let advice = "End one with DELETE, or wait until one is idle.".to_owned();
                (Unavailable, StatusCode::TOO_MANY_REQUESTS, "Too many open sessions".to_owned(), advice)
            }
            other => {
                let advice = if wait.is_some() {
                    "Do not repeat this call before then."
                } else if matches!(other, reason::TOO_MANY_CHARGES | reason::TOO_MANY_APPROVALS) {
                    "Tell the user, and try again later."
                } else if cause.message.is_some() || other == reason::BUDGET_EXCEEDED {
                    "Do not repeat this call unchanged."
                } else {
                    ASK_FOR_ACCESS
                };
                (
                    Denied,
                    StatusCode::FORBIDDEN,
                    format!("Policy does not allow {tool:.128} ({other})"),
                    advice.to_owned(),
                )
            }
        };
        let message = cause
            .message
            .iter()
            .fold(message, |message, more| format!("{message}: {:.1000}", more.trim_end_matches('.')));
        // Mastio's dialect shows only the message, so the wait is in it.
        let message = match wait.filter(|_| kind == Denied) {
            Some(wait) => format!(
                "{message}. Try again in {}",
                humantime::format_duration(Duration::from_secs(wait.as_secs() + 1))
            ),
            None => message,
        };
        Refusal {
            retry_after: *wait,
            approval: details.approval.clone(),
            ..Refusal::new(kind, status, &cause.reason, message, &advice)
        }
    }

    /// The caller is not told the cause, which may name hosts or variables.
    pub(super) fn of_failure(failure: &Failure, audit_seq: u64) -> Refusal {
        let (status, message) = match failure {
            Failure::Timeout => (StatusCode::GATEWAY_TIMEOUT, "The upstream did not answer in time"),
            Failure::NeedsUserToken => (
                StatusCode::FORBIDDEN,
                "This upstream needs a caller who has signed in with its identity provider",
            ),
            Failure::Busy => (StatusCode::SERVICE_UNAVAILABLE, "The upstream is busy"),
            Failure::NoRoom(excess) => {
                (excess.status(), "Too many large replies are in progress to take in this one")
            }
            Failure::TooLarge(_) => (StatusCode::BAD_GATEWAY, "The upstream's reply is too large"),
            Failure::SecretUnresolved(_) | Failure::Unreachable(_) => {
                (StatusCode::BAD_GATEWAY, "The upstream is not available")
            }
            Failure::Broken(_) | Failure::Status(_) | Failure::Malformed(_) => {
                (StatusCode::BAD_GATEWAY, "The upstream failed")
            }
        };
        let advice = match failure.may_have_run() {
            true => "The call may have run: check its effect before you repeat it.",
            false if status == StatusCode::FORBIDDEN => "Tell the user.",
            false => "The call has not run: try again later.",
        };
        let refusal =
            Refusal::new(RefusalKind::Unavailable, status, failure.reason(), message.to_owned(), advice);
        Refusal { audit_seq: Some(audit_seq), ..refusal }
    }

    /// The call needs input that the client has not offered, or did not give.
    pub(super) fn no_input(kind: InputKind) -> Refusal {
        let message = format!("The upstream asked for {}, which this client did not give", kind.capability());
        Refusal::new(
            RefusalKind::Denied,
            StatusCode::FAILED_DEPENDENCY,
            "no_client_input",
            message,
            "Tell the user.",
        )
    }

    pub(super) fn state_used() -> Refusal {
        let (kind, message) = (
            RefusalKind::Protocol(code::INVALID_PARAMS),
            "`requestState` has been used or has expired".to_owned(),
        );
        Refusal::new(kind, StatusCode::BAD_REQUEST, reason::INVALID_STATE, message, "Begin the call anew.")
    }

    fn new(kind: RefusalKind, status: StatusCode, reason: &str, message: String, advice: &str) -> Refusal {
        Refusal {
            kind,
            status,
            reason: reason.into(),
            subject: None,
            message,
            advice: advice.to_owned(),
            retry_after: None,
            audit_seq: None,
            audit_chain: None,
            approval: None,
        }
    }

    /// For a model to read. It starts with the status.
    pub fn text(&self) -> String {
        format!("{}: {}. {}", self.status, self.message, self.advice)
    }

    /// For a program to read.
    pub fn facts(&self) -> Object {
        let mut facts = Object::default()
            .with("status", u64::from(self.status.as_u16()))
            .with("reason", self.reason.clone());
        self.audit_seq.into_iter().for_each(|seq| facts.insert("audit_seq", seq));
        self.audit_chain.into_iter().for_each(|chain| facts.insert("audit_chain", chain.to_string()));
        let wait = self.retry_after.and_then(|wait| u64::try_from(wait.as_millis() + 1).ok());
        wait.into_iter().for_each(|wait| facts.insert("retry_after_ms", wait));
        self.approval.iter().for_each(|id| facts.insert("approval", id.clone()));
        facts
    }
}

impl From<AuditUnavailable> for Refusal {
    fn from(_: AuditUnavailable) -> Refusal {
        let (message, advice) =
            ("The audit cannot be written".to_owned(), "The call has not run: try again later.");
        Refusal::new(
            RefusalKind::AuditUnavailable,
            StatusCode::SERVICE_UNAVAILABLE,
            "audit_unavailable",
            message,
            advice,
        )
    }
}

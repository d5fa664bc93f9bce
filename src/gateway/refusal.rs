//! Why a caller gets no result, in words for the caller. `http/dialect.rs` puts it on the wire.

use std::time::Duration;

use http::StatusCode;
use smol_str::SmolStr;

use super::judge::Denial;
use crate::audit::{AuditUnavailable, ChainId};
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
    pub audit_chain: Option<ChainId>,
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
const BEGIN_ANEW: &str = "Begin the call anew.";
const TRY_LATER: &str = "The call has not run: try again later.";

impl Refusal {
    pub fn in_chain(self, chain: Option<ChainId>) -> Refusal {
        Refusal { audit_chain: self.audit_seq.and(chain), ..self }
    }

    pub(super) fn of_denial(denial: &Denial) -> Refusal {
        let Denial { cause, details, wait, .. } = denial;
        let mut refusal = Refusal::of_cause(denial);
        // It must not show whether there is such a tool, so a policy's own message is left out.
        if refusal.kind == RefusalKind::UnknownTool {
            return refusal;
        }
        if let Some(more) = &cause.message {
            refusal.message += &format!(": {:.1000}", more.trim_end_matches('.'));
        }
        // Mastio's dialect shows only the message, so the wait is in it.
        if let Some(wait) = wait.filter(|_| refusal.kind == RefusalKind::Denied) {
            let seconds = Duration::from_secs(wait.as_secs() + 1);
            refusal.message += &format!(". Try again in {}", humantime::format_duration(seconds));
        }
        Refusal { retry_after: *wait, approval: details.approval.clone(), ..refusal }
    }

    /// The gateway's own words for each cause.
    fn of_cause(denial: &Denial) -> Refusal {
        use RefusalKind::{BadArguments, Denied, Protocol, Unavailable, UnknownTool};
        let Denial { cause, details, wait, subject: (noun, name), .. } = denial;
        let refusal = |kind, status, message: &str, advice: &str| {
            Refusal::new(kind, status, &cause.reason, message, advice)
        };
        let denied = |message: &str, advice: &str| refusal(Denied, StatusCode::FORBIDDEN, message, advice);
        let too_many = |message: &str, advice: &str| {
            refusal(Unavailable, StatusCode::TOO_MANY_REQUESTS, message, advice)
        };
        let misuse = |code| refusal(Protocol(code), StatusCode::BAD_REQUEST, "Invalid request", BEGIN_ANEW);

        if cause.is_over_rate() {
            let advice = format!("Wait {} ms, then try again.", wait.unwrap_or_default().as_millis() + 1);
            return too_many("Too many requests", &advice);
        }
        if let Some(id) = details.approval.as_ref().filter(|_| cause.wants_approval()) {
            let advice = "Tell the user. Once it is approved, call again with exactly the same arguments.";
            return denied(&format!("This call waits for approval as request {id}; try again later"), advice);
        }
        match cause.reason.as_str() {
            reason::APPROVAL_REJECTED => {
                denied("An approver has rejected this call", "Do not retry. Tell the user.")
            }
            // The two must look the same.
            reason::UNKNOWN_TOOL | reason::MISSING_CAPABILITY => {
                let message = format!("{noun} '{name:.128}' not found");
                let unknown = refusal(UnknownTool, StatusCode::NOT_FOUND, &message, "Get the list again.");
                Refusal { reason: reason::UNKNOWN_TOOL.into(), subject: Some(name.clone()), ..unknown }
            }
            reason::NO_BINDING => {
                let server = details.resource_id.as_deref().unwrap_or(name);
                denied(&format!("No active binding for resource '{server}'"), ASK_FOR_ACCESS)
            }
            reason::TOO_LARGE => {
                let size = details.arguments_bytes.unwrap_or(0);
                let message = format!("The arguments are too large ({size} bytes)");
                let advice = "Send less, or a reference to the data.";
                refusal(BadArguments, StatusCode::PAYLOAD_TOO_LARGE, &message, advice)
            }
            reason::INVALID_ARGUMENTS | reason::MALFORMED_REQUEST => {
                let advice = "Correct the arguments and call again.";
                refusal(BadArguments, StatusCode::BAD_REQUEST, "Invalid arguments", advice)
            }
            reason::HEADER_MISMATCH => misuse(code::HEADER_MISMATCH),
            reason::INVALID_STATE => misuse(code::INVALID_PARAMS),
            reason::TOO_MANY_SESSIONS => {
                too_many("Too many open sessions", "End one with DELETE, or wait until one is idle.")
            }
            other => denied(&format!("Policy does not allow {name:.128} ({other})"), general_advice(denial)),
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
            false => TRY_LATER,
        };
        let refusal = Refusal::new(RefusalKind::Unavailable, status, failure.reason(), message, advice);
        Refusal { audit_seq: Some(audit_seq), ..refusal }
    }

    /// The call needs input that the client has not offered, or did not give.
    pub(super) fn no_input(kind: InputKind) -> Refusal {
        let message = format!("The upstream asked for {}, which this client did not give", kind.capability());
        let status = StatusCode::FAILED_DEPENDENCY;
        Refusal::new(RefusalKind::Denied, status, "no_client_input", &message, "Tell the user.")
    }

    pub(super) fn state_used() -> Refusal {
        let kind = RefusalKind::Protocol(code::INVALID_PARAMS);
        let message = "`requestState` has been used or has expired";
        Refusal::new(kind, StatusCode::BAD_REQUEST, reason::INVALID_STATE, message, BEGIN_ANEW)
    }

    fn new(kind: RefusalKind, status: StatusCode, reason: &str, message: &str, advice: &str) -> Refusal {
        Refusal {
            kind,
            status,
            reason: reason.into(),
            subject: None,
            message: message.to_owned(),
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
        if let Some(seq) = self.audit_seq {
            facts.insert("audit_seq", seq);
        }
        if let Some(chain) = self.audit_chain {
            facts.insert("audit_chain", chain.to_string());
        }
        if let Some(wait) = self.retry_after.and_then(|wait| u64::try_from(wait.as_millis() + 1).ok()) {
            facts.insert("retry_after_ms", wait);
        }
        if let Some(id) = &self.approval {
            facts.insert("approval", id.clone());
        }
        facts
    }
}

impl From<AuditUnavailable> for Refusal {
    fn from(_: AuditUnavailable) -> Refusal {
        let (kind, status) = (RefusalKind::AuditUnavailable, StatusCode::SERVICE_UNAVAILABLE);
        Refusal::new(kind, status, AuditUnavailable::REASON, "The audit cannot be written", TRY_LATER)
    }
}

/// For a cause that has no words of its own, such as the `@reason` of an operator's policy.
fn general_advice(Denial { cause, wait, .. }: &Denial) -> &'static str {
    if wait.is_some() {
        "Do not repeat this call before then."
    } else if matches!(cause.reason.as_str(), reason::TOO_MANY_CHARGES | reason::TOO_MANY_APPROVALS) {
        "Tell the user, and try again later."
    } else if cause.message.is_some() || cause.reason == reason::BUDGET_EXCEEDED {
        "Do not repeat this call unchanged."
    } else {
        ASK_FOR_ACCESS
    }
}

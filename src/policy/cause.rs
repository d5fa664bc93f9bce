//! Why a call is refused, and which of several reasons the caller is told.

use smol_str::SmolStr;

use super::rule::Rule;

/// The reasons that the gateway itself gives, or that choose how a refusal is written.
pub mod reason {
    pub const RATE_LIMITED: &str = "rate_limited";
    pub const UNKNOWN_TOOL: &str = "unknown_tool";
    pub const MISSING_CAPABILITY: &str = "missing_capability";
    pub const NO_BINDING: &str = "no_binding";
    pub const TOO_LARGE: &str = "arguments_too_large";
    pub const INVALID_ARGUMENTS: &str = "invalid_arguments";
    pub const TOO_MANY_SESSIONS: &str = "too_many_sessions";
    pub const MALFORMED_REQUEST: &str = "malformed_request";
    pub const HEADER_MISMATCH: &str = "header_mismatch";
    pub const INVALID_STATE: &str = "invalid_request_state";
    pub const NO_PERMIT: &str = "no_permit";
    pub const FORBIDDEN: &str = "forbidden";
    pub const POLICY_ERROR: &str = "policy_error";
    pub const POLICY_UNVALIDATED: &str = "policy_unvalidated";
    pub const BUDGET_EXCEEDED: &str = "budget_exceeded";
    pub const TOO_MANY_CHARGES: &str = "too_many_charges";
    pub const APPROVAL_REQUIRED: &str = "approval_required";
    pub const APPROVAL_REJECTED: &str = "approval_rejected";
    pub const TOO_MANY_APPROVALS: &str = "too_many_approvals";
    pub const OWN_CALL: &str = "own_call";
}

/// One reason to refuse.
#[derive(Clone, Debug)]
pub struct Cause {
    pub reason: SmolStr,
    pub policy: Option<SmolStr>,
    /// Text for the caller.
    pub message: Option<SmolStr>,
    /// For a policy that errored, the kind of error. Cedar's own text would quote the arguments.
    pub error: Option<&'static str>,
    /// No permit held. `policy` is then the one that came nearest.
    pub lacks_permit: bool,
    pub(super) rank: Rank,
}

/// When several causes apply, the caller is told the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Rate,
    Hidden,
    NoPermit,
    Size,
    Schema,
    Other,
    /// Last, so that it is told only when an approval is all that the call lacks.
    Approval,
}

impl Cause {
    pub fn new(reason: &str, message: Option<&str>) -> Cause {
        let rank = match reason {
            reason::RATE_LIMITED => Rank::Rate,
            reason::UNKNOWN_TOOL | reason::MISSING_CAPABILITY | reason::MALFORMED_REQUEST => Rank::Hidden,
            reason::NO_BINDING => Rank::NoPermit,
            reason::TOO_LARGE => Rank::Size,
            reason::INVALID_ARGUMENTS | reason::HEADER_MISMATCH | reason::INVALID_STATE => Rank::Schema,
            _ => Rank::Other,
        };
        let message = message.map(SmolStr::new);
        Cause { reason: reason.into(), policy: None, message, error: None, lacks_permit: false, rank }
    }

    pub fn invalid_arguments(fault: &str) -> Cause {
        Cause::new(reason::INVALID_ARGUMENTS, Some(fault))
    }

    /// A caller who could never use the tool must not be told such a cause.
    pub fn reveals_schema(&self) -> bool {
        self.rank == Rank::Schema
    }

    /// The policy that refuses, which a permit that only came nearest is not.
    pub fn refuser(&self) -> Option<&SmolStr> {
        self.policy.as_ref().filter(|_| !self.lacks_permit)
    }

    pub fn is_over_rate(&self) -> bool {
        self.rank == Rank::Rate
    }

    pub fn wants_approval(&self) -> bool {
        self.rank == Rank::Approval
    }

    pub(super) fn of(policy: &SmolStr, reason: &str) -> Cause {
        Cause { policy: Some(policy.clone()), ..Cause::new(reason, None) }
    }

    pub(super) fn forbidden_by(rule: &Rule) -> Cause {
        let notes = &rule.annotations;
        let (default, rank) = match &notes.budget {
            _ if notes.approval => (reason::APPROVAL_REQUIRED, Some(Rank::Approval)),
            _ if notes.rate.is_some() => (reason::RATE_LIMITED, Some(Rank::Rate)),
            Some(budget) if budget.counts.is_empty() => (reason::BUDGET_EXCEEDED, None),
            _ => (reason::FORBIDDEN, None),
        };
        let cause = Cause::of(&rule.id, notes.reason.as_deref().unwrap_or(default));
        Cause { message: notes.message.clone(), rank: rank.unwrap_or(cause.rank), ..cause }
    }

    /// The reason is that of the first permit in scope that has one: normally a standard one.
    pub(super) fn no_permit(in_scope: &[&Rule]) -> Cause {
        let nearest = in_scope.iter().find(|rule| rule.is_permit() && rule.annotations.reason.is_some());
        let reason = nearest.and_then(|rule| rule.annotations.reason.as_deref()).unwrap_or(reason::NO_PERMIT);
        let cause = Cause::new(reason, nearest.and_then(|rule| rule.annotations.message.as_deref()));
        let (policy, rank) = (nearest.map(|rule| rule.id.clone()), cause.rank.min(Rank::NoPermit));
        Cause { policy, rank, lacks_permit: true, ..cause }
    }
}

//! One refusal, written out in two ways.

use http::StatusCode;

use super::response::Whole;
use crate::catalog::AGGREGATE_ENDPOINT;
use crate::gateway::{Refusal, RefusalKind, Visit};
use crate::mcp::{Answer, code, tool_text};

const MASTIO_TOOL_NOT_FOUND: i64 = -32000;
const MASTIO_NOT_AUTHORIZED: i64 = -32001;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// A refused tool call is a result with `isError`, which a model gets to read.
    Standard,
    /// A refusal is a JSON-RPC error or an HTTP status, which Mastio's SDK raises.
    Mastio,
}

impl Dialect {
    pub fn of(visit: &Visit) -> Dialect {
        let is_mastio = visit.endpoint.key == AGGREGATE_ENDPOINT && !visit.peer.revision.is_modern();
        if is_mastio { Dialect::Mastio } else { Dialect::Standard }
    }

    pub fn write(self, refusal: &Refusal, method: &str) -> Whole {
        let error = |code, message: &str| Answer::error_with(code, message, refusal.facts().into());
        Whole::ok(match (self, refusal.kind) {
            (_, RefusalKind::AuditUnavailable) | (Dialect::Mastio, RefusalKind::Unavailable) => {
                return as_status(refusal);
            }
            (_, RefusalKind::Protocol(code)) => error(code, &refusal.message),
            (_, RefusalKind::UnknownTool) if method.starts_with("resources/") => {
                let data = refusal.facts().with("uri", refusal.subject.clone());
                Answer::error_with(code::RESOURCE_NOT_FOUND, &refusal.message, data.into())
            }
            (Dialect::Mastio, RefusalKind::UnknownTool) if method == "tools/call" => {
                error(MASTIO_TOOL_NOT_FOUND, &refusal.message)
            }
            (_, RefusalKind::UnknownTool) => error(code::INVALID_PARAMS, &refusal.message),
            (Dialect::Standard, _) if method == "tools/call" => {
                Answer::result(&tool_text(&refusal.text(), true).with("_meta", refusal.facts()).into())
            }
            (_, RefusalKind::BadArguments) => error(code::INVALID_PARAMS, &refusal.message),
            (Dialect::Mastio, _) => error(MASTIO_NOT_AUTHORIZED, &refusal.message),
            (Dialect::Standard, _) => as_status(refusal).answer,
        })
    }
}

/// JSON-RPC has no code for these, and MCP asks that new ones lie outside its range: so the code is the status.
pub fn as_status(refusal: &Refusal) -> Whole {
    let answer = Answer::error_with(refusal.status.as_u16().into(), &refusal.text(), refusal.facts().into());
    Whole { status: refusal.status, answer, retry_after: refusal.retry_after }
}

/// From 2026-07-28 on, some errors have a status of their own. An older client would take a 404 for a lost session.
pub fn modern_status(answer: &Answer) -> Option<StatusCode> {
    match answer.error_code()? {
        code::METHOD_NOT_FOUND => Some(StatusCode::NOT_FOUND),
        code::HEADER_MISMATCH | code::MISSING_CLIENT_CAPABILITY => Some(StatusCode::BAD_REQUEST),
        _ => None,
    }
}

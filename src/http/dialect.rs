//! One refusal, written out in two ways.

use axum::response::Response;
use http::StatusCode;
use http::header::RETRY_AFTER;

use super::response::{json, with_header};
use crate::gateway::{Refusal, RefusalKind};
use crate::mcp::{Answer, Id, code, tool_text};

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
    pub fn write(self, refusal: &Refusal) -> (StatusCode, Answer) {
        let error = |code, message: &str| Answer::error_with(code, message, refusal.facts().into());
        let answer = match (self, refusal.kind) {
            (_, RefusalKind::AuditUnavailable) | (Dialect::Mastio, RefusalKind::Unavailable) => {
                return as_status(refusal);
            }
            (Dialect::Standard, RefusalKind::UnknownTool) => error(code::INVALID_PARAMS, &refusal.message),
            (Dialect::Standard, _) => {
                Answer::result(&tool_text(&refusal.text(), true).with("_meta", refusal.facts()).into())
            }
            (Dialect::Mastio, RefusalKind::UnknownTool) => error(MASTIO_TOOL_NOT_FOUND, &refusal.message),
            (Dialect::Mastio, RefusalKind::Denied) => error(MASTIO_NOT_AUTHORIZED, &refusal.message),
            (Dialect::Mastio, RefusalKind::BadArguments) => error(code::INVALID_PARAMS, &refusal.message),
        };
        (StatusCode::OK, answer)
    }

    pub fn respond(self, id: Option<&Id>, refusal: &Refusal) -> Response {
        with_wait(self.write(refusal), id, refusal)
    }
}

/// For what is not a tool call, and so has no result in which to be refused.
pub fn respond_with_status(id: Option<&Id>, refusal: &Refusal) -> Response {
    with_wait(as_status(refusal), id, refusal)
}

/// JSON-RPC has no code for these, and MCP asks that new ones lie outside its range: so the code is the status.
fn as_status(refusal: &Refusal) -> (StatusCode, Answer) {
    (
        refusal.status,
        Answer::error_with(refusal.status.as_u16().into(), &refusal.text(), refusal.facts().into()),
    )
}

fn with_wait((status, answer): (StatusCode, Answer), id: Option<&Id>, refusal: &Refusal) -> Response {
    let response = json(status, id, &answer);
    match refusal.retry_after.filter(|_| status != StatusCode::OK) {
        Some(wait) => with_header(response, RETRY_AFTER, (wait.as_secs() + 1).into()),
        None => response,
    }
}

//! A refusal by the transport, which each door writes in its own form.

use std::time::Duration;

use axum::response::Response;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};

use super::response::{WAIT_FOR_ROOM, plain_fault, rejection, with_wait};
use crate::load::Excess;

pub struct Refused {
    pub status: StatusCode,
    pub message: String,
    pub challenge: Option<HeaderValue>,
    pub retry_after: Option<Duration>,
}

impl Refused {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Box<Refused> {
        Box::new(Refused { status, message: message.into(), challenge: None, retry_after: None })
    }

    /// With a `detail`, as Mastio's routes have it.
    pub fn plain(self) -> Response {
        let response = plain_fault(self.status, &self.message);
        self.finish(response)
    }

    fn finish(self, mut response: Response) -> Response {
        response.headers_mut().extend(self.challenge.map(|challenge| (WWW_AUTHENTICATE, challenge)));
        with_wait(response, self.retry_after)
    }
}

impl From<Excess> for Box<Refused> {
    fn from(excess: Excess) -> Box<Refused> {
        let refused = Refused::new(excess.status(), format!("Try again later: {excess}"));
        Box::new(Refused { retry_after: Some(WAIT_FOR_ROOM), ..*refused })
    }
}

impl axum::response::IntoResponse for Box<Refused> {
    fn into_response(self) -> Response {
        self.plain()
    }
}

/// As a JSON-RPC error.
impl From<Box<Refused>> for Box<Response> {
    fn from(refused: Box<Refused>) -> Box<Response> {
        let response = rejection(refused.status, None, &refused.message);
        Box::new(refused.finish(response))
    }
}

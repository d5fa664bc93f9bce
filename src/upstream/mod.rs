//! Where allowed calls go: web services, databases and MCP servers. Nothing here knows of policy.

mod backend;
mod client;
mod connections;
mod database;
mod destination;
mod environment;
pub mod events;
mod mask;
mod mcp;
mod oauth;
mod query;
mod secret_values;
pub mod secrets;
mod sink;
mod web_service;
mod webhook;

pub use backend::{Backend, BackendReply, BackendRequest};
pub use client::{Client, read_certificates, read_pem};
pub use database::{DatabaseError, QueryFailure};
pub use destination::Surroundings;
pub use environment::{Environment, Marks};
pub use mask::Mask;
pub use mcp::{
    Ask, Call, Changes, Content, Health, Interim, Listed, McpServer, Notice, Outbox, Running, Step,
    Subscription,
};
pub use oauth::{Behalf, Subject};
pub use query::{Query, Statement};
pub use sink::Sink;
pub use web_service::HttpRequest;
pub use webhook::Webhook;

/// Why an upstream gave no answer. The text is for operators, and holds no secret and no argument.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    SecretUnresolved(String),
    #[error("it takes only callers who have a token from its issuer")]
    NeedsUserToken,
    #[error("its limit of concurrent calls is reached")]
    Busy,
    /// The request never left.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The request may have run.
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("no answer in time")]
    Timeout,
    #[error("it answered HTTP {0}")]
    Status(http::StatusCode),
    #[error("its reply is over the limit of {0} bytes")]
    TooLarge(usize),
    #[error("its reply was dropped: {0}")]
    NoRoom(crate::load::Excess),
    #[error("its reply is not usable: {0}")]
    Malformed(&'static str),
}

impl Failure {
    /// The reasons of the calls that did not reach the upstream.
    pub const NEVER_LEFT: [&str; 4] =
        ["secret_unresolved", "needs_user_token", "upstream_busy", "unreachable"];

    /// The audit's word for it.
    pub fn reason(&self) -> &'static str {
        match self {
            Failure::SecretUnresolved(_) => "secret_unresolved",
            Failure::NeedsUserToken => "needs_user_token",
            Failure::Busy => "upstream_busy",
            Failure::Unreachable(_) => "unreachable",
            Failure::Broken(_) => "connection_broken",
            Failure::Timeout => "timeout",
            Failure::Status(_) => "upstream_status",
            Failure::TooLarge(_) => "reply_too_large",
            Failure::NoRoom(_) => "no_room_for_reply",
            Failure::Malformed(_) => "malformed_reply",
        }
    }

    /// For a failure to open a link: the call itself has not left.
    fn before_sending(self) -> Failure {
        if self.may_have_run() { Failure::Unreachable(self.to_string()) } else { self }
    }

    /// For a later round of a call, whose first has reached the server.
    pub fn after_sending(self) -> Failure {
        if self.may_have_run() { self } else { Failure::Broken(self.to_string()) }
    }

    pub fn may_have_run(&self) -> bool {
        !Failure::NEVER_LEFT.contains(&self.reason())
    }
}

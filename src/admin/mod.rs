//! What the admin API can do. Most routes are plain functions over a [`Desk`];
//! `gateway/administer.rs` decides, validates, records and applies it.

mod activity;
mod agents;
mod approvals;
mod audit;
mod catalog;
mod collections;
mod openapi;
mod operations;
mod paging;
mod policies;
mod principals;
mod resources;
mod routes;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use smol_str::SmolStr;

pub use openapi::document;
pub use routes::{Handler, ROUTES, Route, rights};

use crate::config::Managed;
use crate::gateway::{Gateway, Refusal, Session, Snapshot};
use crate::json::Json;

#[derive(Default)]
pub struct Input {
    /// The `{id}` in the path.
    pub id: Option<SmolStr>,
    pub query: String,
    pub body: bytes::Bytes,
}

/// What one request reads, and what it wants changed. Nothing here takes effect by itself.
pub struct Desk<'a> {
    gateway: &'a Gateway,
    snapshot: &'a Snapshot,
    managed: Cow<'a, Managed>,
    pub ended_session: Option<Arc<Session>>,
}

#[derive(Debug)]
pub struct Fault {
    pub status: StatusCode,
    pub detail: String,
    pub retry_after: Option<Duration>,
}

type Handled = Result<Value, Fault>;

impl<'a> Desk<'a> {
    pub fn new(gateway: &'a Gateway, snapshot: &'a Snapshot) -> Desk<'a> {
        Desk { gateway, snapshot, managed: Cow::Borrowed(snapshot.managed()), ended_session: None }
    }

    /// The stored configuration as the request has left it, if that is a change.
    pub fn changed(&self) -> Option<&Managed> {
        let Cow::Owned(edited) = &self.managed else { return None };
        (edited != self.snapshot.managed()).then_some(edited)
    }

    /// For the audit: each stored item that differs, before and after. They hold digests and references, and no secret.
    pub fn describe_change(&self) -> Option<String> {
        let after = self.changed()?.shown();
        let before = self.snapshot.managed().shown();
        let mut changes = Vec::new();
        for (kind, old) in before.as_object()? {
            let (old, new) = (old.as_object()?, after.get(kind)?.as_object()?);
            let ids = old.keys().chain(new.keys().filter(|id| !old.contains_key(*id)));
            let differing = ids.filter(|id| old.get(*id) != new.get(*id));
            changes.extend(
                differing
                    .map(|id| json!({"kind": kind, "id": id, "before": old.get(id), "after": new.get(id)})),
            );
        }
        Some(Value::from(changes).to_string())
    }

    /// Whether this request wrote the endpoint that a diagnostic names as its file.
    pub fn has_just_written(&self, file: &str) -> bool {
        let is_new =
            |(key, text): &(&SmolStr, &Value)| self.snapshot.managed().endpoints.get(*key) != Some(*text);
        self.managed.endpoints.iter().filter(is_new).any(|(key, _)| file == Managed::endpoint_file(key))
    }

    /// The first edit copies the stored configuration.
    fn edit(&mut self) -> &mut Managed {
        self.managed.to_mut()
    }
}

impl Input {
    fn id(&self) -> SmolStr {
        self.id.clone().unwrap_or_default()
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_urlencoded::from_str(&self.query)
            .map_err(|error| Fault::invalid(format!("The query is not valid: {error}")))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let json = Json::parse(&self.body)
            .map_err(|error| Fault::invalid(format!("The body is not JSON: {error}")))?;
        serde_path_to_error::deserialize(json.to_value()).map_err(|error| Fault::invalid(error.to_string()))
    }
}

impl Fault {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Fault {
        Fault { status, detail: detail.into(), retry_after: None }
    }

    fn invalid(detail: impl Into<String>) -> Fault {
        Fault::new(StatusCode::BAD_REQUEST, detail)
    }

    fn not_found(kind: &str, id: &str) -> Fault {
        Fault::new(StatusCode::NOT_FOUND, format!("There is no {kind} `{id:.128}`"))
    }

    fn taken(id: &str) -> Fault {
        Fault::new(StatusCode::CONFLICT, format!("`{id}` exists already"))
    }

    fn from_a_file(id: &str) -> Fault {
        Fault::new(StatusCode::CONFLICT, format!("`{id}` comes from a file, and can be changed only there"))
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Fault {
        Fault { retry_after: refusal.retry_after, ..Fault::new(refusal.status, refusal.message) }
    }
}

/// The value of `source` in a reply.
fn source(is_from_file: bool) -> &'static str {
    if is_from_file { "file" } else { "api" }
}

fn check_name(name: &str, punctuation: &str, longest: usize) -> Result<(), Fault> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || punctuation.contains(letter);
    let fault = || {
        Fault::invalid(format!("`{name:.128}` must be 1 to {longest} letters, digits and `{punctuation}`"))
    };
    ((1..=longest).contains(&name.len()) && name.chars().all(is_plain)).then_some(()).ok_or_else(fault)
}

fn check_capability(name: &str) -> Result<(), Fault> {
    check_name(name, "-_.:/", 128)
}

/// A version 4 UUID, as Mastio's ids are.
fn new_id() -> SmolStr {
    uuid::Builder::from_random_bytes(crate::digest::random_bytes()).into_uuid().to_string().into()
}

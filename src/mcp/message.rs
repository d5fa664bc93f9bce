//! What a client sends, parsed so that it has exactly one reading.

use smol_str::SmolStr;

use super::code;
use crate::json::{Json, Object, same_but_for_case};

const ENVELOPE_KEYS: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS_KEYS: &[&str] =
    &["name", "arguments", "uri", "cursor", "_meta", "ref", "inputResponses", "requestState"];
const MAX_ID_BYTES: usize = 1024;
const MAX_BATCH: usize = 100;

/// What one POST carries.
#[derive(Debug)]
pub enum Body {
    One(Message),
    /// Only 2025-03-26 has batches. Each message stands or falls alone.
    Batch(Vec<Result<Message, Malformed>>),
}

#[derive(Debug, PartialEq)]
pub enum Message {
    Request(Request),
    Notification {
        method: SmolStr,
        params: Object,
    },
    /// The client's answer to a request from the server: an object with `result` or `error`.
    Response {
        id: Id,
        body: Object,
    },
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub id: Id,
    pub method: SmolStr,
    pub params: Object,
}

/// A request id: a string or an integer, which goes back as it came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Id(Json);

#[derive(Debug)]
pub struct Malformed {
    pub id: Option<Id>,
    pub code: i64,
    pub message: String,
}

impl Body {
    pub fn parse(body: &[u8]) -> Result<Body, Malformed> {
        let json = Json::parse(body).map_err(|error| match error.is_valid_syntax() {
            true => invalid(None, error.to_string()),
            false => {
                Malformed { id: None, code: code::PARSE, message: format!("Invalid JSON body: {error}") }
            }
        })?;
        match json {
            Json::Array(all) if (1..=MAX_BATCH).contains(&all.len()) => {
                Ok(Body::Batch(all.into_iter().map(Message::new).collect()))
            }
            Json::Array(_) => Err(invalid(None, format!("A batch holds 1 to {MAX_BATCH} messages"))),
            one => Message::new(one).map(Body::One),
        }
    }
}

impl Message {
    fn new(json: Json) -> Result<Message, Malformed> {
        let Json::Object(mut envelope) = json else {
            return Err(invalid(None, "Request must be a JSON object"));
        };
        let id = match envelope.remove("id") {
            Some(id) => Some(Id::new(id).ok_or_else(|| {
                invalid(None, format!("`id` must be an integer or a string of at most {MAX_ID_BYTES} bytes"))
            })?),
            None => None,
        };
        if let Err(fault) = refuse_case_variants(&envelope, ENVELOPE_KEYS) {
            return Err(invalid(id, fault));
        }
        if envelope.remove("jsonrpc").as_ref().and_then(Json::as_str) != Some("2.0") {
            return Err(invalid(id, "`jsonrpc` must be \"2.0\""));
        }
        let answers = ["result", "error"].iter().filter(|key| envelope.get(key).is_some()).count();
        match (envelope.remove("method"), id, answers) {
            (Some(Json::String(method)), id, 0) => {
                Message::with_method(id, method, envelope.remove("params"))
            }
            (None, Some(id), 1) => Ok(Message::Response { id, body: envelope }),
            (_, id, _) => {
                Err(invalid(id, "A message has a `method` string, or else a `result` or an `error`"))
            }
        }
    }

    fn with_method(id: Option<Id>, method: SmolStr, params: Option<Json>) -> Result<Message, Malformed> {
        let params = match params {
            None | Some(Json::Null) => Object::default(),
            Some(Json::Object(params)) => params,
            Some(_) => {
                return Err(Malformed {
                    id,
                    code: code::INVALID_PARAMS,
                    message: "'params' must be an object".into(),
                });
            }
        };
        match (refuse_case_variants(&params, PARAMS_KEYS), id) {
            (Err(fault), id) => Err(invalid(id, fault)),
            (Ok(()), Some(id)) => Ok(Message::Request(Request { id, method, params })),
            (Ok(()), None) => Ok(Message::Notification { method, params }),
        }
    }
}

impl Id {
    pub fn new(json: Json) -> Option<Id> {
        let valid = match &json {
            Json::String(text) => text.len() <= MAX_ID_BYTES,
            Json::Number(number) => !number.as_str().contains(['.', 'e', 'E']),
            _ => false,
        };
        valid.then_some(Id(json))
    }

    pub fn as_json(&self) -> &Json {
        &self.0
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Id {
        Id(number.into())
    }
}

impl Malformed {
    pub fn batch() -> Malformed {
        invalid(None, "Request must be a JSON object: only 2025-03-26 has batches")
    }
}

fn invalid(id: Option<Id>, message: impl Into<String>) -> Malformed {
    Malformed { id, code: code::INVALID_REQUEST, message: message.into() }
}

fn refuse_case_variants(object: &Object, protocol_keys: &[&str]) -> Result<(), String> {
    for (key, _) in object.iter() {
        if let Some(real) = protocol_keys.iter().find(|real| key != **real && same_but_for_case(key, real)) {
            return Err(format!("`{key}` differs from `{real}` only in letter case"));
        }
    }
    Ok(())
}

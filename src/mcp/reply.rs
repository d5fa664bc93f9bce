//! What servers send. Results stay the bytes that the server wrote.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::Id;
use crate::json::{Json, write_serialized};
use crate::object;

/// The error codes of JSON-RPC and of MCP.
pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;

    /// Before 2026-07-28.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;

    /// From 2026-07-28 on.
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CLIENT_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
}

/// The JSON text of a response's `result` or `error` member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Result(Bytes),
    Error(Bytes),
}

impl Answer {
    pub fn result(result: &Json) -> Answer {
        Answer::Result(result.to_vec().into())
    }

    pub fn error(code: i64, message: &str) -> Answer {
        Answer::Error(object! {"code": code, "message": message}.to_vec().into())
    }

    pub fn error_with(code: i64, message: &str, data: Json) -> Answer {
        Answer::Error(object! {"code": code, "message": message, "data": data}.to_vec().into())
    }

    pub fn method_not_found(method: &str) -> Answer {
        Answer::error(code::METHOD_NOT_FOUND, &format!("Method '{method:.128}' not found"))
    }

    pub fn empty() -> Answer {
        Answer::Result(Bytes::from_static(b"{}"))
    }

    /// For the small results that the gateway reads itself. `None` for an error.
    pub fn parse_result(&self) -> Option<Json> {
        if let Answer::Result(result) = self { Json::parse(result).ok() } else { None }
    }

    pub fn error_code(&self) -> Option<i64> {
        match self {
            Answer::Result(_) => None,
            Answer::Error(error) => Json::parse(error).ok()?.get("code")?.as_i64(),
        }
    }

    pub fn map(self, change: impl FnOnce(Bytes) -> Bytes) -> Answer {
        match self {
            Answer::Result(text) => Answer::Result(change(text)),
            Answer::Error(text) => Answer::Error(change(text)),
        }
    }

    /// The whole response. Its id is null when the request's could not be read.
    pub fn response(&self, id: Option<&Id>) -> Bytes {
        let (member, text) = match self {
            Answer::Result(text) => (&br#","result":"#[..], text),
            Answer::Error(text) => (&br#","error":"#[..], text),
        };
        let mut out = Vec::with_capacity(text.len() + 80);
        out.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        id.map_or(&Json::Null, Id::as_json).write(&mut out);
        out.extend_from_slice(member);
        out.extend_from_slice(text);
        out.push(b'}');
        out.into()
    }
}

/// A tool's result made of one text chunk.
pub fn tool_text(text: &str, is_error: bool) -> crate::json::Object {
    let content = vec![object! {"type": "text", "text": text}];
    crate::json::Object::default().with("content", content).with("isError", is_error)
}

/// A request whose `params` are already JSON text.
pub fn request(id: &Id, method: &str, params: &[u8]) -> Bytes {
    envelope(Some(id), method, params)
}

pub fn notification(method: &str, params: &[u8]) -> Bytes {
    envelope(None, method, params)
}

fn envelope(id: Option<&Id>, method: &str, params: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(params.len() + 96);
    out.extend_from_slice(br#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        out.extend_from_slice(br#""id":"#);
        id.as_json().write(&mut out);
        out.push(b',');
    }
    out.extend_from_slice(br#""method":"#);
    write_serialized(method, &mut out);
    out.extend_from_slice(br#","params":"#);
    out.extend_from_slice(params);
    out.push(b'}');
    out.into()
}

/// One message from an upstream server.
#[derive(Debug, PartialEq)]
pub enum ServerMessage {
    Response { id: Option<Id>, answer: Answer },
    Request { id: Id, method: SmolStr, params: Bytes },
    Notification { method: SmolStr, params: Bytes },
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<Json>,
    method: Option<SmolStr>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl ServerMessage {
    /// One message, or those of a batch. Whatever is not a JSON-RPC message is passed over.
    pub fn parse_all(text: &Bytes) -> Vec<ServerMessage> {
        if !text.trim_ascii_start().starts_with(b"[") {
            return Vec::from_iter(ServerMessage::parse(text));
        }
        let batch: Vec<&RawValue> = serde_json::from_slice(text).unwrap_or_default();
        batch.iter().filter_map(|one| ServerMessage::parse(&text.slice_ref(one.get().as_bytes()))).collect()
    }

    fn parse(text: &Bytes) -> Option<ServerMessage> {
        // serde would also read a struct from an array.
        text.trim_ascii_start().starts_with(b"{").then_some(())?;
        let envelope: Envelope<'_> = serde_json::from_slice(text).ok()?;
        let object =
            |raw: &RawValue| raw.get().starts_with('{').then(|| text.slice_ref(raw.get().as_bytes()));
        let id = envelope.id.and_then(Id::new);
        let Some(method) = envelope.method else {
            let answer = match (envelope.result, envelope.error) {
                (Some(result), None) => Answer::Result(object(result)?),
                (None, Some(error)) => Answer::Error(object(error)?),
                _ => return None,
            };
            return Some(ServerMessage::Response { id, answer });
        };
        let params = envelope.params.map_or(Some(Bytes::from_static(b"{}")), object)?;
        Some(match id {
            Some(id) => ServerMessage::Request { id, method, params },
            None => ServerMessage::Notification { method, params },
        })
    }
}

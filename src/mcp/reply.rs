//! What servers send. Results stay the bytes that the server wrote.

use bytes::Bytes;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{Id, Payload};
use crate::json::{Json, write_serialized};
use crate::object;

const ENVELOPE_KEYS: [&str; 5] = ["id", "method", "params", "result", "error"];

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
#[derive(Clone, Debug)]
pub enum Answer {
    Result(Payload),
    Error(Payload),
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
        Answer::Result("{}".into())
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
            Answer::Result(text) => Answer::Result(text.map(change)),
            Answer::Error(text) => Answer::Error(text.map(change)),
        }
    }

    /// The whole response. Its id is null when the request's could not be read.
    pub fn response(&self, id: Option<&Id>) -> Bytes {
        let mut out = self.response_head(id, self.text().len() + 1);
        out.extend_from_slice(self.text());
        out.push(b'}');
        out.into()
    }

    /// The same, without a copy of the text.
    pub fn response_in_parts(&self, id: Option<&Id>) -> [Bytes; 3] {
        [self.response_head(id, 0).into(), self.text().clone(), Bytes::from_static(b"}")]
    }

    pub fn text(&self) -> &Bytes {
        let (Answer::Result(text) | Answer::Error(text)) = self;
        text
    }

    fn response_head(&self, id: Option<&Id>, room: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(room + 80);
        out.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        id.map_or(&Json::Null, Id::as_json).write(&mut out);
        out.extend_from_slice(if let Answer::Result(_) = self { br#","result":"# } else { br#","error":"# });
        out
    }
}

/// A tool's result made of one text chunk.
pub fn tool_text(text: &str, is_error: bool) -> crate::json::Object {
    let content = vec![object! {"type": "text", "text": text}];
    crate::json::Object::default().with("content", content).with("isError", is_error)
}

/// A request whose `params` are already JSON text.
pub fn request(id: &Id, method: &str, params: &[u8]) -> Bytes {
    envelope(Some(id), method, &[params])
}

pub fn notification(method: &str, params: &[u8]) -> Bytes {
    envelope(None, method, &[params])
}

/// `params` is the parts of one JSON text.
pub fn envelope(id: Option<&Id>, method: &str, params: &[&[u8]]) -> Bytes {
    let mut out = Vec::with_capacity(params.iter().map(|part| part.len()).sum::<usize>() + 96);
    out.extend_from_slice(br#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        out.extend_from_slice(br#""id":"#);
        id.as_json().write(&mut out);
        out.push(b',');
    }
    out.extend_from_slice(br#""method":"#);
    write_serialized(method, &mut out);
    out.extend_from_slice(br#","params":"#);
    params.iter().for_each(|part| out.extend_from_slice(part));
    out.push(b'}');
    out.into()
}

/// One message from an upstream server.
#[derive(Debug)]
pub enum ServerMessage {
    Response { id: Option<Id>, answer: Answer },
    Request { id: Id, method: SmolStr, params: Bytes },
    Notification { method: SmolStr, params: Bytes },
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
        let mut envelope = [const { None }; ENVELOPE_KEYS.len()];
        for (key, value) in Payload::members_of(text)? {
            let member = ENVELOPE_KEYS.iter().zip(&mut envelope).find(|(known, _)| **known == key);
            if member.is_some_and(|(_, member)| member.replace(value).is_some()) {
                return None;
            }
        }
        let [id, method, params, result, error] =
            envelope.map(|member| member.filter(|value| **value != "null"));
        let object = |value: Payload| value.starts_with(b"{").then_some(value);
        let id = id.map(|id| Json::parse(&id)).transpose().ok()?.and_then(Id::new);
        let Some(method) = method else {
            let answer = match (result, error) {
                (Some(result), None) => Answer::Result(object(result)?),
                (None, Some(error)) => Answer::Error(object(error)?),
                _ => return None,
            };
            return Some(ServerMessage::Response { id, answer });
        };
        let method = serde_json::from_slice(&method).ok()?;
        let params = params.map_or(Some("{}".into()), object)?.into_bytes();
        Some(match id {
            Some(id) => ServerMessage::Request { id, method, params },
            None => ServerMessage::Notification { method, params },
        })
    }
}

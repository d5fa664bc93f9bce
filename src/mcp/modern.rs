//! The `_meta` that takes the place of the handshake from 2026-07-28 on.

use http::HeaderMap;

use super::{Answer, Inputs, LogLevel, Peer, Request, Revision, VERSION_HEADER, code, mirror};
use crate::json::{Json, Object};
use crate::object;

pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// Whether a message asks for stateless handling, rightly or not.
pub fn is_framed_as_modern(headers: &HeaderMap, params: Option<&Object>) -> bool {
    let is_modern = |version: &str| version.starts_with("20") && version >= Revision::MODERN.as_str();
    params.and_then(|params| params.get("_meta")?.get(VERSION)).is_some()
        || headers.get(VERSION_HEADER).is_some_and(|version| version.to_str().is_ok_and(is_modern))
}

/// Checks the request's `_meta`, and that the headers say the same as the body.
pub fn peer_of(request: &Request, headers: &HeaderMap) -> Result<Peer, Answer> {
    let meta = |key| request.params.get("_meta").and_then(|meta| meta.get(key));
    let invalid = |key| Answer::error(code::INVALID_PARAMS, &format!("`_meta` needs a valid `{key}`"));
    let version = meta(VERSION).and_then(Json::as_str).ok_or_else(|| invalid(VERSION))?;
    let capabilities =
        meta(CAPABILITIES).filter(|all| all.as_object().is_some()).ok_or_else(|| invalid(CAPABILITIES))?;
    mirror::check_request(headers, version, request)
        .map_err(|fault| Answer::error(code::HEADER_MISMATCH, &fault))?;
    let Some(revision) = Revision::parse(version).filter(|revision| revision.is_modern()) else {
        let data = object! {"supported": supported_versions(), "requested": version};
        return Err(Answer::error_with(code::UNSUPPORTED_VERSION, "Unsupported protocol version", data));
    };
    let log_level =
        meta(LOG_LEVEL).map(|level| LogLevel::parse(level).ok_or_else(|| invalid(LOG_LEVEL))).transpose()?;
    Ok(Peer { revision, inputs: Inputs::of(capabilities), log_level })
}

/// The `_meta` of a request that the gateway makes for `peer`.
pub fn meta_for(peer: Peer) -> Object {
    let mut meta = Object::default()
        .with(VERSION, Revision::MODERN.as_str())
        .with(CAPABILITIES, peer.inputs.to_capabilities())
        .with(CLIENT_INFO, super::implementation());
    if let Some(level) = peer.least_log_level() {
        meta.insert(LOG_LEVEL, level.as_str());
    }
    meta
}

pub fn supported_versions() -> Json {
    [Revision::MODERN.as_str()].into_iter().collect()
}

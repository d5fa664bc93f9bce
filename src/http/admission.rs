//! What a request must pass before its message is looked at: origin, credential and size.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;

use super::listener::Addresses;
use super::response::{rejection, with_header};
use crate::config::HttpSettings;
use crate::gateway::{Gateway, Visit};
use crate::mcp::{Peer, Revision};

const API_KEY: HeaderName = HeaderName::from_static("api-key");

/// How long the rest of an oversized body is read and thrown away. Closing on a client that is
/// still sending would reset the connection before it has read the refusal.
const LINGER: Duration = Duration::from_secs(2);

pub fn admit(gateway: Arc<Gateway>, head: &Parts) -> Result<Visit, Box<Response>> {
    let snapshot = gateway.snapshot();
    let addresses = head.extensions.get::<Addresses>().ok_or_else(unauthorized)?;
    check_origin(&head.headers, addresses.local.ip(), &snapshot.config.settings.http)
        .map_err(|message| rejection(StatusCode::FORBIDDEN, None, message))?;
    let caller = api_key(&head.headers).and_then(|key| snapshot.directory.identify(key, addresses.peer.ip()));
    let caller = caller.ok_or_else(unauthorized)?;
    let endpoint = match head.uri.path().strip_prefix("/api/mcp/") {
        Some(key) => snapshot.catalog.endpoints.get(key),
        None => Some(&snapshot.catalog.aggregate),
    };
    let endpoint =
        endpoint.cloned().ok_or_else(|| rejection(StatusCode::NOT_FOUND, None, "No such endpoint"))?;
    // A client that says nothing of its revision is taken to speak the one that had no way to say it.
    Ok(Visit { gateway, snapshot, caller, peer: Peer::plain(Revision::V2025_03_26), endpoint, session: None })
}

pub async fn read_body(mut body: Body, settings: &HttpSettings) -> Result<Bytes, Box<Response>> {
    let limit = settings.max_body_bytes;
    if body.size_hint().lower() <= limit as u64 {
        match tokio::time::timeout(settings.read_timeout, Limited::new(&mut body, limit).collect()).await {
            Ok(Ok(collected)) => return Ok(collected.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {}
            Ok(Err(_)) => {
                return Err(rejection(StatusCode::BAD_REQUEST, None, "The request body is incomplete").into());
            }
            Err(_) => {
                return Err(
                    rejection(StatusCode::REQUEST_TIMEOUT, None, "The request body took too long").into()
                );
            }
        }
    }
    let rest = body.into_data_stream().take_while(|chunk| std::future::ready(chunk.is_ok())).count();
    tokio::spawn(tokio::time::timeout(LINGER, rest));
    Err(rejection(
        StatusCode::PAYLOAD_TOO_LARGE,
        None,
        &format!("The request body is over the limit of {limit} bytes"),
    )
    .into())
}

fn api_key(headers: &HeaderMap) -> Option<&[u8]> {
    let bearer = || {
        let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token.trim_ascii())
    };
    headers.get(API_KEY).map(HeaderValue::as_bytes).or_else(bearer)
}

fn unauthorized() -> Box<Response> {
    let message = "No valid credential: send an API key in `Api-Key` or `Authorization: Bearer`";
    let response = rejection(StatusCode::UNAUTHORIZED, None, message);
    with_header(response, WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")).into()
}

/// Keeps a web page from reaching the gateway through its visitor's browser, DNS rebinding included.
fn check_origin(headers: &HeaderMap, local: IpAddr, settings: &HttpSettings) -> Result<(), &'static str> {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_ours = address.is_ok_and(|address| address.is_loopback() || address == local.to_canonical())
        || name.eq_ignore_ascii_case("localhost")
        || settings
            .allowed_hosts
            .iter()
            .any(|allowed| allowed.eq_ignore_ascii_case(name) || allowed.eq_ignore_ascii_case(host));
    if !is_ours {
        return Err("This Host is not allowed; the operator can add it to `http.allowed_hosts`");
    }
    let is_allowed = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
            || settings
                .allowed_origins
                .iter()
                .any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    };
    match headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_allowed)) {
        true => Ok(()),
        false => Err("This Origin is not allowed; the operator can add it to `http.allowed_origins`"),
    }
}

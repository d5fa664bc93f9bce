//! A request's body: read within its limits, or thrown away.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::StreamExt;
use http::StatusCode;
use http::request::Parts;
use hyper::body::Body as _;

use super::admission::admit;
use super::refused::Refused;
use crate::config::HttpSettings;
use crate::gateway::{Gateway, Visit};
use crate::load::{self, Excess, Uncollected};

/// How long the rest of a refused body is read and thrown away. Closing on a client that is
/// still sending would reset the connection before it has read the refusal.
const LINGER: Duration = Duration::from_secs(2);

/// About what one value takes in the parsed tree, where `0,` is two bytes in the text.
const BYTES_PER_VALUE: usize = 64;
const SMALL_BODY: usize = 1 << 10;
/// Twice the arguments that the standard policies allow.
const LARGE_BODY: usize = 128 << 10;

/// Admits a request, and reads its body.
pub async fn receive(
    gateway: Arc<Gateway>,
    head: &Parts,
    body: Body,
) -> Result<(Visit, Bytes), Box<Refused>> {
    let visit = match admit(gateway, head).await {
        Ok(visit) => visit,
        Err(refused) => {
            discard(body);
            return Err(refused);
        }
    };
    let body = read_body(body, &visit.snapshot.config.settings.http).await?;
    // A slow sender must not keep a revoked key or an old policy alive.
    let visit = if visit.is_current() { Some(visit) } else { visit.renewed() };
    let gone = || Refused::new(StatusCode::UNAUTHORIZED, "The credential or the endpoint is gone");
    Ok((visit.ok_or_else(gone)?, body))
}

pub async fn read_body(mut body: Body, settings: &HttpSettings) -> Result<Bytes, Box<Refused>> {
    let limit = settings.max_body_bytes;
    let refused = match tokio::time::timeout(settings.read_timeout, load::collect(&mut body, limit)).await {
        Ok(Ok(text)) => return Ok(make_room_to_parse(&text).map(|()| text)?),
        Ok(Err(Uncollected::TooLarge)) => Refused::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The request body is over the limit of {limit} bytes"),
        ),
        Ok(Err(Uncollected::NoRoom(excess))) => excess.into(),
        Ok(Err(Uncollected::Broken(_))) => {
            return Err(Refused::new(StatusCode::BAD_REQUEST, "The request body is incomplete"));
        }
        Err(_) => return Err(Refused::new(StatusCode::REQUEST_TIMEOUT, "The request body took too long")),
    };
    discard(body);
    Err(refused)
}

fn discard(body: Body) {
    if !body.is_end_stream() {
        let rest = body.into_data_stream().take_while(|chunk| std::future::ready(chunk.is_ok())).count();
        tokio::spawn(tokio::time::timeout(LINGER, rest));
    }
}

/// A policy's rate refuses only what has been parsed, so large bodies are paced before that.
fn make_room_to_parse(text: &[u8]) -> Result<(), Excess> {
    if text.len() <= SMALL_BODY {
        return Ok(());
    }
    let values: usize = b",[{".iter().map(|mark| memchr::memchr_iter(*mark, text).count()).sum();
    load::take_bytes(values * BYTES_PER_VALUE)?;
    if text.len() > LARGE_BODY { load::pace(text.len() + values * BYTES_PER_VALUE) } else { Ok(()) }
}

//! Reads a server's event stream, with a limit on the size of each event.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use sse_stream::{Sse, SseByteStream};

use super::Failure;
use super::client::root_cause;
use super::connections::ReplyBody;
use crate::load;
use crate::mcp::sse;

const RETRY_RANGE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));

pub struct Events {
    stream: BoxStream<'static, Result<Sse, Failure>>,
    limit: usize,
    /// Where, and how soon, to go on if the stream ends.
    pub last_id: Option<HeaderValue>,
    pub retry: Duration,
}

pub struct Event {
    pub kind: Option<String>,
    pub data: Bytes,
}

pub fn is_event_stream<B>(response: &Response<B>) -> bool {
    let kind =
        response.headers().get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..sse::CONTENT_TYPE.len()));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(sse::CONTENT_TYPE.as_bytes()))
}

impl Events {
    pub fn new(body: ReplyBody, limit: usize) -> Events {
        Events { stream: decode_body(body, limit), limit, last_id: None, retry: Duration::from_millis(500) }
    }

    pub fn continue_with(&mut self, body: ReplyBody) {
        self.stream = decode_body(body, self.limit);
    }

    pub async fn next(&mut self) -> Option<Result<Event, Failure>> {
        Some(self.stream.next().await?.map(|Sse { event, data, id, retry }| {
            self.last_id = id.and_then(|id| id.try_into().ok()).or(self.last_id.take());
            self.retry = retry.map_or(self.retry, Duration::from_millis).clamp(RETRY_RANGE.0, RETRY_RANGE.1);
            Event { kind: event, data: data.unwrap_or_default().into() }
        }))
    }

    /// Only a stream that is read to its end gives its connection back to the pool.
    pub fn finish_later(self) {
        let mut rest = self.stream.try_for_each(|_| future::ok(()));
        if (&mut rest).now_or_never().is_none() {
            tokio::spawn(tokio::time::timeout(Duration::from_secs(1), rest));
        }
    }
}

fn decode_body(body: ReplyBody, limit: usize) -> BoxStream<'static, Result<Sse, Failure>> {
    decode(body.into_data_stream().map_err(|error| Failure::Broken(root_cause(&error))).boxed(), limit)
}

pub fn decode(
    chunks: BoxStream<'static, Result<Bytes, Failure>>,
    limit: usize,
) -> BoxStream<'static, Result<Sse, Failure>> {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let received = Arc::clone(&unparsed);
    let chunks = chunks.and_then(move |chunk| {
        // A keep-alive comment makes no event, and must not add up to an oversized one.
        let is_comment = chunk.starts_with(b":") && chunk.len() < 256 && received.load(Relaxed) == 0;
        let before = received.fetch_add(if is_comment { 0 } else { chunk.len() }, Relaxed);
        future::ready(match before > limit {
            true => Err(Failure::TooLarge(limit)),
            // Until the call ends, since a slow client leaves the events queued.
            false => load::take_bytes(chunk.len()).map(|()| chunk).map_err(Failure::NoRoom),
        })
    });
    let events = SseByteStream::new(chunks).map(move |event| {
        unparsed.store(0, Relaxed);
        let malformed = Failure::Malformed("its event stream cannot be read");
        match event {
            Ok(event) if event.data.as_ref().is_some_and(|data| data.len() > limit) => {
                Err(Failure::TooLarge(limit))
            }
            Ok(event) => Ok(event),
            Err(sse_stream::Error::Body(cause)) => {
                Err(cause.downcast().map_or(malformed, |failure| *failure))
            }
            Err(_) => Err(malformed),
        }
    });
    events.boxed()
}

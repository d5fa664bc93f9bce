//! The HTTP+SSE transport of 2024-11-05: one GET for all that the server sends, and a POST for each message to it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use tokio::sync::mpsc;

use super::courier::Courier;
use super::router::Router;
use crate::mcp::sse;
use crate::upstream::client::read_body;
use crate::upstream::destination::Destination;
use crate::upstream::events::{Events, is_event_stream};
use crate::upstream::{Behalf, Failure};

pub async fn connect(
    courier: Arc<Courier>,
    router: &Arc<Router>,
    mut outgoing: mpsc::Receiver<Bytes>,
) -> Result<(), Failure> {
    let destination = &courier.destination;
    let mut headers = destination.headers.clone();
    headers.insert(ACCEPT, HeaderValue::from_static(sse::CONTENT_TYPE));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let build = move |method: Method, uri: &Uri, body: Bytes| {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, uri.clone(), headers.clone());
        request
    };
    let limit = router.common.limits.max_reply_bytes;
    let response = courier.send(build(Method::GET, &destination.uri, Bytes::new()), &Behalf::Gateway).await?;
    if !response.status().is_success() || !is_event_stream(&response) {
        return Err(Failure::Status(response.status()));
    }
    let mut events = Events::new(response.into_body(), limit);
    let endpoint = endpoint(&mut events, destination).await?;

    let router = Arc::clone(router);
    tokio::spawn(router.closed.clone().run_until_cancelled_owned(async move {
        let post = async |message| {
            let response = courier.send(build(Method::POST, &endpoint, message), &Behalf::Gateway).await?;
            let status = response.status();
            read_body(response.into_body(), limit).await?;
            if status.is_success() { Ok(()) } else { Err(Failure::Status(status)) }
        };
        let sending = stream::poll_fn(|context| outgoing.poll_recv(context)).map(Ok).try_for_each(&post);
        let receiving = async {
            while let Some(event) = events.next().await {
                router.receive(event?.data, None).await;
            }
            Ok(())
        };
        let end: Result<(), Failure> = tokio::select! { end = sending => end, end = receiving => end };
        // Other calls on this link may have run, whatever became of the last message.
        router.close(Failure::Broken(
            end.map_or_else(|failure| failure.to_string(), |()| "the stream ended".into()),
        ));
    }));
    Ok(())
}

/// The credential goes with each POST, so the server cannot name another host for them.
async fn endpoint(events: &mut Events, destination: &Destination) -> Result<Uri, Failure> {
    while let Some(event) = events.next().await.transpose()? {
        if event.kind.as_deref() == Some("endpoint") {
            let url =
                str::from_utf8(&event.data).ok().and_then(|path| destination.url.join(path.trim()).ok());
            let uri = url
                .filter(|url| url.origin() == destination.url.origin())
                .and_then(|url| url.as_str().parse().ok());
            return uri.ok_or(Failure::Malformed("it named an endpoint on another host"));
        }
    }
    Err(Failure::Malformed("it named no endpoint for messages"))
}

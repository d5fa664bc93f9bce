//! The long-lived streams: a session's GET, and a modern client's `subscriptions/listen`.

use std::sync::Arc;

use axum::response::Response;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::methods::{self, Reply};
use super::response::{Whole, events};
use crate::gateway::{self, Live, MAX_SUBSCRIPTIONS, Session, Visit};
use crate::json::{Json, Object};
use crate::load::{self, Excess};
use crate::mcp::{Answer, Id, LISTS, Members, code, modern, notification};

/// What opening a stream costs of `limits.bytes_per_second`, since it goes through the caller's lists.
const OPENING_BYTES: usize = 128 << 10;

pub async fn for_session(visit: Visit, session: Arc<Session>) -> Result<Response, Excess> {
    load::pace(OPENING_BYTES)?;
    let notifications = gateway::listen(visit, &session.live, [true; 3]).await;
    let messages = notifications.map(|(method, params)| notification(&method, &params.to_bytes()));
    Ok(events(messages.take_until(session.ended.clone().cancelled_owned())))
}

/// Each resource is decided and recorded alone. The acknowledgement names those that were granted.
pub async fn listen(visit: Visit, id: Id, params: &Object) -> Reply {
    let asked = params.get("notifications").and_then(Json::as_object);
    let uris = asked.and_then(|asked| asked.get("resourceSubscriptions")?.as_array()).unwrap_or_default();
    let Some(asked) = asked.filter(|_| uris.len() <= MAX_SUBSCRIPTIONS) else {
        let message =
            format!("`notifications` must be an object, with at most {MAX_SUBSCRIPTIONS} resources");
        return Whole::ok(Answer::error(code::INVALID_PARAMS, &message)).into();
    };
    if let Err(excess) = load::pace(OPENING_BYTES + uris.len() * methods::UNRATED_BYTES) {
        return Whole::from(excess).into();
    }
    let live = Live::default();
    let subscribing = uris
        .iter()
        .map(|uri| methods::subscribe(visit.clone(), &live, Object::default().with("uri", uri.clone())));
    let outcomes = join_all(subscribing).await;
    let granted_uris =
        uris.iter().zip(outcomes).filter(|(_, outcome)| matches!(outcome.answer, Answer::Result(_)));

    let mut granted = Object::default();
    let wanted = LISTS.map(|list| {
        let key = format!("{list}ListChanged");
        (asked.get(&key) == Some(&true.into())).then(|| granted.insert(key, true)).is_some()
    });
    if !uris.is_empty() {
        granted.insert("resourceSubscriptions", granted_uris.map(|(uri, _)| uri.clone()).collect::<Json>());
    }
    let tag = Json::from(Object::default().with(modern::SUBSCRIPTION_ID, id.as_json().clone()));
    let last =
        Answer::result(&crate::object! {"resultType": "complete", "_meta": tag.clone()}).response(Some(&id));
    let acknowledgement = (
        "notifications/subscriptions/acknowledged".into(),
        Members::default().with("notifications", granted),
    );
    let notifications = stream::iter([acknowledgement]).chain(gateway::listen(visit, &live, wanted).await);
    let messages = notifications
        .map(move |(method, params)| notification(&method, &params.with("_meta", tag.clone()).to_bytes()));
    // The subscriptions last until the stream does.
    Reply::Stream(
        messages
            .chain(stream::once(async move {
                drop(live);
                last
            }))
            .boxed(),
    )
}

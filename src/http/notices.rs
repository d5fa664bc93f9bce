//! A session's GET stream, which says when its tools have changed.

use std::sync::Arc;

use axum::response::Response;
use futures_util::stream;

use super::response::events;
use crate::gateway::{Session, Visit};
use crate::mcp::notification;

pub fn open(visit: Visit, session: Arc<Session>) -> Response {
    let start = (visit.gateway.swaps(), visit.list_tools(), visit, session);
    events(stream::unfold(start, |(mut swaps, listed, mut visit, session)| async move {
        loop {
            tokio::select! {
                swapped = swaps.changed() => swapped.ok()?,
                () = session.ended.cancelled() => return None,
                () = visit.gateway.stopping.cancelled() => return None,
            }
            visit = visit.renewed()?;
            let current = visit.list_tools();
            if current != listed {
                return Some((
                    notification("notifications/tools/list_changed", b"{}"),
                    (swaps, current, visit, session),
                ));
            }
        }
    }))
}

//! Tells a listening client what has changed: its lists, and the resources that it has subscribed to.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::select_all;
use futures_util::{FutureExt, Stream, stream};
use smol_str::SmolStr;
use tokio::sync::{mpsc, watch};

use super::live::Live;
use super::{List, Message, Visit};
use crate::digest::{Digest, sha256};
use crate::mcp::{LISTS, Members};
use crate::policy::ServerAction;
use crate::upstream::{Changes, Notice};

/// Only the store knows of a sign-out, which may have happened at another replica.
const CHECK_SIGN_IN_EVERY: Duration = Duration::from_secs(5);

/// A notification's method and params.
pub type Notification = (SmolStr, Members);

struct Listener {
    visit: Visit,
    /// For each of `LISTS` that the client wants to hear of, the digest of what it would be shown.
    lists: [Option<Digest>; 3],
    swaps: watch::Receiver<()>,
    servers: Vec<(SmolStr, watch::Receiver<Changes>, Changes)>,
    ready: VecDeque<Notification>,
}

enum Wake {
    /// What the caller would be shown may have changed.
    Lists,
    Notice(Notice),
    Timer,
}

/// It ends when the gateway stops, when a newer stream takes over, or when the credential no longer holds.
pub async fn listen(
    visit: Visit,
    live: &Live,
    wanted: [bool; 3],
) -> impl Stream<Item = Notification> + use<> {
    let (notices, replaced) = live.take_over_notices().await;
    if let Some(session) = &visit.session {
        visit.gateway.tell_others(|| Message::Listening {
            session: session.id.clone(),
            since: jiff::Timestamp::now(),
        });
    }
    let mut listener = Listener {
        swaps: visit.gateway.swaps(),
        lists: [None; 3],
        servers: Vec::new(),
        ready: VecDeque::new(),
        visit,
    };
    listener.follow_servers();
    listener.lists =
        std::array::from_fn(|list| (wanted.get(list) == Some(&true)).then(|| listener.digest_of(list)));
    stream::unfold((listener, notices, replaced), async |(mut listener, mut notices, replaced)| {
        let stopping = listener.visit.gateway.stopping.clone();
        let next = stopping
            .run_until_cancelled(replaced.run_until_cancelled(listener.next(&mut notices)))
            .await???;
        Some((next, (listener, notices, replaced)))
    })
}

impl Listener {
    async fn next(&mut self, notices: &mut mpsc::Receiver<Notice>) -> Option<Notification> {
        loop {
            if let Some(notification) = self.ready.pop_front() {
                return Some(notification);
            }
            let server_changes =
                self.servers.iter_mut().map(|(_, changes, _)| changes.changed().map(drop).boxed());
            let any_server = select_all(server_changes.chain([std::future::pending().boxed()]));
            let is_at_console = self.visit.caller.sign_in().is_some();
            let cause = tokio::select! {
                biased;
                swapped = self.swaps.changed() => swapped.map(|()| Wake::Lists).ok()?,
                _ = any_server => Wake::Lists,
                notice = notices.recv() => Wake::Notice(notice?),
                () = tokio::time::sleep(CHECK_SIGN_IN_EVERY), if is_at_console => Wake::Timer,
            };
            self.check_credential().await?;
            match cause {
                Wake::Notice(notice) if self.may_hear(&notice) => {
                    return Some((notice.method, notice.params));
                }
                Wake::Notice(_) | Wake::Timer => {}
                Wake::Lists => self.compare_lists()?,
            }
        }
    }

    /// A credential can expire, and its holder sign out, with no reload to say so.
    async fn check_credential(&self) -> Option<()> {
        let Visit { gateway, snapshot, caller, .. } = &self.visit;
        if let Some(sign_in) = caller.sign_in() {
            gateway.check_not_signed_out(sign_in).await.ok()?;
        }
        snapshot.directory.identify_again(caller).map(drop)
    }

    fn compare_lists(&mut self) -> Option<()> {
        self.visit = self.visit.clone().renewed()?;
        // A server's own announcement is passed on to those who can use the server, even if nothing differs by now.
        let mut announced = [false; 3];
        for (key, changes, seen) in &self.servers {
            let now = *changes.borrow();
            for (announced, (now, seen)) in announced.iter_mut().zip(now.iter().zip(seen)) {
                *announced |= now != seen && self.visit.can_use(key);
            }
        }
        self.follow_servers();
        for (list, (name, announced)) in LISTS.into_iter().zip(announced).enumerate() {
            let Some(before) = self.lists.get(list).copied().flatten() else { continue };
            let now = self.digest_of(list);
            *self.lists.get_mut(list)? = Some(now);
            if announced || now != before {
                self.ready.push_back((
                    smol_str::format_smolstr!("notifications/{name}/list_changed"),
                    Members::default(),
                ));
            }
        }
        Some(())
    }

    /// What was allowed when the client subscribed may not be any more.
    fn may_hear(&self, notice: &Notice) -> bool {
        let peer = self.visit.session.as_ref().map_or(self.visit.peer, |session| session.peer());
        let is_offered = self.visit.endpoint.servers.iter().any(|included| included.key == notice.server);
        let uri = notice.params.json("uri");
        is_offered
            && match notice.method.as_str() {
                "notifications/resources/updated" => self.visit.could(
                    ServerAction::ReadResource,
                    &notice.server,
                    uri.as_ref().and_then(|uri| uri.as_str()),
                ),
                "notifications/message" => {
                    peer.wants_log(&notice.params) && self.visit.can_use(&notice.server)
                }
                _ => self.visit.can_use(&notice.server),
            }
    }

    fn follow_servers(&mut self) {
        let servers = self.visit.endpoint.servers.iter().filter_map(|included| {
            let mut changes = self.visit.snapshot.upstreams.servers.get(&included.key)?.changes();
            let seen = *changes.borrow_and_update();
            Some((included.key.clone(), changes, seen))
        });
        self.servers = servers.collect();
    }

    fn digest_of(&self, list: usize) -> Digest {
        let answers = match list {
            0 => vec![self.visit.list_tools()],
            1 => vec![self.visit.list(List::Prompts)],
            _ => vec![self.visit.list(List::Resources), self.visit.list(List::Templates)],
        };
        sha256(&answers.iter().flat_map(|answer| sha256(answer.text())).collect::<Vec<u8>>())
    }
}

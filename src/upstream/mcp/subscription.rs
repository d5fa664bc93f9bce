//! Subscriptions to a resource. A principal's clients share one upstream, which outlives any one link.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::link::{Attempt, Link};
use super::{Call, Common, Interim, McpServer, Notice, Outbox, Running, Step};
use crate::json::Json;
use crate::mcp::{Answer, Members, code};
use crate::object;
use crate::upstream::Failure;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// One client's subscription, which ends when it is dropped.
pub struct Subscription {
    _upstream: Arc<Upstream>,
    _outbox: Arc<Outbox>,
}

#[derive(Default)]
pub struct Subscribers(Mutex<HashMap<OwnerAndUri, Weak<Upstream>>>);

type OwnerAndUri = (Option<SmolStr>, SmolStr);

struct Upstream {
    /// The server's first answer.
    answer: watch::Receiver<Option<Result<Answer, Failure>>>,
    outboxes: Mutex<Vec<Weak<Outbox>>>,
    _ends: DropGuard,
}

impl McpServer {
    /// The subscription is there only if the answer is a result.
    pub async fn subscribe(
        self: &Arc<McpServer>,
        mut call: Call,
        uri: SmolStr,
        outbox: Outbox,
    ) -> Result<(Answer, Subscription), Failure> {
        call.owner = call.owner.filter(|_| !self.common.entry.shared);
        let upstream = {
            let mut all = self.common.subscribers.0.lock();
            all.retain(|_, upstream| upstream.strong_count() > 0);
            let slot = all.entry((call.owner.clone(), uri.clone())).or_default();
            slot.upgrade().unwrap_or_else(|| {
                let ((report, answer), ended) = (watch::channel(None), CancellationToken::new());
                tokio::spawn(keep(Arc::downgrade(self), call, uri, report, ended.clone()));
                let upstream =
                    Arc::new(Upstream { answer, outboxes: Mutex::default(), _ends: ended.drop_guard() });
                *slot = Arc::downgrade(&upstream);
                upstream
            })
        };
        let outbox = Arc::new(outbox);
        upstream.outboxes.lock().retain(|outbox| outbox.strong_count() > 0);
        upstream.outboxes.lock().push(Arc::downgrade(&outbox));
        let mut reports = upstream.answer.clone();
        let first = tokio::time::timeout(self.limits().timeout, reports.wait_for(Option::is_some)).await;
        let answer = first.map_err(|_| Failure::Timeout)?.ok().and_then(|answer| answer.clone());
        let answer = answer.unwrap_or(Err(Failure::Broken("the subscription ended".into())))?;
        Ok((answer, Subscription { _upstream: upstream, _outbox: outbox }))
    }
}

impl Subscribers {
    /// An update may name a part of the resource that was subscribed to.
    pub fn updated(&self, server: &SmolStr, for_owner: Option<&SmolStr>, params: &Members) -> Option<()> {
        let Json::String(updated) = params.json("uri")? else { return None };
        let is_part_of = |uri: &str| {
            updated.strip_prefix(uri).is_some_and(|rest| {
                rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '#', '?'])
            })
        };
        let all = self.0.lock();
        let meant = all.iter().filter(|((owner, uri), _)| for_owner == owner.as_ref() && is_part_of(uri));
        for upstream in meant.filter_map(|(_, upstream)| upstream.upgrade()) {
            for outbox in upstream.outboxes.lock().iter().filter_map(Weak::upgrade) {
                let (method, params) = (
                    "notifications/resources/updated".into(),
                    Members::default().with("uri", updated.clone()),
                );
                drop(outbox.try_send(Notice { server: server.clone(), method, params }));
            }
        }
        None
    }
}

type Report = watch::Sender<Option<Result<Answer, Failure>>>;

/// Subscribes again on each new link, until no client wants it or the server is no longer configured.
async fn keep(
    server: Weak<McpServer>,
    call: Call,
    uri: SmolStr,
    report: Report,
    ended: CancellationToken,
) -> Option<()> {
    loop {
        let (common, link) = {
            let server = server.upgrade()?;
            (Arc::clone(&server.common), ended.run_until_cancelled(server.link_for(&call)).await?)
        };
        let held = match link {
            Ok(link) if link.is_modern() => {
                ended.run_until_cancelled(listen(&common, link, &call, &uri, &report)).await?
            }
            Ok(link) => subscribe(&link, &call, &uri, &report, &ended).await,
            Err(failure) => Err(failure),
        };
        if report.borrow().is_none() {
            // It never began, so the client is told, and nothing is kept.
            report.send_replace(Some(held));
            return None;
        }
        ended.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await?;
    }
}

async fn listen(
    common: &Common,
    link: Arc<Link>,
    call: &Call,
    uri: &SmolStr,
    report: &Report,
) -> Result<Answer, Failure> {
    let wanted = object! {"notifications": object! {"resourceSubscriptions": vec![uri.clone().into()]}};
    let listen = Call { method: "subscriptions/listen", params: wanted.to_members().into(), ..call.clone() };
    let mut running =
        Running::new(async move |interim| answered(link.request(&listen, Some(&interim)).await?));
    loop {
        match running.next().await {
            Step::Interim(Interim::Notification { method, params }) if method.ends_with("/acknowledged") => {
                let granted = params
                    .json("notifications")
                    .and_then(|all| Some(all.get("resourceSubscriptions")?.as_array()?.len()));
                if granted.unwrap_or(0) == 0 {
                    return Ok(Answer::error(
                        code::METHOD_NOT_FOUND,
                        "The server does not offer this subscription",
                    ));
                }
                report.send_replace(Some(Ok(Answer::empty())));
            }
            Step::Interim(Interim::Notification { method, params }) if method.ends_with("/updated") => {
                common.subscribers.updated(&common.key, call.owner.as_ref(), &params);
            }
            Step::Interim(_) => {}
            Step::Done(Ok(Answer::Result(_))) => {
                return Err(Failure::Broken("the subscription ended".into()));
            }
            Step::Done(done) => return done,
        }
    }
}

async fn subscribe(
    link: &Link,
    call: &Call,
    uri: &SmolStr,
    report: &Report,
    ended: &CancellationToken,
) -> Result<Answer, Failure> {
    let request =
        |method| Call { method, params: object! {"uri": uri.clone()}.to_members().into(), ..call.clone() };
    let attempt = ended.run_until_cancelled(link.request(&request("resources/subscribe"), None)).await;
    let answer = answered(attempt.ok_or(Failure::Timeout)??).inspect_err(|_| link.close())?;
    if matches!(answer, Answer::Result(_)) {
        report.send_replace(Some(Ok(answer.clone())));
        if ended.run_until_cancelled(link.closed()).await.is_none() {
            drop(
                tokio::time::timeout(RETRY_PAUSE, link.request(&request("resources/unsubscribe"), None))
                    .await,
            );
        }
    }
    Ok(answer)
}

fn answered(attempt: Attempt) -> Result<Answer, Failure> {
    match attempt {
        Attempt::Answered(answer) => Ok(answer),
        Attempt::NotRun(failure) => Err(failure),
    }
}

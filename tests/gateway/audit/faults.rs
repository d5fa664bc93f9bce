//! The gateway over a store that stalls or fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use gatewright::audit::{Filter, Rows, Verifier};
use gatewright::gateway::{Gateway, Loader};
use gatewright::store::{Change, Entry, ReadStore, SledStore, Store, StoreError, Table};

use crate::support::*;

struct Faulty {
    store: SledStore,
    failing: AtomicBool,
    /// A commit of more bytes fails.
    room: AtomicUsize,
    stalled: tokio::sync::RwLock<()>,
    commits_begun: AtomicUsize,
    /// The operation that fails, counted down; and whether a commit takes effect first.
    countdown: AtomicIsize,
    fails_late: bool,
}

impl Faulty {
    fn new(store: SledStore, countdown: isize, fails_late: bool) -> Arc<Faulty> {
        let (failing, stalled, commits_begun) = Default::default();
        Arc::new(Faulty {
            store,
            failing,
            room: usize::MAX.into(),
            stalled,
            commits_begun,
            countdown: countdown.into(),
            fails_late,
        })
    }

    fn operate(&self) -> Result<(), StoreError> {
        if self.countdown.fetch_sub(1, SeqCst) == 0 {
            Err(StoreError::failed("an I/O error"))
        } else {
            Ok(())
        }
    }

    async fn text(&self) -> String {
        let (mut rows, mut text) =
            (Rows::new(&self.store, "none".as_ref(), &Filter::default()).await.unwrap(), Vec::new());
        while let Some(more) = rows.read().await.unwrap() {
            text.extend(more);
        }
        let (text, mut verifier) = (String::from_utf8(text).unwrap(), Verifier::default());
        text.lines().for_each(|line| verifier.push(line.as_bytes()).unwrap());
        assert_eq!(text.matches("call_authorized").count(), text.matches("authorized_seq").count());
        text
    }
}

#[async_trait]
impl ReadStore for Faulty {
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.operate()?;
        self.store.scan(table, from, limit).await
    }

    async fn scan_back(&self, table: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.operate()?;
        self.store.scan_back(table, below, limit).await
    }
}

#[async_trait]
impl Store for Faulty {
    /// A failure may come after the write, as a failed sync does.
    async fn commit(&self, changes: &Arc<[Change]>) -> Result<(), StoreError> {
        self.commits_begun.fetch_add(1, SeqCst);
        drop(self.stalled.read().await);
        if changes.iter().flat_map(|change| &change.value).map(Vec::len).sum::<usize>()
            > self.room.load(SeqCst)
        {
            return Err(StoreError::failed("the disk is full"));
        }
        let fate = self.operate();
        if fate.is_ok() || self.fails_late {
            self.store.commit(changes).await?;
        }
        if self.failing.load(SeqCst) { Err(StoreError::failed("no space left")) } else { fate }
    }

    async fn reclaim(&self) -> Result<(), StoreError> {
        self.store.reclaim().await
    }

    async fn copy_to(&self, folder: &std::path::Path) -> Result<(), StoreError> {
        self.store.copy_to(folder).await
    }
}

async fn start(dir: &Dir, store: &Arc<Faulty>) -> Option<(Arc<Gateway>, Client)> {
    std::fs::create_dir_all(dir.path(".gatewright")).unwrap();
    let loader = Loader::new(dir.path(""), Default::default());
    let (gateway, _) = Gateway::start(loader, Arc::clone(store) as Arc<dyn Store>).await.ok()?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client =
        Client::new(&listener.local_addr().unwrap().to_string(), "/v1/mcp").with("api-key", "key-bound");
    tokio::spawn(gatewright::http::serve(Arc::clone(&gateway), listener));
    Some((gateway, client))
}

async fn serve(dir: &Dir) -> (Arc<Faulty>, Arc<Gateway>, Client) {
    let store = Faulty::new(SledStore::open(&dir.path("db")).unwrap(), -1, true);
    let (gateway, client) = start(dir, &store).await.unwrap();
    (store, gateway, client)
}

#[tokio::test]
async fn nothing_leaves_and_nothing_is_answered_until_the_commit_ends_and_calls_share_one() {
    let (upstream, dir) = payments().await;
    let (store, _gateway, bound) = serve(&dir).await;
    let stall = store.stalled.write().await;
    let before = store.commits_begun.load(SeqCst);
    let mut calls = tokio::task::JoinSet::new();
    for client in [bound.with("api-key", "key-unbound"), bound].into_iter().cycle().take(40) {
        calls.spawn(async move { client.call("pay.status", json!({})).await });
    }
    eventually("a commit begins", async || store.commits_begun.load(SeqCst) > before).await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert!(upstream.calls().is_empty() && calls.try_join_next().is_none());

    drop(stall);
    assert_eq!(calls.join_all().await.iter().filter(|reply| reply.verdict() == "ok").count(), 20);
    assert!(store.commits_begun.load(SeqCst) - before < 30);
}

#[tokio::test]
async fn while_the_audit_fails_calls_get_503_and_the_chain_survives() {
    let (upstream, dir) = payments().await;
    let (store, gateway, bound) = serve(&dir).await;
    let session = Client { path: "/api/mcp/shop".into(), ..bound.clone() }.in_session().await;
    store.failing.store(true, SeqCst);
    for client in [&bound, &session, &bound.with("api-key", "key-unbound")] {
        assert_eq!(client.call("pay.status", json!({})).await.status, 503);
    }
    assert!(upstream.calls().is_empty() && !gateway.is_ready());

    store.failing.store(false, SeqCst);
    eventually("service resumes", async || bound.call("pay.status", json!({})).await.status == 200).await;
    gateway.stop().await;
    assert_has(&store.text().await, "audit_unavailable");
}

/// Returns whether the run was long enough to meet the failure.
async fn fail_once(nth: isize, fails_late: bool) -> bool {
    let (upstream, dir) = payments().await;
    dir.policy(r#"@id("two") @budget("1h") forbid (principal, action == Action::"pay.status", resource) when { context.spent.two > 2 };"#);
    let store = Faulty::new(SledStore::open(&dir.path("db")).unwrap(), nth, fails_late);
    let (gateway, bound) = match start(&dir, &store).await {
        Some(started) => started,
        None => start(&dir, &store).await.unwrap(),
    };
    let mut verdicts = Vec::new();
    while verdicts.len() < 3 {
        let reply = bound.call("pay.status", json!({})).await;
        match reply.status {
            503 => eventually("service resumes", async || gateway.is_ready()).await,
            _ => verdicts.push(reply.verdict().to_owned()),
        }
    }
    assert_eq!(
        (verdicts, upstream.calls().len()),
        (["ok", "ok", "budget_exceeded"].map(String::from).into(), 2),
        "{nth}"
    );
    gateway.stop().await;
    let has_failed = store.countdown.swap(-1, SeqCst) < 0;

    let (gateway, bound) = start(&dir, &store).await.unwrap();
    assert_eq!(bound.call("pay.status", json!({})).await.verdict(), "budget_exceeded", "{nth}");
    gateway.stop().await;
    let text = store.text().await;
    assert_eq!(text.matches(r#""resource_call","result":"ok""#).count(), 2, "{nth}: {text}");
    assert!(text.matches("budget_exceeded").count() >= 2);
    has_failed
}

#[tokio::test]
async fn whichever_store_operation_fails_no_call_leaves_unrecorded_and_nothing_is_lost() {
    let mut nth = 0;
    while tokio::join!(fail_once(nth, false), fail_once(nth, true)) != (false, false) {
        nth += 1;
    }
    assert!(nth > 10);
}

#[tokio::test]
async fn the_backlog_of_an_outage_needs_no_room_for_all_of_it_at_once() {
    let (_upstream, dir) = payments().await;
    let (store, gateway, bound) = serve(&dir).await;
    store.room.store(0, SeqCst);
    assert_eq!(bound.call("pay.status", json!({})).await.status, 503);
    for _ in 0..20_000 {
        gateway.audit.later(Some(gatewright::audit::Entry::by_operator("waiting", "", None)), Vec::new());
    }
    store.room.store(3 << 20, SeqCst);
    eventually("calls go through", async || bound.call("pay.status", json!({})).await.status == 200).await;
    gateway.stop().await;
    let text = store.text().await;
    assert!(text.matches(r#""waiting""#).count() == 20_000 && text.len() > 6 << 20);
}

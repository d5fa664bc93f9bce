//! The store's own promises, and the gateway over a store that stalls or fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use gatewright::audit::{Reader, Verifier};
use gatewright::gateway::{Gateway, Loader};
use gatewright::store::{Change, Entry, ReadStore, SledStore, Store, StoreError, Table};

use crate::support::*;

struct Faulty {
    store: SledStore,
    failing: AtomicBool,
    stalled: tokio::sync::RwLock<()>,
    commits_begun: AtomicUsize,
}

#[async_trait]
impl ReadStore for Faulty {
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.store.scan(table, from, limit).await
    }

    async fn last(&self, table: Table) -> Result<Option<Entry>, StoreError> {
        self.store.last(table).await
    }
}

#[async_trait]
impl Store for Faulty {
    /// A failure comes after the write, as a failed sync does.
    async fn commit(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        self.commits_begun.fetch_add(1, SeqCst);
        drop(self.stalled.read().await);
        self.store.commit(changes).await?;
        if self.failing.load(SeqCst) { Err(StoreError::failed("no space left")) } else { Ok(()) }
    }
}

async fn serve(dir: &Dir) -> (Arc<Faulty>, Arc<Gateway>, Client) {
    let store = gatewright::control::open_store(&dir.path("")).unwrap();
    let store =
        Arc::new(Faulty { store, failing: false.into(), stalled: ().into(), commits_begun: 0.into() });
    let loader = Loader::new(dir.path(""), Default::default());
    let (gateway, _) = Gateway::start(loader, Arc::clone(&store) as Arc<dyn Store>).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client =
        Client::new(&listener.local_addr().unwrap().to_string(), "/v1/mcp").with("api-key", "key-bound");
    tokio::spawn(gatewright::http::serve(Arc::clone(&gateway), listener));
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
    let lines = String::from_utf8(Reader::starting_at(1).read(&*store).await.unwrap()).unwrap();
    let mut verifier = Verifier::default();
    lines.lines().for_each(|line| verifier.push(line.as_bytes()).unwrap());
    assert_eq!(lines.matches("call_authorized").count(), lines.matches("authorized_seq").count());
    assert_has(&lines, "audit_unavailable");
}

#[tokio::test]
async fn values_of_any_size_come_back_whole_and_none_spills_into_an_unsynced_file() {
    let dir = Dir::empty();
    let store = SledStore::open(&dir.path("db")).unwrap();
    let incompressible =
        |length: usize| (0..length).flat_map(|index| gatewright::digest::sha256(&index.to_be_bytes()));
    let value = |length: usize| incompressible(length).take(length).collect::<Vec<u8>>();
    for length in [3_000_000, 990, 0, 991, 13_000] {
        let changes = [("a", length), ("ab", 1), ("a.b", 2)]
            .map(|(key, length)| Change::put(Table::Definitions, key, value(length)));
        store.commit([vec![Change::delete(Table::Definitions, "a")], changes.into()].concat()).await.unwrap();
        let expected = [("a", length), ("a.b", 2), ("ab", 1)]
            .map(|(key, length)| (key.as_bytes().to_vec(), value(length)));
        assert!(store.scan(Table::Definitions, b"", 10).await.unwrap() == expected, "{length}");
        assert_eq!(std::fs::read_dir(dir.path("db/blobs")).unwrap().count(), 0);
    }
    store.commit(vec![Change::delete(Table::Definitions, "ab")]).await.unwrap();
    assert_eq!(store.last(Table::Definitions).await.unwrap(), Some((b"a.b".to_vec(), value(2))));
    assert_eq!(store.last(Table::Sessions).await.unwrap(), None);
}

#[tokio::test]
async fn a_store_of_a_later_format_is_left_alone() {
    let (_upstream, dir) = payments().await;
    dir.serve().await.stop().await;
    let store = SledStore::open(&dir.path(".gatewright/db")).unwrap();
    assert_eq!(gatewright::store::get_json(&store, Table::Meta, "format").await.unwrap(), Some(1));
    store.commit(vec![Change::put(Table::Meta, "format", b"99".into())]).await.unwrap();
    drop(store);
    let serve = dir.run(&["serve", "--listen", "127.0.0.1:0"]).await;
    assert_eq!(serve.code, 2);
    assert_has(&serve.stderr, "the store has format 99");
}

//! sled's own promises. `tests/stores` holds those that every store makes.

use gatewright::store::{Change, ReadStore, SledStore, Store, Table};

use crate::support::*;

#[path = "../../stores/suite.rs"]
mod suite;

#[tokio::test]
async fn sled_passes_the_store_suite_and_no_value_spills_into_an_unsynced_file() {
    let dir = Dir::empty();
    suite::run(&SledStore::open(&dir.path("db")).unwrap()).await;
    assert_eq!(std::fs::read_dir(dir.path("db/blobs")).unwrap().count(), 0);
}

#[tokio::test]
async fn what_is_committed_while_space_is_reclaimed_is_kept() {
    let dir = Dir::empty();
    let store = SledStore::open(&dir.path("db")).unwrap();
    let put =
        |key: usize, length| Change::put(Table::Definitions, &format!("{key:05}"), suite::noise(length));
    store.commit(&(0..300).map(|key| put(key, 5_000)).collect()).await.unwrap();
    let writing = async {
        for key in 0..300 {
            store.commit(&[put(key, key * 10)].into()).await.unwrap();
        }
    };
    tokio::join!(writing, store.reclaim()).1.unwrap();
    drop(store);
    let stored = SledStore::open(&dir.path("db")).unwrap().scan(Table::Definitions, b"", 999).await.unwrap();
    assert!(stored.into_iter().map(|(_, value)| value).eq((0..300).map(|key| suite::noise(key * 10))));
}

#[tokio::test]
async fn a_store_of_a_later_format_is_left_alone() {
    let (_upstream, dir) = payments().await;
    dir.serve().await.stop().await;
    let store = SledStore::open(&dir.path(".gatewright/db")).unwrap();
    assert_eq!(gatewright::store::get_json(&store, Table::Meta, "format").await.unwrap(), Some(1));
    store.commit(&[Change::put(Table::Meta, "format", b"99".into())].into()).await.unwrap();
    drop(store);
    let serve = dir.run(&["serve", "--listen", "127.0.0.1:0"]).await;
    assert_eq!(serve.code, 2);
    assert_has(&serve.stderr, "the store has format 99");
}

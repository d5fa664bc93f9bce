//! What every store must do.

use std::collections::BTreeMap;
use std::sync::Arc;

use gatewright::digest::sha256;
use gatewright::store::{Change, Store, Table};

/// Bytes that do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    (0..length).flat_map(|index| sha256(&index.to_be_bytes())).take(length).collect()
}

pub async fn run(store: &dyn Store) {
    values_of_any_size_come_back_whole(store).await;
    random_commits_agree_with_a_map(store).await;
    a_reader_sees_a_commit_whole_or_not_at_all(store).await;
}

async fn values_of_any_size_come_back_whole(store: &dyn Store) {
    for length in [3_000_000, 990, 0, 991, 13_000] {
        let puts = [("a", length), ("ab", 1), ("a.b", 2)]
            .map(|(key, length)| Change::put(Table::Definitions, key, noise(length)));
        store
            .commit(&[Change::delete(Table::Definitions, "a")].into_iter().chain(puts).collect())
            .await
            .unwrap();
        let expected = [("a", length), ("a.b", 2), ("ab", 1)]
            .map(|(key, length)| (key.as_bytes().to_vec(), noise(length)));
        assert!(store.scan(Table::Definitions, b"", 10).await.unwrap() == expected, "{length}");
        assert!(
            store
                .scan_back(Table::Definitions, b"ab", 10)
                .await
                .unwrap()
                .iter()
                .eq(expected[..2].iter().rev())
        );
    }
    assert_eq!(store.scan(Table::Sessions, b"", 10).await.unwrap(), []);
}

async fn random_commits_agree_with_a_map(store: &dyn Store) {
    let (mut model, dice) = (BTreeMap::new(), noise(2_000));
    for round in dice.chunks(20) {
        let table = if round[0] % 2 == 0 { Table::Audit } else { Table::Charges };
        let key = |byte: u8| vec![byte % 4 * 85, 0, byte % 3];
        let changes = round.chunks(4).map(|roll| Change {
            table,
            key: key(roll[1]),
            value: (roll[2] > 60).then(|| noise(usize::from(roll[3]) * 9)),
        });
        let changes: Arc<[Change]> = changes.collect();
        // Twice, as after a failure whose outcome is unknown.
        for _ in 0..2 {
            store.commit(&changes).await.unwrap();
        }
        for change in changes.iter().cloned() {
            model.insert((table as u8, change.key), change.value);
        }
        let held = model
            .iter()
            .filter(|((own, _), _)| *own == table as u8)
            .filter_map(|((_, key), value)| Some((key.clone(), value.clone()?)));
        let (from, limit) = (key(round[19]), usize::from(round[18] % 8) + 1);
        let (below, above): (Vec<_>, Vec<_>) = held.partition(|(key, _)| *key < from);
        assert!(store.scan(table, &from, limit).await.unwrap().iter().eq(above.iter().take(limit)));
        assert!(
            store.scan_back(table, &from, limit).await.unwrap().iter().eq(below.iter().rev().take(limit))
        );
    }
}

async fn a_reader_sees_a_commit_whole_or_not_at_all(store: &dyn Store) {
    let writing = async {
        for length in (0..40).map(|round| 1_000 + round * 997 % 20_000) {
            store
                .commit(&["x", "y"].map(|key| Change::put(Table::Pins, key, noise(length))).into())
                .await
                .unwrap();
        }
    };
    let reading = async {
        for _ in 0..200 {
            let seen = store.scan(Table::Pins, b"", 9).await.unwrap();
            assert!(seen.is_empty() || (seen.len() == 2 && seen[0].1 == seen[1].1));
        }
    };
    tokio::join!(writing, reading);
}

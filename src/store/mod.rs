//! Durable ordered tables of bytes. Nothing here knows what a value means.

mod postgres;
mod sled;
mod sled_tree;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::postgres::{Lock, News, PostgresStore, Turn};
pub use self::sled::SledStore;

/// The layout of tables and values. A release that changes it migrates older stores.
pub const FORMAT_VERSION: u32 = 1;

/// The discriminant is stored in each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Table {
    Meta = b'm',
    Audit = b'a',
    Sessions = b's',
    SessionTools = b't',
    Definitions = b'd',
    Pins = b'p',
    Charges = b'c',
    Approvals = b'w',
    Chains = b'h',
    AuditIndex = b'i',
    Configurations = b'g',
    /// Passed to the other replicas, and not kept.
    Messages = b'n',
}

impl Table {
    pub const ALL: [Table; 12] = [
        Table::Messages,
        Table::Meta,
        Table::Audit,
        Table::Sessions,
        Table::SessionTools,
        Table::Definitions,
        Table::Pins,
        Table::Charges,
        Table::Approvals,
        Table::Chains,
        Table::AuditIndex,
        Table::Configurations,
    ];
}

pub type Entry = (Vec<u8>, Vec<u8>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub table: Table,
    pub key: Vec<u8>,
    /// `None` deletes.
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another process has the store open")]
    InUse,
    #[error("the store has format {0}, and this release reads format {FORMAT_VERSION}; use a newer release")]
    UnknownFormat(String),
    #[error(
        "the store's keys are sealed under another master key; set GATEWRIGHT_MASTER_KEY to it, or put back .gatewright/master.key"
    )]
    WrongMasterKey,
    #[error("{0} must hold 32 bytes in base64, as `openssl rand -base64 32` prints them")]
    BadMasterKey(&'static str),
    /// The operator must change something, and trying again would not help.
    #[error("{0}")]
    Unusable(String),
    #[error("the store failed: {0}")]
    Failed(String),
}

#[async_trait]
pub trait ReadStore: Send + Sync {
    /// Up to `limit` entries in key order, starting at the first key that is not below `from`.
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError>;

    /// Up to `limit` entries whose keys are below `below`, the highest first.
    async fn scan_back(&self, table: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError>;
}

#[async_trait]
pub trait Store: ReadStore {
    /// Applies all of the changes or none, and returns once they would survive a power cut. After a
    /// failure they may have been applied, and it is safe to commit the same again. A crash may keep
    /// charges without the rows that follow them.
    async fn commit(&self, changes: &Arc<[Change]>) -> Result<(), StoreError>;

    /// Gives the space of deleted entries back to the file system.
    async fn reclaim(&self) -> Result<(), StoreError>;

    /// Writes the state of one moment to a new sled database, while commits go on.
    async fn copy_to(&self, folder: &Path) -> Result<(), StoreError>;

    /// If other processes write to it too.
    fn shared(&self) -> Option<&PostgresStore> {
        None
    }
}

impl Change {
    pub fn put(table: Table, key: &str, value: Vec<u8>) -> Change {
        Change { table, key: key.into(), value: Some(value) }
    }

    pub fn put_json(table: Table, key: &str, value: &impl Serialize) -> Change {
        let mut text = Vec::new();
        crate::json::write_serialized(value, &mut text);
        Change::put(table, key, text)
    }

    pub fn delete(table: Table, key: &str) -> Change {
        Change { table, key: key.into(), value: None }
    }
}

impl StoreError {
    pub fn failed(cause: impl std::fmt::Display) -> StoreError {
        StoreError::Failed(cause.to_string())
    }
}

pub async fn get(store: &dyn ReadStore, table: Table, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
    let first = store.scan(table, key.as_bytes(), 1).await?.pop();
    Ok(first.filter(|(found, _)| found == key.as_bytes()).map(|(_, value)| value))
}

pub async fn get_json<T: DeserializeOwned>(
    store: &dyn ReadStore,
    table: Table,
    key: &str,
) -> Result<Option<T>, StoreError> {
    let value = get(store, table, key).await?;
    value.map(|value| serde_json::from_slice(&value).map_err(StoreError::failed)).transpose()
}

/// A whole table whose keys are text.
pub async fn read_table(store: &dyn ReadStore, table: Table) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
    let entries = store.scan(table, b"", usize::MAX).await?.into_iter();
    entries.map(|(key, value)| Ok((String::from_utf8(key).map_err(StoreError::failed)?, value))).collect()
}

/// `wanted` hears of each entry, and says whether to copy it.
pub async fn copy_tables(
    from: &dyn ReadStore,
    to: &dyn Store,
    wanted: &(dyn Fn(&Change) -> bool + Sync),
) -> Result<(), StoreError> {
    for table in Table::ALL {
        let mut last = None;
        loop {
            let mut entries = from.scan(table, last.as_deref().unwrap_or_default(), 256).await?;
            entries.retain(|(key, _)| Some(key) != last.as_ref());
            let Some((key, _)) = entries.last() else { break };
            last = Some(key.clone());
            to.commit(
                &entries
                    .into_iter()
                    .map(|(key, value)| Change { table, key, value: Some(value) })
                    .filter(wanted)
                    .collect(),
            )
            .await?;
        }
    }
    Ok(())
}

//! The tools that work on past decisions: explaining one, making each again, and trying them under other policies.

mod recompute;
mod replay;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use smol_str::SmolStr;

pub use recompute::{explain_row, recompute};
pub use replay::{Change, Replay};

use crate::audit::configurations::{self, Line};
use crate::audit::{FactsKey, Row};
use crate::catalog::AGGREGATE_ENDPOINT;
use crate::digest::sha256_hex;
use crate::policy::{Evidence, Past};
use crate::store::{Entry, ReadStore, StoreError, Table};

/// Rows of different configurations mix only around a reload, or between replicas.
const CONFIGURATIONS_KEPT: usize = 6;

/// Opens rows' facts, and finds the configurations that rows name.
pub struct Dossier<'a> {
    key: &'a FactsKey,
    store: Option<&'a dyn ReadStore>,
    exported: Exported,
    recent: VecDeque<(SmolStr, Arc<Past>)>,
}

/// One row's decision, with all that went into it.
pub struct Decided {
    pub evidence: Evidence,
    pub past: Arc<Past>,
    endpoint: SmolStr,
}

/// The parts that an export brings, by digest.
#[derive(Default)]
struct Exported(BTreeMap<Vec<u8>, Vec<u8>>);

impl<'a> Dossier<'a> {
    pub fn new(key: &'a FactsKey, store: Option<&'a dyn ReadStore>) -> Dossier<'a> {
        Dossier { key, store, exported: Exported::default(), recent: VecDeque::new() }
    }

    /// Takes in the line if it is a part of a configuration, and not a row.
    pub fn take_part(&mut self, line: &[u8]) -> bool {
        let is_part = line.starts_with(configurations::LINE_START);
        if is_part && let Ok(Line { text, .. }) = serde_json::from_slice(line) {
            self.exported.0.insert(sha256_hex(text.as_bytes()).into(), text.into());
        }
        is_part
    }

    /// `None` for a row that records no decision. The error says what is missing.
    pub async fn open(&mut self, row: &Row) -> Result<Option<Decided>, String> {
        if row.sealed.is_none() {
            return Ok(None);
        }
        let evidence = self.key.open(row).and_then(|text| serde_json::from_slice(&text).ok());
        let evidence = evidence.ok_or("its facts do not open with this key")?;
        let endpoint = row.entry.details.endpoint.clone().unwrap_or(AGGREGATE_ENDPOINT.into());
        Ok(Some(Decided { evidence, past: self.configuration(&row.entry.config).await?, endpoint }))
    }

    async fn configuration(&mut self, digest: &SmolStr) -> Result<Arc<Past>, String> {
        if let Some((_, past)) = self.recent.iter().find(|(known, _)| known == digest) {
            return Ok(Arc::clone(past));
        }
        let mut parts = None;
        for source in [&self.exported as &dyn ReadStore].into_iter().chain(self.store) {
            if parts.is_none() {
                parts = configurations::read(source, digest).await.map_err(|error| error.to_string())?;
            }
        }
        let missing = || {
            format!(
                "its configuration {digest:.12} is missing or altered; an export needs --with-configurations"
            )
        };
        let past =
            Past::new(&parts.ok_or_else(missing)?).ok_or("this release cannot read its configuration")?;
        let past = Arc::new(past);
        self.recent.truncate(CONFIGURATIONS_KEPT - 1);
        self.recent.push_front((digest.clone(), Arc::clone(&past)));
        Ok(past)
    }
}

#[async_trait::async_trait]
impl ReadStore for Exported {
    async fn scan(&self, _: Table, from: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        Ok(self.0.range(from.to_vec()..).take(limit).map(|(key, text)| (key.clone(), text.clone())).collect())
    }

    async fn scan_back(&self, _: Table, below: &[u8], limit: usize) -> Result<Vec<Entry>, StoreError> {
        Ok(self
            .0
            .range(..below.to_vec())
            .rev()
            .take(limit)
            .map(|(key, text)| (key.clone(), text.clone()))
            .collect())
    }
}

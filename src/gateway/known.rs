//! The stored part of the configuration: what the admin API created, and what lets a directory validate
//! while its upstreams are down.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::catalog::{Discovered, ServerDefinitions};
use crate::config::{Config, Managed};
use crate::json::Json;
use crate::policy::Accepted;
use crate::store::{Change, ReadStore, StoreError, Table, get_json, read_table};

const ACCEPTED_KEY: &str = "accepted_policies";
pub(super) const MANAGED_KEY: &str = "managed";

type ByServer = BTreeMap<SmolStr, Arc<ServerDefinitions>>;

#[derive(Clone, Default)]
pub struct Known {
    /// What each server listed last.
    pub current: ByServer,
    pub pins: ByServer,
    pub managed: Arc<Managed>,
    pub(super) accepted: Accepted,
}

impl Known {
    pub async fn read(store: &dyn ReadStore) -> Result<Known, StoreError> {
        let accepted = get_json(store, Table::Meta, ACCEPTED_KEY).await?.unwrap_or_default();
        let managed = get_json(store, Table::Meta, MANAGED_KEY).await?.unwrap_or_default();
        let mut known = Known { accepted, managed, ..Known::default() };
        for (table, all) in [(Table::Definitions, &mut known.current), (Table::Pins, &mut known.pins)] {
            for (key, text) in read_table(store, table).await? {
                replace(all, &key.into(), &Json::parse(&text).map_err(StoreError::failed)?);
            }
        }
        Ok(known)
    }

    /// With the pins and the admin API's additions as they are stored now.
    pub(super) async fn with_shared(mut self, store: &dyn ReadStore) -> Result<Known, StoreError> {
        self.managed = get_json(store, Table::Meta, MANAGED_KEY).await?.unwrap_or_default();
        for (key, text) in read_table(store, Table::Pins).await? {
            if self.pins.get(&*key).is_none_or(|pins| pins.text != text) {
                replace(&mut self.pins, &key.into(), &Json::parse(&text).map_err(StoreError::failed)?);
            }
        }
        Ok(self)
    }

    /// Returns whether this is news.
    pub(super) fn learn(&mut self, server: &SmolStr, listed: &Json) -> bool {
        replace(&mut self.current, server, listed)
    }

    /// A lock file is the whole truth about pins. Without one, a tool is pinned when it is first seen.
    pub(super) fn settle_pins(&mut self, config: &Config) {
        self.current.retain(|key, _| config.servers.contains_key(key));
        self.follow_lock(config);
        for (key, current) in self.current.iter().filter(|_| config.lock.is_none()) {
            let pins = self.pins.entry(key.clone()).or_default();
            if let Some(more) = pins.with_first_contacts(current) {
                *pins = Arc::new(more);
            }
        }
    }

    pub fn follow_lock(&mut self, config: &Config) {
        if let Some(lock) = &config.lock {
            self.pins.retain(|key, _| lock.0.contains_key(key));
            for (key, pinned) in &lock.0 {
                replace(&mut self.pins, key, pinned);
            }
        }
        self.pins.retain(|key, _| config.servers.contains_key(key));
    }

    pub fn standings(&self) -> Discovered {
        let none = ServerDefinitions::default();
        let servers: std::collections::BTreeSet<&SmolStr> =
            self.current.keys().chain(self.pins.keys()).collect();
        let standings = |key| {
            self.pins.get(key).map_or(&none, |pins| pins).against(self.current.get(key).map(|all| &**all))
        };
        servers.into_iter().map(|key| (key.clone(), standings(key))).collect()
    }

    /// What the configuration's digest covers, besides the files.
    pub(super) fn digested(&self) -> impl Iterator<Item = &[u8]> {
        let tables = [(&b"current"[..], &self.current), (b"pins", &self.pins)];
        tables.into_iter().flat_map(|(table, all)| {
            all.iter().flat_map(move |(key, listed)| [table, key.as_bytes(), &listed.text])
        })
    }

    pub(super) fn changes_from(&self, stored: &Known) -> Vec<Change> {
        let mut changes = Vec::new();
        for (table, new, old) in
            [(Table::Definitions, &self.current, &stored.current), (Table::Pins, &self.pins, &stored.pins)]
        {
            changes.extend(
                old.keys().filter(|key| !new.contains_key(*key)).map(|key| Change::delete(table, key)),
            );
            let changed =
                new.iter().filter(|(key, listed)| !old.get(*key).is_some_and(|old| Arc::ptr_eq(old, listed)));
            changes.extend(changed.map(|(key, listed)| Change::put(table, key, listed.text.clone())));
        }
        if self.managed != stored.managed {
            changes.push(Change::put_json(Table::Meta, MANAGED_KEY, &self.managed));
        }
        if self.accepted != stored.accepted {
            changes.push(Change::put_json(Table::Meta, ACCEPTED_KEY, &self.accepted));
        }
        changes
    }
}

/// Returns whether the list differs from the one that was there.
fn replace(all: &mut ByServer, server: &SmolStr, listed: &Json) -> bool {
    let differs = all.get(server).is_none_or(|known| known.text != listed.to_vec());
    if differs {
        all.insert(server.clone(), Arc::new(ServerDefinitions::new(listed)));
    }
    differs
}

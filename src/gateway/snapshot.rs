//! Everything that decides and dispatches a call, built whole and never changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::LoadError;
use super::listing::Listings;
use crate::catalog::{Catalog, Discovered, ServerDefinitions};
use crate::config::{Config, KeyDigest, Problems};
use crate::digest::sha256_of_parts;
use crate::identity::Directory;
use crate::json::Json;
use crate::meter::Rate;
use crate::policy::{Accepted, Policies};
use crate::store::{Change, ReadStore, StoreError, Table, get_json, read_table};
use crate::upstream::{Backend, Client, Environment, Health, McpServer};

const ACCEPTED_KEY: &str = "accepted_policies";

type Servers = BTreeMap<SmolStr, Arc<McpServer>>;

pub struct Snapshot {
    pub config: Arc<Config>,
    pub directory: Directory,
    pub catalog: Catalog,
    pub policies: Policies,
    /// Of the files and the upstreams' definitions.
    pub digest: SmolStr,
    pub servers: Servers,
    pub(super) known: Known,
    pub(super) backends: HashMap<SmolStr, Backend>,
    pub(super) rates: HashMap<SmolStr, Arc<Rate>>,
    pub(super) listings: Listings,
}

/// What earlier runs have learnt, which lets a directory validate while its upstreams are down.
#[derive(Clone, Default)]
pub struct Known {
    pub(super) discovered: Discovered,
    accepted: Accepted,
}

#[derive(Clone)]
pub struct Loader {
    dir: PathBuf,
    environment: Environment,
    client: Client,
    /// Keys that principals in the roster hold for this run only.
    keys: Vec<(SmolStr, KeyDigest)>,
}

impl Loader {
    pub fn new(dir: PathBuf, environment: Environment) -> Loader {
        Loader { dir, environment, client: Client::with_system_roots(), keys: Vec::new() }
    }

    pub fn with_keys(self, keys: Vec<(SmolStr, KeyDigest)>) -> Loader {
        Loader { keys, ..self }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Reads the files, and gives each server up to `patience` to list its tools.
    pub async fn load(
        &self,
        mut known: Known,
        running: Option<Arc<Snapshot>>,
        patience: Duration,
    ) -> Result<(Snapshot, Problems), LoadError> {
        let (config, servers, problems) = self.gather(&mut known, running.as_deref(), patience).await?;
        self.assemble(Arc::new(config), servers, known, running, problems).await
    }

    /// The Cedar schema, which does not depend on the policies being valid.
    pub async fn schema(&self, mut known: Known, patience: Duration) -> Result<String, LoadError> {
        let (config, _, mut problems) = self.gather(&mut known, None, patience).await?;
        let catalog = Catalog::build(&config, &known.discovered, &mut problems);
        problems.stop_on_error()?;
        Ok(crate::policy::schema_of(&config, &catalog))
    }

    async fn gather(
        &self,
        known: &mut Known,
        running: Option<&Snapshot>,
        patience: Duration,
    ) -> Result<(Config, Servers, Problems), LoadError> {
        let dir = self.dir.clone();
        let (mut config, mut problems) = tokio::task::spawn_blocking(move || Config::load(&dir)).await??;
        for (id, key) in &self.keys {
            config.roster.value.agents.entry(id.clone()).and_modify(|agent| agent.keys.push(*key));
        }
        let servers = self.servers(&config, running, &mut problems);
        let mut problems = problems.stop_on_error()?;

        // One that is known to be down is not waited for: a revocation may be waiting on this load.
        let hopeful = servers.iter().filter(|(_, server)| !matches!(server.health(), Health::Down(_)));
        let listings = Vec::from_iter(hopeful.map(|(key, server)| async move {
            Some((key, tokio::time::timeout(patience, server.discover()).await.ok()?.ok()?))
        }));
        for (key, listed) in futures_util::future::join_all(listings).await.into_iter().flatten() {
            known.learn(key, &listed);
        }
        known.discovered.retain(|key, _| config.servers.contains_key(key));
        for (server, entry) in
            servers.iter().filter_map(|(key, server)| Some((server, config.servers.get_key_value(key)?)))
        {
            let cause = match server.health() {
                Health::Up | Health::Down(crate::upstream::Failure::SecretUnresolved(_)) => continue,
                Health::Down(failure) => failure.to_string(),
                Health::Untried => "no answer so far".to_owned(),
            };
            problems.push(entry.1.place.warning(format!("`{}` is not available: {cause}", entry.0)));
        }
        Ok((config, servers, problems))
    }

    /// The running files, with what an upstream lists now.
    pub(super) async fn rebuild(
        &self,
        running: Arc<Snapshot>,
        known: Known,
    ) -> Result<(Snapshot, Problems), LoadError> {
        let (config, servers) = (Arc::clone(&running.config), running.servers.clone());
        self.assemble(config, servers, known, Some(running), Problems::default()).await
    }

    fn servers(&self, config: &Config, running: Option<&Snapshot>, problems: &mut Problems) -> Servers {
        let servers = config.servers.iter().filter(|(_, entry)| !entry.disabled).map(|(key, entry)| {
            let server =
                McpServer::new(entry, config.settings.upstreams, &self.environment, &self.client, problems);
            let same =
                running.and_then(|running| running.servers.get(key)).filter(|old| old.is_same_as(&server));
            (key.clone(), same.map_or_else(|| Arc::new(server), Arc::clone))
        });
        servers.collect()
    }

    async fn assemble(
        &self,
        config: Arc<Config>,
        servers: Servers,
        mut known: Known,
        running: Option<Arc<Snapshot>>,
        mut problems: Problems,
    ) -> Result<(Snapshot, Problems), LoadError> {
        let Loader { environment, client, .. } = self.clone();
        let assemble = move || {
            let backends = config.connectors.iter().map(|(key, file)| {
                (
                    key.clone(),
                    Backend::new(file, config.settings.upstreams, &environment, &client, &mut problems),
                )
            });
            let backends = backends.collect();
            let catalog = Catalog::build(&config, &known.discovered, &mut problems);
            let mut problems = problems.stop_on_error()?;
            let directory = Directory::new(&config.roster);
            let Some(policies) =
                Policies::build(&config, &catalog, &directory, &known.accepted, &mut problems)
            else {
                return Err(problems);
            };
            known.accepted = policies.accepted.clone();
            // A rate that is unchanged keeps its buckets, so a reload refills none.
            let rates = policies.rates().into_iter().map(|(id, spec)| {
                let same = running
                    .as_ref()
                    .and_then(|running| running.rates.get(id))
                    .filter(|rate| rate.spec() == spec);
                (id.clone(), same.map_or_else(|| Arc::new(Rate::new(spec)), Arc::clone))
            });
            let definitions =
                known.discovered.iter().flat_map(|(key, listed)| [key.as_bytes(), &listed.text]);
            let digest = sha256_of_parts(definitions.chain([config.digest.as_bytes()])).into();
            let (rates, listings) = (rates.collect(), Listings::new(&catalog));
            Ok((
                Snapshot {
                    config,
                    directory,
                    catalog,
                    policies,
                    digest,
                    servers,
                    known,
                    backends,
                    rates,
                    listings,
                },
                problems,
            ))
        };
        Ok(tokio::task::spawn_blocking(assemble).await??)
    }
}

impl Known {
    pub async fn read(store: &dyn ReadStore) -> Result<Known, StoreError> {
        let accepted = get_json(store, Table::Meta, ACCEPTED_KEY).await?.unwrap_or_default();
        let mut known = Known { discovered: Discovered::new(), accepted };
        for (key, text) in read_table(store, Table::Definitions).await? {
            known.learn(&key.into(), &Json::parse(&text).map_err(StoreError::failed)?);
        }
        Ok(known)
    }

    /// Returns whether this is news.
    pub(super) fn learn(&mut self, server: &SmolStr, listed: &Json) -> bool {
        let is_news = self.discovered.get(server).is_none_or(|known| known.text != listed.to_vec());
        if is_news {
            self.discovered.insert(server.clone(), Arc::new(ServerDefinitions::new(listed)));
        }
        is_news
    }

    pub(super) fn changes_from(&self, stored: &Known) -> Vec<Change> {
        let gone = stored.discovered.keys().filter(|key| !self.discovered.contains_key(*key));
        let mut changes: Vec<Change> = gone.map(|key| Change::delete(Table::Definitions, key)).collect();
        for (key, listed) in &self.discovered {
            if !stored.discovered.get(key).is_some_and(|old| Arc::ptr_eq(old, listed)) {
                changes.push(Change::put(Table::Definitions, key, listed.text.clone()));
            }
        }
        if self.accepted != stored.accepted {
            changes.push(Change::put_json(Table::Meta, ACCEPTED_KEY, &self.accepted));
        }
        changes
    }
}

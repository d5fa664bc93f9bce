//! Reads a gateway directory, its secrets and its servers' tools, to make a snapshot.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::snapshot::Upstreams;
use super::{Known, LoadError, Snapshot, Tls};
use crate::catalog::Catalog;
use crate::config::{ApiKey, Config, KeyDigest, Problems};
use crate::identity::Issuer;
use crate::upstream::{
    Backend, Client, Environment, Health, Marks, McpServer, Sink, Surroundings, read_pem, secrets,
};

pub struct Loader {
    dir: PathBuf,
    environment: Environment,
    client: Client,
    /// Keys that principals in the roster hold for this run only.
    keys: Vec<(SmolStr, KeyDigest)>,
    reloads: Mutex<Reloads>,
}

/// How the loads after the first have gone.
#[derive(Clone, Copy, Default)]
pub struct Reloads {
    pub ok: u64,
    pub failed: u64,
    pub last_failed: bool,
}

/// Whom to ask for tools, keys and secrets, and how long each may take.
#[derive(Clone, Copy)]
pub enum Ask {
    Everyone(Duration),
    /// Nobody, if there is a lock file.
    UnlessLocked(Duration),
    /// The definitions that are stored or locked have to do.
    Nobody,
    /// Only servers that the running snapshot does not have.
    Newcomers(Duration),
}

/// The configuration, and what its upstreams have said.
pub struct Survey {
    pub files: Arc<Config>,
    /// With what the admin API has added.
    pub config: Arc<Config>,
    pub upstreams: Upstreams,
    pub known: Known,
    pub problems: Problems,
}

impl Loader {
    pub fn new(dir: PathBuf, environment: Environment) -> Loader {
        Loader {
            dir,
            environment,
            client: Client::with_system_roots(),
            keys: Vec::new(),
            reloads: Mutex::default(),
        }
    }

    pub fn with_keys(self, keys: Vec<(SmolStr, KeyDigest)>) -> Loader {
        Loader { keys, ..self }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn reloads(&self) -> Reloads {
        *self.reloads.lock()
    }

    /// A setting with its references to secrets filled in.
    pub(super) fn expand(&self, text: &str, running: &Snapshot) -> Result<String, String> {
        let environment = self.environment.with_fetched(running.upstreams.secrets.clone());
        Ok(environment.expand(text, Marks::Dollar)?.text)
    }

    pub async fn load(
        &self,
        known: Known,
        running: Option<Arc<Snapshot>>,
        ask: Ask,
    ) -> Result<(Snapshot, Problems), LoadError> {
        let is_reload = running.is_some();
        let loading = async {
            let survey = self.survey(known, running.as_deref(), ask).await?;
            Ok(spawn_blocking(move || Snapshot::build(survey, running.as_deref())).await??)
        };
        let loaded = loading.await;
        if is_reload {
            let reloads = &mut *self.reloads.lock();
            reloads.last_failed = loaded.is_err();
            match loaded {
                Ok(_) => reloads.ok += 1,
                Err(_) => reloads.failed += 1,
            }
        }
        loaded
    }

    /// The running files again, whatever is on disk by now, with other stored state or other secrets.
    pub(super) async fn rebuild(
        &self,
        running: Arc<Snapshot>,
        known: Known,
        secrets: secrets::Fetched,
    ) -> Result<(Snapshot, Problems), LoadError> {
        let mut survey =
            self.assemble(Arc::clone(&running.files), known, Problems::default(), Some(&running), secrets)?;
        survey.upstreams.tls.clone_from(&running.upstreams.tls);
        survey.ask(Ask::Newcomers(super::reload::PATIENCE), Some(&running)).await;
        Ok(spawn_blocking(move || Snapshot::build(survey, Some(&running))).await??)
    }

    /// The same with other stored state, whose servers may need other secrets.
    pub(super) async fn revise(
        &self,
        running: &Arc<Snapshot>,
        known: Known,
    ) -> Result<(Snapshot, Problems), LoadError> {
        let secrets = match known.managed.resources == running.known.managed.resources {
            true => running.upstreams.secrets.clone(),
            false => self.read_secrets(&running.files, &known, Some(running), false).await,
        };
        self.rebuild(Arc::clone(running), known, secrets).await
    }

    /// The Cedar schema, which does not depend on the policies being valid.
    pub async fn schema(&self, known: Known, ask: Ask) -> Result<String, LoadError> {
        let Survey { config, mut known, mut problems, .. } = self.survey(known, None, ask).await?;
        known.settle_pins(&config);
        let catalog = Catalog::build(&config, &known.standings(), &mut problems);
        problems.stop_on_error()?;
        Ok(crate::policy::schema_of(&config, &catalog))
    }

    pub async fn survey(
        &self,
        known: Known,
        running: Option<&Snapshot>,
        ask: Ask,
    ) -> Result<Survey, LoadError> {
        let dir = self.dir.clone();
        let (mut files, mut problems) = spawn_blocking(move || Config::load(&dir)).await??;
        for (id, digest) in &self.keys {
            if let Some(holder) = files.roster.value.holder_mut(id) {
                holder.keys.push(ApiKey { digest: *digest, expires: None });
            }
        }
        let tls =
            files.settings.tls.as_ref().map(|tls| Tls::load(tls, &self.dir, &files.settings.place.at("tls")));
        let tls = tls.and_then(|tls| problems.take(tls)).map(Arc::new);
        let is_offline =
            matches!(ask, Ask::Nobody) || (matches!(ask, Ask::UnlessLocked(_)) && files.lock.is_some());
        let secrets = self.read_secrets(&files, &known, running, is_offline).await;
        let mut survey = self.assemble(Arc::new(files), known, problems, running, secrets)?;
        survey.upstreams.tls = tls;
        if !is_offline {
            survey.ask(ask, running).await;
        }
        Ok(survey)
    }

    pub(super) async fn read_secrets(
        &self,
        files: &Config,
        known: &Known,
        running: Option<&Snapshot>,
        is_offline: bool,
    ) -> secrets::Fetched {
        let config = files.with_managed(&known.managed, &mut Problems::default());
        let before = running.map(|running| running.upstreams.secrets.clone()).unwrap_or_default();
        secrets::fetch(&config, &self.dir, &self.environment, (!is_offline).then_some(&self.client), &before)
            .await
    }

    /// What is unchanged carries over from the running snapshot, with its sessions, processes and keys.
    fn assemble(
        &self,
        files: Arc<Config>,
        known: Known,
        mut problems: Problems,
        running: Option<&Snapshot>,
        secrets: secrets::Fetched,
    ) -> Result<Survey, Problems> {
        let config = Arc::new(files.with_managed(&known.managed, &mut problems));
        let environment = self.environment.with_fetched(secrets.clone());
        let around = Surroundings {
            dir: &self.dir,
            environment: &environment,
            client: &self.client,
            settings: &config.settings,
        };
        let none = Upstreams::default();
        let before = running.map_or(&none, |running| &running.upstreams);
        let upstreams = Upstreams {
            servers: servers(&config, before, around, &mut problems),
            backends: backends(&config, before, around, &mut problems),
            sinks: sinks(&config, around, &mut problems),
            issuers: issuers(&config, before, around, &mut problems),
            tls: None,
            secrets,
        };
        Ok(Survey { files, config, upstreams, known, problems: problems.stop_on_error()? })
    }
}

impl Survey {
    async fn ask(&mut self, ask: Ask, running: Option<&Snapshot>) {
        let (Ask::Everyone(patience) | Ask::UnlessLocked(patience) | Ask::Newcomers(patience)) = ask else {
            return;
        };
        let (deadline, only_newcomers) = (Instant::now() + patience, matches!(ask, Ask::Newcomers(_)));
        let is_wanted = |(key, server): &(&SmolStr, &Arc<McpServer>)| match running
            .and_then(|running| running.upstreams.servers.get(*key))
        {
            // One that is known to be down is not waited for: a revocation may be waiting on this load.
            Some(old) if Arc::ptr_eq(old, server) => !only_newcomers && matches!(server.health(), Health::Up),
            _ => true,
        };
        // Tasks, so that a program that is slow to start is not ended along with the wait.
        let listing = Vec::from_iter(self.upstreams.servers.iter().filter(is_wanted).map(|(key, server)| {
            let server = Arc::clone(server);
            (key, tokio::spawn(async move { server.discover().await }))
        }));
        let fetching = Vec::from_iter(
            self.upstreams
                .issuers
                .values()
                .filter(|_| !only_newcomers)
                .cloned()
                .map(|issuer| tokio::spawn(async move { issuer.refresh(Duration::ZERO).await })),
        );
        for (key, asked) in listing {
            if let Ok(Ok(Ok(listed))) = timeout_at(deadline, asked).await {
                self.known.learn(key, &listed);
            }
        }
        drop(timeout_at(deadline, futures_util::future::join_all(fetching)).await);
        self.warn_of_absent_servers();
    }

    /// One that lacks a secret has been warned of already.
    fn warn_of_absent_servers(&mut self) {
        for (key, entry) in &self.config.servers {
            let server = self.upstreams.servers.get(key).filter(|server| server.has_its_secrets());
            let cause = match server.map(|server| server.health()) {
                None | Some(Health::Up) => continue,
                Some(Health::Down(failure)) => failure.to_string(),
                Some(Health::Untried) => "no answer so far".to_owned(),
            };
            self.problems.push(entry.place.warning(format!("`{key}` is not available: {cause}")));
        }
    }
}

fn servers(
    config: &Config,
    before: &Upstreams,
    around: Surroundings<'_>,
    problems: &mut Problems,
) -> BTreeMap<SmolStr, Arc<McpServer>> {
    let enabled = config.servers.iter().filter(|(_, entry)| !entry.disabled);
    let servers = enabled.map(|(key, entry)| {
        let server = McpServer::new(key, entry, entry.limits(config.settings.upstreams), around, problems);
        let same = before.servers.get(key).filter(|old| old.is_same_as(&server));
        (key.clone(), same.map_or_else(|| Arc::new(server), Arc::clone))
    });
    servers.collect()
}

fn backends(
    config: &Config,
    before: &Upstreams,
    around: Surroundings<'_>,
    problems: &mut Problems,
) -> HashMap<SmolStr, Arc<Backend>> {
    let backends = config.connectors.iter().map(|(key, file)| {
        let backend = Backend::new(file, config.settings.upstreams, around, problems);
        let same = before.backends.get(key).filter(|old| old.is_same_as(&backend));
        (key.clone(), same.map_or_else(|| Arc::new(backend), Arc::clone))
    });
    backends.collect()
}

fn sinks(config: &Config, around: Surroundings<'_>, problems: &mut Problems) -> BTreeMap<String, Arc<Sink>> {
    let mut sinks = BTreeMap::new();
    for (path, settings) in config.settings.sinks() {
        let place = path.iter().fold(config.settings.place.clone(), |place, step| place.at(step));
        sinks.insert(path.join("."), Arc::new(Sink::new(settings, &place, around, problems)));
    }
    sinks
}

fn issuers(
    config: &Config,
    before: &Upstreams,
    around: Surroundings<'_>,
    problems: &mut Problems,
) -> BTreeMap<SmolStr, Arc<Issuer>> {
    let issuers = config.settings.issuers.iter().filter_map(|(name, settings)| {
        let place = config.settings.place.at("issuers").at(name).at("ca");
        let client = around.client.trusting(around.dir, settings.ca.as_deref());
        let client = problems.take(client.map_err(|fault| place.error(fault)))?;
        let authorities = settings.ca.as_ref().and_then(|ca| read_pem(around.dir, ca).ok());
        let same = before
            .issuers
            .get(name)
            .filter(|old| old.settings == *settings && old.authorities == authorities);
        let new = || Arc::new(Issuer::new(name, settings, client, authorities));
        Some((name.clone(), same.map_or_else(new, Arc::clone)))
    });
    issuers.collect()
}

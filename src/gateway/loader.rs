//! Reads a gateway directory and asks its servers, to make a snapshot.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;
use tokio::task::spawn_blocking;

use super::snapshot::Upstreams;
use super::{Known, LoadError, Snapshot};
use crate::catalog::Catalog;
use crate::config::{Config, KeyDigest, Problems};
use crate::upstream::{Backend, Client, Environment, Failure, Health, McpServer};

pub struct Loader {
    dir: PathBuf,
    environment: Environment,
    client: Client,
    /// Keys that principals in the roster hold for this run only.
    keys: Vec<(SmolStr, KeyDigest)>,
}

/// Whether to ask the servers for their tools, and how long each may take.
#[derive(Clone, Copy)]
pub enum Ask {
    Within(Duration),
    UnlessLocked(Duration),
}

/// The files, and what the servers have said.
pub struct Survey {
    pub config: Config,
    pub upstreams: Upstreams,
    pub known: Known,
    pub problems: Problems,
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

    pub async fn load(
        &self,
        known: Known,
        running: Option<Arc<Snapshot>>,
        ask: Ask,
    ) -> Result<(Snapshot, Problems), LoadError> {
        let Survey { config, upstreams, known, problems } =
            self.survey(known, running.as_deref(), ask).await?;
        Ok(spawn_blocking(move || {
            Snapshot::build(Arc::new(config), upstreams, known, running.as_deref(), &problems)
        })
        .await??)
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
        let (mut config, mut problems) = spawn_blocking(move || Config::load(&dir)).await??;
        for (id, key) in &self.keys {
            config.roster.value.agents.entry(id.clone()).and_modify(|agent| agent.keys.push(*key));
        }
        let upstreams = self.upstreams(&config, running, &mut problems);
        let mut survey = Survey { config, upstreams, known, problems: problems.stop_on_error()? };
        match ask {
            Ask::UnlessLocked(_) if survey.config.lock.is_some() => {}
            Ask::Within(patience) | Ask::UnlessLocked(patience) => survey.ask_servers(patience).await,
        }
        Ok(survey)
    }

    fn upstreams(&self, config: &Config, running: Option<&Snapshot>, problems: &mut Problems) -> Upstreams {
        let (defaults, Loader { dir, environment, client, .. }) = (config.settings.upstreams, self);
        let servers = config.servers.iter().filter(|(_, entry)| !entry.disabled).map(|(key, entry)| {
            let server =
                McpServer::new(key, entry, entry.limits(defaults), (dir, environment, client), problems);
            let same = running
                .and_then(|running| running.upstreams.servers.get(key))
                .filter(|old| old.is_same_as(&server));
            (key.clone(), same.map_or_else(|| Arc::new(server), Arc::clone))
        });
        let servers = servers.collect();
        let backends = config.connectors.iter();
        let backends = backends.map(|(key, file)| {
            (key.clone(), Arc::new(Backend::new(file, defaults, environment, client, problems)))
        });
        Upstreams { servers, backends: backends.collect() }
    }
}

impl Survey {
    async fn ask_servers(&mut self, patience: Duration) {
        let deadline = tokio::time::Instant::now() + patience;
        // One that is known to be down is not waited for: a revocation may be waiting on this load.
        let hopeful =
            self.upstreams.servers.iter().filter(|(_, server)| !matches!(server.health(), Health::Down(_)));
        // Tasks, so that a program that is slow to start is not ended along with the wait.
        let asking = Vec::from_iter(hopeful.map(|(key, server)| {
            let server = Arc::clone(server);
            (key, tokio::spawn(async move { server.discover().await }))
        }));
        for (key, asked) in asking {
            if let Ok(Ok(Ok(listed))) = tokio::time::timeout_at(deadline, asked).await {
                self.known.learn(key, &listed);
            }
        }
        for (key, entry) in &self.config.servers {
            let cause = match self.upstreams.servers.get(key).map(|server| server.health()) {
                None | Some(Health::Up | Health::Down(Failure::SecretUnresolved(_))) => continue,
                Some(Health::Down(failure)) => failure.to_string(),
                Some(Health::Untried) => "no answer so far".to_owned(),
            };
            self.problems.push(entry.place.warning(format!("`{key}` is not available: {cause}")));
        }
    }
}

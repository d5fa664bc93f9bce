//! Everything that decides and dispatches a call, built whole and never changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::listing::Listings;
use super::{Known, Survey, Tls};
use crate::audit::configurations::{Configuration, Parts};
use crate::catalog::{Catalog, Discovered, Standing, Status};
use crate::config::{Config, Managed, Problems};
use crate::digest::sha256_of_parts;
use crate::identity::{Directory, Issuer};
use crate::meter::{RateClock, Rates};
use crate::policy::{Accepted, Policies};
use crate::upstream::secrets::Fetched;
use crate::upstream::{Backend, McpServer, Sink};

pub struct Snapshot {
    /// The files with what the admin API has added, and the files alone.
    pub config: Arc<Config>,
    pub files: Arc<Config>,
    pub directory: Directory,
    pub catalog: Arc<Catalog>,
    pub policies: Arc<Policies>,
    /// What the audit keeps of those two.
    parts: Parts,
    /// Of the files, the upstreams' definitions, and what Cedar makes of them.
    pub digest: SmolStr,
    /// What the audit keeps under that digest.
    pub(super) described: Configuration,
    pub upstreams: Upstreams,
    pub(super) known: Known,
    pub(super) rates: Rates,
    pub(super) listings: Listings,
}

/// Whom the gateway talks to, and with which secrets.
#[derive(Clone, Default)]
pub struct Upstreams {
    pub issuers: BTreeMap<SmolStr, Arc<Issuer>>,
    pub tls: Option<Arc<Tls>>,
    pub(super) secrets: Fetched,
    pub servers: BTreeMap<SmolStr, Arc<McpServer>>,
    pub(super) backends: HashMap<SmolStr, Arc<Backend>>,
    /// By their path in the settings.
    pub sinks: BTreeMap<String, Arc<Sink>>,
}

impl Snapshot {
    pub fn managed(&self) -> &Managed {
        &self.known.managed
    }

    /// What must be stored for it to take over.
    pub(super) fn changes_from(
        &self,
        known: &Known,
        described: Option<&Configuration>,
    ) -> Vec<crate::store::Change> {
        self.known.changes_from(known).into_iter().chain(self.described.changes_from(described)).collect()
    }

    pub(super) fn build(
        survey: Survey,
        running: Option<&Snapshot>,
    ) -> Result<(Snapshot, Problems), Problems> {
        let Survey { files, config, upstreams, mut known, problems } = survey;
        known.settle_pins(&config);
        let directory = Directory::new(&config, upstreams.issuers.clone());
        let (catalog, policies, parts, problems) = match running
            .filter(|running| running.differs_only_in_principals(&files, &known))
        {
            Some(running) => {
                (Arc::clone(&running.catalog), Arc::clone(&running.policies), running.parts.clone(), problems)
            }
            None => {
                let (catalog, policies, problems) = validate(&config, &known, &directory, &problems)?;
                let parts = policies.parts(&config, &catalog);
                (Arc::new(catalog), Arc::new(policies), parts, problems)
            }
        };
        known.accepted = policies.accepted.clone();

        let clock = RateClock::Since(std::time::Instant::now());
        let rates = Rates::new(policies.rates(), running.map(|running| &running.rates), &clock);
        let listings = Listings::new(&catalog);
        let sources = (
            "sources.sha256".into(),
            sha256_of_parts(known.digested().chain([config.digest.as_bytes()])).into(),
        );
        let described = Configuration::new(
            parts.clone().into_iter().chain(config.roster.parts()).chain([sources]).collect(),
        );
        let digest = described.digest.clone();
        Ok((
            Snapshot {
                config,
                files,
                directory,
                catalog,
                policies,
                parts,
                digest,
                described,
                upstreams,
                known,
                rates,
                listings,
            },
            problems,
        ))
    }

    /// Most changes through the admin API are of this kind, and need no policy to be read or checked again.
    fn differs_only_in_principals(&self, files: &Arc<Config>, known: &Known) -> bool {
        let [old, new] = [&self.known, known].map(|known| {
            let Managed { resources, endpoints, automations, groups, .. } = &*known.managed;
            let definitions = Vec::from_iter(
                known.current.iter().chain(&known.pins).map(|(key, listed)| (key, Arc::as_ptr(listed))),
            );
            (resources, endpoints, automations, groups, definitions)
        });
        Arc::ptr_eq(files, &self.files) && old == new && !self.policies.name_a_principal()
    }
}

fn validate(
    config: &Config,
    known: &Known,
    directory: &Directory,
    problems: &Problems,
) -> Result<(Catalog, Policies, Problems), Problems> {
    let judge = |discovered: &Discovered, accepted: &Accepted| {
        let mut problems = problems.clone();
        let catalog = Catalog::build(config, discovered, &mut problems);
        let mut problems = problems.stop_on_error()?;
        match Policies::build(config, &catalog, directory, accepted, &mut problems) {
            Some(policies) => Ok((catalog, policies, problems)),
            None => Err(problems),
        }
    };
    let current = known.standings();
    // Policies that fit the pinned definitions are right, whatever an upstream has made of those since.
    judge(&current, &known.accepted).or_else(|errors| {
        if !current.values().flatten().any(|standing| matches!(standing.status, Status::Changed(_))) {
            return Err(errors);
        }
        let pinned =
            current.iter().map(|(key, all)| (key.clone(), all.iter().map(Standing::as_pinned).collect()));
        judge(&current, &judge(&pinned.collect(), &known.accepted)?.1.accepted)
    })
}

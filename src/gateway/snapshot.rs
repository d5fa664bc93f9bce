//! Everything that decides and dispatches a call, built whole and never changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::listing::Listings;
use super::{Known, Survey, Tls};
use crate::audit::configurations::Configuration;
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
    pub catalog: Catalog,
    pub policies: Policies,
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
        let judge = |discovered: &Discovered, accepted: &Accepted| {
            let mut problems = problems.clone();
            let catalog = Catalog::build(&config, discovered, &mut problems);
            let mut problems = problems.stop_on_error()?;
            match Policies::build(&config, &catalog, &directory, accepted, &mut problems) {
                Some(policies) => Ok((catalog, policies, problems)),
                None => Err(problems),
            }
        };
        let current = known.standings();
        // Policies that fit the pinned definitions are right, whatever an upstream has made of those since.
        let (catalog, policies, problems) = judge(&current, &known.accepted).or_else(|errors| {
            if !current.values().flatten().any(|standing| matches!(standing.status, Status::Changed(_))) {
                return Err(errors);
            }
            let pinned =
                current.iter().map(|(key, all)| (key.clone(), all.iter().map(Standing::as_pinned).collect()));
            judge(&current, &judge(&pinned.collect(), &known.accepted)?.1.accepted)
        })?;
        known.accepted = policies.accepted.clone();

        let clock = RateClock::Since(std::time::Instant::now());
        let rates = Rates::new(policies.rates(), running.map(|running| &running.rates), &clock);
        let listings = Listings::new(&catalog);
        let mut parts = policies.parts(&config, &catalog);
        parts.insert(
            "sources.sha256".into(),
            sha256_of_parts(known.digested().chain([config.digest.as_bytes()])).into(),
        );
        let described = Configuration::new(parts);
        let digest = described.digest.clone();
        Ok((
            Snapshot {
                config,
                files,
                directory,
                catalog,
                policies,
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
}

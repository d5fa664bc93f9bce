//! The tools, their schemas, and the endpoints that offer them.

mod arguments;
mod builtin;
mod endpoint;
mod local;
mod pins;
mod shape;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use smol_str::SmolStr;

pub use arguments::Arguments;
pub use builtin::Builtin;
pub use endpoint::{AGGREGATE_ENDPOINT, Endpoint, Included};
pub use pins::{Definition, ServerDefinitions, Standing, Status};
pub use shape::{Field, Fields, Shape};
pub use upstream::Discovered;

use crate::config::{Config, Managed, Permission, Problem, Problems, Severity};
use crate::json::Json;
use crate::upstream::{Query, Webhook};

pub struct Catalog {
    pub tools: Vec<Arc<Tool>>,
    /// Those under `/api/mcp/`, by key.
    pub endpoints: HashMap<SmolStr, Arc<Endpoint>>,
    /// `/v1/mcp`: every upstream and built-in tool.
    pub aggregate: Arc<Endpoint>,
    /// Servers whose tools are not known yet.
    pub unreached: BTreeSet<SmolStr>,
}

/// A tool as policies see it: the same under any name and on any endpoint.
pub struct Tool {
    /// Its name as a Cedar action and resource.
    pub id: SmolStr,
    pub source: Source,
    pub capability: Option<SmolStr>,
    pub fields: Fields,
    /// False for an upstream tool whose definition is not the one that was accepted.
    pub pinned: bool,
}

#[derive(Clone)]
pub enum Source {
    Query(Arc<Query>),
    Automation { webhook: Arc<Webhook>, permission: Option<Permission> },
    Upstream { server: SmolStr, name: SmolStr },
    Builtin(Builtin),
}

/// A tool as one endpoint shows it.
pub struct Offer {
    pub name: SmolStr,
    /// An index into [`Catalog::tools`].
    pub tool: usize,
    pub arguments: Arc<Arguments>,
    /// Its entry in `tools/list`.
    pub definition: Bytes,
    /// The same for revisions before 2026-07-28.
    pub older_definition: Bytes,
}

/// The tools found so far, while a catalog is built.
#[derive(Default)]
struct Tools {
    all: Vec<Tool>,
    by_id: HashMap<SmolStr, usize>,
}

impl Catalog {
    pub fn build(config: &Config, discovered: &Discovered, problems: &mut Problems) -> Catalog {
        let mut tools = Tools::default();
        let mut offered =
            endpoint::Offered { builtins: builtin::offers(&mut tools), servers: BTreeMap::new() };
        let mut unreached = BTreeSet::new();
        for (key, server) in &config.servers {
            match discovered.get(key).filter(|_| !server.disabled) {
                Some(definitions) => {
                    offered
                        .servers
                        .insert(key, upstream::offers(key, server, definitions, &mut tools, problems));
                }
                None => drop(unreached.insert(key.clone())),
            }
        }
        let mut local = local::LocalTools::new(config, problems);
        let endpoints = config.endpoints.iter().filter_map(|(key, file)| {
            let mut found = Problems::default();
            let endpoint = Endpoint::from_file(file, config, &offered, &mut local, &mut tools, &mut found);
            // A stored endpoint that no longer fits the files must not keep the gateway from starting.
            let stored = Managed::endpoint_file(key);
            let is_unfit = |problem: &Problem| problem.severity == Severity::Error && problem.file == stored;
            let is_served = !found.iter().any(is_unfit);
            for problem in found.iter().cloned() {
                problems.push(if is_unfit(&problem) { problem.severity(Severity::Held) } else { problem });
            }
            is_served.then(|| (key.clone(), Arc::new(endpoint)))
        });
        Catalog {
            endpoints: endpoints.collect(),
            aggregate: Arc::new(Endpoint::aggregate(config, &offered, problems)),
            tools: tools.all.into_iter().map(Arc::new).collect(),
            unreached,
        }
    }

    pub fn endpoint(&self, key: &str) -> Option<&Arc<Endpoint>> {
        self.endpoints.get(key).or((key == AGGREGATE_ENDPOINT).then_some(&self.aggregate))
    }
}

impl Offer {
    fn new(name: SmolStr, tool: usize, arguments: Arc<Arguments>, definition: &Json) -> Offer {
        let definition = Bytes::from(definition.to_vec());
        Offer { name, tool, arguments, older_definition: definition.clone(), definition }
    }
}

impl Tools {
    fn add(&mut self, tool: Tool) -> usize {
        self.by_id.insert(tool.id.clone(), self.all.len());
        self.all.push(tool);
        self.all.len() - 1
    }
}

impl Source {
    /// The Cedar action group, which is also the word for this kind of tool.
    pub fn kind(&self) -> &'static str {
        match self {
            Source::Query(_) => "query",
            Source::Automation { .. } => "automation",
            Source::Upstream { .. } => "upstream",
            Source::Builtin(_) => "builtin",
        }
    }

    /// Whether it is defined by Stack9's files, and so is always listed and fixed for a session.
    pub fn is_stack9(&self) -> bool {
        matches!(self, Source::Query(_) | Source::Automation { .. })
    }

    pub fn server(&self) -> Option<&SmolStr> {
        if let Source::Upstream { server, .. } = self { Some(server) } else { None }
    }

    /// The server or connector that a call goes to.
    pub fn destination(&self) -> Option<&SmolStr> {
        match self {
            Source::Query(query) => Some(&query.connector),
            Source::Automation { webhook, .. } => Some(&webhook.connector),
            Source::Upstream { .. } | Source::Builtin(_) => self.server(),
        }
    }
}

//! Which tools an endpoint offers, and under which names.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::local::LocalTools;
use super::{Offer, Source, Tools};
use crate::config::{
    Config, EndpointFile, Listing, Place, Placed, Problem, Problems, Severity, SourceType, ToolEntry,
};

/// The name of `/v1/mcp` in policies and the audit. No endpoint's key has a slash.
pub const AGGREGATE_ENDPOINT: &str = "/v1/mcp";

pub struct Endpoint {
    pub key: SmolStr,
    pub title: Option<String>,
    pub description: Option<String>,
    pub listing: Listing,
    pub offers: Vec<Arc<Offer>>,
    pub servers: Vec<Included>,
    by_name: HashMap<SmolStr, Arc<Offer>>,
}

/// A server whose prompts and resources an endpoint offers.
pub struct Included {
    pub key: SmolStr,
    pub prefix: SmolStr,
    only: Option<Vec<SmolStr>>,
}

impl Included {
    fn new(config: &Config, key: &SmolStr, only: Option<Vec<SmolStr>>) -> Option<Included> {
        Some(Included { key: key.clone(), prefix: config.servers.get(key)?.prefix_for(key), only })
    }

    /// Whether the endpoint offers the thing that goes by these names.
    pub fn admits(&self, names: &[&str]) -> bool {
        self.only.as_ref().is_none_or(|only| only.iter().any(|wanted| names.contains(&wanted.as_str())))
    }
}

/// The offers that are the same on every endpoint.
pub(super) struct Offered<'a> {
    pub builtins: Vec<Arc<Offer>>,
    pub servers: BTreeMap<&'a SmolStr, Vec<Arc<Offer>>>,
}

/// An offer that wants its name on an endpoint.
struct Claim {
    offer: Arc<Offer>,
    place: Option<Place>,
    /// A name that we define beats any server's, and a server's own prefix beats a shorter one.
    /// So no upstream can take over another's tool by listing its name.
    strength: usize,
}

const OURS: usize = usize::MAX;

impl Endpoint {
    /// Whether it is shown even to those who could never call it.
    pub fn always_lists(&self, tool: &super::Tool) -> bool {
        tool.source.is_stack9() && self.listing == Listing::All
    }

    pub fn offer(&self, name: &str) -> Option<&Arc<Offer>> {
        self.by_name.get(name)
    }

    pub(super) fn aggregate(config: &Config, offered: &Offered<'_>, problems: &mut Problems) -> Endpoint {
        let mut claims = Vec::new();
        for (key, server) in &config.servers {
            claims.extend(offered.claims_of(config, key, &server.place));
        }
        claims.extend(offered.builtins.iter().map(|offer| Claim {
            offer: Arc::clone(offer),
            place: None,
            strength: OURS,
        }));
        let servers = config.servers.keys().filter_map(|key| Included::new(config, key, None)).collect();
        Endpoint { servers, ..Endpoint::new(AGGREGATE_ENDPOINT.into(), claims, problems) }
    }

    pub(super) fn from_file(
        file: &Placed<EndpointFile>,
        config: &Config,
        offered: &Offered<'_>,
        local: &mut LocalTools<'_>,
        tools: &mut Tools,
        problems: &mut Problems,
    ) -> Endpoint {
        let mut claims = Vec::new();
        for (index, entry) in file.tools.iter().enumerate() {
            let place = file.place.at("tools").at(index);
            problems.take(check_keys(entry, &place));
            let ours = match entry.source_type {
                SourceType::Query | SourceType::Automation => {
                    local.offer(entry, &place, tools, problems).map(Arc::new)
                }
                SourceType::Builtin => problems.take(offered.builtin(&entry.key, &place)),
                SourceType::Server => {
                    claims.extend(offered.server_entry(config, entry, &place, tools, problems));
                    None
                }
            };
            claims.extend(ours.map(|offer| Claim { offer, place: Some(place), strength: OURS }));
        }
        let (title, description) = (file.name.clone(), file.description.clone());
        let servers = file.tools.iter().filter(|entry| entry.source_type == SourceType::Server);
        let servers =
            servers.filter_map(|entry| Included::new(config, &entry.key, entry.only.clone())).collect();
        Endpoint {
            title,
            description,
            servers,
            listing: file.listing,
            ..Endpoint::new(file.key.clone(), claims, problems)
        }
    }

    fn new(key: SmolStr, claims: Vec<Claim>, problems: &mut Problems) -> Endpoint {
        let mut rivals: HashMap<&SmolStr, Vec<&Claim>> = HashMap::default();
        claims.iter().for_each(|claim| rivals.entry(&claim.offer.name).or_default().push(claim));
        let mut offers = Vec::new();
        for claim in &claims {
            let mut rivals = rivals.get(&claim.offer.name).into_iter().flatten();
            if !rivals.any(|rival| !std::ptr::eq(*rival, claim) && rival.strength >= claim.strength) {
                offers.push(Arc::clone(&claim.offer));
            } else if let Some(place) = &claim.place {
                let problem = place.error(format!("two tools are named `{}` on {key}", claim.offer.name));
                problems.push(match claim.strength {
                    OURS => problem.help("give one of them another `name`"),
                    _ => problem
                        .help("this one is held back; give the server another `prefix`")
                        .severity(Severity::Held),
                });
            }
        }
        let by_name = offers.iter().map(|offer| (offer.name.clone(), Arc::clone(offer))).collect();
        Endpoint {
            key,
            title: None,
            description: None,
            listing: Listing::All,
            offers,
            servers: Vec::new(),
            by_name,
        }
    }
}

impl Offered<'_> {
    fn claims_of(&self, config: &Config, server: &SmolStr, place: &Place) -> Vec<Claim> {
        let strength = config.servers.get(server).map_or(0, |entry| entry.prefix_for(server).len());
        let offers = self.servers.get(server).into_iter().flatten();
        offers.map(|offer| Claim { offer: Arc::clone(offer), place: Some(place.clone()), strength }).collect()
    }

    fn server_entry(
        &self,
        config: &Config,
        entry: &ToolEntry,
        place: &Place,
        tools: &Tools,
        problems: &mut Problems,
    ) -> Vec<Claim> {
        if !config.servers.contains_key(&entry.key) {
            let problem = place.at("key").error(format!("there is no server `{}`", entry.key));
            let known = config.servers.keys().map(SmolStr::as_str);
            problems.push(problem.help("add it to mcps/servers.json").suggest(&entry.key, known));
        }
        let mut claims = self.claims_of(config, &entry.key, place);
        let Some(only) = &entry.only else { return claims };
        // A tool may be named as its server does, or as callers see it.
        let is_named = |claim: &Claim, wanted: &SmolStr| {
            let source = tools.all.get(claim.offer.tool).map(|tool| &tool.source);
            claim.offer.name == *wanted
                || matches!(source, Some(Source::Upstream { name, .. }) if name == wanted)
        };
        for (index, wanted) in only.iter().enumerate() {
            if self.servers.contains_key(&entry.key) && !claims.iter().any(|claim| is_named(claim, wanted)) {
                problems.push(place.at("only").at(index).warning(format!(
                    "`{}` has no tool `{wanted}`; it may name a prompt or a resource",
                    entry.key
                )));
            }
        }
        claims.retain(|claim| only.iter().any(|wanted| is_named(claim, wanted)));
        claims
    }

    fn builtin(&self, name: &str, place: &Place) -> Result<Arc<Offer>, Problem> {
        self.builtins.iter().find(|offer| offer.name == name).cloned().ok_or_else(|| {
            let names: Vec<&str> = self.builtins.iter().map(|offer| offer.name.as_str()).collect();
            place
                .at("key")
                .error(format!("there is no built-in `{name}`"))
                .help(format!("use {}", names.join(" or ")))
        })
    }
}

/// Refuses the keys that would have no effect on this kind of entry.
fn check_keys(entry: &ToolEntry, place: &Place) -> Result<(), Problem> {
    let has_own_schema = matches!(entry.source_type, SourceType::Query | SourceType::Automation);
    let misplaced = [
        ("only", entry.only.is_some() && entry.source_type != SourceType::Server),
        ("inputSchema", entry.input_schema.is_some() && !has_own_schema),
        ("whole", !entry.whole.is_empty() && !has_own_schema),
    ];
    match misplaced.iter().find(|(_, misplaced)| *misplaced) {
        Some((key, _)) => {
            Err(place.at(key).error(format!("`{key}` does not go with this `sourceType`")).help("remove it"))
        }
        None => Ok(()),
    }
}

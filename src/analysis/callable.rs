//! All that a caller can attempt, by name: the tools, and the actions that are not tools.

use foldhash::HashMap;
use smol_str::{SmolStr, format_smolstr};

use crate::catalog::{AGGREGATE_ENDPOINT, Endpoint, Offer};
use crate::gateway::Snapshot;
use crate::policy::{Action, ServerAction, Target};

pub struct Callables<'a> {
    /// Tools first, by name.
    pub all: Vec<Callable<'a>>,
    by_name: HashMap<SmolStr, usize>,
    /// Stands for any name that matches nothing.
    pub unknown: Option<Callable<'a>>,
}

pub struct Callable<'a> {
    /// A tool's Cedar action, or another action with its resource, as in `read_resource@kyc`.
    pub name: SmolStr,
    /// `query`, `automation`, `upstream` or `builtin` for a tool; else `server`, `session` or `gateway`.
    pub kind: &'static str,
    pub target: &'a Target,
    /// Where it can be attempted. There is at least one.
    pub endpoints: Vec<SmolStr>,
    /// For a tool, its offer on each of those.
    pub offers: Vec<&'a Offer>,
}

impl<'a> Callables<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Callables<'a> {
        let Snapshot { catalog, policies, config, .. } = snapshot;
        let mut endpoints: Vec<&Endpoint> = catalog.endpoints.values().map(|endpoint| &**endpoint).collect();
        endpoints.sort_by_key(|endpoint| &endpoint.key);
        endpoints.insert(0, &catalog.aggregate);
        let callable = |action, kind, resource: Option<&str>, endpoints: Vec<SmolStr>| {
            let target = policies.target(action)?;
            let name =
                resource.map_or(target.id.clone(), |resource| format_smolstr!("{}@{resource}", target.id));
            Some(Callable { name, kind, target, endpoints, offers: Vec::new() })
        };

        let tools = catalog.tools.iter().enumerate();
        let mut tools = Vec::from_iter(
            tools.map(|(index, tool)| callable(Action::Tool(index), tool.source.kind(), None, Vec::new())),
        );
        let mut including: HashMap<&SmolStr, Vec<SmolStr>> = HashMap::default();
        for endpoint in &endpoints {
            for offer in &endpoint.offers {
                if let Some(Some(tool)) = tools.get_mut(offer.tool) {
                    tool.endpoints.push(endpoint.key.clone());
                    tool.offers.push(offer);
                }
            }
            endpoint
                .servers
                .iter()
                .for_each(|server| including.entry(&server.key).or_default().push(endpoint.key.clone()));
        }
        let mut all = Vec::from_iter(tools.into_iter().flatten().filter(|tool| !tool.offers.is_empty()));
        all.sort_by(|left, right| left.name.cmp(&right.name));
        for (key, _) in config.servers.iter().filter(|(_, server)| !server.disabled) {
            all.extend(ServerAction::ALL.into_iter().filter_map(|action| {
                callable(Action::Server(action, key), "server", Some(key), including.get(key)?.clone())
            }));
        }
        all.extend(endpoints.iter().filter_map(|Endpoint { key, .. }| {
            callable(Action::OpenSession { endpoint: key }, "session", Some(key), vec![key.clone()])
        }));
        let of_gateway = [Action::Inspect, Action::Administer, Action::Approve].into_iter();
        all.extend(
            of_gateway
                .filter_map(|action| callable(action, "gateway", None, vec![AGGREGATE_ENDPOINT.into()])),
        );

        let keys = endpoints.iter().map(|endpoint| endpoint.key.clone()).collect();
        Callables {
            by_name: all.iter().enumerate().map(|(position, one)| (one.name.clone(), position)).collect(),
            all,
            unknown: callable(Action::UnknownTool, "upstream", None, keys),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Callable<'a>> {
        self.all.get(*self.by_name.get(name)?)
    }

    /// The same, and `unknown_tool` by that name.
    pub fn get_or_unknown(&self, name: &str) -> Option<&Callable<'a>> {
        self.get(name).or(self.unknown.as_ref().filter(|unknown| unknown.name == name))
    }

    /// By its own name, or by one under which an endpoint offers it. Returns the position of that endpoint too.
    pub fn find(&self, name: &str, endpoint: Option<&str>) -> Result<(&Callable<'a>, usize), String> {
        let is_there = |key: &SmolStr| endpoint.is_none_or(|wanted| key == wanted);
        if let Some(callable) = self.get_or_unknown(name) {
            let position = callable.endpoints.iter().position(is_there);
            let elsewhere = || format!("`{name}` is offered only on {}", callable.endpoints.join(", "));
            return position.map(|position| (callable, position)).ok_or_else(elsewhere);
        }
        let mut offered = self.all.iter().filter_map(|callable| {
            let mut offers = callable.offers.iter().zip(&callable.endpoints);
            Some((callable, offers.position(|(offer, key)| offer.name == name && is_there(key))?))
        });
        match (offered.next(), offered.next()) {
            (Some(found), None) => Ok(found),
            (Some((one, _)), Some((other, _))) => {
                Err(format!("`{name}` can be `{}` or `{}`; write one of those", one.name, other.name))
            }
            (None, _) => {
                let offers =
                    self.all.iter().flat_map(|callable| &callable.offers).map(|offer| offer.name.as_str());
                Err(super::no_such("tool", name, self.by_name.keys().map(SmolStr::as_str).chain(offers)))
            }
        }
    }
}

impl Callable<'_> {
    /// The endpoint at this position, as a list of one.
    pub fn only_endpoint(&self, way: usize) -> &[SmolStr] {
        self.endpoints.get(way..=way).unwrap_or_default()
    }
}

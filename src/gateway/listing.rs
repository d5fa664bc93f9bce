//! Which tools a caller is shown. The answer comes from the call policies, by partial evaluation.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::RwLock;
use smol_str::SmolStr;

use super::Visit;
use crate::catalog::{Catalog, Endpoint, Offer};
use crate::config::Listing;
use crate::digest::sha256_hex;
use crate::json::Json;
use crate::mcp::Answer;
use crate::object;
use crate::policy::{Action, ServerAction};

/// What a snapshot remembers about lists. Calls are never remembered.
pub struct Listings {
    fixed: HashMap<SmolStr, Arc<FixedTools>>,
    /// For each of the endpoint's offers, whether it is shown.
    shown: RwLock<HashMap<Viewer, Arc<[bool]>>>,
}

const MAX_REMEMBERED_VIEWERS: usize = 50_000;

/// A principal's fingerprint, how it authenticated, and an endpoint.
type Viewer = (crate::identity::Fingerprint, &'static str, SmolStr);

/// An endpoint's query and automation tools, as a session keeps them from its `initialize`.
#[derive(Default)]
pub struct FixedTools {
    pub digest: SmolStr,
    /// As stored: an array of objects with `id` and `definition`.
    pub text: Vec<u8>,
    definitions: Vec<(SmolStr, Bytes)>,
    ids_by_name: HashMap<SmolStr, SmolStr>,
}

impl Listings {
    pub fn new(catalog: &Catalog) -> Listings {
        let fixed_of = |endpoint: &Endpoint| {
            let offers = endpoint.offers.iter().filter_map(|offer| {
                let tool = catalog.tools.get(offer.tool).filter(|tool| tool.source.is_stack9())?;
                Some(object! {"id": tool.id.clone(), "definition": Json::parse(&offer.definition).ok()?})
            });
            Arc::new(FixedTools::new(&offers.collect()))
        };
        let fixed = catalog
            .endpoints
            .values()
            .chain([&catalog.aggregate])
            .map(|endpoint| (endpoint.key.clone(), fixed_of(endpoint)))
            .collect();
        Listings { fixed, shown: RwLock::default() }
    }

    pub fn fixed(&self, endpoint: &str) -> Arc<FixedTools> {
        self.fixed.get(endpoint).cloned().unwrap_or_default()
    }
}

impl FixedTools {
    pub fn new(stored: &Json) -> FixedTools {
        let text = stored.to_vec();
        let mut tools = FixedTools {
            digest: sha256_hex(&text).into(),
            text,
            definitions: Vec::new(),
            ids_by_name: HashMap::default(),
        };
        let entries = stored.as_array().unwrap_or_default().iter();
        for (id, definition) in
            entries.filter_map(|entry| Some((entry.get("id")?.as_str()?, entry.get("definition")?)))
        {
            tools.definitions.push((id.into(), definition.to_vec().into()));
            tools
                .ids_by_name
                .extend(definition.get("name").and_then(Json::as_str).map(|name| (name.into(), id.into())));
        }
        tools
    }

    pub fn id_of(&self, name: &str) -> Option<&SmolStr> {
        self.ids_by_name.get(name)
    }
}

impl Visit {
    /// The result of `tools/list`, in one page.
    pub fn list_tools(&self) -> Answer {
        let shown = self.shown();
        let offers = self.endpoint.offers.iter().zip(shown.iter()).filter(|(_, shown)| **shown);
        let offers =
            offers.filter_map(|(offer, _)| Some((offer, self.snapshot.catalog.tools.get(offer.tool)?)));
        let definitions: Vec<&[u8]> = match &self.session {
            None => offers.map(|(offer, _)| self.definition_of(offer)).collect(),
            Some(session) => {
                let (stack9, others): (Vec<_>, Vec<_>) =
                    offers.partition(|(_, tool)| tool.source.is_stack9());
                let callable: foldhash::HashSet<&SmolStr> = stack9.iter().map(|(_, tool)| &tool.id).collect();
                let fixed = session.tools.definitions.iter();
                let fixed =
                    fixed.filter(|(id, _)| self.endpoint.listing == Listing::All || callable.contains(id));
                let others =
                    others.into_iter().filter(|(offer, _)| session.tools.id_of(&offer.name).is_none());
                fixed
                    .map(|(_, definition)| &**definition)
                    .chain(others.map(|(offer, _)| self.definition_of(offer)))
                    .collect()
            }
        };
        Answer::Result([br#"{"tools":["#, &*definitions.join(&b','), b"]}"].concat().into())
    }

    /// Whether the caller could use anything of this server's.
    pub(super) fn can_use(&self, server: &SmolStr) -> bool {
        let shown = self.shown();
        let mut offers = self.endpoint.offers.iter().zip(shown.iter());
        offers.any(|(offer, shown)| {
            *shown
                && self
                    .snapshot
                    .catalog
                    .tools
                    .get(offer.tool)
                    .is_some_and(|tool| tool.source.server() == Some(server))
        }) || [ServerAction::GetPrompt, ServerAction::ReadResource]
            .into_iter()
            .any(|action| self.could(action, server, None))
    }

    fn definition_of<'a>(&self, offer: &'a Offer) -> &'a [u8] {
        if self.peer.revision.is_modern() { &offer.definition } else { &offer.older_definition }
    }

    pub(super) fn shown(&self) -> Arc<[bool]> {
        let remembered = &self.snapshot.listings.shown;
        let key = (self.caller.principal().fingerprint(), self.caller.auth(), self.endpoint.key.clone());
        if let Some(shown) = remembered.read().get(&key) {
            return Arc::clone(shown);
        }
        let is_shown = |offer: &Arc<Offer>| {
            let slice = || self.snapshot.policies.slice(self.caller.principal(), Action::Tool(offer.tool));
            self.snapshot.catalog.tools.get(offer.tool).is_some_and(|tool| self.endpoint.always_lists(tool))
                || slice().is_some_and(|slice| slice.could_allow(self.given(), None))
        };
        let shown: Arc<[bool]> = self.endpoint.offers.iter().map(is_shown).collect();
        let mut remembered = remembered.write();
        if remembered.len() >= MAX_REMEMBERED_VIEWERS {
            remembered.clear();
        }
        remembered.insert(key, Arc::clone(&shown));
        shown
    }
}

//! An upstream's tool definitions, and how they stand against those that were accepted.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Arguments;
use crate::json::{Json, Object};
use crate::object;

/// Beyond this many, tools that a server no longer lists lose their pins.
const MAX_PINS: usize = 40_000;

#[derive(Default)]
pub struct ServerDefinitions {
    /// As stored: an object whose `tools` is the list.
    pub text: Vec<u8>,
    tools: Vec<Arc<Definition>>,
}

pub struct Definition {
    pub name: SmolStr,
    /// As the server wrote it.
    pub members: Object,
    arguments: OnceLock<Arc<Arguments>>,
}

#[derive(Clone)]
pub struct Standing {
    pub definition: Arc<Definition>,
    pub status: Status,
}

#[derive(Clone)]
pub enum Status {
    Pinned,
    /// From this one.
    Changed(Arc<Definition>),
    New,
    /// It is no longer listed. Policies may still name it, and it must come back as it was.
    Withdrawn,
}

impl ServerDefinitions {
    pub fn new(listed: &Json) -> ServerDefinitions {
        let tools =
            listed.get("tools").and_then(Json::as_array).unwrap_or_default().iter().filter_map(|tool| {
                let (name, members) = (tool.get("name")?.as_str()?.into(), tool.as_object()?.clone());
                Some(Arc::new(Definition { name, members, arguments: OnceLock::new() }))
            });
        ServerDefinitions { tools: tools.collect(), text: listed.to_vec() }
    }

    /// With these as the pins, the standing of each tool. While the current ones are unknown, they count as unchanged.
    pub fn against(&self, current: Option<&ServerDefinitions>) -> Vec<Standing> {
        let current = current.unwrap_or(self);
        let (pins, listed) = (self.by_name(), current.by_name());
        let offered = current.tools.iter().map(|definition| {
            let status = match pins.get(&definition.name) {
                Some(pin) if Arc::ptr_eq(pin, definition) || pin.substance() == definition.substance() => {
                    Status::Pinned
                }
                Some(pin) => Status::Changed(Arc::clone(pin)),
                None => Status::New,
            };
            Standing { definition: Arc::clone(definition), status }
        });
        let withdrawn = self.tools.iter().filter(|pin| !listed.contains_key(&pin.name));
        offered
            .chain(withdrawn.map(|pin| Standing { definition: Arc::clone(pin), status: Status::Withdrawn }))
            .collect()
    }

    /// These pins and one for each tool that has none yet. `None` if there is no such tool.
    pub fn with_first_contacts(&self, current: &ServerDefinitions) -> Option<ServerDefinitions> {
        let (pins, listed) = (self.by_name(), current.by_name());
        let new: Vec<_> =
            current.tools.iter().filter(|definition| !pins.contains_key(&definition.name)).collect();
        let kept =
            self.tools.iter().filter(|pin| self.tools.len() < MAX_PINS || listed.contains_key(&pin.name));
        let tools: Vec<_> = kept.chain(new.iter().copied()).cloned().collect();
        let text =
            || object! {"tools": Json::from_iter(tools.iter().map(|tool| tool.members.clone()))}.to_vec();
        (!new.is_empty() || self.text.is_empty())
            .then(|| ServerDefinitions { text: text(), tools: tools.clone() })
    }

    fn by_name(&self) -> HashMap<&SmolStr, &Arc<Definition>> {
        self.tools.iter().rev().map(|tool| (&tool.name, tool)).collect()
    }
}

impl Definition {
    /// A missing or empty schema becomes the placeholder that takes any object.
    pub fn schema(&self) -> Json {
        let written = self
            .members
            .get("inputSchema")
            .filter(|schema| schema.as_object().is_some_and(|all| !all.is_empty()));
        written.cloned().unwrap_or_else(|| object! {"type": "object", "properties": object! {}})
    }

    /// Compiled on first use, and then kept across reloads.
    pub fn arguments(&self) -> &Arc<Arguments> {
        self.arguments.get_or_init(|| Arc::new(Arguments::new(&self.schema())))
    }

    /// All that a model may read, whatever the order of its keys.
    pub fn substance(&self) -> serde_json::Value {
        let mut members = self.members.clone();
        members.remove("_meta");
        Json::from(members).to_value()
    }
}

impl Standing {
    /// The tool as it was accepted.
    pub fn as_pinned(&self) -> Standing {
        match &self.status {
            Status::Changed(pin) => Standing { definition: Arc::clone(pin), status: Status::Pinned },
            _ => self.clone(),
        }
    }
}

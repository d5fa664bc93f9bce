//! What is known of a client: its revision, the input that it can give, and the logs that it wants.

use serde::{Deserialize, Serialize};

use super::Revision;
use crate::json::{Json, Object};

#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub revision: Revision,
    pub inputs: Inputs,
    pub log_level: Option<LogLevel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InputKind {
    Elicitation,
    Sampling,
    Roots,
}

/// A client's capabilities, reduced to those that the gateway can carry: bit `n` is `FEATURES[n]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inputs(u8);

/// Stored in sessions, so the order is fixed.
const FEATURES: [(InputKind, Option<&str>); 7] = [
    (InputKind::Elicitation, None),
    (InputKind::Elicitation, Some("form")),
    (InputKind::Elicitation, Some("url")),
    (InputKind::Sampling, None),
    (InputKind::Sampling, Some("context")),
    (InputKind::Sampling, Some("tools")),
    (InputKind::Roots, None),
];

/// A position in `LOG_LEVELS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogLevel(u8);

const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

impl Peer {
    /// A client of which only the revision is known.
    pub fn plain(revision: Revision) -> Peer {
        Peer { revision, inputs: Inputs::default(), log_level: None }
    }

    /// Until it chooses a level, a modern client gets no logs, and an older one gets all.
    pub fn least_log_level(self) -> Option<LogLevel> {
        self.log_level.or((!self.revision.is_modern()).then_some(LogLevel(0)))
    }

    pub fn wants_log(self, params: &super::Members) -> bool {
        let level = params.json("level").as_ref().and_then(LogLevel::parse);
        level.zip(self.least_log_level()).is_some_and(|(level, least)| level >= least)
    }
}

impl InputKind {
    pub const ALL: [InputKind; 3] = [InputKind::Elicitation, InputKind::Sampling, InputKind::Roots];

    pub fn of_method(method: &str) -> Option<InputKind> {
        InputKind::ALL.into_iter().find(|kind| kind.method() == method)
    }

    pub fn method(self) -> &'static str {
        match self {
            InputKind::Elicitation => "elicitation/create",
            InputKind::Sampling => "sampling/createMessage",
            InputKind::Roots => "roots/list",
        }
    }

    pub fn capability(self) -> &'static str {
        match self {
            InputKind::Elicitation => "elicitation",
            InputKind::Sampling => "sampling",
            InputKind::Roots => "roots",
        }
    }
}

impl Inputs {
    pub const ALL: Inputs = Inputs((1 << FEATURES.len()) - 1);

    pub fn of(capabilities: &Json) -> Inputs {
        Inputs::from_features(|_, kind, feature| {
            let capability =
                capabilities.get(kind.capability()).filter(|capability| capability.as_object().is_some());
            capability
                .is_some_and(|capability| feature.is_none_or(|feature| capability.get(feature).is_some()))
        })
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn has(self, kind: InputKind) -> bool {
        self.features().any(|(held, _)| held == kind)
    }

    pub fn only(self, keep: impl Fn(InputKind) -> bool) -> Inputs {
        let kept = InputKind::ALL.map(|kind| (self.has(kind) && keep(kind)).then_some(kind));
        Inputs::from_features(|bit, kind, _| self.0 & bit != 0 && kept.contains(&Some(kind)))
    }

    pub fn to_capabilities(self) -> Json {
        let mut all = Object::default();
        for (kind, feature) in self.features() {
            let mut capability =
                all.remove(kind.capability()).and_then(Json::into_object).unwrap_or_default();
            if let Some(feature) = feature {
                capability.insert(feature, Object::default());
            }
            all.insert(kind.capability(), capability);
        }
        all.into()
    }

    fn features(self) -> impl Iterator<Item = (InputKind, Option<&'static str>)> {
        FEATURES
            .into_iter()
            .enumerate()
            .filter(move |(bit, _)| self.0 & (1 << bit) != 0)
            .map(|(_, feature)| feature)
    }

    fn from_features(holds: impl Fn(u8, InputKind, Option<&str>) -> bool) -> Inputs {
        let bits = FEATURES
            .into_iter()
            .enumerate()
            .filter(|(bit, (kind, feature))| holds(1 << bit, *kind, *feature));
        Inputs(bits.map(|(bit, _)| 1 << bit).sum())
    }
}

impl LogLevel {
    pub fn parse(name: &Json) -> Option<LogLevel> {
        LOG_LEVELS.iter().position(|level| Some(*level) == name.as_str())?.try_into().ok().map(LogLevel)
    }

    pub fn as_str(self) -> &'static str {
        LOG_LEVELS.get(usize::from(self.0)).unwrap_or(&"emergency")
    }
}

//! The actions whose resource is a server: all that passes to or from one, apart from tool calls.

use std::sync::LazyLock;

use crate::catalog::{Field, Fields, Shape};
use crate::json::{Json, Object};
use crate::mcp::InputKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ServerAction {
    ReadResource,
    GetPrompt,
    /// The server asks the caller's client for input.
    Ask(InputKind),
}

impl ServerAction {
    pub const ALL: [ServerAction; 5] = [
        ServerAction::ReadResource,
        ServerAction::GetPrompt,
        ServerAction::Ask(InputKind::Elicitation),
        ServerAction::Ask(InputKind::Sampling),
        ServerAction::Ask(InputKind::Roots),
    ];

    pub fn name(self) -> &'static str {
        match self {
            ServerAction::ReadResource => "read_resource",
            ServerAction::GetPrompt => "get_prompt",
            ServerAction::Ask(InputKind::Elicitation) => "elicit",
            ServerAction::Ask(InputKind::Sampling) => "sample",
            ServerAction::Ask(InputKind::Roots) => "list_roots",
        }
    }

    /// Its `context.args`, for the resource or prompt of this name.
    pub fn arguments(self, name: &str) -> Json {
        self.fields()
            .keys()
            .fold(Object::default(), |arguments, key| arguments.with(key.clone(), name))
            .into()
    }

    pub(super) fn fields(self) -> &'static Fields {
        static URI: LazyLock<Fields> = LazyLock::new(|| one_string("uri"));
        static PROMPT: LazyLock<Fields> = LazyLock::new(|| one_string("prompt"));
        match self {
            ServerAction::ReadResource => &URI,
            ServerAction::GetPrompt => &PROMPT,
            ServerAction::Ask(_) => &NO_FIELDS,
        }
    }
}

/// The part of the admin API that a request is for.
pub(super) static AREA: LazyLock<Fields> = LazyLock::new(|| one_string("area"));

/// The waiting call that an approver is about to decide.
pub(super) static REQUEST: LazyLock<Fields> = LazyLock::new(|| {
    let mut fields =
        Fields::from_iter(["caller", "on_behalf_of", "tool", "server"].into_iter().flat_map(one_string));
    fields.insert("policies".into(), Field { shape: Shape::Set(Shape::String.into()), required: true });
    fields
});

pub(super) static NO_FIELDS: Fields = Fields::new();

fn one_string(name: &str) -> Fields {
    Fields::from([(name.into(), Field { shape: Shape::String, required: true })])
}

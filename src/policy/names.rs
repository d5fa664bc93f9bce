//! The entity types and fixed actions of the Cedar model.

use std::sync::LazyLock;

use cedar_policy_core::ast::{Eid, EntityType, EntityUID, Name};
use smol_str::SmolStr;

use crate::config::{Config, PrincipalType};
use crate::identity::Principal;

pub const CALL: &str = "call";
pub const UNKNOWN_TOOL: &str = "unknown_tool";
pub const OPEN_SESSION: &str = "open_session";
pub const INSPECT: &str = "inspect";
pub const ADMINISTER: &str = "administer";
pub const APPROVE: &str = "approve";

/// The groups in `call`, one for each kind of tool.
pub const TOOL_KINDS: [&str; 4] = ["query", "automation", "upstream", "builtin"];

pub struct Type(LazyLock<EntityType>);

macro_rules! types {
    ($($constant:ident = $name:literal;)*) => {
        $(pub static $constant: Type = Type(LazyLock::new(|| name($name).into()));)*
    };
}

types! {
    ACTION = "Action";
    AGENT = "Agent";
    APP_ROLES = "AppRoles";
    ENDPOINT = "Endpoint";
    GATEWAY = "Gateway";
    GROUP = "Group";
    SERVER = "Server";
    TOOL = "Tool";
    USER = "User";
}

impl Type {
    pub fn uid(&self, id: impl Into<SmolStr>) -> EntityUID {
        EntityUID::from_components(self.0.clone(), Eid::new(id), None)
    }

    /// The id of `uid`, if it has this type.
    pub fn id_of<'a>(&self, uid: &'a EntityUID) -> Option<&'a str> {
        (*uid.entity_type() == *self.0).then(|| uid.eid().as_ref())
    }

    pub fn get(&self) -> &EntityType {
        &self.0
    }
}

/// Those that exist whatever the tools are.
pub fn fixed_actions<'a>() -> impl Iterator<Item = &'a str> {
    let others =
        [CALL, UNKNOWN_TOOL, OPEN_SESSION, INSPECT, ADMINISTER, APPROVE].into_iter().chain(TOOL_KINDS);
    others.chain(super::ServerAction::ALL.map(super::ServerAction::name))
}

pub fn is_group(uid: &EntityUID) -> bool {
    GROUP.id_of(uid).or(SERVER.id_of(uid)).is_some()
        || ACTION.id_of(uid).is_some_and(|id| id == CALL || TOOL_KINDS.contains(&id))
}

/// The server whose key starts a tool's id. Keys may hold dots, so the longest wins.
pub fn server_of<'a>(id: &str, config: &'a Config) -> Option<&'a SmolStr> {
    let mut prefixes = id.rmatch_indices('.').filter_map(|(dot, _)| id.get(..dot));
    prefixes.find_map(|key| Some(config.servers.get_key_value(key)?.0))
}

pub fn principal_uid(principal: &Principal) -> EntityUID {
    if principal.kind == PrincipalType::User { &USER } else { &AGENT }.uid(principal.id().clone())
}

#[expect(clippy::expect_used, reason = "it is given only identifiers written in this folder")]
pub fn name(identifier: &'static str) -> Name {
    Name::parse_unqualified_name(identifier).expect("a valid Cedar identifier")
}

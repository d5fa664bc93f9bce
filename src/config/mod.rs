//! A gateway directory as typed values, with diagnostics that point at the line.

mod decode;
mod endpoint;
mod load;
mod lock;
mod problem;
mod roster;
mod servers;
mod settings;
mod source;
mod stack9;

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

pub use decode::toml as decode_toml;
pub use endpoint::{EndpointFile, InlineSchema, Listing, SourceType, ToolEntry};
pub use lock::{LOCK_FILE, Lock};
pub use problem::{Problem, Problems, Severity, nearest};
pub use roster::{AgentType, Holder, KeyDigest, Permission, Privileges, ROSTER_FILE, Roster};
pub use servers::{ServerEntry, Transport};
pub use settings::{HttpSettings, SessionSettings, Settings, UpstreamSettings};
pub use source::{Place, Placed, SourceFile};
pub use stack9::{
    AuthenticationType, AutomationFile, Connection, ConnectorFile, ConnectorType, Filter, QueryFile,
};

use crate::json::Json;

/// The folder in a gateway directory that holds the store and the control socket.
pub const STATE_FOLDER: &str = ".gatewright";

pub type Definitions<T> = BTreeMap<SmolStr, Placed<T>>;

/// The instance's own files and those of its modules, as one.
pub struct Config {
    pub settings: Settings,
    pub roster: Placed<Roster>,
    pub policies: Vec<Arc<SourceFile>>,
    pub endpoints: Definitions<EndpointFile>,
    pub queries: Definitions<QueryFile>,
    pub automations: Definitions<AutomationFile>,
    pub connectors: Definitions<ConnectorFile>,
    /// By name in lower case.
    pub models: Definitions<Json>,
    pub servers: Definitions<ServerEntry>,
    pub lock: Option<Placed<Lock>>,
    /// Of every file's name and text.
    pub digest: String,
}

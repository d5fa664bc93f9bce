//! A gateway directory as typed values, with diagnostics that point at the line.

mod access;
mod audit;
mod credentials;
mod decode;
mod endpoint;
mod issuers;
mod limits;
mod load;
mod lock;
mod managed;
mod merge;
mod problem;
mod roster;
pub mod schema;
mod servers;
mod settings;
mod source;
mod stack9;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smol_str::SmolStr;

pub use access::{
    ClientCertificates, ConsoleSettings, PrincipalType, TlsSettings, VaultSettings, is_safe_url,
};
pub use audit::{AuditSettings, StreamFormat};
pub use credentials::{ApiKey, CertificateId, KeyDigest, KeyTerms};
pub use decode::toml as decode_toml;
pub use endpoint::{EndpointFile, InlineSchema, Listing, SourceType, ToolEntry};
pub use issuers::{ClaimPath, IssuerSettings, SignInSettings};
pub use limits::Limits;
pub use load::{FOLDERS, RESERVED_SERVER_KEYS, SETTINGS_FILE};
pub use lock::{LOCK_FILE, Lock};
pub use managed::{Agent, AuthType, Binding, Grants, Key, Managed, Resource};
pub use problem::{Problem, Problems, Severity, nearest};
pub use roster::{Holder, Permission, Privileges, ROSTER_FILE, Roster};
pub use servers::{ClientAuth, OAuthSettings, ServerEntry, Transport};
pub use settings::{HttpSettings, SessionSettings, Settings, SinkSettings, UpstreamSettings};
pub use source::{Place, Placed, SourceFile};
pub use stack9::{
    AuthenticationType, AutomationFile, Configuration, Connection, ConnectorFile, ConnectorType,
    DatabaseConnection, Filter, QueryFile,
};

use crate::json::Json;

/// The folder in a gateway directory that holds the store and the control socket.
pub const STATE_FOLDER: &str = ".gatewright";

pub type Definitions<T> = BTreeMap<SmolStr, Placed<T>>;

/// The instance's own files and those of its modules, as one.
#[derive(Clone)]
pub struct Config {
    pub settings: Placed<Settings>,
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
    /// Those of [`Config::names_beyond_ascii`] that only the admin API has brought in.
    pub stored_names: BTreeSet<SmolStr>,
    /// Of every file's name and text.
    pub digest: String,
}

impl Config {
    /// The generated model that goes with a query. PascalCase drops the separators, and the look-up ignores case.
    pub fn model_for(&self, query: &str) -> Option<&Placed<Json>> {
        let stem = query.replace(['_', '-', '.'], "").to_lowercase();
        ["paginatedinput", "input"].iter().find_map(|end| self.models.get(&*format!("{stem}{end}")))
    }

    /// The ids, grants and server keys that policies can meet, and that Unicode may have several forms of.
    pub fn names_beyond_ascii(&self) -> impl Iterator<Item = &SmolStr> {
        let roster = &self.roster;
        let holders = roster.agents.iter().chain(&roster.users).chain(&roster.groups);
        let held =
            holders.flat_map(|(id, holder)| holder.apps.keys().chain(&holder.capabilities).chain([id]));
        let entities = roster.roles.values().flat_map(|role| role.by_operation()).flat_map(|(_, all)| all);
        let of_servers = self.servers.iter().flat_map(|(key, server)| {
            server.tools.values().flat_map(|tool| &tool.capability).chain(&server.capability).chain([key])
        });
        held.chain(roster.roles.keys()).chain(entities).chain(of_servers).filter(|name| !name.is_ascii())
    }
}

//! `mcps/tools.lock.json`: the upstream tool definitions that have been accepted.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::{Place, Placed, Problem, SourceFile, decode};
use crate::json::{Json, Object};
use crate::object;

pub const LOCK_FILE: &str = "mcps/tools.lock.json";

const VERSION: i64 = 1;

/// For each server, an object whose `tools` are the definitions as the server wrote them.
#[derive(Clone, Default)]
pub struct Lock(pub BTreeMap<SmolStr, Json>);

/// `gatewright pin` writes this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LockFile {
    #[schemars(extend("const" = VERSION))]
    version: i64,
    #[serde(rename = "servers")]
    _servers: BTreeMap<SmolStr, LockedServer>,
}

#[derive(Deserialize, JsonSchema)]
struct LockedServer {
    /// As the server wrote them.
    #[serde(rename = "tools")]
    _tools: Vec<Json>,
}

impl Lock {
    pub fn parse(file: &Arc<SourceFile>) -> Result<Placed<Lock>, Problem> {
        let (tree, place) = (decode::json_tree(file)?, Place::root(file));
        let is_ours = LockFile::deserialize(tree.to_value()).is_ok_and(|file| file.version == VERSION);
        // From the tree, which keeps numbers as they were written.
        let servers = tree.get("servers").and_then(Json::as_object).filter(|_| is_ours);
        let servers = servers.ok_or_else(|| {
            let problem = place.error(format!("this is not a lock file of version {VERSION}"));
            problem.help("restore it, or delete it and run `gatewright pin`")
        })?;
        Ok(Placed {
            value: Lock(servers.iter().map(|(key, tools)| (key.clone(), tools.clone())).collect()),
            place,
        })
    }

    pub fn to_text(&self) -> String {
        let servers =
            self.0.iter().fold(Object::default(), |all, (key, tools)| all.with(key.clone(), tools.clone()));
        object! {"version": VERSION, "servers": servers}.to_pretty() + "\n"
    }
}

//! Asks the upstreams for their tools. A running gateway does that for `pin`, so that stdio servers have its user,
//! its sandbox and its secrets.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::gateway::{Ask, Known, LoadError, Loader, Survey};
use crate::upstream::Health;

const PATIENCE: Ask = Ask::Everyone(Duration::from_mins(1));

#[derive(Serialize, Deserialize)]
pub struct Listing {
    /// As JSON text, from each server that has answered.
    pub tools: BTreeMap<SmolStr, String>,
    pub has_every_answer: bool,
    pub warnings: String,
}

impl Listing {
    /// Of the servers in the files, which a running gateway may be unable to load until their tools are pinned.
    pub(super) async fn fetch(dir: &Path, known: Known) -> Result<Listing, LoadError> {
        let Survey { upstreams, known, problems, .. } =
            Loader::new(dir.to_owned(), Default::default()).survey(known, None, PATIENCE).await?;
        let servers = upstreams.servers;
        let answered =
            Vec::from_iter(servers.iter().filter(|(_, server)| matches!(server.health(), Health::Up)));
        let text = |key| Some(String::from_utf8_lossy(&known.current.get(key)?.text).into_owned());
        let tools = answered.iter().filter_map(|(key, _)| Some(((*key).clone(), text(*key)?))).collect();
        futures_util::future::join_all(servers.values().map(|server| server.close())).await;
        Ok(Listing { tools, has_every_answer: answered.len() == servers.len(), warnings: problems.render() })
    }
}

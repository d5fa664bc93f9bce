//! Credentials to a [`Caller`]. Nothing here knows of tools.

mod principal;

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;

pub use principal::{Principal, PrincipalKind};

use crate::config::{KeyDigest, Roster};
use crate::digest::{random_hex, sha256};

/// Everyone in the roster, and the keys that they are known by.
pub struct Directory {
    principals: Vec<Arc<Principal>>,
    by_key: HashMap<KeyDigest, Arc<Principal>>,
}

/// Proof that a request came with a valid credential.
#[derive(Clone)]
pub struct Caller {
    principal: Arc<Principal>,
    key: KeyDigest,
    source: IpAddr,
}

impl Directory {
    pub fn new(roster: &Roster) -> Directory {
        let mut directory = Directory { principals: Vec::new(), by_key: HashMap::default() };
        for (kind, holders) in [(PrincipalKind::Agent, &roster.agents), (PrincipalKind::User, &roster.users)]
        {
            for (id, holder) in holders {
                let principal = Arc::new(Principal::new(kind, id, holder, roster));
                directory.by_key.extend(holder.keys.iter().map(|key| (*key, Arc::clone(&principal))));
                directory.principals.push(principal);
            }
        }
        directory
    }

    pub fn principals(&self) -> &[Arc<Principal>] {
        &self.principals
    }

    /// Only digests are compared, so the time that this takes says nothing about a key.
    pub fn identify(&self, api_key: &[u8], source: IpAddr) -> Option<Caller> {
        self.holder_of(KeyDigest(sha256(api_key)), source)
    }

    /// The same caller as this directory knows them, if their credential still holds.
    pub fn identify_again(&self, caller: &Caller) -> Option<Caller> {
        self.holder_of(caller.key, caller.source)
            .filter(|again| again.principal.id() == caller.principal.id())
    }

    fn holder_of(&self, key: KeyDigest, source: IpAddr) -> Option<Caller> {
        self.by_key.get(&key).map(|principal| Caller { principal: Arc::clone(principal), key, source })
    }
}

impl Caller {
    pub fn principal(&self) -> &Arc<Principal> {
        &self.principal
    }

    pub fn source(&self) -> IpAddr {
        self.source
    }

    /// How the caller authenticated, as policies see it.
    pub fn auth(&self) -> &'static str {
        "api_key"
    }
}

/// A new API key, and the digest that the roster keeps of it.
pub fn new_api_key() -> (String, KeyDigest) {
    let key = format!("gw_{}", random_hex::<24>());
    let digest = KeyDigest(sha256(key.as_bytes()));
    (key, digest)
}

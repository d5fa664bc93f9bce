//! A person's stay in the console. All of it travels in a sealed cookie, so any replica can read it;
//! the store holds only what has been used up.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Rejection;
use super::claims::Claimed;
use crate::config::{ConsoleSettings, KeyDigest};
use crate::digest::random_hex;
use crate::keyring::{Cipher, Keyring};
use crate::store::{Change, ReadStore, StoreError, Table, get};

const SPENT_PREFIX: &str = "spent_ticket/";
const DROPPED_AT_ONCE: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct SignIn {
    pub ticket: Ticket,
    pub(super) proof: Proof,
    last_used: Timestamp,
}

/// What a person showed. It is checked again on each request, against the configuration of that moment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proof(pub(super) Shown);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Shown {
    Key(KeyDigest),
    /// `settings` is a digest of the issuer's settings, by which the claims were read.
    Claims {
        issuer: SmolStr,
        settings: KeyDigest,
        claimed: Claimed,
    },
}

/// A link that signs in once.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub ticket: Ticket,
    pub proof: Proof,
}

/// The name of something that holds until `ends`, unless it is spent before.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    id: SmolStr,
    ends: Timestamp,
}

/// What a browser keeps for us. It can neither read nor alter it, nor pass one kind off as another.
pub trait Sealed: Serialize + DeserializeOwned {
    const PURPOSE: &str;

    fn seal(&self, keyring: &Keyring) -> String {
        let cipher = Cipher::new(&keyring.derive(Self::PURPOSE));
        BASE64.encode(cipher.seal(&serde_json::to_vec(self).unwrap_or_default()))
    }

    fn open(keyring: &Keyring, text: &str) -> Option<Self> {
        let cipher = Cipher::new(&keyring.derive(Self::PURPOSE));
        serde_json::from_slice(&cipher.open(&BASE64.decode(text).ok()?)?).ok()
    }
}

/// The sign-ins that were ended and the links that were used, each until it would have expired.
/// It keeps nothing in memory.
pub struct SpentTickets<'a>(pub &'a dyn ReadStore);

impl Sealed for SignIn {
    const PURPOSE: &str = "console cookie";
}

impl Sealed for Link {
    const PURPOSE: &str = "console link";
}

impl SignIn {
    pub fn new(proof: Proof, settings: &ConsoleSettings) -> SignIn {
        SignIn { ticket: Ticket::lasting(settings.max_age), proof, last_used: Timestamp::now() }
    }

    pub fn used_now(&self) -> SignIn {
        SignIn { last_used: Timestamp::now(), ..self.clone() }
    }

    /// If it is not used again.
    pub fn time_left(&self, settings: &ConsoleSettings) -> Result<Duration, Rejection> {
        let idles_out = self.last_used.saturating_add(settings.idle_timeout).unwrap_or(Timestamp::MAX);
        let left = idles_out.min(self.ticket.ends).duration_since(Timestamp::now());
        Duration::try_from(left).map_err(|_| Rejection::Expired)
    }
}

impl Proof {
    pub fn key(key: &str) -> Proof {
        Proof(Shown::Key(KeyDigest::of(key.as_bytes())))
    }
}

impl Link {
    pub fn new(proof: Proof, lifetime: Duration) -> Link {
        Link { ticket: Ticket::lasting(lifetime), proof }
    }
}

impl Ticket {
    pub(super) fn lasting(lifetime: Duration) -> Ticket {
        let ends = Timestamp::now().saturating_add(lifetime).unwrap_or(Timestamp::MAX);
        Ticket { id: random_hex::<16>().into(), ends }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn has_ended(&self) -> bool {
        self.ends <= Timestamp::now()
    }

    /// Those that end first come first in the table.
    fn key(&self) -> String {
        format!("{}/{}", key_at(self.ends), self.id)
    }
}

impl SpentTickets<'_> {
    pub async fn has(&self, ticket: &Ticket) -> Result<bool, StoreError> {
        Ok(get(self.0, Table::Meta, &ticket.key()).await?.is_some())
    }

    /// The changes that spend it, and that drop some that have ended anyway.
    pub async fn spend(&self, ticket: &Ticket) -> Result<Vec<Change>, StoreError> {
        let now = key_at(Timestamp::now()).into_bytes();
        let oldest = self.0.scan(Table::Meta, SPENT_PREFIX.as_bytes(), DROPPED_AT_ONCE).await?;
        let ended = oldest.into_iter().map(|(key, _)| key).take_while(|key| *key < now);
        let dropped = ended.map(|key| Change { table: Table::Meta, key, value: None });
        Ok(dropped.chain([Change::put_json(Table::Meta, &ticket.key(), &true)]).collect())
    }
}

fn key_at(time: Timestamp) -> String {
    format!("{SPENT_PREFIX}{:012}", time.as_second())
}

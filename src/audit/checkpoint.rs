//! Signed statements of where the chains ended. Kept outside the store, they expose a cut or a rewrite.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use jiff::Timestamp;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use super::{Chain, Head};
use crate::digest::{random_bytes, sha256_hex};
use crate::keyring::{Cipher, Keyring};
use crate::store::{Change, ReadStore, StoreError, Table, get_json};

const KEYS_KEY: &str = "checkpoint_keys";

/// What precedes an Ed25519 key in a SubjectPublicKeyInfo (RFC 8410).
const SPKI_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

#[derive(Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    v: u32,
    pub time: Timestamp,
    pub heads: Vec<Head>,
    pub key: String,
    signature: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PublicKey([u8; 32]);

/// The key that signs, and the public halves of those that once did.
#[derive(Serialize, Deserialize)]
pub struct Keys {
    sealed_seed: Option<Vec<u8>>,
    retired: Vec<PublicKey>,
}

pub struct Signer {
    pair: Ed25519KeyPair,
    retired: Vec<PublicKey>,
}

impl Signer {
    /// The first key comes from the keyring, so there is one without anything being stored.
    pub async fn read(store: &dyn ReadStore, keyring: &Keyring) -> Result<Signer, StoreError> {
        let Keys { sealed_seed, retired } = get_json(store, Table::Meta, KEYS_KEY)
            .await?
            .unwrap_or(Keys { sealed_seed: None, retired: Vec::new() });
        let seed = sealed_seed.map_or(Some(keyring.derive("first checkpoint key").into()), |sealed| {
            cipher(keyring).open(&sealed)
        });
        let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
        Ok(Signer {
            pair: pair.ok_or_else(|| StoreError::failed("the stored checkpoint key has been altered"))?,
            retired,
        })
    }

    /// Oldest first. The last one signs.
    pub fn public_keys(&self) -> Vec<PublicKey> {
        self.retired.iter().cloned().chain([self.public_key()]).collect()
    }

    pub fn rotated(&self, keyring: &Keyring) -> Change {
        let keys = Keys {
            sealed_seed: Some(cipher(keyring).seal(&random_bytes::<32>())),
            retired: self.public_keys(),
        };
        Change::put_json(Table::Meta, KEYS_KEY, &keys)
    }

    pub fn sign(&self, heads: Vec<Head>) -> Checkpoint {
        let unsigned = Checkpoint {
            v: 1,
            time: Timestamp::now(),
            heads,
            key: self.public_key().id(),
            signature: String::new(),
        };
        Checkpoint { signature: BASE64.encode(self.pair.sign(unsigned.statement().as_bytes())), ..unsigned }
    }

    fn public_key(&self) -> PublicKey {
        PublicKey(self.pair.public_key().as_ref().try_into().unwrap_or_default())
    }
}

impl Checkpoint {
    /// The error says why it cannot be trusted.
    pub fn check(&self, keys: &[PublicKey]) -> Result<(), String> {
        let Checkpoint { time, key: id, .. } = self;
        let key = keys.iter().find(|key| key.id() == *id);
        let key = key.ok_or_else(|| {
            format!("the checkpoint of {time} is signed with the key {id:.16}, which was not given")
        })?;
        let signature = BASE64.decode(&self.signature).unwrap_or_default();
        let verified =
            UnparsedPublicKey::new(&ED25519, key.0).verify(self.statement().as_bytes(), &signature);
        verified
            .map_err(|_| format!("the checkpoint of {time} does not match its signature, so it was edited"))
    }

    /// What is signed. It is not the JSON, so a checkpoint survives being reformatted.
    fn statement(&self) -> String {
        let heads =
            self.heads.iter().map(|head| format!("{} {} {}\n", head.chain, head.seq, head.entry_hash));
        heads.fold(format!("gatewright checkpoint {}\n{}\n", self.v, self.time), |all, head| all + &head)
    }
}

impl PublicKey {
    pub fn id(&self) -> String {
        format!("{:.16}", sha256_hex(&self.0))
    }

    pub fn to_pem(&self) -> String {
        format!(
            "-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n",
            BASE64.encode([&SPKI_PREFIX[..], &self.0].concat())
        )
    }

    /// `None` unless the text holds Ed25519 public keys, and no other kind.
    pub fn all_in(pem: &[u8]) -> Option<Vec<PublicKey>> {
        let key = |der: Result<SubjectPublicKeyInfoDer<'_>, _>| {
            Some(PublicKey(der.ok()?.strip_prefix(&SPKI_PREFIX)?.try_into().ok()?))
        };
        SubjectPublicKeyInfoDer::pem_slice_iter(pem)
            .map(key)
            .collect::<Option<Vec<_>>>()
            .filter(|keys| !keys.is_empty())
    }
}

/// Of every chain that has a row.
pub async fn heads(store: &dyn ReadStore) -> Result<Vec<Head>, StoreError> {
    let mut heads = Vec::new();
    for chain in Chain::all(store).await? {
        heads.extend(Some(chain.id.head(store).await?).filter(|head| head.seq > 0));
    }
    Ok(heads)
}

fn cipher(keyring: &Keyring) -> Cipher {
    Cipher::new(&keyring.derive("checkpoint keys"))
}

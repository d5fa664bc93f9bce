//! The gateway's own keys. All come from one root, which the store holds sealed under the master key.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::config::{STATE_FOLDER, SourceFile};
use crate::digest::{Digest, finish, random_bytes};
use crate::store::{Change, ReadStore, Store, StoreError, Table, get};

pub const MASTER_KEY_VARIABLE: &str = "GATEWRIGHT_MASTER_KEY";
pub const MASTER_KEY_FILE: &str = "master.key";
pub const ROOT_KEY: &str = "root_key";

pub type Secret = [u8; 32];

pub struct Keyring(Secret);

/// A hash that nobody can compute, or test a guess against, without the key.
#[derive(Clone)]
pub struct KeyedHash(hmac::Key);

/// AES-GCM-SIV, which stays safe if a nonce repeats.
pub struct Cipher(LessSafeKey);

impl Keyring {
    /// For state that ends with the process.
    pub fn throwaway() -> Keyring {
        Keyring(random_bytes())
    }

    /// `None` if the store has no keys yet.
    pub async fn read(dir: &Path, store: &dyn ReadStore) -> Result<Option<Keyring>, StoreError> {
        let Some(sealed) = get(store, Table::Meta, ROOT_KEY).await? else { return Ok(None) };
        let open = |master: Secret| Cipher::new(&master).open(&sealed)?.try_into().ok();
        let root = master_keys(dir)?.into_iter().find_map(open);
        root.map(|root| Some(Keyring(root))).ok_or(StoreError::WrongMasterKey)
    }

    pub async fn read_or_create(dir: &Path, store: &dyn Store) -> Result<Keyring, StoreError> {
        if let Some(keyring) = Keyring::read(dir, store).await? {
            return Ok(keyring);
        }
        let keyring = Keyring(random_bytes());
        store.commit(&[keyring.sealed_for(dir)?].into()).await?;
        Ok(keyring)
    }

    /// The stored form, under the master key of this directory, which is made if there is none.
    pub fn sealed_for(&self, dir: &Path) -> Result<Change, StoreError> {
        let master = match master_keys(dir)?.first() {
            Some(master) => *master,
            None => write_master_key(&dir.join(STATE_FOLDER)).map_err(|error| {
                StoreError::failed(format_args!("cannot write {STATE_FOLDER}/{MASTER_KEY_FILE}: {error}"))
            })?,
        };
        Ok(Change::put(Table::Meta, ROOT_KEY, Cipher::new(&master).seal(&self.0)))
    }

    /// A key that tells nothing of the root, or of the key for any other purpose.
    pub fn derive(&self, purpose: &str) -> Secret {
        KeyedHash::new(&self.0).of([purpose.as_bytes()])
    }
}

impl KeyedHash {
    pub fn new(secret: &Secret) -> KeyedHash {
        KeyedHash(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub fn of<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
        let mut context = hmac::Context::with_key(&self.0);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        finish(context.sign())
    }
}

#[expect(clippy::expect_used, reason = "only a key of another length, or 64 GiB of text, is refused")]
impl Cipher {
    pub fn new(secret: &Secret) -> Cipher {
        Cipher(LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, secret).expect("a 256-bit key")))
    }

    /// With a random nonce, which leads the result.
    pub fn seal(&self, plain: &[u8]) -> Vec<u8> {
        let (nonce, mut text) = (random_bytes::<NONCE_LEN>(), plain.to_vec());
        self.seal_in_place(nonce, &mut text);
        [&nonce[..], &text].concat()
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.split_first_chunk()?;
        self.open_with(*nonce, text.to_vec())
    }

    pub fn seal_in_place(&self, nonce: [u8; NONCE_LEN], text: &mut Vec<u8>) {
        self.0.seal_in_place_append_tag(Nonce::from(&nonce), Aad::empty(), text).expect("a short text");
    }

    pub fn open_with(&self, nonce: [u8; NONCE_LEN], mut text: Vec<u8>) -> Option<Vec<u8>> {
        let length = self.0.open_in_place(Nonce::from(&nonce), Aad::empty(), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}

pub fn decode_secret(text: &str) -> Option<Secret> {
    BASE64_STANDARD.decode(text.trim()).ok()?.try_into().ok()
}

pub fn has_master_key(dir: &Path) -> Result<bool, StoreError> {
    Ok(!master_keys(dir)?.is_empty())
}

/// The variable's, and then the file's.
fn master_keys(dir: &Path) -> Result<Vec<Secret>, StoreError> {
    let variable = std::env::var(MASTER_KEY_VARIABLE).ok().map(|text| (MASTER_KEY_VARIABLE, text));
    let file = SourceFile::read(&dir.join(STATE_FOLDER), MASTER_KEY_FILE).map_err(StoreError::failed)?;
    let decode =
        |(place, text): (&'static str, String)| decode_secret(&text).ok_or(StoreError::BadMasterKey(place));
    variable
        .into_iter()
        .chain(file.map(|file| (MASTER_KEY_FILE, file.text.to_string())))
        .map(decode)
        .collect()
}

/// It is on disk before anything is sealed with it.
fn write_master_key(folder: &Path) -> std::io::Result<Secret> {
    let (master, unfinished) = (random_bytes(), folder.join("master.key.new"));
    let mut file =
        std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    writeln!(file, "{}", BASE64_STANDARD.encode(master))?;
    file.sync_all()?;
    std::fs::hard_link(&unfinished, folder.join(MASTER_KEY_FILE))?;
    std::fs::remove_file(unfinished)?;
    std::fs::File::open(folder)?.sync_all()?;
    Ok(master)
}

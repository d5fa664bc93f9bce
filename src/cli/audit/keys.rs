//! `audit key` and `audit checkpoint`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::audit::checkpoint::{self, PublicKey, Signer};
use crate::audit::{FactsKey, event};
use crate::cli::{Done, Error, Exit, connect, say};
use crate::config::SourceFile;
use crate::control::Operator;
use crate::keyring::{Keyring, decode_secret};

#[derive(clap::Args)]
pub struct Options {
    /// Sign with a new key from now on. The old public keys stay in the list
    #[arg(long)]
    rotate: bool,
    /// Print the secret key that opens the rows' sealed facts, for a reviewer who may see arguments
    #[arg(long, conflicts_with = "rotate")]
    facts: bool,
}

#[derive(clap::Args)]
pub struct FactsKeyFile {
    /// The output of `audit key --facts`, in place of the gateway directory's key
    #[arg(long, value_name = "FILE")]
    facts_key: Option<PathBuf>,
}

pub async fn run(dir: &Path, Options { rotate, facts }: Options) -> Done {
    let (store, keyring) = open(dir).await?;
    if facts {
        say(BASE64_STANDARD.encode(FactsKey::of(&keyring).secret))?;
        return Ok(Exit::Good);
    }
    if rotate {
        let rotated = Signer::read(&store, &keyring).await?.rotated(&keyring);
        store
            .record(dir, event::KEY_CHANGE, "checkpoints are signed with a new key".into(), vec![rotated])
            .await?;
    }
    let keys = Signer::read(&store, &keyring).await?.public_keys();
    say(keys.iter().map(PublicKey::to_pem).collect::<String>().trim_end())?;
    Ok(Exit::Good)
}

pub async fn checkpoint(dir: &Path) -> Done {
    let (store, keyring) = open(dir).await?;
    let checkpoint = Signer::read(&store, &keyring).await?.sign(checkpoint::heads(&store).await?);
    say(serde_json::to_string(&checkpoint)?)?;
    Ok(Exit::Good)
}

/// Those in the file, or else the gateway directory's.
pub async fn public_keys(dir: &Path, file: Option<&Path>) -> Result<Vec<PublicKey>, Error> {
    let Some(file) = file else {
        let (store, keyring) =
            open(dir).await.map_err(|error| format!("{error}; or give the keys with --public-key"))?;
        return Ok(Signer::read(&store, &keyring).await?.public_keys());
    };
    let fault = || {
        format!("{} does not hold Ed25519 public keys, as `gatewright audit key` prints them", file.display())
    };
    Ok(PublicKey::all_in(text_of(file)?.as_bytes()).ok_or_else(fault)?)
}

impl FactsKeyFile {
    pub async fn read(&self, dir: &Path) -> Result<FactsKey, Error> {
        let Some(file) = &self.facts_key else {
            let opened =
                open(dir).await.map_err(|error| format!("{error}; or give the key with --facts-key"))?;
            return Ok(FactsKey::of(&opened.1));
        };
        let fault =
            || format!("{} does not hold a key, as `gatewright audit key --facts` prints it", file.display());
        Ok(FactsKey::new(decode_secret(&text_of(file)?).ok_or_else(fault)?))
    }
}

pub fn text_of(file: &Path) -> Result<Arc<str>, Error> {
    let read =
        SourceFile::read(Path::new(""), &file.to_string_lossy()).map_err(|problem| problem.to_string())?;
    Ok(Arc::clone(&read.ok_or_else(|| format!("there is no file {}", file.display()))?.text))
}

async fn open(dir: &Path) -> Result<(Operator, Keyring), Error> {
    let store = connect(dir).await?;
    let keyring =
        Keyring::read(dir, &store).await?.ok_or("no gateway has run in this directory, so it has no keys")?;
    Ok((store, keyring))
}

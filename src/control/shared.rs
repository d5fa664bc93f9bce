//! Whether a directory's store is in PostgreSQL, and moving one there.

use std::path::Path;
use std::sync::OnceLock;

use super::{has_database, make_state_folder, open_store};
use crate::config::{STATE_FOLDER, Settings};
use crate::keyring::{Keyring, MASTER_KEY_VARIABLE, ROOT_KEY, has_master_key};
use crate::postgres::Database;
use crate::store::{Change, Lock, PostgresStore, Store, StoreError, Table, copy_tables, get};
use crate::upstream::Environment;

/// In the state folder. Without it, forgetting the URL would quietly begin an empty store, with every budget reset.
const MARKER: &str = "store-is-in-postgres";

static CHOSEN: OnceLock<String> = OnceLock::new();

/// From the command line, for the rest of the process. It comes before the setting.
pub fn choose(url: String) {
    CHOSEN.get_or_init(|| url);
}

pub fn is_marked(dir: &Path) -> bool {
    dir.join(STATE_FOLDER).join(MARKER).exists()
}

/// `None` if the store is sled.
pub async fn open(dir: &Path) -> Result<Option<PostgresStore>, StoreError> {
    let url = match CHOSEN.get() {
        Some(url) => Some(url.clone()),
        None => written_url(dir)?,
    };
    match url {
        Some(url) => connect(&url, dir).await.map(Some),
        None if is_marked(dir) => Err(StoreError::Unusable(format!(
            "this directory's store is in PostgreSQL; give its URL with --store or GATEWRIGHT_STORE, or remove {STATE_FOLDER}/{MARKER} to use sled"
        ))),
        None => Ok(None),
    }
}

/// Readies the store for a replica. Of those that start together, one makes the keys.
pub async fn join(dir: &Path, store: &PostgresStore) -> Result<(), StoreError> {
    if !has_master_key(dir)? {
        let how = "`openssl rand -base64 32` makes one";
        return Err(StoreError::Unusable(format!(
            "replicas share a master key, so set {MASTER_KEY_VARIABLE} to the same on each; {how}"
        )));
    }
    let turn = store.turn(Lock::Configuration).await?;
    if has_database(&dir.join(STATE_FOLDER)) && !is_marked(dir) && Keyring::read(dir, store).await?.is_none()
    {
        let choices = "take it along with `gatewright move-store URL`, or remove .gatewright to begin anew";
        return Err(StoreError::Unusable(format!(
            "the database is empty, and this directory has a store of its own; {choices}"
        )));
    }
    Keyring::read_or_create(dir, store).await?;
    turn.end().await;
    mark(dir)
}

/// The keys go last, so a database without them holds no finished move, and the command can be run again.
pub async fn move_from_sled(dir: &Path, url: &str, copied: &(dyn Fn() + Sync)) -> Result<(), StoreError> {
    let unusable = |text: &str| StoreError::Unusable(text.into());
    if is_marked(dir) {
        return Err(unusable("this directory's store is in PostgreSQL already"));
    }
    let source = open_store(dir).map_err(|error| {
        if matches!(error, StoreError::InUse) { unusable("stop the gateway first") } else { error }
    })?;
    let keyring = Keyring::read(dir, &source)
        .await?
        .ok_or_else(|| unusable("no gateway has run in this directory, so there is nothing to move"))?;
    let target = connect(url, dir).await?;
    let check_unused = async || {
        get(&target, Table::Meta, ROOT_KEY)
            .await?
            .map_or(Ok(()), |_| Err(unusable("the database holds a store already")))
    };
    let turn = target.turn(Lock::Configuration).await?;
    check_unused().await?;
    // An unfinished move may have left an approval that has been used since.
    target.clear().await?;
    turn.end().await;
    let is_wanted = |change: &Change| {
        copied();
        change.table != Table::Meta || change.key != ROOT_KEY.as_bytes()
    };
    copy_tables(&source, &target, &is_wanted).await?;
    let _turn = target.turn(Lock::Configuration).await?;
    check_unused().await?;
    target.commit(&[keyring.sealed_for(dir)?].into()).await?;
    mark(dir)
}

/// Invalid settings are not passed over: a misspelt or misplaced `store` would send the command to sled.
fn written_url(dir: &Path) -> Result<Option<String>, StoreError> {
    let settings = Settings::load(dir).map_err(|problems| {
        let faults = Vec::from_iter(problems.iter().map(ToString::to_string)).join("; ");
        StoreError::Unusable(format!("{faults}; until that is fixed, it is not known which store to use"))
    })?;
    let url = settings.store.map(|url| Environment::default().expand_variables(&url));
    url.transpose().map_err(StoreError::Unusable)
}

async fn connect(url: &str, dir: &Path) -> Result<PostgresStore, StoreError> {
    PostgresStore::open(
        Database::parse(url, dir)
            .map_err(|fault| StoreError::Unusable(format!("the store's URL: {fault}")))?,
    )
    .await
}

fn mark(dir: &Path) -> Result<(), StoreError> {
    let marker = make_state_folder(dir)?.join(MARKER);
    std::fs::write(&marker, "").map_err(StoreError::at(&marker))
}

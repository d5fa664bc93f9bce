//! `backup`, `restore` and `move-store`.

use std::path::Path;

use super::{Done, Exit, audit, connect, progress, require_gateway_directory, say};
use crate::audit::event;
use crate::control::{Operator, backup, shared};

pub async fn backup(dir: &Path, to: &Path) -> Done {
    if to.exists() {
        return Err(format!("{} exists, and a backup overwrites nothing", to.display()).into());
    }
    let store = connect(dir).await?;
    if matches!(store, Operator::Unused) {
        return Err("no gateway has run in this directory, so there is nothing to back up".into());
    }
    store.record(dir, event::STORE_CHANGE, "a backup was begun".into(), Vec::new()).await?;
    backup::take(dir, &store, &audit::settings(dir)?.archives(dir), to).await?;
    say(format_args!(
        "Saved to {}. It holds the gateway's keys, so keep it as safe as .gatewright.",
        to.display()
    ))?;
    Ok(Exit::Good)
}

pub async fn restore(dir: &Path, from: &Path) -> Done {
    backup::check(from)?;
    require_gateway_directory(dir)?;
    if shared::is_marked(dir) || shared::open(dir).await?.is_some() {
        return Err("a backup is restored as a sled store; do that in another directory, then `gatewright move-store` to an empty database".into());
    }
    backup::stage(dir, from, &audit::settings(dir)?.archives(dir)).await?;
    // With no gateway running, opening the store is what puts the copy in place.
    let is_restarting = Operator::connect(dir).await?.restart().await?;
    let when = if is_restarting {
        "The gateway finishes its calls, and starts again on the backup"
    } else {
        "Restored"
    };
    say(format_args!("{when}. Whatever it replaces is kept in .gatewright/replaced-*."))?;
    Ok(Exit::Good)
}

pub async fn move_store(dir: &Path, url: &str) -> Done {
    let bar = progress(None, "entries");
    shared::move_from_sled(dir, url, &|| bar.inc(1)).await?;
    bar.finish_and_clear();
    say(
        "Moved. Start the replicas with --store and this directory's master key: GATEWRIGHT_MASTER_KEY if it is set, and otherwise the one in .gatewright/master.key.",
    )?;
    Ok(Exit::Good)
}

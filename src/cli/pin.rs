//! `pin`: shows what the upstreams have changed, and writes exactly what it showed to the lock file.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use super::change::{apply, save};
use super::{Done, Exit, remark, say, visible};
use crate::audit::event;
use crate::catalog::{Definition, ServerDefinitions, Standing, Status};
use crate::config::{Config, LOCK_FILE, Lock, Problems};
use crate::control::Operator;
use crate::gateway::{Known, LoadError};
use crate::json::Json;

pub async fn run(dir: &Path, yes: bool) -> Done {
    let operator = Operator::connect(dir).await?;
    let mut known = Known::read(&operator).await?;
    let listing = operator.list_tools(dir, known.clone()).await?;
    remark(listing.warnings);
    let (files, _) = Config::load(dir).map_err(LoadError::Invalid)?;
    let config = files.with_managed(&known.managed, &mut Problems::default());
    // A server that does not answer now keeps the pins that it has.
    known.current.clear();
    for (key, text) in listing.tools {
        known.current.insert(key, Arc::new(ServerDefinitions::new(&Json::parse(text.as_bytes())?)));
    }
    known.follow_lock(&config);

    let mut differences = Vec::new();
    for (server, standings) in known.standings() {
        for standing in &standings {
            differences.extend(show(&format!("{server}.{}", standing.definition.name), standing)?);
        }
    }
    let mut lock = Lock::default();
    for (key, listed) in known.pins.iter().chain(&known.current) {
        lock.0.insert(key.clone(), Json::parse(&listed.text)?);
    }
    let exit = if listing.has_every_answer { Exit::Good } else { Exit::Undecided };
    if differences.is_empty() && config.lock.as_ref().is_some_and(|old| old.0.keys().eq(lock.0.keys())) {
        say("No definition has changed.")?;
        return Ok(exit);
    }
    if !differences.is_empty() && !yes && !is_accepted()? {
        say("Nothing was accepted. `gatewright pin --yes` accepts these definitions.")?;
        return Ok(Exit::Finding);
    }
    save(dir, LOCK_FILE, &lock.to_text())?;
    say(format_args!("Wrote {LOCK_FILE}."))?;
    apply(
        dir,
        event::PINS_CHANGE,
        format!("accepted {} definitions: {:.2000}", differences.len(), differences.join(", ")),
    )
    .await?;
    Ok(exit)
}

/// Returns the tool's name if it differs from its pin.
fn show(name: &str, standing: &Standing) -> std::io::Result<Option<String>> {
    let text = |definition: &Definition| format!("{:#}\n", definition.substance());
    let (what, old, new) = match &standing.status {
        Status::Pinned => return Ok(None),
        Status::Changed(pin) => ("has changed", text(pin), text(&standing.definition)),
        Status::New => ("is new", String::new(), text(&standing.definition)),
        Status::Withdrawn => ("is no longer listed", String::new(), String::new()),
    };
    say(format_args!("{} {what}", visible(name)))?;
    let difference = similar::TextDiff::from_lines(&old, &new).unified_diff().to_string();
    difference.lines().try_for_each(|line| say(format_args!("  {}", visible(line))))?;
    Ok(Some(name.to_owned()))
}

fn is_accepted() -> std::io::Result<bool> {
    let mut answer = String::new();
    if std::io::stdin().is_terminal() {
        remark("Accept these definitions? [y/N] ");
        std::io::stdin().read_line(&mut answer)?;
    }
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

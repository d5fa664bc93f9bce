//! `check`, `schema` and `reload`.

use std::path::Path;
use std::time::Duration;

use super::{Done, Error, Exit, Format, loader, remark, say, stored};
use crate::config::{Problems, Settings, Severity};
use crate::control::{Operator, Reloaded};
use crate::gateway::{Ask, Known, LoadError, Snapshot};

/// How long a server gets to list its tools. After that, what it listed before is used.
pub const PATIENCE: Ask = Ask::UnlessLocked(Duration::from_secs(10));

pub async fn check(dir: &Path, format: Format) -> Done {
    let (snapshot, problems) = match load(dir).await? {
        Ok((snapshot, problems)) => (Some(snapshot), problems),
        Err(problems) => (None, problems),
    };
    let [errors, held, warnings] =
        [Severity::Error, Severity::Held, Severity::Warning].map(|kind| problems.count(kind));
    if format == Format::Json {
        let digest = snapshot.as_ref().map(|snapshot| &snapshot.digest);
        say(serde_json::json!({"valid": errors + held == 0, "digest": digest, "problems": problems}))?;
    } else {
        remark(problems.render());
        say(match &snapshot {
            Some(snapshot) if held == 0 => format!(
                "Valid. Endpoints: {}, tools: {}, policies: {}, principals: {}, warnings: {warnings}.",
                snapshot.catalog.endpoints.len(),
                snapshot.catalog.tools.len(),
                snapshot.policies.count(),
                snapshot.directory.principals().len(),
            ),
            Some(_) => {
                format!("The gateway would run with some tools held back. Mismatches with upstreams: {held}.")
            }
            None => format!("Not valid. Errors: {errors}."),
        })?;
    }
    Ok(match (errors, held) {
        (0, 0) => Exit::Good,
        (0, _) => Exit::Finding,
        _ => Exit::Unusable,
    })
}

/// The schema is most wanted while a policy does not validate, so it is printed then too.
pub async fn schema(dir: &Path) -> Done {
    let known = stored(dir).await?;
    let schema = loader(dir).schema(known, PATIENCE).await?;
    say(schema.trim_end())?;
    Ok(Exit::Good)
}

pub async fn reload(dir: &Path) -> Done {
    let reloaded = Operator::connect(dir).await?.reload().await?;
    match reloaded {
        Reloaded::Yes { warnings } => {
            remark(warnings);
            say("Reloaded.")?;
        }
        Reloaded::Refused(report) => return Err(format!("{report}, so the running one stays").into()),
        Reloaded::NotRunning => {
            load(dir).await?.map_err(LoadError::Invalid)?;
            say("No gateway is running here. The files are valid, and apply when it starts.")?;
        }
    }
    Ok(Exit::Good)
}

async fn load(dir: &Path) -> Result<Result<(Snapshot, Problems), Problems>, Error> {
    // Invalid settings name no store, and the load then reports them with the faults of the other files.
    let known = if Settings::load(dir).is_ok() { stored(dir).await? } else { Known::default() };
    match loader(dir).load(known, None, PATIENCE).await {
        Ok(loaded) => Ok(Ok(loaded)),
        Err(LoadError::Invalid(problems)) => Ok(Err(problems)),
        Err(error) => Err(error.into()),
    }
}

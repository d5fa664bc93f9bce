//! `approvals list`, `approve` and `reject`.

use std::path::Path;

use jiff::Timestamp;

use super::{Done, Exit, Format, connect, remark, say, visible};
use crate::control::AdminRequest;
use crate::gateway::Shelf;
use crate::json::Json;
use crate::keyring::Keyring;
use crate::meter::Approvals;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the waiting calls with their arguments, and those that are decided but not used
    List {
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Let a waiting call through, once
    Approve(Decision),
    /// Refuse a waiting call
    Reject(Decision),
}

#[derive(clap::Args)]
pub struct Decision {
    id: String,
    /// Your own API key. Other users of this machine can see an argument, so prefer the variable
    #[arg(long, env = "GATEWRIGHT_KEY", hide_env_values = true)]
    key: String,
    /// After a rejection, the caller is shown it
    #[arg(long)]
    note: Option<String>,
}

pub async fn run(dir: &Path, command: Command) -> Done {
    let (verb, done, Decision { id, key, note }) = match command {
        Command::List { format } => return list(dir, format).await,
        Command::Approve(decision) => ("approve", "Approved for one use", decision),
        Command::Reject(decision) => ("reject", "Rejected", decision),
    };
    let (route, body) = (format!("approvals/{{id}}/{verb}"), serde_json::json!({"note": note}).to_string());
    let request = AdminRequest { key, method: "POST".into(), route, id: Some(id), body };
    match connect(dir).await?.administer(dir, request).await? {
        Ok(decided) => say(format_args!("{done}:\n{}", describe(&Json::parse(decided.as_bytes())?)))?,
        Err(refusal) => {
            remark(format_args!("refused: {}\n", visible(&refusal)));
            return Ok(Exit::Finding);
        }
    }
    Ok(Exit::Good)
}

async fn list(dir: &Path, format: Format) -> Done {
    let (store, mut all) = (connect(dir).await?, Approvals::default());
    if let Some(keyring) = Keyring::read(dir, &store).await? {
        Shelf::new(&keyring).read_all(&store).await?.into_iter().for_each(|approval| all.put(approval));
    }
    let all = Vec::from_iter(all.all(Timestamp::now()).iter().map(|approval| approval.shown(true)));
    say(match format {
        Format::Json => Json::from(all).to_string(),
        Format::Text if all.is_empty() => "No call is waiting.".into(),
        Format::Text => Vec::from_iter(all.iter().map(describe)).join("\n\n"),
    })?;
    Ok(Exit::Good)
}

fn describe(approval: &Json) -> String {
    let text = |key| visible(approval.get(key).and_then(Json::as_str).unwrap_or_default());
    let after = |word, key| {
        Some(text(key))
            .filter(|text| !text.is_empty())
            .map(|text| format!(" {word} {text}"))
            .unwrap_or_default()
    };
    let json = |key| approval.get(key).map(|value| visible(&value.to_string())).unwrap_or_default();
    format!(
        "{}  {}{} until {:.19}Z\n  {}{} calls {}, stopped by {}\n  {}",
        text("id"),
        text("status"),
        after("by", "approver"),
        text("expires"),
        text("caller"),
        after("for", "on_behalf_of"),
        text("tool"),
        json("policies"),
        json("arguments")
    )
}

//! `key`: edits the roster in place, keeping its comments, and has a running gateway load it.

use std::path::Path;

use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

use super::change::{apply, save};
use super::{Done, Error, Exit, Format, say};
use crate::audit::event;
use crate::config::{Config, KeyDigest, Problems, ROSTER_FILE, Roster, SourceFile, decode_toml};
use crate::digest::sha256;
use crate::gateway::LoadError;
use crate::identity::new_api_key;

/// `sha256:` and twelve digits: enough to tell keys apart.
const SHORT_DIGEST: usize = 19;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key, once. The roster keeps only its digest, and gains the agent if it is new
    New(New),
    /// List the keys' digests and their holders
    List {
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Revoke one key, or all keys of an agent or user
    Revoke {
        /// An id, a digest from `key list`, or the key itself
        which: String,
    },
}

#[derive(clap::Args)]
pub struct New {
    /// The agent or user, such as acme::bot
    id: String,
    /// If the id is new, make it a user and not an agent
    #[arg(long)]
    user: bool,
    /// Also bind it to this server
    #[arg(long, value_name = "SERVER")]
    bind: Vec<String>,
    /// Also give it this capability
    #[arg(long)]
    capability: Vec<String>,
    /// Also put it in this group
    #[arg(long)]
    group: Vec<String>,
}

struct Key {
    table: &'static str,
    holder: String,
    digest: String,
}

pub async fn run(dir: &Path, command: Command) -> Done {
    // Two commands at once would each save the roster without the other's change.
    let folder = std::fs::File::open(dir.join("policies"))
        .map_err(|_| "there is no policies/ here; run `gatewright init`")?;
    folder.lock()?;
    let (mut document, roster) = read_roster(dir)?;
    let holders = [("agents", &roster.agents), ("users", &roster.users)].into_iter();
    let keys = holders.flat_map(|(table, holders)| {
        holders.iter().flat_map(move |(id, holder)| {
            holder.keys.iter().map(move |digest| Key {
                table,
                holder: id.to_string(),
                digest: digest.to_string(),
            })
        })
    });
    match command {
        Command::List { format } => list(keys, format),
        Command::New(new) => {
            let is_user =
                roster.users.contains_key(&*new.id) || (new.user && !roster.agents.contains_key(&*new.id));
            let (key, digest) = new_api_key();
            let holder = holder_in(&mut document, if is_user { "users" } else { "agents" }, &new.id)?;
            let grants = [("bindings", &new.bind), ("capabilities", &new.capability), ("groups", &new.group)];
            append(holder, "keys", &[digest.to_string()]);
            grants.iter().for_each(|(name, values)| append(holder, name, values));
            let edited = SourceFile::new(ROSTER_FILE, &document.to_string());
            Config::load_edited(dir, Some(edited)).map_err(LoadError::Invalid)?;
            save(&dir.join(ROSTER_FILE), &document.to_string())?;
            say(key)?;
            eprintln!("That is the key of {}. It is not stored, so keep it now.", new.id);
            apply(
                dir,
                event::KEY_CHANGE,
                format!("gave {} the key {:.SHORT_DIGEST$}", new.id, digest.to_string()),
            )
            .await
        }
        Command::Revoke { which } => {
            let revoked = select(keys.collect(), which.trim())?;
            for key in &revoked {
                let digests = holder_in(&mut document, key.table, &key.holder)?
                    .get_mut("keys")
                    .and_then(Item::as_array_mut);
                let is_revoked = |digest: &str| digest.eq_ignore_ascii_case(&key.digest);
                digests
                    .into_iter()
                    .for_each(|all| all.retain(|digest| !digest.as_str().is_some_and(is_revoked)));
            }
            save(&dir.join(ROSTER_FILE), &document.to_string())?;
            let revoked: Vec<_> = revoked
                .iter()
                .map(|key| format!("{:.SHORT_DIGEST$} of {}", key.digest, key.holder))
                .collect();
            let exit = apply(dir, event::KEY_CHANGE, format!("revoked {}", revoked.join(", "))).await?;
            say(format_args!("Revoked {}.", revoked.join(", ")))?;
            Ok(exit)
        }
    }
}

fn read_roster(dir: &Path) -> Result<(DocumentMut, Roster), Error> {
    let mut problems = Problems::default();
    let file = problems.take(SourceFile::read(dir, ROSTER_FILE));
    let file = file.map(|file| file.unwrap_or_else(|| SourceFile::new(ROSTER_FILE, "")));
    match file.and_then(|file| Some((problems.take(decode_toml(&file))?.value, file))) {
        Some((roster, file)) => Ok((file.text.parse()?, roster)),
        None => Err(LoadError::Invalid(problems).into()),
    }
}

fn list(keys: impl Iterator<Item = Key>, format: Format) -> Done {
    match format {
        Format::Json => say(keys
            .map(|key| serde_json::json!({"id": key.holder, "key": key.digest}))
            .collect::<serde_json::Value>())?,
        Format::Text => keys
            .into_iter()
            .try_for_each(|key| say(format_args!("{:.SHORT_DIGEST$}  {}", key.digest, key.holder)))?,
    }
    Ok(Exit::Good)
}

fn select(keys: Vec<Key>, which: &str) -> Result<Vec<Key>, Error> {
    let (of_holder, others): (Vec<Key>, Vec<Key>) = keys.into_iter().partition(|key| key.holder == which);
    if !of_holder.is_empty() {
        return Ok(of_holder);
    }
    let start = format!("sha256:{}", which.trim_start_matches("sha256:").to_lowercase());
    let as_key = KeyDigest(sha256(which.as_bytes())).to_string();
    let matches =
        |key: &Key| key.digest == as_key || (start.len() >= SHORT_DIGEST && key.digest.starts_with(&start));
    let matching: Vec<Key> = others.into_iter().filter(matches).collect();
    match matching.len() {
        0 => Err("no key matches; give an id or a digest from `gatewright key list`".into()),
        _ => Ok(matching),
    }
}

fn holder_in<'a>(
    document: &'a mut DocumentMut,
    table: &str,
    id: &str,
) -> Result<&'a mut dyn TableLike, Error> {
    if id.trim().is_empty() {
        return Err("the id is empty".into());
    }
    let mut heading = Table::new();
    heading.set_implicit(true);
    let mut holder = Table::new();
    // In a file of comments only, they would otherwise end up below the new table.
    if document.is_empty() {
        holder.decor_mut().set_prefix(format!("{}\n", document.trailing().as_str().unwrap_or_default()));
        document.set_trailing("");
    }
    let holders = document.entry(table).or_insert(heading.into());
    let holder =
        if holders.is_inline_table() { holder.into_inline_table().into() } else { Item::from(holder) };
    let holder = holders
        .as_table_like_mut()
        .and_then(|holders| holders.entry(id).or_insert(holder).as_table_like_mut());
    Ok(holder.ok_or("the roster has a shape that cannot be edited")?)
}

fn append(holder: &mut dyn TableLike, name: &str, values: &[String]) {
    for value in values {
        let list = holder.entry(name).or_insert(Array::new().into()).as_array_mut();
        list.filter(|list| list.iter().all(|held| held.as_str() != Some(value)))
            .into_iter()
            .for_each(|list| list.push(value));
    }
}

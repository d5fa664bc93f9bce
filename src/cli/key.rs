//! `key`: the API keys and certificates in the roster.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use smol_str::SmolStr;
use toml_edit::{InlineTable, Value};

use super::change::apply;
use super::roster_file::{Grantee, RosterFile};
use super::{Done, Error, Exit, Format, remark, say};
use crate::audit::event;
use crate::config::{ApiKey, CertificateId, KeyDigest, KeyTerms, Roster};
use crate::identity::new_api_key;

/// `sha256:` and twelve digits: enough to tell keys apart.
pub const SHORT_DIGEST: usize = 19;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key, once. The roster keeps only its digest, and gains the agent if it is new
    New {
        #[command(flatten)]
        grantee: Grantee,
        /// How long it lasts, such as 90d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
        /// Rotate: the id's other keys last only this much longer
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        overlap: Option<Duration>,
    },
    /// List the digests of the roster's keys and certificates, and their holders
    List {
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Revoke one key or certificate, or all of an agent's or user's
    Revoke {
        /// An id, a digest from `key list`, or the key itself
        which: String,
    },
}

struct Held {
    holder: SmolStr,
    /// The roster's list, and the place in it.
    list: &'static str,
    position: usize,
    name: String,
    expires: Option<Timestamp>,
}

pub async fn run(dir: &Path, command: Command) -> Done {
    let file = RosterFile::open(dir)?;
    match command {
        Command::List { format } => list(&held_in(&file.roster), format),
        Command::New { grantee, expires, overlap } => {
            new(dir, file, &grantee, KeyTerms::from_now(expires, overlap)?).await
        }
        Command::Revoke { which } => revoke(dir, file, which.trim()).await,
    }
}

async fn new(dir: &Path, mut file: RosterFile<'_>, grantee: &Grantee, terms: KeyTerms) -> Done {
    let id = &grantee.id;
    let others = file.roster.holder(id).map(|(_, holder)| holder.keys.clone()).unwrap_or_default();
    for (position, other) in others.into_iter().enumerate() {
        let expires = terms.for_other_key(other.expires);
        if expires != other.expires {
            file.list(id, false, "keys")?.replace(position, written(ApiKey { expires, ..other })?);
        }
    }
    let (key, digest) = new_api_key();
    let file = file.grant(grantee, "keys", written(ApiKey { digest, expires: terms.expires })?).await?;
    file.save()?;
    say(key)?;
    remark(format_args!("That is the key of {id}. It is not stored, so keep it now.\n"));
    apply(dir, event::KEY_CHANGE, format!("gave {id} the key {digest:.SHORT_DIGEST$}")).await
}

async fn revoke(dir: &Path, mut file: RosterFile<'_>, which: &str) -> Done {
    let revoked = select(held_in(&file.roster), which)?;
    // From the last, so that the positions of the others stay as they are.
    for held in revoked.iter().rev() {
        file.list(&held.holder, false, held.list)?.remove(held.position);
    }
    let file = file.finish();
    file.save()?;
    let names = revoked.iter().map(|held| format!("{} of {}", held.short_name(), held.holder));
    let names = Vec::from_iter(names).join(", ");
    let exit = apply(dir, event::KEY_CHANGE, format!("revoked {names}")).await?;
    say(format_args!("Revoked {names}."))?;
    Ok(exit)
}

fn written(key: ApiKey) -> Result<Value, Error> {
    let Some(expires) = key.expires else { return Ok(key.digest.to_string().into()) };
    let expires: toml_edit::Datetime = format!("{expires:.0}").parse()?;
    Ok(InlineTable::from_iter([("digest", Value::from(key.digest.to_string())), ("expires", expires.into())])
        .into())
}

fn held_in(roster: &Roster) -> Vec<Held> {
    let mut all = Vec::new();
    for (id, _, holder) in roster.principals() {
        let held = |list, position, name, expires| Held { holder: id.clone(), list, position, name, expires };
        all.extend(
            holder
                .keys
                .iter()
                .enumerate()
                .map(|(position, key)| held("keys", position, key.digest.to_string(), key.expires)),
        );
        all.extend(holder.certificates.iter().enumerate().map(|(position, certificate)| match certificate {
            CertificateId::Digest(digest) => held("certificates", position, digest.to_string(), None),
            CertificateId::Name(name) => held("certificates", position, name.to_string(), None),
        }));
    }
    all
}

fn list(all: &[Held], format: Format) -> Done {
    if format == Format::Json {
        let described = all.iter().map(|held| {
            serde_json::json!({"id": held.holder, "key": held.name, "list": held.list, "expires": held.expires})
        });
        say(serde_json::Value::from_iter(described))?;
        return Ok(Exit::Good);
    }
    for held in all {
        let note = held.expires.map(|expires| format!("  expires {expires:.0}")).unwrap_or_default();
        say(format_args!(
            "{}  {}{note}{}",
            held.short_name(),
            held.holder,
            if held.list == "keys" { "" } else { "  certificate" }
        ))?;
    }
    Ok(Exit::Good)
}

fn select(all: Vec<Held>, which: &str) -> Result<Vec<Held>, Error> {
    let start = format!("sha256:{}", which.trim_start_matches("sha256:").to_lowercase());
    let as_key = KeyDigest::of(which.as_bytes()).to_string();
    let matches = |held: &Held| {
        [which, &as_key].contains(&&*held.name)
            || held.holder == which
            || (start.len() >= SHORT_DIGEST && held.name.starts_with(&start))
    };
    let matching: Vec<Held> = all.into_iter().filter(matches).collect();
    match matching.len() {
        0 => Err("nothing in the roster matches; give an id or a digest from `gatewright key list`. \
                  What the admin API created is revoked through that API"
            .into()),
        _ => Ok(matching),
    }
}

impl Held {
    fn short_name(&self) -> &str {
        self.name.get(..SHORT_DIGEST).filter(|_| self.name.starts_with("sha256:")).unwrap_or(&self.name)
    }
}

//! Edits the roster in place, keeping its comments.

use std::path::Path;
use std::sync::Arc;

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::{Error, change, stored};
use crate::config::{Config, Problems, ROSTER_FILE, Roster, SourceFile, decode_toml};
use crate::gateway::LoadError;

pub struct RosterFile<'a> {
    dir: &'a Path,
    document: DocumentMut,
    pub roster: Roster,
    /// Two commands at once would each save the roster without the other's change.
    lock: std::fs::File,
}

/// The new text alone, since a large roster's tree takes much memory.
pub struct EditedRoster<'a> {
    dir: &'a Path,
    file: Arc<SourceFile>,
    _lock: std::fs::File,
}

/// Who is to get a credential, and what else they are to hold.
#[derive(clap::Args)]
pub struct Grantee {
    /// The agent or user, such as acme::bot
    pub id: String,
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

impl<'a> RosterFile<'a> {
    pub fn open(dir: &'a Path) -> Result<RosterFile<'a>, Error> {
        let lock = std::fs::File::open(dir.join("policies"))
            .map_err(|_| "there is no policies/ here; run `gatewright init`")?;
        lock.lock()?;
        let mut problems = Problems::default();
        let file = problems.take(SourceFile::read(dir, ROSTER_FILE));
        let file = file.map(|file| file.unwrap_or_else(|| SourceFile::new(ROSTER_FILE, "")));
        match file.and_then(|file| Some((problems.take(decode_toml(&file))?.value, file))) {
            Some((roster, file)) => Ok(RosterFile { dir, document: file.text.parse()?, roster, lock }),
            None => Err(LoadError::Invalid(problems).into()),
        }
    }

    /// Adds the credential to the list `name`, along with the grants, if the directory stays valid.
    pub async fn grant(
        mut self,
        grantee: &Grantee,
        name: &str,
        credential: Value,
    ) -> Result<EditedRoster<'a>, Error> {
        let managed = stored(self.dir).await?.managed;
        if managed.agents.contains_key(&*grantee.id) || managed.users.contains_key(&*grantee.id) {
            return Err(format!(
                "`{}` was created through the admin API, so give it credentials there",
                grantee.id
            )
            .into());
        }
        let grants =
            [("bindings", &grantee.bind), ("capabilities", &grantee.capability), ("groups", &grantee.group)];
        let grants = grants
            .into_iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, Value::from(value))));
        for (name, value) in [(name, credential)].into_iter().chain(grants) {
            let list = self.list(&grantee.id, grantee.user, name)?;
            if value.as_str().is_none() || list.iter().all(|held| held.as_str() != value.as_str()) {
                list.push(value);
            }
        }
        let edited = self.finish();
        let (files, mut problems) =
            Config::load_edited(edited.dir, Some(Arc::clone(&edited.file))).map_err(LoadError::Invalid)?;
        files.with_managed(&managed, &mut problems);
        Ok(problems.stop_on_error().map(|_| edited).map_err(LoadError::Invalid)?)
    }

    /// One of a principal's lists. Both are created if need be.
    pub fn list(&mut self, id: &str, is_user_if_new: bool, name: &str) -> Result<&mut Array, Error> {
        if id.trim().is_empty() {
            return Err("the id is empty".into());
        }
        let is_user =
            self.roster.users.contains_key(id) || (is_user_if_new && !self.roster.agents.contains_key(id));
        let holder = holder_in(&mut self.document, if is_user { "users" } else { "agents" }, id);
        Ok(holder
            .and_then(|holder| holder.entry(name).or_insert(Array::new().into()).as_array_mut())
            .ok_or("the roster has a shape that cannot be edited")?)
    }

    pub fn finish(self) -> EditedRoster<'a> {
        let file = SourceFile::new(ROSTER_FILE, &self.document.to_string());
        EditedRoster { dir: self.dir, file, _lock: self.lock }
    }
}

impl EditedRoster<'_> {
    pub fn save(&self) -> Result<(), Error> {
        change::save(self.dir, ROSTER_FILE, &self.file.text)
    }
}

fn holder_in<'a>(document: &'a mut DocumentMut, table: &str, id: &str) -> Option<&'a mut dyn TableLike> {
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
    holders.as_table_like_mut()?.entry(id).or_insert(holder).as_table_like_mut()
}

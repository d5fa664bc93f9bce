//! Finds and reads the files of a gateway directory.

use std::collections::btree_map::Entry;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use super::decode::{self, Format};
use super::servers::{self, ServersFile};
use super::{
    Config, Configuration, ConnectorFile, Definitions, LOCK_FILE, Lock, Place, Placed, Problem, Problems,
    ROSTER_FILE, Settings, Severity, SourceFile,
};
use crate::digest::sha256_of_parts;

pub const SETTINGS_FILE: &str = "gatewright.toml";
/// With the settings, they hold all of the configuration.
pub const FOLDERS: [&str; 2] = ["mcps", "policies"];
const SERVERS_FILE: &str = "servers.json";

/// The first part of the action names that do not belong to a server.
pub const RESERVED_SERVER_KEYS: [&str; 3] = ["query", "automation", "gateway"];

struct Reader<'a> {
    dir: &'a Path,
    edited: Option<Arc<SourceFile>>,
    read: Vec<Arc<SourceFile>>,
    problems: Problems,
}

impl Config {
    /// The configuration with its warnings, or all that is wrong with it.
    pub fn load(dir: &Path) -> Result<(Config, Problems), Problems> {
        Config::load_edited(dir, None)
    }

    /// As if `edited` had been saved.
    pub fn load_edited(dir: &Path, edited: Option<Arc<SourceFile>>) -> Result<(Config, Problems), Problems> {
        let mut reader = Reader::new(dir, edited);
        reader.require_gateway_directory();
        let mut config = Config {
            settings: reader.toml(SETTINGS_FILE),
            roster: reader.toml(ROSTER_FILE),
            policies: reader.files("policies", ".cedar"),
            ..Config::default()
        };
        reader.warn_of_nested_policies();
        reader.layout("mcps", &mut config);
        for module in reader.names("mcps/modules").iter().filter(|name| dir.join(name).is_dir()) {
            reader.layout(module, &mut config);
        }
        config.digest =
            sha256_of_parts(reader.read.iter().flat_map(|file| [file.name.as_bytes(), file.text.as_bytes()]));

        Ok((config, reader.problems.stop_on_error()?))
    }
}

impl Default for Config {
    /// That of a directory without files.
    fn default() -> Config {
        Config {
            settings: Placed::absent(SETTINGS_FILE),
            roster: Placed::absent(ROSTER_FILE),
            policies: Vec::new(),
            endpoints: Definitions::new(),
            queries: Definitions::new(),
            automations: Definitions::new(),
            connectors: Definitions::new(),
            models: Definitions::new(),
            servers: Definitions::new(),
            lock: None,
            stored_names: Default::default(),
            digest: String::new(),
        }
    }
}

impl Settings {
    /// For commands that must work whatever state the other files are in.
    pub fn load(dir: &Path) -> Result<Settings, Problems> {
        Reader::new(dir, None).settings()
    }

    /// The same, but a directory without any configuration is an error.
    pub fn of_gateway_directory(dir: &Path) -> Result<Settings, Problems> {
        let mut reader = Reader::new(dir, None);
        reader.require_gateway_directory();
        reader.settings()
    }
}

impl Reader<'_> {
    fn new(dir: &Path, edited: Option<Arc<SourceFile>>) -> Reader<'_> {
        Reader { dir, edited, read: Vec::new(), problems: Problems::default() }
    }

    fn require_gateway_directory(&mut self) {
        if !FOLDERS.iter().chain([&SETTINGS_FILE]).any(|name| self.dir.join(name).exists()) {
            let problem = Problem::about_file(
                SETTINGS_FILE,
                format!("{} is not a gateway directory", self.dir.display()),
            );
            self.problems.push(problem.help("run `gatewright init` there, or name another with --dir"));
        }
    }

    fn settings(mut self) -> Result<Settings, Problems> {
        let settings = self.toml::<Settings>(SETTINGS_FILE).value;
        self.problems.stop_on_error().map(|_| settings)
    }

    /// Reads `mcps/`, or a module, which has the same layout.
    fn layout(&mut self, root: &str, config: &mut Config) {
        for file in self.files(root, ".json") {
            match file.name.strip_prefix(root).and_then(|name| name.strip_prefix('/')) {
                _ if file.name == LOCK_FILE => config.lock = self.problems.take(Lock::parse(&file)),
                Some(SERVERS_FILE) => self.servers(&file, config),
                _ => self.stack9(&file, &mut config.endpoints, |endpoint| &endpoint.key),
            }
        }
        for file in self.files(&format!("{root}/queries"), ".json") {
            self.stack9(&file, &mut config.queries, |query| &query.key);
        }
        for file in self.files(&format!("{root}/automations"), ".json") {
            self.stack9(&file, &mut config.automations, |automation| &automation.key);
        }
        for file in self.files(&format!("{root}/connectors"), ".json") {
            let kind = decode::json_tree(&file).ok().and_then(|tree| tree.get("type").cloned());
            match kind.is_some_and(|kind| kind.as_str() == Some("postgresql")) {
                true => self.connector(&file, config, Configuration::Database),
                false => self.connector(&file, config, Configuration::Web),
            }
        }
        for file in self.files(&format!("{root}/models"), ".json") {
            let name = Path::new(&file.name).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
            if let Some(value) = self.problems.take(decode::json_tree(&file)) {
                self.define(&mut config.models, name.into(), Placed { value, place: Place::root(&file) });
            }
        }
    }

    fn stack9<T: DeserializeOwned>(
        &mut self,
        file: &Arc<SourceFile>,
        all: &mut Definitions<T>,
        key: fn(&T) -> &SmolStr,
    ) {
        if let Some(definition) = decode::json::<T>(file, Format::Stack9, &mut self.problems) {
            let key = key(&definition).clone();
            self.check_key(&key, &definition.place.at("key"));
            self.define(all, key, definition);
        }
    }

    /// The shape of its `configuration` depends on its `type`.
    fn connector<C: DeserializeOwned>(
        &mut self,
        file: &Arc<SourceFile>,
        config: &mut Config,
        wrap: fn(C) -> Configuration,
    ) {
        if let Some(Placed { value, place }) =
            decode::json::<ConnectorFile<C>>(file, Format::Stack9, &mut self.problems)
        {
            self.check_key(&value.key, &place.at("key"));
            self.define(&mut config.connectors, value.key.clone(), Placed { value: value.map(wrap), place });
        }
    }

    fn servers(&mut self, file: &Arc<SourceFile>, config: &mut Config) {
        let Some(Placed { value, place }) =
            decode::json::<ServersFile>(file, Format::Ours, &mut self.problems)
        else {
            return;
        };
        let is_from_vs_code = decode::json_tree(file).is_ok_and(|tree| tree.get("servers").is_some());
        let table = place.at(if is_from_vs_code { "servers" } else { "mcpServers" });
        for (key, value) in value.servers {
            let place = table.at(&key);
            if RESERVED_SERVER_KEYS.contains(&key.as_str()) {
                let problem = place.error(format!("`{key}` names the gateway's own tools in policies"));
                self.problems.push(problem.help("give the server another key"));
            }
            let entry = Placed { value, place };
            self.problems.take(servers::check(&entry));
            self.define(&mut config.servers, key, entry);
        }
    }

    fn check_key(&mut self, key: &str, place: &Place) {
        let allowed = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
        if key.is_empty() || key.len() > 100 || !key.chars().all(allowed) {
            let problem = place.error(format!("`{key}` cannot be a key"));
            self.problems.push(problem.help("use 1 to 100 letters, digits, `_`, `-` and `.`"));
        }
    }

    fn define<T>(&mut self, all: &mut Definitions<T>, key: SmolStr, definition: Placed<T>) {
        match all.entry(key) {
            Entry::Vacant(slot) => drop(slot.insert(definition)),
            Entry::Occupied(first) => {
                let message =
                    format!("`{}` is also defined in {}", first.key(), first.get().place.file_name());
                self.problems
                    .push(definition.place.at("key").error(message).help("rename or remove one of them"));
            }
        }
    }

    fn toml<T: DeserializeOwned + Default>(&mut self, name: &str) -> Placed<T> {
        let misnamed = format!("{name}.txt");
        if self.dir.join(&misnamed).exists() {
            self.problems.push(ignored_as_text(&misnamed));
        }
        let decoded = self.file(name).and_then(|file| self.problems.take(decode::toml(&file)));
        decoded.unwrap_or_else(|| Placed::absent(name))
    }

    fn file(&mut self, name: &str) -> Option<Arc<SourceFile>> {
        let edited = self.edited.take_if(|file| file.name == name);
        let file = edited.or_else(|| self.problems.take(SourceFile::read(self.dir, name))?)?;
        self.read.push(Arc::clone(&file));
        Some(file)
    }

    fn files(&mut self, folder: &str, extension: &str) -> Vec<Arc<SourceFile>> {
        let mut files = Vec::new();
        for name in self.names(folder) {
            let lower_case = name.to_lowercase();
            if lower_case.ends_with(extension) {
                files.extend(self.file(&name));
            } else if lower_case.ends_with(&format!("{extension}.txt")) {
                self.problems.push(ignored_as_text(&name));
            }
        }
        files
    }

    /// A `forbid` in a folder that is not read would be lost without a word.
    fn warn_of_nested_policies(&mut self) {
        let mut folders = self.names("policies");
        folders.retain(|name| name != "policies/invariants" && self.dir.join(name).is_dir());
        while let Some(folder) = folders.pop() {
            for name in self.names(&folder) {
                // No further link is followed, since one could lead in a circle.
                if self.dir.join(&name).symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
                    folders.push(name);
                } else if name.to_lowercase().ends_with(".cedar") {
                    let problem = Problem::about_file(&name, "policies in a subfolder are not enforced")
                        .help("move the file to policies/, or for `prove` to policies/invariants/");
                    self.problems.push(problem.severity(Severity::Warning));
                }
            }
        }
    }

    /// A folder's entries, sorted, without the hidden ones that editors leave.
    fn names(&mut self, folder: &str) -> Vec<String> {
        let entries =
            std::fs::read_dir(self.dir.join(folder)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.unwrap_or_else(|error| {
            if error.kind() != std::io::ErrorKind::NotFound {
                self.problems
                    .push(Problem::about_file(folder, format!("the folder cannot be read: {error}")));
            }
            Vec::new()
        });
        let names = entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned());
        let mut names: Vec<_> =
            names.filter(|name| !name.starts_with('.')).map(|name| format!("{folder}/{name}")).collect();
        names.sort();
        names
    }
}

/// Notepad adds the extension, and Windows then hides it.
fn ignored_as_text(name: &str) -> Problem {
    Problem::about_file(name, "this file would be ignored").help("remove the `.txt`")
}

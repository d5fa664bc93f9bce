//! `completions` and `json-schema`: help for shells and editors.

use std::io::Write;
use std::path::PathBuf;

use clap::{CommandFactory, ValueEnum};
use schemars::Schema;

use super::{Cli, Done, Exit, say};
use crate::analysis::testing::TestFile;
use crate::config::schema::{of_connector, of_json, of_lock, of_servers, of_toml};
use crate::config::{AutomationFile, EndpointFile, QueryFile, Roster, Settings};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct SchemaOptions {
    /// The kind of file whose schema to print
    file: Option<File>,
    /// Write them all to this folder, each as KIND.json
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum File {
    Settings,
    Roster,
    Servers,
    Endpoint,
    Query,
    Automation,
    Connector,
    Lock,
    PolicyTests,
}

pub fn completions(shell: clap_complete::Shell) -> Done {
    // `generate` would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Good)
}

pub fn json_schema(options: SchemaOptions) -> Done {
    let Some(folder) = options.out else {
        options.file.iter().try_for_each(|file| say(format_args!("{:#}", file.schema().as_value())))?;
        return Ok(Exit::Good);
    };
    for file in File::value_variants() {
        let name = file.to_possible_value().unwrap_or_default();
        let path = folder.join(name.get_name()).with_extension("json");
        std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(&path, format!("{:#}\n", file.schema().as_value())))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        say(format_args!("wrote {}", path.display()))?;
    }
    Ok(Exit::Good)
}

impl File {
    fn schema(self) -> Schema {
        match self {
            File::Settings => of_toml::<Settings>(),
            File::Roster => of_toml::<Roster>(),
            File::Servers => of_servers(),
            File::Endpoint => of_json::<EndpointFile>(),
            File::Query => of_json::<QueryFile>(),
            File::Automation => of_json::<AutomationFile>(),
            File::Connector => of_connector(),
            File::Lock => of_lock(),
            File::PolicyTests => of_toml::<TestFile>(),
        }
    }
}

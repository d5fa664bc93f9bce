//! `init`.

use std::path::Path;

use super::change::create;
use super::{Done, Exit, say};
use crate::config::ROSTER_FILE;
use crate::policy::{STANDARD_FILE, STANDARD_POLICIES};

const SERVERS_FILE: &str = "mcps/servers.json";

const ROSTER: &str = r#"# Who exists and what they hold. `gatewright key new ID` adds an agent and its key.
#
# [agents."acme::bot"]
# groups = ["finance"]
# role = "analyst"              # a security role, for queries
# apps = { crm = 3 }            # app roles from 1 to 4, for automations
# bindings = ["kyc"]            # servers in mcps/servers.json
# capabilities = ["kyc.read"]
#
# [groups.finance]              # a group passes its grants to its members
#
# [roles.analyst]
# read = ["account"]            # likewise create, write and delete

[groups.admins]                 # may use the admin API
[groups.auditors]               # may only read there
[groups.approvers]              # may decide calls that wait for approval
"#;

#[derive(clap::Args)]
pub struct Options {
    /// An MCP server to put in the new mcps/servers.json
    #[arg(long, value_name = "KEY=URL", value_parser = key_and_url)]
    server: Vec<(String, String)>,
}

pub fn run(dir: &Path, options: &Options) -> Done {
    if !options.server.is_empty() && dir.join(SERVERS_FILE).exists() {
        return Err(
            format!("{SERVERS_FILE} exists, and `init` overwrites nothing; add the server there").into()
        );
    }
    let servers = options.server.iter().map(|(key, url)| (key.clone(), serde_json::json!({"url": url})));
    let servers = format!("{:#}\n", serde_json::json!({"mcpServers": serde_json::Map::from_iter(servers)}));
    let files = [(STANDARD_FILE, STANDARD_POLICIES), (ROSTER_FILE, ROSTER), (SERVERS_FILE, &servers)];
    for (name, text) in files {
        let created =
            create(&dir.join(name), text).map_err(|error| format!("cannot write {name}: {error}"))?;
        say(format_args!("{} {name}", if created { "wrote" } else { "kept " }))?;
    }
    let next = match options.server.first() {
        Some((key, _)) => format!("`gatewright key new ID --bind {key}`"),
        None => format!("add a server to {SERVERS_FILE}, then `gatewright key new ID --bind SERVER`"),
    };
    say(format_args!("Next: {next}, then `gatewright serve`."))?;
    say(
        "`gatewright review` shows who can do what, and `gatewright test` runs your cases in policies/tests/.",
    )?;
    Ok(Exit::Good)
}

fn key_and_url(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(key, url)| !key.contains('/') && url.contains("://"));
    parts.map(|(key, url)| (key.to_owned(), url.to_owned())).ok_or("write it as crm=https://crm.example/mcp")
}

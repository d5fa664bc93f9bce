//! `explain`.

use std::path::Path;

use smol_str::SmolStr;

use super::load;
use crate::analysis::{Explanation, MadeUp, Token, explain};
use crate::cli::replay::explain_stored_row;
use crate::cli::{Done, Exit, Format, say, show};
use crate::json::Json;

#[derive(clap::Args)]
pub struct Options {
    /// The agent or user who calls
    #[arg(long = "as", value_name = "ID", required_unless_present = "row")]
    principal: Option<SmolStr>,
    /// A tool, or another action as `review` names it
    #[arg(required_unless_present = "row")]
    tool: Option<SmolStr>,
    /// The arguments, as JSON
    #[arg(default_value = "{}", value_parser = |text: &str| Json::parse(text.as_bytes()).map_err(|error| error.to_string()))]
    arguments: Json,
    /// An audit row in place of a made-up call: SEQ, or with several chains CHAIN:SEQ
    #[arg(long, conflicts_with_all = ["principal", "tool", "endpoint", "auth", "source", "at", "issuer", "scopes", "groups", "acts_for"])]
    row: Option<String>,
    /// By default, the first that offers the tool
    #[arg(long, value_name = "KEY")]
    endpoint: Option<SmolStr>,
    /// The kind of credential: api_key, dpop, certificate, token or cookie
    #[arg(long, value_name = "KIND")]
    auth: Option<SmolStr>,
    /// The caller's address
    #[arg(long, value_name = "IP")]
    source: Option<std::net::IpAddr>,
    /// The time of the call, such as 2027-01-31T09:00Z
    #[arg(long, value_name = "TIME", value_parser = crate::audit::parse_time)]
    at: Option<jiff::Timestamp>,
    /// How many sessions the caller has open
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    open_sessions: usize,
    /// The issuer of the caller's token
    #[arg(long, value_name = "NAME")]
    issuer: Option<SmolStr>,
    /// A scope of the token
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<SmolStr>,
    /// A group of the roster that the token gives
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<SmolStr>,
    /// The user whom the token acts for
    #[arg(long, value_name = "ID")]
    acts_for: Option<SmolStr>,
    #[arg(long, default_value = "text")]
    format: Format,
}

pub async fn run(dir: &Path, options: Options) -> Done {
    if let Some(row) = &options.row {
        return print(&explain_stored_row(dir, row).await?, options.format);
    }
    let Options {
        principal,
        tool,
        arguments,
        endpoint,
        auth,
        source,
        at,
        open_sessions,
        issuer,
        acts_for,
        ..
    } = options;
    let token = Token {
        issuer,
        acts_for,
        scopes: options.scopes.into_iter().collect(),
        groups: options.groups.into_iter().collect(),
    };
    let token = Some(token).filter(|token| *token != Token::default());
    let (principal, tool) = principal.zip(tool).ok_or("name a caller with --as, and a tool")?;
    let call = MadeUp { principal, tool, arguments, endpoint, auth, token, source, time: at, open_sessions };
    print(&explain(&load(dir).await?, &call, None)?, options.format)
}

pub fn print(explanation: &Explanation, format: Format) -> Done {
    match format {
        Format::Json => say(serde_json::to_string(explanation)?)?,
        Format::Text => show(explanation.lines())?,
    }
    Ok(if explanation.allowed { Exit::Good } else { Exit::Finding })
}

//! The command line.

mod access;
mod analysis;
mod approvals;
mod audit;
mod backup;
mod change;
mod check;
mod demo;
mod editor;
mod enroll;
mod init;
mod key;
mod output;
mod pin;
mod replay;
mod roster_file;
mod serve;
mod shadow;
mod watch;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};

use self::output::{progress, remark, say, show};
use crate::control::{Operator, hand_over};
use crate::gateway::{Known, LoadError, Loader};
use crate::store::StoreError;
use crate::terminal::visible;

/// An MCP gateway: Cedar decides every call, and a durable audit records it.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 good, 1 a finding, 2 a usage or configuration error, 3 could not decide."
)]
struct Cli {
    /// The gateway directory
    #[arg(long, global = true, default_value = ".")]
    dir: PathBuf,
    /// A postgres:// URL, for replicas [default: `store` in gatewright.toml, or else sled]
    #[arg(long, global = true, env = "GATEWRIGHT_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
    /// The format of the log on standard error
    #[arg(long, global = true, env = "GATEWRIGHT_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway with sample backends, and show an allowed call and a refused one
    Demo(demo::Options),
    /// Write the standard policies, an empty roster and mcps/. Overwrites nothing
    Init(init::Options),
    /// Run the gateway
    Serve(serve::Options),
    /// Make the running gateway load its files again
    Reload,
    /// Validate the directory
    Check {
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Print the Cedar schema that policies are validated against
    Schema,
    /// Run the policy tests in policies/tests/, and show which policies they leave out
    Test(analysis::test::Options),
    /// Say why a call would be allowed (exit 0) or refused (exit 1)
    Explain(analysis::explain::Options),
    /// Show who can do what
    Review(analysis::review::Options),
    /// Prove that a change allows nothing new (exit 0), or show calls that it newly allows (exit 1)
    Diff(analysis::proofs::DiffOptions),
    /// Prove the invariants in policies/invariants/, and find policies that can error, never match or add nothing
    Prove(analysis::proofs::ProveOptions),
    /// Show how the upstreams' tools differ from their pins, and accept them into mcps/tools.lock.json
    Pin {
        /// Accept without asking
        #[arg(long)]
        yes: bool,
    },
    /// Make, list and revoke API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Give an agent a certificate, for Mastio's login or for TLS
    Enroll(enroll::Options),
    /// Show and decide the calls that wait for approval
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Show what the @shadow policies would have changed
    Shadow(shadow::Options),
    /// Read and verify the audit
    #[command(subcommand)]
    Audit(audit::Command),
    /// Show what other policies would have made of past traffic
    Replay(replay::Options),
    /// Copy the store, its keys and its archives to a new folder
    Backup { to: PathBuf },
    /// Put a backup in place of the store. A running gateway starts again on it
    Restore { from: PathBuf },
    /// Copy the sled store into an empty PostgreSQL database, and use that from now on
    MoveStore { url: String },
    /// Print the JSON Schema of a configuration file, for editors
    JsonSchema(editor::SchemaOptions),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy)]
enum Exit {
    Good = 0,
    Finding = 1,
    Unusable = 2,
    Undecided = 3,
}

impl Exit {
    fn of(has_findings: bool, has_doubts: bool) -> Exit {
        match (has_findings, has_doubts) {
            (true, _) => Exit::Finding,
            (false, true) => Exit::Undecided,
            (false, false) => Exit::Good,
        }
    }
}

type Error = Box<dyn std::error::Error + Send + Sync>;
type Done = Result<Exit, Error>;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let (dir, log_format) = (cli.dir.clone(), cli.log_format);
    if let Some(url) = cli.store.clone().filter(|url| !url.is_empty()) {
        crate::control::shared::choose(url);
    }
    crate::telemetry::start_logging(log_format == Format::Json);

    // With one core, a work-stealing scheduler only costs.
    let mut runtime = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let done =
        runtime.enable_all().build().map_err(Error::from).and_then(|runtime| runtime.block_on(run(cli)));
    let exit = done.unwrap_or_else(|error| report(error, log_format));
    // The runtime has ended, so nothing more is written.
    ExitCode::from(hand_over(&dir).map_or_else(|error| report(error.into(), log_format), |()| exit) as u8)
}

async fn run(Cli { dir, command, .. }: Cli) -> Done {
    match command {
        Command::Demo(options) => demo::run(&dir, options).await,
        Command::Init(options) => init::run(&dir, &options),
        Command::Serve(options) => serve::run(&dir, options).await,
        Command::Reload => check::reload(&dir).await,
        Command::Check { format } => check::check(&dir, format).await,
        Command::Schema => check::schema(&dir).await,
        Command::Test(options) => analysis::test::run(&dir, options).await,
        Command::Explain(options) => analysis::explain::run(&dir, options).await,
        Command::Review(options) => analysis::review::run(&dir, options).await,
        Command::Diff(options) => analysis::proofs::diff(&dir, options).await,
        Command::Prove(options) => analysis::proofs::prove(&dir, options).await,
        Command::Pin { yes } => pin::run(&dir, yes).await,
        Command::Key(command) => key::run(&dir, command).await,
        Command::Enroll(options) => enroll::run(&dir, options).await,
        Command::Approvals(command) => approvals::run(&dir, command).await,
        Command::Shadow(options) => shadow::run(&dir, options).await,
        Command::Replay(options) => replay::run(&dir, options).await,
        Command::Backup { to } => backup::backup(&dir, &to).await,
        Command::MoveStore { url } => backup::move_store(&dir, &url).await,
        Command::Restore { from } => backup::restore(&dir, &from).await,
        Command::Audit(command) => audit::run(&dir, command).await,
        Command::JsonSchema(options) => editor::json_schema(options),
        Command::Completions { shell } => editor::completions(shell),
    }
}

/// An empty answer from a mistyped `--dir` would look like a store with nothing in it.
async fn connect(dir: &Path) -> Result<Operator, Error> {
    let operator = Operator::connect(dir).await?;
    if matches!(operator, Operator::Unused) {
        require_gateway_directory(dir)?;
    }
    Ok(operator)
}

fn require_gateway_directory(dir: &Path) -> Result<(), Error> {
    let fault = || format!("{} is not a gateway directory", dir.display()).into();
    dir.join("policies").exists().then_some(()).ok_or_else(fault)
}

/// With the environment of this process.
fn loader(dir: &Path) -> Loader {
    Loader::new(dir.to_owned(), Default::default())
}

/// The part of the configuration that is in the store.
async fn stored(dir: &Path) -> Result<Known, Error> {
    Ok(Known::read(&Operator::connect(dir).await?).await?)
}

fn report(error: Error, log_format: Format) -> Exit {
    // The reader of a stream, such as an export, has seen enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return Exit::Good;
    }
    let text = error.to_string();
    let (details, last_line) = text.rsplit_once('\n').unwrap_or(("", &text));
    match (log_format, error.downcast_ref::<LoadError>()) {
        (Format::Text, _) => remark(format_args!(
            "{details}{}error: {last_line}\n",
            if details.is_empty() { "" } else { "\n" }
        )),
        // The details quote the files, which may hold a secret.
        (Format::Json, Some(error)) => tracing::error!("{}", error.summary()),
        (Format::Json, None) => tracing::error!("{last_line}"),
    }
    if matches!(error.downcast_ref(), Some(StoreError::Failed(_) | StoreError::InUse)) {
        Exit::Undecided
    } else {
        Exit::Unusable
    }
}

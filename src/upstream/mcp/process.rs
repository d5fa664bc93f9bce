//! A server that the gateway runs itself, and talks to over standard input and output.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::mpsc;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use super::router::Router;
use crate::config::{Placed, ServerEntry};
use crate::json::Json;
use crate::mcp::sse::push_one_line;
use crate::upstream::destination::{Builder, Fault};
use crate::upstream::{Environment, Failure};

/// All that a child inherits. The gateway's environment holds the secrets of other upstreams.
const INHERITED: [&str; 10] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LC_ALL", "TZ", "TMPDIR"];

/// How long a child gets after its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const LONGEST_LOG_LINE: usize = 4096;

/// Leads the child's process group. If the gateway is killed, this sees its own input close, and ends
/// the whole group: the child, and whatever a launcher such as `npx` has started.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0";

pub struct Program {
    command: String,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    folder: PathBuf,
}

impl Program {
    pub fn new(
        entry: &Placed<ServerEntry>,
        dir: &Path,
        environment: &Environment,
        builder: &mut Builder<'_>,
    ) -> Result<Program, Fault> {
        let place = &entry.place;
        let mut expand = |name: &str, value: &Json, place| {
            let scalar = || {
                Fault::Invalid(
                    crate::config::Place::error(&place, "this must be a string").help("put it in quotes"),
                )
            };
            builder.value(name, value.scalar_text().ok_or_else(scalar)?, &place)
        };
        let mut program = Program {
            command: expand("", &entry.command.as_deref().into(), place.at("command"))?,
            arguments: Vec::new(),
            environment: INHERITED
                .iter()
                .filter_map(|name| Some(((*name).to_owned(), environment.get(name)?)))
                .collect(),
            folder: dir.join(expand("", &entry.cwd.as_deref().unwrap_or(".").into(), place.at("cwd"))?),
        };
        for (index, argument) in entry.args.iter().enumerate() {
            // What follows an option such as `--token` is a secret.
            let option =
                program.arguments.last().filter(|option| option.starts_with('-') && !option.contains('='));
            program.arguments.push(expand(
                &option.cloned().unwrap_or_default(),
                argument,
                place.at("args").at(index),
            )?);
        }
        for (name, value) in &entry.env {
            program.environment.push((name.clone(), expand(name, value, place.at("env").at(name))?));
        }
        Ok(program)
    }
}

pub fn start(
    program: &Program,
    router: &Arc<Router>,
    outgoing: mpsc::Receiver<Bytes>,
) -> Result<(), Failure> {
    let cannot = |error: std::io::Error| {
        Failure::Unreachable(router.common.mask.text(&format!("`{}`: {error}", program.command)))
    };
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", WATCHDOG]).env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
    let watchdog =
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map_err(cannot)?;
    let group = watchdog.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let group = group.ok_or_else(|| cannot(std::io::ErrorKind::NotFound.into()))?;

    let mut child = Command::new(&program.command);
    child
        .args(&program.arguments)
        .env_clear()
        .envs(program.environment.iter().cloned())
        .current_dir(&program.folder);
    child
        .process_group(group.as_raw_pid())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let child = child.spawn().map_err(cannot)?;
    router.common.partings.spawn(supervise(child, watchdog, group, Arc::clone(router), outgoing));
    Ok(())
}

async fn supervise(
    mut child: Child,
    mut watchdog: Child,
    group: Pid,
    router: Arc<Router>,
    outgoing: mpsc::Receiver<Bytes>,
) -> Option<()> {
    let (stdin, stdout, stderr) = (child.stdin.take()?, child.stdout.take()?, child.stderr.take()?);
    let last_words = tokio::spawn(log(stderr, Arc::clone(&router)));
    let failure = tokio::select! {
        () = router.closed.cancelled() => None,
        failure = read(stdout, &router) => Some(failure),
        // A child's last answer may still be in the pipe. A grandchild may keep that pipe open for ever.
        () = async { write(stdin, outgoing).await; tokio::time::sleep(GRACE).await } => Some(ended()),
        _ = async { drop(child.wait().await); tokio::time::sleep(GRACE / 4).await } => Some(ended()),
    };
    if let Some(failure) = &failure {
        router.close(failure.clone());
    }

    if tokio::time::timeout(GRACE, child.wait()).await.is_err() {
        _ = kill_process_group(group, Signal::TERM);
        drop(tokio::time::timeout(GRACE, child.wait()).await);
    }
    // The watchdog is not yet reaped, so the group's id is still ours.
    _ = kill_process_group(group, Signal::KILL);
    let status = child.wait().await.ok()?;
    drop(watchdog.wait().await);
    let last_words = tokio::time::timeout(GRACE, last_words).await.ok()?.ok()?;
    failure.map(|_| {
        tracing::warn!("a process of `{}` ended ({status}): {}", router.common.key, last_words.escape_debug())
    })
}

async fn read(stdout: impl AsyncRead + Unpin, router: &Arc<Router>) -> Failure {
    let limit = router.common.limits.max_reply_bytes;
    let mut lines = lines(stdout, limit);
    loop {
        match lines.next().await {
            Some(Ok(line)) => {
                let marked = line.starts_with("\u{feff}".as_bytes());
                router.receive_line(if marked { line.slice(3..) } else { line }).await;
            }
            Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => return Failure::TooLarge(limit),
            Some(Err(_)) | None => return ended(),
        }
    }
}

async fn write(mut stdin: ChildStdin, mut outgoing: mpsc::Receiver<Bytes>) {
    let (mut messages, mut text) = (Vec::new(), Vec::new());
    while outgoing.recv_many(&mut messages, 64).await > 0 {
        for message in messages.drain(..) {
            push_one_line(&message, &mut text);
            text.push(b'\n');
        }
        if stdin.write_all(&std::mem::take(&mut text)).await.is_err() {
            return;
        }
    }
}

/// Keeps the pipe from filling up. Returns the last line, which often says why a program ended.
async fn log(stderr: impl AsyncRead + Unpin, router: Arc<Router>) -> String {
    let mut lines = lines(stderr, LONGEST_LOG_LINE);
    let mut last = String::new();
    let mut after_error = false;
    loop {
        match lines.next().await {
            Some(Ok(line)) if !line.trim_ascii().is_empty() => {
                last = router.common.mask.text(&String::from_utf8_lossy(line.trim_ascii()));
                tracing::debug!("`{}` says: {}", router.common.key, last.escape_debug());
            }
            // After an overlong line, the stream pauses once with `None` and then goes on.
            None if std::mem::take(&mut after_error) => {}
            None | Some(Err(AnyDelimiterCodecError::Io(_))) => return last,
            Some(line) => after_error = line.is_err(),
        }
    }
}

fn lines<R: AsyncRead>(reader: R, limit: usize) -> FramedRead<R, AnyDelimiterCodec> {
    FramedRead::new(reader, AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), limit))
}

fn ended() -> Failure {
    Failure::Broken("its process ended".into())
}

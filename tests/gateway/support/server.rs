//! A running gateway process.

use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};

use super::{Client, eventually};

pub struct Server {
    pub address: String,
    child: Child,
    output: Arc<Mutex<String>>,
}

impl Server {
    pub async fn start(mut command: Command) -> Server {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = Arc::new(Mutex::new(String::new()));
        tokio::spawn(collect(child.stdout.take().unwrap(), Arc::clone(&output)));
        tokio::spawn(collect(child.stderr.take().unwrap(), Arc::clone(&output)));
        let address = || Some(output.lock().split_once("listening on http://")?.1.lines().next()?.to_owned());
        eventually("the gateway listens", async || {
            assert!(child.try_wait().unwrap().is_none(), "the gateway ended:\n{}", output.lock());
            address().is_some()
        })
        .await;
        Server { address: address().unwrap(), child, output }
    }

    /// A caller of `/v1/mcp`.
    pub fn client(&self, id: &str) -> Client {
        Client::new(&self.address, "/v1/mcp").with("api-key", &format!("key-{id}"))
    }

    /// A caller of an endpoint, before `initialize`.
    pub fn endpoint(&self, key: &str, id: &str) -> Client {
        Client::new(&self.address, &format!("/api/mcp/{key}")).with("api-key", &format!("key-{id}"))
    }

    pub async fn session(&self, key: &str, id: &str) -> Client {
        self.endpoint(key, id).in_session().await
    }

    pub fn output(&self) -> String {
        self.output.lock().clone()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid().unwrap(), signal).unwrap();
    }

    pub async fn stop(mut self) {
        self.signal(Signal::TERM);
        assert!(self.child.wait().await.unwrap().success(), "{}", self.output());
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    /// `None` once it has been waited for.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.cast_signed())
    }
}

/// Until a killed gateway has ended, it holds its store and accepts on its control socket.
impl Drop for Server {
    fn drop(&mut self) {
        let Some(pid) = self.pid() else { return };
        self.signal(Signal::KILL);
        // `child` reaps it.
        let ended = || waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        rustix::io::retry_on_intr(ended).unwrap();
    }
}

async fn collect(stream: impl AsyncRead + Unpin, output: Arc<Mutex<String>>) {
    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        *output.lock() += &(line + "\n");
    }
}

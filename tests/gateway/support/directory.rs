//! A gateway directory, and commands run in it.

use std::path::PathBuf;

use gatewright::digest::sha256_hex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::Server;

pub struct Dir {
    root: TempDir,
    pub environment: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// In tests, the API key of `id` is `key-<id>`.
pub fn key_line(id: &str) -> String {
    format!("keys = ['sha256:{}']", sha256_hex(format!("key-{id}").as_bytes()))
}

impl Dir {
    pub fn empty() -> Dir {
        Dir { root: tempfile::tempdir().unwrap(), environment: Vec::new() }
    }

    /// With the standard policies.
    pub fn new() -> Dir {
        let dir = Dir::empty();
        dir.write("policies/standard.cedar", include_str!("../../../policies/standard.cedar"));
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn replace(&self, name: &str, old: &str, new: &str) {
        super::assert_has(&self.read(name), old);
        self.write(name, self.read(name).replace(old, new));
    }

    pub fn raise_standard_rate(&self) {
        self.replace("policies/standard.cedar", "100/s", "100000/s");
        // At that rate a burst of 200 is 2 ms, and a thread can be kept waiting for longer.
        self.replace("policies/standard.cedar", r#"@burst("200")"#, r#"@burst("1000000")"#);
    }

    pub fn json(&self, name: &str, content: Value) {
        self.write(name, format!("{content:#}"));
    }

    pub fn servers(&self, servers: Value) {
        self.json("mcps/servers.json", json!({"mcpServers": servers}));
    }

    pub fn policy(&self, text: &str) {
        self.write("policies/custom.cedar", text);
    }

    /// Writes a roster of agents with their grants, followed by `rest`.
    pub fn agents(&self, agents: &[(&str, &str)], rest: &str) {
        let tables =
            agents.iter().map(|(id, grants)| format!("[agents.'{id}']\n{}\n{grants}\n", key_line(id)));
        self.write("policies/roster.toml", tables.collect::<String>() + rest);
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.environment.push((name.into(), value.into()));
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatewright"));
        command.args(arguments).current_dir(&self.root).envs(self.environment.clone()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Output {
        let output = self.command(arguments).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Runs a command that must succeed, and returns its output.
    pub async fn ok(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments).await;
        assert_eq!(output.code, 0, "{arguments:?}: {}{}", output.stdout, output.stderr);
        output.stdout
    }

    pub async fn serve(&self) -> Server {
        Server::start(self.command(&["serve", "--listen", "127.0.0.1:0"])).await
    }

    pub async fn rows(&self) -> Vec<Value> {
        self.ok(&["audit", "export"]).await.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub async fn rows_of(&self, event_type: &str) -> Vec<Value> {
        self.rows().await.into_iter().filter(|row| row["event_type"] == event_type).collect()
    }

    pub async fn last_call(&self) -> Value {
        self.rows_of("resource_call").await.pop().unwrap()
    }
}

//! The replicas on one core, and their database with the driver on another.

use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::thread::{CpuSet, sched_setaffinity};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::credentials::Entry;
use crate::directory::{self, Scale};
use crate::postgres::Postgres;

pub struct Rig {
    pub addresses: Vec<SocketAddr>,
    replicas: Vec<Child>,
    database: Postgres,
    _dir: TempDir,
}

/// The database is started from here, and so gets the same core.
pub fn pin_driver() {
    let mut second = CpuSet::new();
    second.set(1);
    sched_setaffinity(None, &second).expect("a machine with two cores");
}

impl Rig {
    pub async fn start(upstream: SocketAddr, scale: Scale, replicas: usize) -> Rig {
        // Not /tmp, which may be in memory, where a sync is free.
        let (database, dir) =
            (Postgres::new("/var/tmp".as_ref(), ""), tempfile::tempdir().expect("a folder"));
        directory::write(dir.path(), upstream, scale, Entry::Key);
        let master_key = BASE64_STANDARD.encode(gatewright::digest::random_bytes::<32>());
        let (mut addresses, mut children) = (Vec::new(), Vec::new());
        for _ in 0..replicas {
            let address =
                TcpListener::bind("127.0.0.1:0").and_then(|probe| probe.local_addr()).expect("a port");
            let mut child = Command::new("taskset")
                .args(["-c", "0", env!("CARGO_BIN_EXE_gatewright"), "serve", "--store", &database.url])
                .args(["--listen", &address.to_string()])
                .envs([("GATEWRIGHT_LOG", "warn"), ("GATEWRIGHT_MASTER_KEY", &master_key)])
                .current_dir(&dir)
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .expect("taskset");
            while !is_ready(address).await.unwrap_or(false) {
                assert!(child.try_wait().expect("a child").is_none(), "a replica has ended");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            addresses.push(address);
            children.push(child);
        }
        Rig { addresses, replicas: children, database, _dir: dir }
    }

    pub fn gateway_micros(&self) -> f64 {
        self.replicas.iter().filter_map(|child| cpu_micros(&child.id()?.to_string())).sum()
    }

    /// Of the server's first process and all the others, which are its children.
    pub fn database_micros(&self) -> f64 {
        let file = std::fs::read_to_string(self.database.folder.path().join("data/postmaster.pid"));
        let first = file.expect("a running server").lines().next().expect("its id").to_owned();
        let others = std::fs::read_to_string(format!("/proc/{first}/task/{first}/children")).expect("Linux");
        others.split_whitespace().chain([&*first]).filter_map(cpu_micros).sum()
    }

    pub async fn stored_bytes(&self) -> f64 {
        let (client, connection) =
            tokio_postgres::connect(&self.database.url, tokio_postgres::NoTls).await.expect("the database");
        tokio::spawn(connection);
        let size = client.query_one("SELECT pg_total_relation_size('gatewright.entries')::float8", &[]).await;
        size.expect("a store").get(0)
    }
}

async fn is_ready(address: SocketAddr) -> std::io::Result<bool> {
    let (mut stream, mut reply) = (tokio::net::TcpStream::connect(address).await?, String::new());
    stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply.starts_with("HTTP/1.1 200"))
}

/// User and system time, with that of the children which have ended.
fn cpu_micros(process: &str) -> Option<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
    let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(ticks as f64 * 1e6 / rustix::param::clock_ticks_per_second() as f64)
}

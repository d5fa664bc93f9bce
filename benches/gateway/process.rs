//! The process under test, pinned to a core of its own.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use tempfile::TempDir;

use crate::cases::Case;
use crate::directory;
use crate::driver::{self, Load};

const MEASURED_CORE: &str = "0";
const DRIVER_CORE: usize = 1;

pub struct Process {
    pub address: SocketAddr,
    child: Child,
    dir: TempDir,
}

/// Of one call.
pub struct Cost {
    pub cpu_micros: f64,
    pub wall_micros: f64,
}

pub fn pin_driver() {
    let mut cores = CpuSet::new();
    cores.set(DRIVER_CORE);
    sched_setaffinity(None, &cores).expect("a machine with two cores");
}

impl Process {
    pub async fn gateway(upstream: SocketAddr, case: &Case) -> Process {
        let (dir, address) = (scratch(), free_address());
        directory::write(dir.path(), upstream, case.scale, case.entry);
        Process::start(
            &[env!("CARGO_BIN_EXE_gatewright"), "serve", "--listen", &address.to_string()],
            address,
            dir,
        )
        .await
    }

    /// One worker, keep-alive on both sides, no log, and buffers that keep every body off the disk.
    pub async fn nginx(upstream: SocketAddr) -> Process {
        let (dir, address) = (scratch(), free_address());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1024; }}
            http {{
              access_log off; keepalive_requests 100000000; client_body_buffer_size 64k; {}
              upstream echo {{ server {upstream}; keepalive 128; keepalive_requests 100000000; }}
              server {{
                listen {address};
                location / {{ proxy_pass http://echo; proxy_http_version 1.1; proxy_set_header Connection \"\";
                              proxy_buffer_size 64k; proxy_buffers 8 64k; }}
              }}
            }}",
            temporary.join(" ")
        );
        std::fs::write(dir.path().join("nginx.conf"), configuration).expect("a writable directory");
        Process::start(&["nginx", "-p", "./", "-c", "nginx.conf", "-e", "stderr"], address, dir).await
    }

    async fn start(command: &[&str], address: SocketAddr, dir: TempDir) -> Process {
        let mut pinned = Command::new("taskset");
        pinned.args(["-c", MEASURED_CORE]).args(command).current_dir(&dir).env("GATEWRIGHT_LOG", "warn");
        let mut process =
            Process { address, child: pinned.stdout(Stdio::null()).spawn().expect("taskset"), dir };
        while tokio::net::TcpStream::connect(address).await.is_err() {
            assert!(process.child.try_wait().expect("a child").is_none(), "{command:?} ended");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        process
    }

    pub async fn measure(&self, load: &Load, connections: usize, calls: usize) -> Cost {
        let (cpu, started) = (self.cpu_micros(), Instant::now());
        driver::run(self.address, load, connections, calls).await;
        let calls = calls as f64;
        Cost {
            cpu_micros: (self.cpu_micros() - cpu) / calls,
            wall_micros: started.elapsed().as_micros() as f64 / calls,
        }
    }

    pub fn dir(&self) -> &std::path::Path {
        self.dir.path()
    }

    pub fn stop(&mut self) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).expect("a running child");
        self.child.wait().expect("a child");
    }

    pub fn peak_memory_mib(&self) -> f64 {
        let status = self.proc_file("status");
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        peak.expect("VmHWM") / 1024.0
    }

    pub fn store_mib(&self) -> f64 {
        std::fs::metadata(self.dir.path().join(".gatewright/db/db")).expect("a store").len() as f64
            / f64::from(1 << 20)
    }

    /// User and system time of all its threads.
    fn cpu_micros(&self) -> f64 {
        let stat = self.proc_file("stat");
        let fields = stat.rsplit_once(") ").expect("a stat line").1.split(' ');
        let ticks: f64 = fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().expect("a count")).sum();
        ticks * 1e6 / rustix::param::clock_ticks_per_second() as f64
    }

    fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).expect("Linux")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

/// The mean time to append 1 KiB and sync it.
pub fn disk_sync_micros() -> f64 {
    const SYNCS: u32 = 1_000;
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).expect("a writable directory");
    let started = Instant::now();
    (0..SYNCS)
        .try_for_each(|_| file.write_all(&[1; 1024]).and_then(|()| file.sync_data()))
        .expect("a working disk");
    started.elapsed().as_micros() as f64 / f64::from(SYNCS)
}

/// Beside the build, since the system's temporary folder may be in memory, where a sync is free.
fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a writable directory")
}

fn free_address() -> SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0")
        .and_then(|listener| listener.local_addr())
        .expect("a free port")
}

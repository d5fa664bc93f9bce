//! A database, the replicas on it, and their balancer.

use futures_util::future::join_all;
use gatewright::digest::random_hex;
use tokio::process::{Child, Command};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::support::*;

pub const MASTER_KEY: &str = "cmVwbGljYXMgc2hhcmUgdGhpcyBvbmUgdGVzdCBrZXk=";
pub const MODERN: &str = "2026-07-28";

pub struct Database {
    pub url: String,
}

/// One connection, so a transaction can stay open.
pub struct Sql(pub tokio_postgres::Client);

pub struct Fleet {
    pub replicas: Vec<Server>,
    pub database: Database,
    pub dir: Dir,
    balancer: String,
    _nginx: Child,
}

impl Database {
    pub async fn new() -> Database {
        let Ok(url) = std::env::var("TEST_POSTGRES") else {
            panic!("set TEST_POSTGRES to a superuser's postgres:// URL")
        };
        let (name, mut own) = (format!("test_{}", random_hex::<6>()), url::Url::parse(&url).unwrap());
        Database { url }.connect().await.run(&format!("CREATE DATABASE {name}")).await;
        own.set_path(&name);
        Database { url: own.into() }
    }

    pub async fn connect(&self) -> Sql {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        Sql(client)
    }

    pub fn adopt(&self, dir: &mut Dir) {
        dir.set("GATEWRIGHT_STORE", &self.url);
        dir.set("GATEWRIGHT_MASTER_KEY", MASTER_KEY);
    }
}

impl Sql {
    /// Returns the first column.
    pub async fn run(&self, text: &str) -> Vec<String> {
        let messages = self.0.simple_query(text).await.unwrap();
        let first = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        messages.iter().filter_map(first).collect()
    }

    pub async fn number(&self, text: &str) -> u64 {
        self.run(text).await[0].parse().unwrap()
    }

    /// Until `COMMIT`, every commit with news waits.
    pub async fn hold_journal(&self) {
        self.run("BEGIN; SELECT seq FROM gatewright.journal_head FOR UPDATE").await;
    }

    /// Returns the process of a replica's commit, once `hold_journal` has stopped one.
    pub async fn held_commit(&self) -> String {
        let held =
            "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        eventually("a commit waits", async || !self.run(held).await.is_empty()).await;
        self.run(held).await.remove(0)
    }
}

impl Fleet {
    pub async fn start(dir: Dir) -> Fleet {
        Fleet::on(Database::new().await, dir).await
    }

    /// The replicas start together.
    pub async fn on(database: Database, mut dir: Dir) -> Fleet {
        database.adopt(&mut dir);
        let replicas = join_all([(); 3].map(|()| dir.serve())).await;
        let balancer = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let servers =
            String::from_iter(replicas.iter().map(|one| format!("server {} max_fails=0;", one.address)));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
              access_log off; {temporary} upstream replicas {{ {servers} }}
              server {{
                listen {balancer};
                location / {{ proxy_pass http://replicas; proxy_http_version 1.1; proxy_buffering off;
                              proxy_set_header Host $http_host; add_header Replica $upstream_addr always; }}
              }}
            }}"
        );
        dir.write("nginx/nginx.conf", configuration);
        let mut nginx = Command::new("/usr/sbin/nginx");
        nginx
            .args(["-p", "./", "-c", "nginx.conf", "-e", "log"])
            .current_dir(dir.path("nginx"))
            .kill_on_drop(true);
        let fleet = Fleet { replicas, database, dir, balancer, _nginx: nginx.spawn().unwrap() };
        eventually("nginx listens", async || fleet.at("/healthz").try_send("GET", "").await.is_some()).await;
        let sql = fleet.database.connect().await;
        eventually("all have reported", async || {
            sql.number("SELECT count(*) FROM gatewright.replicas").await == 3
        })
        .await;
        eventually("all are ready", async || fleet.readiness().await == [200; 3]).await;
        fleet
    }

    /// Through the balancer, as are the next two.
    pub fn at(&self, path: &str) -> Client {
        Client::new(&self.balancer, path)
    }

    pub fn client(&self, id: &str) -> Client {
        self.at("/v1/mcp").with("api-key", &format!("key-{id}"))
    }

    pub fn endpoint(&self, key: &str, id: &str) -> Client {
        Client { path: format!("/api/mcp/{key}"), ..self.client(id) }
    }

    /// The same client, straight to one replica.
    pub fn to(&self, replica: usize, client: &Client) -> Client {
        Client { address: self.replicas[replica].address.clone(), ..client.clone() }
    }

    /// What each replica says to the call: `ok`, the reason, or the status of a refusal without one.
    pub async fn verdicts(&self, client: &Client, tool: &str) -> Vec<String> {
        let ask = async |replica| {
            let reply = self.to(replica, client).use_tool(tool).await;
            if reply.verdict() == reply.raw { reply.status.to_string() } else { reply.verdict().to_owned() }
        };
        join_all((0..self.replicas.len()).map(ask)).await
    }

    pub async fn readiness(&self) -> Vec<u16> {
        let ask = async |replica| self.to(replica, &self.at("/readyz")).send("GET", "").await.status;
        join_all((0..self.replicas.len()).map(ask)).await
    }

    /// A signal takes effect only once the process gets to run.
    pub async fn freeze(&self, replica: usize) {
        self.replicas[replica].signal(rustix::process::Signal::STOP);
        let health = self.to(replica, &self.at("/healthz"));
        let patience = std::time::Duration::from_secs(1);
        eventually("it is silent", async || {
            tokio::time::timeout(patience, health.send("GET", "")).await.is_err()
        })
        .await;
    }

    pub async fn admin(
        &self,
        replica: usize,
        method: &str,
        route: &str,
        body: impl ToString,
    ) -> (u16, Value) {
        let client = Client { path: format!("/v1/admin/{route}"), ..self.replicas[replica].client("root") };
        let reply = client.send(method, body.to_string()).await;
        (reply.status, reply.json)
    }

    /// The id of a replica's chain, which each of its refusals names.
    pub async fn chain_of(&self, replica: usize) -> String {
        let reply = self.replicas[replica].client("unbound").use_tool("pay.status").await;
        reply.json["error"]["data"]["audit_chain"].as_str().unwrap().to_owned()
    }

    pub async fn stop(&mut self) {
        join_all(self.replicas.drain(..).map(Server::stop)).await;
    }
}

/// `payments`, with a rate that no test reaches, and the user `root`, who administers and approves.
pub async fn shop(policies: &str) -> (Mock, Dir) {
    let (upstream, dir) = payments().await;
    let root = format!(
        "[groups.admins]\n[groups.approvers]\n[users.root]\n{}\ngroups = ['admins', 'approvers']\n",
        key_line("root")
    );
    dir.write("policies/roster.toml", dir.read("policies/roster.toml") + &root);
    dir.replace("policies/standard.cedar", r#""100/s""#, r#""10000/s""#);
    dir.replace("policies/standard.cedar", r#"@burst("200")"#, r#"@burst("10000")"#);
    dir.policy(policies);
    (upstream, dir)
}

/// Then no tokens are told of, and the only commits with news are those that a test causes.
pub fn without_rate(dir: Dir) -> Dir {
    let standard = dir.read("policies/standard.cedar");
    dir.write(
        "policies/standard.cedar",
        String::from_iter(standard.split_inclusive("\n\n").filter(|policy| !policy.contains("@rate("))),
    );
    dir
}

pub fn budget(tool: &str, limit: usize) -> String {
    format!(
        r#"@id("cap") @budget("1h") forbid (principal, action == Action::"{tool}", resource)
        when {{ context.spent.cap > {limit} }};"#
    )
}

/// 64 callers, who each make `rounds` calls. Returns the verdicts, with the status in place of a missing one.
pub async fn crowd(clients: &[Client], rounds: usize) -> Vec<String> {
    let caller = async |number: usize| {
        let mut verdicts = Vec::new();
        for _ in 0..rounds {
            let reply = clients[number % clients.len()].use_tool("pay.status").await;
            verdicts.push(if reply.status == 200 {
                reply.verdict().to_owned()
            } else {
                reply.status.to_string()
            });
        }
        verdicts
    };
    join_all((0..64).map(caller)).await.concat()
}

pub fn count(verdicts: &[String], verdict: &str) -> usize {
    verdicts.iter().filter(|one| *one == verdict).count()
}

//! The console's files, its cookie, and the routes that its pages read. tests/interop/browser has the pages themselves.

mod cookie;
mod files;
mod routes;

use crate::support::*;

pub const SIGN_IN: &str = "/v1/auth/console";

/// `payments`, with the administrator `root`, who is bound to `pay`, and the auditor `reader`.
async fn staffed() -> (Mock, Dir) {
    let (upstream, dir) = payments().await;
    let staff = format!(
        "\n[groups.admins]\n[groups.auditors]\n[users.root]\n{}\ngroups = ['admins']\nbindings = ['pay']\n[users.reader]\n{}\ngroups = ['auditors']\n",
        key_line("root"),
        key_line("reader")
    );
    dir.write("policies/roster.toml", dir.read("policies/roster.toml") + &staff);
    (upstream, dir)
}

/// Sends the cookie that it was given.
#[derive(Clone)]
pub struct Browser(pub Client);

impl Browser {
    pub fn new(server: &Server) -> Browser {
        Browser(Client::new(&server.address, ""))
    }

    async fn signed_in(server: &Server, key: &str) -> Browser {
        let reply = Browser::new(server).at(SIGN_IN).send("POST", json!({"key": key}).to_string()).await;
        assert_eq!(reply.status, 200, "{}", reply.raw);
        Browser::new(server).keeping(&reply.headers)
    }

    pub fn keeping(&self, headers: &http::HeaderMap) -> Browser {
        Browser(self.0.with("cookie", headers["set-cookie"].to_str().unwrap().split(';').next().unwrap()))
    }

    pub fn at(&self, path: &str) -> Client {
        Client { path: path.into(), ..self.0.clone() }
    }

    /// Null if nobody is signed in.
    pub async fn user(&self) -> Value {
        self.at(SIGN_IN).send("GET", "").await.json["user"].clone()
    }

    async fn status(&self) -> u16 {
        self.at("/v1/admin/agents").send("GET", "").await.status
    }

    async fn admin(&self, status: u16, method: &str, route: &str, body: impl ToString) -> Value {
        let reply = self.at(&format!("/v1/admin/{route}")).send(method, body.to_string()).await;
        assert_eq!(reply.status, status, "{method} {route}: {}", reply.raw);
        reply.json
    }

    async fn get(&self, route: &str) -> Value {
        self.admin(200, "GET", route, "").await
    }
}

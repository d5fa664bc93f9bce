//! The admin API.

mod access;
mod agents;
mod collections;
mod durability;
mod operations;
mod reach;
mod resources;

use crate::support::*;

/// A caller of the admin API.
struct Api(Client);

impl Api {
    fn new(server: &Server, id: &str) -> Api {
        Api(Client::new(&server.address, "").with("x-admin-secret", &format!("key-{id}")))
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let client = Client { path: format!("/v1/admin/{path}"), ..self.0.clone() };
        let reply = client.send(method, if body.is_null() { String::new() } else { body.to_string() }).await;
        (reply.status, reply.json)
    }

    async fn expect(&self, status: u16, method: &str, path: &str, body: Value) -> Value {
        let (given, reply) = self.send(method, path, body.clone()).await;
        assert_eq!(given, status, "{method} {path} {body}: {reply}");
        reply
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        self.expect(200, "GET", path, Value::Null).await.as_array().unwrap().clone()
    }

    async fn create(&self, path: &str, body: Value) -> Value {
        self.expect(201, "POST", path, body).await
    }

    async fn put(&self, path: &str, body: Value) -> Value {
        self.expect(200, "PUT", path, body).await
    }

    async fn delete(&self, status: u16, path: &str) {
        self.expect(status, "DELETE", path, Value::Null).await;
    }

    /// Returns the path of the binding.
    async fn bind(&self, id: &str, resource: &str) -> String {
        let body = json!({"agent_id": id, "resource_id": resource});
        format!(
            "mcp-resources/bindings/{}",
            text(&self.create("mcp-resources/bindings", body).await["binding_id"])
        )
    }

    /// Returns the key, and its path.
    async fn new_key(&self, id: &str) -> (String, String) {
        let made = self.create("keys", json!({"id": id})).await;
        (text(&made["key"]), format!("keys/{}", text(&made["digest"])))
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).to_owned()
}

/// Adds the administrator `root` and the auditor `reader`.
fn add_staff(dir: &Dir) {
    let staff = format!(
        "\n[groups.admins]\n[groups.auditors]\n[users.root]\n{}\ngroups = ['admins']\n[users.reader]\n{}\ngroups = ['auditors']\n",
        key_line("root"),
        key_line("reader")
    );
    dir.write("policies/roster.toml", dir.read("policies/roster.toml") + &staff);
    allow(dir, &[], "");
}

fn allow(dir: &Dir, upstreams: &[&str], rest: &str) {
    dir.write("gatewright.toml", format!("[admin]\norg = 'acme'\nallowed_upstreams = {upstreams:?}\n{rest}"));
}

async fn staffed() -> (Mock, Dir) {
    let (upstream, dir) = payments().await;
    add_staff(&dir);
    (upstream, dir)
}

fn holder_of(server: &Server, key: &str) -> Client {
    server.client("").with("api-key", key)
}

/// The reason for a refusal, the status of one without a reason, or `ok`.
async fn verdict(client: &Client, tool: &str) -> String {
    let reply = client.call(tool, json!({})).await;
    if reply.verdict() == reply.raw { reply.status.to_string() } else { reply.verdict().to_owned() }
}

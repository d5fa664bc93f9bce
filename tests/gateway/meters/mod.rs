//! Budgets, history rules, approvals and shadow policies.

mod approvals;
mod approvers;
mod budgets;
mod concurrency;
mod continuations;
mod cookbook;
mod diagnostics;
mod history;
mod lifetime;
mod master_key;
mod refunds;
mod shadow;
mod upstreams;
mod usage;
mod webhook;

use std::sync::Arc;

use gatewright::control::Operator;
use gatewright::store::{Entry, ReadStore, Table};
use tokio::sync::Semaphore;

use crate::support::*;

const POLICY_FILE: &str = "policies/custom.cedar";
const REFUND: &str = r#"forbid (principal, action == Action::"pay.refund", resource)"#;
const SEND: &str = r#"forbid (principal, action == Action::"mail.send", resource)"#;

const LARGE_REFUND: &str = r#"
@id("large") @approval
forbid (principal, action == Action::"pay.refund", resource)
when { context.args has amount && context.args.amount > 500 } unless { context.approved };"#;

/// Three servers, all on the endpoint `shop`. The agents `a` and `b` are bound to them, and so is the
/// approver `dana`. `root` is an administrator, and `reader` an auditor.
struct Shop {
    pay: Mock,
    crm: Mock,
    mail: Mock,
    dir: Dir,
}

impl Shop {
    async fn new(policies: &str) -> Shop {
        let [text, whole, number] = ["string", "integer", "number"].map(|kind| json!({"type": kind}));
        let card = json!({"type": "object", "properties": {"country": text}});
        let refund = json!({"amount": whole, "fee": number, "order": text, "account": number, "card": card});
        let pay =
            vec![tool("refund", refund), tool("lookup", json!({"id": whole})), tool("status", json!({}))];
        let crm = vec![tool("read", json!({"order": text})), tool("export", json!({}))];
        let mail = vec![tool("send", json!({"to": text, "order": text}))];
        let shop = Shop {
            pay: Mock::mcp(pay).await,
            crm: Mock::mcp(crm).await,
            mail: Mock::mcp(mail).await,
            dir: Dir::new(),
        };
        let dir = &shop.dir;
        dir.servers(json!({"pay": {"url": shop.pay.url}, "crm": {"url": shop.crm.url}, "mail": {"url": shop.mail.url}}));
        let tools = ["pay", "crm", "mail"].map(|key| json!({"key": key, "sourceType": "server"}));
        dir.json("mcps/shop.json", json!({"key": "shop", "tools": tools}));
        let users = [("dana", "'approvers', 'staff'"), ("root", "'admins'"), ("reader", "'auditors'")]
            .map(|(id, groups)| format!("[users.{id}]\n{}\ngroups = [{groups}]\n", key_line(id)));
        let groups = "[groups.approvers]\n[groups.admins]\n[groups.auditors]\n[groups.staff]\n\
            bindings = ['pay', 'crm', 'mail']\ncapabilities = ['gateway.usage', 'gateway.explain']\n";
        let staff = "groups = ['staff']";
        dir.agents(
            &[("a", staff), ("b", staff), ("unbound", "capabilities = ['gateway.usage']")],
            &(users.concat() + groups),
        );
        dir.policy(policies);
        shop
    }

    async fn start(policies: &str) -> (Shop, Server) {
        let shop = Shop::new(policies).await;
        let server = shop.dir.serve().await;
        (shop, server)
    }

    async fn edit(&self, old: &str, new: &str) {
        self.dir.replace(POLICY_FILE, old, new);
        self.dir.ok(&["reload"]).await;
    }

    async fn stored(&self, table: Table) -> Vec<Entry> {
        let store = Operator::connect(&self.dir.path("")).await.unwrap();
        store.scan(table, b"", 10_000).await.unwrap()
    }
}

/// The budget `cap` on refunds, with a window of an hour.
fn cap(annotations: &str, limit: u64) -> String {
    format!(r#"@id("cap") @budget("1h") {annotations} {REFUND} when {{ context.spent.cap > {limit} }};"#)
}

/// Makes each call in turn: a tool, its arguments as written, and the verdict that it must get.
async fn expect(client: &Client, calls: &[(&str, &str, &str)]) {
    for (number, (tool, arguments, verdict)) in calls.iter().enumerate() {
        let reply = client.call(tool, arguments).await;
        assert_eq!(reply.verdict(), *verdict, "call {number}, {tool} with {arguments}: {}", reply.raw);
    }
}

async fn refund(client: &Client, amount: i64) -> String {
    client.call("pay.refund", json!({"amount": amount})).await.verdict().to_owned()
}

/// Makes a refund that must wait, and returns the id of its request.
async fn request_for(client: &Client, arguments: Value) -> String {
    let reply = client.call("pay.refund", arguments).await;
    assert_eq!(reply.verdict(), "approval_required");
    reply.json["error"]["data"]["approval"].as_str().unwrap().to_owned()
}

async fn admin(server: &Server, id: &str, method: &str, path: &str, body: &str) -> (u16, Value) {
    let reply = Client { path: format!("/v1/admin/{path}"), ..server.client(id) }.send(method, body).await;
    (reply.status, reply.json)
}

/// Returns the status.
async fn approve(server: &Server, approver: &str, request: &str) -> u16 {
    admin(server, approver, "POST", &format!("approvals/{request}/approve"), "").await.0
}

/// From now on, each call to the upstream is answered only when it gets a permit.
fn hold_calls(upstream: &Mock) -> Arc<Semaphore> {
    let gate = Arc::new(Semaphore::new(0));
    let held = Arc::clone(&gate);
    upstream.on_call(move |call| {
        let gate = Arc::clone(&held);
        async move {
            gate.acquire().await.unwrap().forget();
            rpc_result(&call, text_result("done"))
        }
    });
    gate
}

/// Returns once the call has reached the upstream. The task ends with its verdict.
async fn in_flight(
    upstream: &Mock,
    client: &Client,
    tool: &'static str,
    arguments: Value,
) -> tokio::task::JoinHandle<String> {
    let (before, client) = (upstream.calls().len(), client.clone());
    let call = tokio::spawn(async move { client.call(tool, arguments).await.verdict().to_owned() });
    eventually("the call is in flight", async || upstream.calls().len() > before).await;
    call
}

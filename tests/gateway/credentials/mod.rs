//! How the gateway proves itself to upstreams, and they themselves to it.

mod authority;
mod client_credentials;
mod exchange;
mod provider;
mod references;

use crate::support::*;

/// Makes each call answer with the headers that it came with.
fn echo_headers(upstream: &Mock) {
    upstream.on_call(async |call| rpc_result(&call, text_result(&format!("{:?}", call.headers))));
}

fn last_authorization(upstream: &Mock) -> String {
    upstream.calls().pop().unwrap().header("authorization").unwrap().to_owned()
}

async fn verdict(client: &Client) -> String {
    client.call("pay.status", json!({})).await.verdict().to_owned()
}

async fn assert_unrecorded(dir: &Dir, server: &Server, secrets: &[&str]) {
    let records = dir.ok(&["audit", "export"]).await + &server.output();
    secrets.iter().for_each(|secret| assert!(!records.contains(secret), "{secret} in {records}"));
}

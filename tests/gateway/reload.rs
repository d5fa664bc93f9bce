//! Reloading and stopping.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

use crate::support::*;

/// Makes each call wait until the returned value is notified.
pub fn hold_calls(upstream: &Mock) -> Arc<Notify> {
    let release = Arc::new(Notify::new());
    let released = Arc::clone(&release);
    upstream.on_call(move |call| {
        let released = Arc::clone(&released);
        async move {
            released.notified().await;
            rpc_result(&call, text_result("late"))
        }
    });
    release
}

#[tokio::test]
async fn a_revoked_binding_or_key_bites_on_the_next_call_of_an_open_session() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    let session = server.session("shop", "bound").await;
    assert_eq!(session.call("pay.status", json!({})).await.verdict(), "ok");

    dir.agents(&[("bound", "")], "");
    assert_eq!(session.call("pay.status", json!({})).await.verdict(), "ok");
    dir.ok(&["reload"]).await;
    assert_eq!(session.call("pay.status", json!({})).await.verdict(), "no_binding");
    dir.ok(&["key", "revoke", "key-bound"]).await;
    assert_eq!(session.call("pay.status", json!({})).await.status, 401);
}

#[tokio::test]
async fn a_request_that_began_before_a_revocation_is_judged_after_it() {
    let (upstream, dir) = payments().await;
    let server = dir.serve().await;
    let body = Client::call_message("pay.status", "{}");
    let head = format!(
        "POST /v1/mcp HTTP/1.1\r\nHost: localhost\r\nApi-Key: key-bound\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut stream = tokio::net::TcpStream::connect(&server.address).await.unwrap();
    stream.write_all(head.as_bytes()).await.unwrap();
    dir.ok(&["key", "revoke", "bound"]).await;
    stream.write_all(body.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 401") && upstream.calls().is_empty(), "{response}");
}

#[tokio::test]
async fn an_invalid_directory_never_replaces_the_running_one() {
    let (_upstream, dir) = payments().await;
    let server = dir.serve().await;
    dir.agents(&[("unbound", "bindings = ['pay']")], "");
    dir.policy("forbid (principal, action, resource) when { principal.nothing };");
    let reload = dir.run(&["reload"]).await;
    assert_eq!(reload.code, 2);
    assert_has(&reload.stderr, "policies/custom.cedar:1");
    assert_eq!(server.client("bound").call("pay.status", json!({})).await.verdict(), "ok");
    assert_eq!(server.client("unbound").call("pay.status", json!({})).await.verdict(), "no_binding");
    assert_eq!(dir.rows_of("config_reload").await[0]["result"], "error");

    let revoke = dir.run(&["key", "revoke", "unbound"]).await;
    assert_eq!(revoke.code, 2);
    assert_has(&revoke.stderr, "NOT in force");
}

#[tokio::test]
async fn reloads_drop_no_call_and_each_call_sees_one_whole_configuration() {
    let (upstream, dir) = payments().await;
    dir.raise_standard_rate();
    let server = dir.serve().await;
    let done = Arc::new(AtomicBool::new(false));
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let (session, done) = (server.session("shop", "bound").await, Arc::clone(&done));
        callers.spawn(async move {
            while !done.load(SeqCst) {
                assert_eq!(session.call("pay.status", json!({})).await.verdict(), "ok");
            }
        });
    }
    // Either file without the other would refuse the call.
    for round in 0..8 {
        dir.servers(json!({"pay": {"url": upstream.url, "capability": format!("c{round}")}}));
        dir.agents(&[("bound", &format!("bindings = ['pay']\ncapabilities = ['c{round}']"))], "");
        dir.ok(&["reload"]).await;
    }
    done.store(true, SeqCst);
    callers.join_all().await;
    let configurations: std::collections::HashSet<_> =
        dir.rows_of("resource_call").await.iter().map(|row| row["config"].to_string()).collect();
    assert!(configurations.len() > 1);
}

#[tokio::test]
async fn sighup_and_watching_reload() {
    let (_upstream, dir) = payments().await;
    let is_allowed = async |server: &Server| {
        server.client("unbound").call("pay.status", json!({})).await.verdict() == "ok"
    };
    let server = dir.serve().await;
    dir.agents(&[("unbound", "bindings = ['pay']")], "");
    server.signal(Signal::HUP);
    eventually("SIGHUP reloads", async || is_allowed(&server).await).await;
    server.stop().await;

    let server = Server::start(dir.command(&["serve", "--watch", "--listen", "127.0.0.1:0"])).await;
    dir.agents(&[("unbound", "")], "");
    eventually("the edit applies", async || !is_allowed(&server).await).await;
}

#[tokio::test]
async fn sigterm_lets_calls_finish_and_flushes_their_rows() {
    let (upstream, dir) = payments().await;
    let release = hold_calls(&upstream);
    let server = dir.serve().await;
    let _open_stream = server.session("shop", "bound").await.events("GET", "").await;
    let (bound, newcomer) = (server.client("bound"), server.client("bound"));
    let call = tokio::spawn(async move { bound.call("pay.status", json!({})).await });
    eventually("the call arrives", async || upstream.calls().len() == 1).await;

    let stopping = tokio::spawn(server.stop());
    eventually("the listener closes", async || newcomer.try_send("GET", "").await.is_none()).await;
    release.notify_one();
    assert_eq!(call.await.unwrap().text(), "late");
    stopping.await.unwrap();
    assert_eq!(dir.last_call().await["result"], "ok");
    assert_eq!(dir.rows().await.pop().unwrap()["event_type"], "gateway_stop");
}

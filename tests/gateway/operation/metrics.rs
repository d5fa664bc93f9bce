use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::IntoResponse;
use futures_util::future::join_all;
use gatewright::gateway::{Gateway, Loader};
use http::StatusCode;

use crate::support::*;

const MAY_SCRAPE: &str = r#"
@id("metrics") permit (principal == Agent::"monitor", action == Action::"inspect", resource)
when { context.args.area == "metrics" };"#;

pub async fn monitored() -> (Mock, Dir) {
    let (upstream, dir) = payments().await;
    dir.agents(&[("bound", "bindings = ['pay']"), ("unbound", ""), ("monitor", "")], "");
    dir.write("policies/metrics.cedar", MAY_SCRAPE);
    (upstream, dir)
}

/// By series, without the prefix, and with `'` for `"`.
pub async fn scrape(server: &Server) -> BTreeMap<String, f64> {
    let reply = reader(server, "/metrics", "monitor").send("GET", "").await;
    assert_eq!(reply.status, 200, "{}", reply.raw);
    let samples = reply.raw.lines().filter_map(|line| line.strip_prefix("gatewright_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.replace('"', "'"), value.parse().unwrap())).collect()
}

fn reader(server: &Server, path: &str, id: &str) -> Client {
    Client::new(&server.address, path).with("authorization", &format!("Bearer key-{id}"))
}

#[tokio::test]
async fn a_scrape_needs_cedars_leave_and_only_a_refused_one_gets_a_row() {
    let (_upstream, dir) = monitored().await;
    let server = dir.serve().await;
    let before = dir.rows().await.len();
    assert_eq!(scrape(&server).await["ready"], 1.0);
    assert_eq!(dir.rows().await.len(), before);

    assert_eq!(Client::new(&server.address, "/metrics").send("GET", "").await.status, 401);
    assert_eq!(reader(&server, "/metrics", "nobody").send("GET", "").await.status, 401);
    let refused = reader(&server, "/metrics", "bound").send("GET", "").await;
    assert!(refused.status == 403 && !refused.raw.contains("gatewright_"), "{refused:?}");
    let row = dir.rows_of("admin_request").await.pop().unwrap();
    assert_eq!(
        json!([row["agent_id"], row["result"], row["details"]["method"]]),
        json!(["bound", "denied", "GET /metrics"])
    );
    assert_eq!(reader(&server, "/v1/admin/agents", "monitor").send("GET", "").await.status, 403);
    assert_eq!(scrape(&server).await["failed_logins_total{reason='invalid'}"], 1.0);
}

#[tokio::test]
async fn calls_are_counted_as_the_audit_has_them_and_no_label_is_a_callers_text() {
    let (upstream, dir) = monitored().await;
    let server = dir.serve().await;
    let bound = server.client("bound");
    join_all((0..30).map(|_| bound.call("pay.refund", json!({"amount": 1, "note": "chosen"})))).await;
    server.client("unbound").use_tool("pay.status").await;
    bound.call("pay.refund", json!({"amount": "chosen"})).await;
    for number in 0..5 {
        bound.use_tool(&format!("pay.chosen{number}")).await;
        bound.request("resources/read", json!({"uri": format!("chosen://{number}")})).await;
        bound.request(&format!("chosen/{number}"), json!({})).await;
    }
    upstream.on_call(async |_| StatusCode::BAD_GATEWAY.into_response());
    bound.use_tool("pay.status").await;

    let metrics = scrape(&server).await;
    let calls =
        metrics.iter().filter_map(|(series, count)| Some((series.strip_prefix("calls_total")?, *count)));
    assert_eq!(
        Vec::from_iter(calls),
        [
            ("{method='resources/read',result='denied',reason='unknown_tool'}", 5.0),
            ("{method='tools/call',result='denied',reason='unknown_tool'}", 5.0),
            (
                "{method='tools/call',upstream='pay',tool='pay.refund',result='denied',reason='invalid_arguments'}",
                1.0
            ),
            ("{method='tools/call',upstream='pay',tool='pay.refund',result='ok'}", 30.0),
            (
                "{method='tools/call',upstream='pay',tool='pay.status',result='denied',reason='no_binding'}",
                1.0
            ),
            (
                "{method='tools/call',upstream='pay',tool='pay.status',result='error',reason='upstream_status'}",
                1.0
            ),
        ]
    );
    assert_eq!(dir.rows_of("resource_call").await.len(), 43);
    assert_eq!(metrics["call_duration_seconds_count{upstream='pay'}"], 31.0);
    assert_eq!(metrics["admission_duration_seconds_bucket{le='+Inf'}"], 31.0);
    assert!(metrics.keys().all(|series| !series.contains("chosen")));
}

#[tokio::test]
async fn a_call_is_in_flight_until_it_ends_even_by_cancellation() {
    let (upstream, dir) = monitored().await;
    upstream.on_call(|_| std::future::pending());
    let server = dir.serve().await;
    let modern = server.client("bound").speaking("2026-07-28", json!({})).await;
    let call = tokio::spawn(async move { modern.use_tool("pay.status").await });
    eventually("the call arrives", async || upstream.calls().len() == 1).await;
    let metrics = scrape(&server).await;
    assert_eq!(
        (metrics["calls_in_flight"], metrics["upstream_free_slots{kind='server',upstream='pay'}"]),
        (1.0, 511.0)
    );

    call.abort();
    eventually("it ends", async || scrape(&server).await["calls_in_flight"] == 0.0).await;
    let cancelled =
        "calls_total{method='tools/call',upstream='pay',tool='pay.status',result='error',reason='cancelled'}";
    assert_eq!(scrape(&server).await[cancelled], 1.0);
}

#[tokio::test]
async fn gauges_follow_sessions_approvals_reloads_and_upstreams() {
    let (upstream, dir) = monitored().await;
    let approval = r#"@id("ask") @approval forbid (principal, action == Action::"pay.refund", resource) unless { context.approved };"#;
    dir.policy(approval);
    let server = dir.serve().await;
    let read = async || {
        let metrics = scrape(&server).await;
        [
            "sessions",
            "approvals_waiting",
            "upstream_up{upstream='pay'}",
            "last_reload_successful",
            "reloads_total{result='ok'}",
            "reloads_total{result='error'}",
        ]
        .map(|series| metrics[series] as u8)
    };
    assert_eq!(read().await, [0, 0, 1, 1, 0, 0]);

    let session = server.session("shop", "bound").await;
    assert_eq!(session.call("pay.refund", json!({"amount": 1})).await.verdict(), "approval_required");
    dir.policy("forbid (");
    assert_ne!(dir.run(&["reload"]).await.code, 0);
    assert_eq!(read().await, [1, 1, 1, 0, 0, 1]);

    session.send("DELETE", "").await;
    dir.policy(approval);
    upstream.set_down(true);
    dir.ok(&["reload"]).await;
    eventually("the gauges follow", async || read().await == [0, 1, 0, 1, 1, 1]).await;
}

#[tokio::test]
async fn the_history_and_the_counts_of_policies_sum_every_threads_share() {
    let (_upstream, dir) = monitored().await;
    let store = gatewright::control::open_store(&dir.path("")).unwrap();
    let (gateway, _) =
        Gateway::start(Loader::new(dir.path(""), Default::default()), Arc::new(store)).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&listener.local_addr().unwrap().to_string(), "/v1/mcp");
    tokio::spawn(gatewright::http::serve(Arc::clone(&gateway), listener));
    assert!(
        gateway.telemetry.history().iter().all(|minute| minute.calls == 0 && minute.latency_ms.is_none())
    );

    for id in ["bound", "bound", "unbound"] {
        client.with("api-key", &format!("key-{id}")).use_tool("pay.status").await;
    }
    for _reading in 0..2 {
        let history = json!(gateway.telemetry.history());
        let sum = |path| {
            history
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|minute| minute.pointer(path)?.as_f64())
                .sum::<f64>()
        };
        assert_eq!(
            ["/calls", "/ok", "/denied", "/errors", "/denials/no_binding"].map(sum),
            [3.0, 2.0, 1.0, 0.0, 1.0]
        );
        assert!(0.0 < sum("/latency_ms/p50") && sum("/latency_ms/p50") <= sum("/latency_ms/p99"));
    }

    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..1000).for_each(|_| gateway.telemetry.count_policies(&["a".into(), "b".into()]))
            });
        }
    });
    assert_eq!(gateway.telemetry.policy_counts()["b"], 8000);
}

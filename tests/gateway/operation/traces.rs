use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;

use super::metrics::{monitored, scrape};
use crate::stack9::{account_health, revenue};
use crate::support::*;

const TRACE: &str = "5d1c0ffee0000000000000000000abcd";
const PARENT: &str = "00-5d1c0ffee0000000000000000000abcd-00000000000000a1-01";
const OTHER_PARENT: &str = "00-77770000000000000000000000007777-00000000000000b2-01";

/// It gives these answers first, and then takes everything.
#[derive(Clone, Default)]
struct Collector {
    refusals: Arc<Mutex<Vec<StatusCode>>>,
    posts: Arc<Mutex<Vec<(HeaderMap, bytes::Bytes)>>>,
}

impl Collector {
    async fn start(dir: &mut Dir, settings: &str) -> Collector {
        let (collector, listener) =
            (Collector::default(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        export_to(dir, &format!("http://{}/v1/traces", listener.local_addr().unwrap()), settings);
        let Collector { refusals, posts } = collector.clone();
        let take = async move |headers, body| {
            refusals.lock().pop().unwrap_or_else(|| {
                posts.lock().push((headers, body));
                StatusCode::OK
            })
        };
        let routes = axum::Router::new().route("/v1/traces", axum::routing::post(take));
        tokio::spawn(axum::serve(listener, routes).into_future());
        collector
    }

    fn spans(&self) -> Vec<Span> {
        let posts = self.posts.lock().clone().into_iter();
        let resources =
            posts.flat_map(|(_, body)| ExportTraceServiceRequest::decode(body).unwrap().resource_spans);
        resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
    }
}

fn export_to(dir: &mut Dir, url: &str, settings: &str) {
    let collector =
        format!("collector = {{ url = '{url}', headers = {{ x-token = '${{COLLECTOR_TOKEN}}' }} }}");
    dir.write("gatewright.toml", format!("[traces]\n{collector}\n{settings}"));
    dir.set("COLLECTOR_TOKEN", "collector-secret");
}

fn attribute(span: &Span, key: &str) -> Value {
    match span
        .attributes
        .iter()
        .find(|attribute| attribute.key == key)
        .and_then(|found| found.value.clone()?.value)
    {
        Some(any_value::Value::StringValue(text)) => json!(text),
        Some(any_value::Value::IntValue(number)) => json!(number),
        _ => Value::Null,
    }
}

#[tokio::test]
async fn without_a_collector_the_callers_context_reaches_every_kind_of_server() {
    for kind in Kind::ALL {
        let (upstream, dir) = Scripted::start(kind).await;
        let server = dir.serve().await;
        let client = server.client("a");
        let tool = client.tool_names().await.into_iter().find(|name| name.starts_with("s.")).unwrap();
        let meta = json!({"traceparent": PARENT, "tracestate": "a=1 ,, b@c=2", "baggage": "user=dana"});
        let modern = client.speaking("2026-07-28", json!({})).await.with("traceparent", OTHER_PARENT);
        modern.request("tools/call", json!({"name": tool, "_meta": meta})).await;
        client.with("traceparent", OTHER_PARENT).with("baggage", "user=dana").use_tool(&tool).await;
        client.use_tool(&tool).await;

        let sent = upstream.received("tools/call").into_iter().map(|call| call["params"]["_meta"].clone());
        let sent = Value::from_iter(
            sent.map(|meta| json!([meta["traceparent"], meta["tracestate"], meta["baggage"]])),
        );
        assert_eq!(
            sent,
            json!([[PARENT, "a=1,b@c=2", null], [OTHER_PARENT, null, null], [null, null, null]]),
            "{kind:?}"
        );
        if let Kind::Http(_) = kind {
            let calls = upstream.http.calls();
            assert_eq!(
                Vec::from_iter(calls.iter().map(|call| call.header("traceparent"))),
                [Some(PARENT), Some(OTHER_PARENT), None]
            );
            assert!(calls.iter().all(|call| call.header("baggage").is_none()));
        }
    }
}

#[tokio::test]
async fn a_connector_gets_the_context_in_headers() {
    let (backend, dir) = account_health().await;
    let server = dir.serve().await;
    let full = server.session("health", "full").await;
    full.with("traceparent", PARENT).with("tracestate", "a=1").call("revenue", revenue()).await;
    assert_eq!(
        [backend.last().header("traceparent"), backend.last().header("tracestate")],
        [Some(PARENT), Some("a=1")]
    );
    full.call("revenue", revenue()).await;
    assert_eq!(backend.last().header("traceparent"), None);
}

#[tokio::test]
async fn a_context_is_written_anew_and_one_that_is_not_valid_is_dropped() {
    let (upstream, dir) = payments().await;
    let server = dir.serve().await;
    let sent = async |parent: Value, state: &str| {
        let params = json!({"name": "pay.status", "_meta": {"traceparent": parent, "tracestate": state}});
        assert_eq!(server.client("bound").request("tools/call", params).await.verdict(), "ok");
        let meta = upstream.calls().pop().unwrap().json["params"]["_meta"].clone();
        json!([meta["traceparent"], meta["tracestate"]])
    };
    let changed = |old, new| json!(PARENT.replacen(old, new, 1));
    let not_valid = [
        changed("00", "ff"),
        changed("abcd", "ABCD"),
        changed("abcd", "abc"),
        changed("5d", "+d"),
        changed("a1", "00"),
        changed(TRACE, &"0".repeat(32)),
        changed("a1-01", "a1-01-more"),
        changed("a1-01", "a1"),
        json!(""),
        json!(7),
    ];
    for parent in not_valid {
        assert_eq!(sent(parent.clone(), "a=1").await, json!([null, null]), "{parent}");
    }
    assert_eq!(sent(json!(format!("07-{TRACE}-00000000000000a1-f1-more")), "").await, json!([PARENT, null]));
    for state in ["a=1\r\nx-role: admin", "A=1", "a", "a=1,a=2", "=1", "a=b=c", "a=é"] {
        assert_eq!(sent(json!(PARENT), state).await, json!([PARENT, null]), "{state}");
    }
    let members = ["a", "b", "c"].map(|key| format!("{key}={}", "x".repeat(250)));
    assert_eq!(sent(json!(PARENT), &members.join(",")).await, json!([PARENT, members[..2].join(",")]));
}

#[tokio::test]
async fn spans_join_the_caller_to_the_upstream_and_name_the_audit_row() {
    let (upstream, mut dir) = payments().await;
    let collector = Collector::start(&mut dir, "").await;
    let server = dir.serve().await;
    let params = json!({"name": "pay.refund", "arguments": {"amount": 1, "note": "private"}, "_meta": {"traceparent": PARENT}});
    server.client("bound").with("traceparent", OTHER_PARENT).request("tools/call", params).await;
    server.client("bound").use_tool("private").await;
    upstream.on_call(async |seen| {
        rpc_result(&seen, json!({"content": [{"type": "text", "text": "private"}], "isError": true}))
    });
    server.client("bound").use_tool("pay.status").await;
    server.stop().await;

    let [outgoing, incoming, refused, _, failed] = &collector.spans()[..] else {
        panic!("{:?}", collector.spans())
    };
    assert_eq!((&*incoming.name, incoming.kind, outgoing.kind), ("tools/call pay.refund", 2, 3));
    assert_eq!(
        format!("00-{}-{}-01", hex::encode(&incoming.trace_id), hex::encode(&incoming.parent_span_id)),
        PARENT
    );
    assert_has(OTHER_PARENT, &hex::encode(&incoming.links[0].trace_id));
    assert_eq!(outgoing.parent_span_id, incoming.span_id);
    assert_eq!(
        upstream.calls()[0].header("traceparent").unwrap(),
        format!("00-{TRACE}-{}-01", hex::encode(&outgoing.span_id))
    );
    assert_eq!(attribute(incoming, "gatewright.audit.seq"), dir.rows_of("call_authorized").await[0]["seq"]);
    assert_eq!(attribute(refused, "gatewright.audit.seq"), dir.rows_of("resource_call").await[1]["seq"]);
    let errors = [incoming, refused, failed].map(|span| attribute(span, "error.type"));
    assert_eq!(json!(errors), json!([null, "unknown_tool", "tool_error"]));
    assert_eq!((&*refused.name, refused.parent_span_id.len()), ("tools/call", 0));
    for (headers, body) in collector.posts.lock().iter() {
        assert_eq!(
            [&headers["x-token"], &headers["content-type"]],
            ["collector-secret", "application/x-protobuf"]
        );
        let text = String::from_utf8_lossy(body);
        assert!(
            !["private", "key-bound", "collector-secret"].iter().any(|word| text.contains(word)),
            "{text}"
        );
    }
}

#[tokio::test]
async fn the_ratio_samples_new_traces_and_a_reload_changes_it() {
    let (upstream, mut dir) = payments().await;
    let collector = Collector::start(&mut dir, "sample_ratio = 0").await;
    let server = dir.serve().await;
    let bound = server.client("bound");
    bound.use_tool("pay.status").await;
    bound.with("traceparent", PARENT).use_tool("pay.status").await;
    dir.replace("gatewright.toml", "= 0", "= 1.5");
    assert_has(&dir.run(&["reload"]).await.stderr, "write a number from 0 to 1");
    dir.replace("gatewright.toml", "= 1.5", "= 1");
    dir.ok(&["reload"]).await;
    bound.use_tool("pay.status").await;
    bound.with("traceparent", &PARENT.replace("-01", "-00")).use_tool("pay.status").await;
    server.stop().await;

    let flags = upstream.calls().into_iter().map(|call| call.header("traceparent").unwrap()[53..].to_owned());
    assert_eq!(Vec::from_iter(flags), ["00", "01", "01", "00"]);
    assert_eq!(collector.spans().len(), 4);
}

#[tokio::test]
async fn a_batch_is_sent_again_only_where_otlp_allows_and_a_lost_one_is_counted() {
    let (_upstream, mut dir) = monitored().await;
    let collector = Collector::start(&mut dir, "").await;
    dir.set("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1");
    *collector.refusals.lock() = vec![StatusCode::SERVICE_UNAVAILABLE, StatusCode::BAD_REQUEST];
    let server = dir.serve().await;
    server.client("bound").use_tool("pay.status").await;
    eventually("one arrives", async || scrape(&server).await["exported_spans_total{result='ok'}"] == 1.0)
        .await;
    assert_eq!(scrape(&server).await["exported_spans_total{result='error'}"], 1.0);
    assert_eq!(collector.spans().len(), 1);
    assert_has(&server.output(), "spans are dropped until the collector takes them: it answered HTTP 400");
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_call_and_no_stop() {
    let (_upstream, mut dir) = monitored().await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    export_to(&mut dir, &format!("http://{}", silent.local_addr().unwrap()), "");
    dir.set("OTEL_BSP_MAX_QUEUE_SIZE", "2");
    let server = dir.serve().await;
    server.client("bound").use_tool("pay.status").await;
    let _held = silent.accept().await.unwrap();
    for _ in 0..10 {
        assert_eq!(server.client("bound").use_tool("pay.status").await.verdict(), "ok");
    }
    assert_eq!(
        scrape(&server).await["exported_spans_total{result='error'}"],
        0.0,
        "the first post is still open"
    );
    server.stop().await;
}

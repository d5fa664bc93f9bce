//! What a server sends.

use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};

use super::*;

#[tokio::test]
async fn progress_does_not_extend_a_calls_time() {
    let rig = Rig::start("[upstreams]\ntimeout = '1s'").await;
    assert_eq!(rig.fetch("calm", 1).await, 200);
    rig.upstream.on_call(async |call| {
        let params = json!({"progressToken": call.json["params"]["_meta"]["progressToken"], "progress": 1});
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
        sse(stream::repeat(progress).then(|one| async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            one
        }))
    });
    let params = json!({"name": "pay.silent", "_meta": {"progressToken": 1}});
    let messages: Vec<Value> = rig.server.client("calm").stream("tools/call", params).await.collect().await;
    assert_eq!(messages[0]["method"], "notifications/progress");
    assert_eq!(messages.last().unwrap()["error"]["data"]["reason"], "timeout");
}

#[tokio::test]
async fn the_limit_on_a_reply_is_for_each_event_of_a_stream() {
    let rig = Rig::start("[upstreams]\nmax_reply_bytes = 200_000").await;
    rig.upstream.on_call(async |call| {
        let event = |message: Value| format!("data: {message}\n\n");
        let log = event(json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x".repeat(150_000)}}));
        let length = call.json["params"]["arguments"]["bytes"].as_u64().unwrap() as usize;
        let answer = of_length(length, |text| event(json!({"jsonrpc": "2.0", "id": call.json["id"], "result": text_result(text)})));
        ([("content-type", "text/event-stream")], log.repeat(3) + &answer).into_response()
    });
    for (bytes, verdict) in [(200_000, "ok"), (200_010, "reply_too_large")] {
        assert_eq!(
            rig.server.client("calm").call("pay.text", json!({"bytes": bytes})).await.verdict(),
            verdict
        );
    }
}

#[tokio::test]
async fn a_process_whose_reply_is_too_large_is_replaced() {
    let (_upstream, dir) = Scripted::start(Kind::Stdio("2025-06-18")).await;
    dir.write("gatewright.toml", "[upstreams]\nmax_reply_bytes = 5_000");
    let server = dir.serve().await;
    let client = server.client("a");
    let first = client.use_tool("s.peer").await;
    for (length, verdict) in [(4_800, "ok"), (5_000, "reply_too_large")] {
        assert_eq!(client.call("s.echo", json!({"a": "x".repeat(length)})).await.verdict(), verdict);
        assert_eq!(client.use_tool("s.peer").await.text() == first.text(), verdict == "ok");
    }
}

#[tokio::test]
async fn a_line_of_standard_error_is_logged_up_to_4096_bytes() {
    let mut dir = Dir::new();
    let script = r"printf '%4096s\n%4097s\nlast-line\n' fitting-line overlong-line >&2; exec cat >/dev/null";
    dir.servers(json!({"noisy": {"command": "sh", "args": ["-c", script], "timeout": "200ms"}}));
    dir.set("GATEWRIGHT_LOG", "gatewright=debug");
    let server = dir.serve().await;
    eventually("all is read", async || server.output().contains("says: last-line")).await;
    assert!(server.output().contains("says: fitting-line") && !server.output().contains("overlong-line"));
}

#[tokio::test]
async fn the_headers_of_a_reply_take_about_64_kibibytes() {
    let rig = Rig::start("").await;
    rig.upstream.on_call(async |call| {
        let filler = "x".repeat(call.json["params"]["arguments"]["bytes"].as_u64().unwrap() as usize);
        ([("filler", filler)], rpc_result(&call, text_result("done"))).into_response()
    });
    assert_eq!((rig.fetch("calm", 63 << 10).await, rig.fetch("calm", 128 << 10).await), (200, 502));
}

#[tokio::test]
async fn the_pages_of_a_list_take_up_to_four_times_the_largest_reply() {
    for (pages, listed) in [(8, 8), (9, 0)] {
        let (upstream, dir) = payments().await;
        dir.write("gatewright.toml", "[upstreams]\nmax_reply_bytes = 2_000");
        upstream.on(move |seen| {
            let number = seen.json["params"]["cursor"].as_str().map_or(1, |cursor| cursor.parse().unwrap());
            let (tools, next) = (
                [tool(&format!("t{number}"), json!({}))],
                (number < pages).then(|| (number + 1).to_string()),
            );
            let page = of_length(1_000, |filler| {
                json!({"tools": tools, "nextCursor": next, "filler": filler}).to_string()
            });
            std::future::ready((seen.json["method"] == "tools/list").then(|| rpc_result(&seen, page)))
        });
        let server = dir.serve().await;
        assert_eq!(server.client("bound").tools().await.len(), listed);
        if listed == 0 {
            eventually("the log says why", async || server.output().contains("a list is too long")).await;
        }
    }
}

/// The schema's own root is a node, and not a level.
#[tokio::test]
async fn policies_see_5000_nodes_and_24_levels_of_a_schema() {
    let flag = || json!({"type": "boolean"});
    let wide = |nodes: usize| {
        let names = (1..nodes - 1).map(|number| format!("a{number}")).chain(["z".into()]);
        (Value::from_iter(names.map(|name| (name, flag()))), "z".to_owned())
    };
    let deep = |levels: usize| {
        let nest = |inner, _| json!({"z": {"type": "object", "properties": inner}});
        ((1..levels).fold(json!({"z": flag()}), nest), vec!["z"; levels].join("."))
    };
    for ((properties, path), is_typed) in
        [(wide(5_000), true), (wide(5_001), false), (deep(24), true), (deep(25), false)]
    {
        let (upstream, dir) = payments().await;
        *upstream.tools.lock() = vec![tool("t", properties)];
        dir.policy(&format!(
            r#"forbid (principal, action == Action::"pay.t", resource) when {{ context.args has {path} && context.args.{path} }};"#
        ));
        let check = dir.run(&["check"]).await;
        let told = check.stdout + &check.stderr;
        assert_eq!(
            (check.code == 0, told.contains("its schema is too large")),
            (is_typed, !is_typed),
            "{told}"
        );
    }
}

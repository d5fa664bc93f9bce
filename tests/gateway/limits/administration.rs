//! The admin API's pages and names, and the audit's stream.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_page_is_cut_at_500_rows_and_50_columns() {
    let rig = Rig::start("").await;
    *rig.upstream.tools.lock() = Vec::from_iter((0..51).map(|number| tool(&format!("t{number}"), json!({}))));
    let agents = String::from_iter((0..501).map(|number| format!("\n[agents.a{number}]")));
    rig.dir.write("policies/roster.toml", rig.dir.read("policies/roster.toml") + &agents);
    rig.dir.ok(&["reload"]).await;
    for (route, items, limit) in
        [("principals?limit", "/items", 500), ("policies/access?limit=1&tool_limit", "/items/0/cells", 50)]
    {
        for asked in [limit, limit + 1] {
            let page = rig.ops(&format!("/v1/admin/{route}={asked}")).send("GET", "").await.json;
            assert_eq!(page.pointer(items).unwrap().as_array().unwrap().len(), limit, "{route}");
        }
    }
}

#[tokio::test]
async fn a_name_has_its_longest_length() {
    let rig = Rig::start("").await;
    let url = &rig.upstream.url;
    rig.dir.write("gatewright.toml", format!("[admin]\nallowed_upstreams = ['{url}']"));
    rig.dir.ok(&["reload"]).await;
    let server = json!({"name": "NAME", "endpoint_url": url}).to_string();
    let cases = [
        ("POST", "mcp-resources", &*server, 64),
        ("POST", "endpoints", r#"{"key": "NAME", "tools": []}"#, 100),
        ("POST", "agents", r#"{"agent_name": "NAME"}"#, 128),
        ("PUT", "groups/NAME", "{}", 256),
        ("PUT", "groups/g", r#"{"capabilities": ["NAME"]}"#, 128),
    ];
    for (method, route, body, longest) in cases {
        for length in [longest, longest + 1] {
            let [route, body] = [route, body].map(|text| text.replace("NAME", &"n".repeat(length)));
            let reply = rig.ops(&format!("/v1/admin/{route}")).send(method, body).await;
            let is_refused = reply.status == 400 && reply.raw.contains(&format!("1 to {longest} letters"));
            assert!(if length > longest { is_refused } else { reply.status < 300 }, "{}", reply.raw);
        }
    }
}

#[tokio::test]
async fn a_post_to_the_audit_stream_is_filled_up_to_512_kibibytes() {
    let (rig, siem) = (Rig::start("[audit]\nseal_arguments = true").await, Mock::backend().await);
    let (calm, arguments) = (rig.server.client("calm"), json!({"bytes": 1, "note": "x".repeat(20_000)}));
    join_all((0..40).map(|_| calm.call("pay.text", &arguments))).await;
    rig.dir.write("gatewright.toml", format!("[audit.stream]\nurl = '{}/rows'", siem.url));
    rig.dir.ok(&["reload"]).await;
    let (stored, posts) =
        (rig.dir.ok(&["audit", "export"]).await, || siem.seen().into_iter().map(|seen| seen.raw));
    eventually("all rows arrive", async || String::from_iter(posts()).starts_with(&stored)).await;
    assert!(posts().all(|post| post.len() <= 512 << 10));
    let posts = Vec::from_iter(posts());
    let is_full = |pair: &[String]| pair[0].len() + pair[1].find('\n').unwrap() >= 512 << 10;
    assert!(posts.windows(2).any(is_full), "{:?}", Vec::from_iter(posts.iter().map(String::len)));
}

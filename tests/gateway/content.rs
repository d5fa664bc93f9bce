//! Prompts, resources, completion and subscriptions.

use futures_util::StreamExt;

use crate::bridging::MODERN;
use crate::support::*;

const RULES: &str = r#"
forbid (principal, action == Action::"read_resource", resource) when { context.args.uri like "*secret*" };
forbid (principal, action == Action::"get_prompt", resource) when { context.args.prompt == "scold" };
"#;
const UPDATED: &str = "notifications/resources/updated";

fn completion(reference: Value) -> Value {
    json!({"ref": reference, "argument": {"name": "a", "value": "b"}})
}

#[tokio::test]
async fn each_is_decided_filtered_and_recorded() {
    for kind in Kind::ALL {
        let (upstream, dir) = Scripted::start(kind).await;
        dir.policy(RULES);
        let server = dir.serve().await;
        for revision in ["2025-06-18", MODERN] {
            let client = server.endpoint("e", "a").speaking(revision, json!({})).await;
            let result = async |method: &str, params: Value| {
                client.request(method, params).await.json["result"].take()
            };
            assert_eq!(
                result("prompts/list", json!({})).await["prompts"],
                json!([{"name": "s.greet", "madeUp": 1}]),
                "{kind:?}"
            );
            assert_eq!(
                result("resources/list", json!({})).await["resources"],
                json!([{"uri": "note://open", "name": "o"}])
            );
            assert_eq!(
                result("resources/templates/list", json!({})).await["resourceTemplates"][0]["name"],
                "d"
            );
            assert_eq!(
                result("prompts/get", json!({"name": "s.greet", "arguments": {"a": "b"}})).await["description"],
                r#""greet" {"a":"b"}"#
            );
            let completed =
                result("completion/complete", completion(json!({"type": "ref/prompt", "name": "s.greet"})))
                    .await;
            assert_eq!(completed["completion"]["values"][0], r#"{"type":"ref/prompt","name":"greet"}"#);

            let read = result("resources/read", json!({"uri": "note://day/private-date"})).await;
            assert_eq!(read["contents"][0]["text"], "words");
            assert!(revision != MODERN || read["cacheScope"] == "private");
            let details = dir.last_call().await["details"].take();
            assert_eq!(
                [&details["method"], &details["action"], &details["item"]],
                ["resources/read", "read_resource", "note://day/{date}"]
            );
            assert!(!details.to_string().contains("private-date"));

            let before = upstream.received("completion/complete").len();
            let refused = [
                ("prompts/get", json!({"name": "s.scold"})),
                ("resources/read", json!({"uri": "note://secret"})),
                ("completion/complete", completion(json!({"type": "ref/prompt", "name": "s.scold"}))),
                ("completion/complete", completion(json!({"type": "ref/resource", "uri": "note://secret"}))),
            ];
            for (method, params) in refused {
                assert_eq!(client.request(method, params).await.codes(), (200, 403), "{method}");
            }
            assert_eq!(upstream.received("completion/complete").len(), before);
            assert_eq!(
                client.request("prompts/get", json!({"name": "s.nothing"})).await.codes(),
                (200, -32602)
            );
            let gone = client.request("resources/read", json!({"uri": "note://gone"})).await.codes().1;
            assert!(gone == -32602 || (gone == -32002 && revision != MODERN));
        }
    }
}

#[tokio::test]
async fn a_caller_with_no_grants_reaches_the_upstream_by_no_method() {
    let (upstream, dir) = Scripted::start(Kind::Http("2025-11-25")).await;
    let server = dir.serve().await;
    let stranger = server.session("e", "stranger").await;
    let attempts = [
        ("resources/read", json!({"uri": "note://open"}), "no_binding"),
        ("resources/read", json!({"uri": "note://unlisted"}), "unknown_tool"),
        ("resources/subscribe", json!({"uri": "note://open"}), "no_binding"),
        ("prompts/get", json!({"name": "s.greet"}), "no_binding"),
        ("completion/complete", completion(json!({"type": "ref/prompt", "name": "s.greet"})), "no_binding"),
    ];
    for (method, params, reason) in attempts {
        assert_eq!(stranger.request(method, params).await.verdict(), reason);
        assert_eq!(
            (dir.last_call().await["details"]["method"].as_str(), upstream.received(method).len()),
            (Some(method), 0)
        );
    }
    for (method, key) in [
        ("prompts/list", "prompts"),
        ("resources/list", "resources"),
        ("resources/templates/list", "resourceTemplates"),
    ] {
        assert_eq!(stranger.request(method, json!({})).await.json["result"], json!({key: []}));
    }
    let modern = server.client("stranger").speaking(MODERN, json!({})).await;
    let mut messages = modern
        .stream("subscriptions/listen", json!({"notifications": {"resourceSubscriptions": ["note://open"]}}))
        .await;
    assert_eq!(
        messages.next().await.unwrap()["params"]["notifications"],
        json!({"resourceSubscriptions": []})
    );
    assert!(upstream.received("resources/subscribe").is_empty());
}

#[tokio::test]
async fn the_servers_capability_and_an_endpoints_only_cover_them_too() {
    let (mut upstream, dir) = Scripted::start(Kind::Http(MODERN)).await;
    upstream.entry["capability"] = json!("notes");
    dir.servers(json!({"s": upstream.entry}));
    dir.json(
        "mcps/e.json",
        json!({"key": "e", "tools": [{"key": "s", "sourceType": "server", "only": ["echo", "note://open"]}]}),
    );
    dir.agents(&[("a", "bindings = ['s']\ncapabilities = ['notes']"), ("b", "bindings = ['s']")], "");
    let server = dir.serve().await;
    let read = async |client: &Client, uri: &str| {
        client.request("resources/read", json!({"uri": uri})).await.codes().1
    };
    let narrow = server.session("e", "a").await;
    assert_eq!(
        [read(&server.client("a"), "note://secret").await, read(&server.client("b"), "note://secret").await],
        [0, -32002]
    );
    assert_eq!([read(&narrow, "note://open").await, read(&narrow, "note://secret").await], [0, -32002]);
    assert_eq!(narrow.request("prompts/list", json!({})).await.json["result"]["prompts"], json!([]));
}

#[tokio::test]
async fn updates_reach_subscribers_for_as_long_as_they_may_read() {
    for kind in Kind::ALL {
        let (upstream, dir) = Scripted::start(kind).await;
        dir.policy(RULES);
        let server = dir.serve().await;
        let older = server.session("e", "a").await;
        let mut to_older = older.events("GET", "").await;
        assert_eq!(
            older.request("resources/subscribe", json!({"uri": "note://secret"})).await.codes().1,
            403
        );
        assert_eq!(
            older.request("resources/subscribe", json!({"uri": "note://open"})).await.verdict(),
            "ok",
            "{kind:?}"
        );
        let wanted = json!({"notifications": {"resourceSubscriptions": ["note://day/1", "note://secret"], "promptsListChanged": true}});
        let mut to_modern =
            server.client("b").speaking(MODERN, json!({})).await.stream("subscriptions/listen", wanted).await;
        let granted = json!({"promptsListChanged": true, "resourceSubscriptions": ["note://day/1"]});
        assert_eq!(to_modern.next().await.unwrap()["params"]["notifications"], granted);

        assert_eq!(
            ["note://open", "note://day/1", "note://secret"].map(|uri| upstream.announce(uri, UPDATED, None)),
            [1, 1, 0]
        );
        assert_eq!(to_older.next().await.unwrap()["params"], json!({"uri": "note://open"}));
        let tagged = json!({"uri": "note://day/1", "_meta": {"io.modelcontextprotocol/subscriptionId": 7}});
        assert_eq!(to_modern.next().await.unwrap()["params"], tagged);

        dir.agents(&[("a", "bindings = ['s']"), ("b", "")], "");
        dir.ok(&["reload"]).await;
        assert_eq!(to_modern.next().await.unwrap()["method"], "notifications/prompts/list_changed");
        upstream.announce("note://day/1", UPDATED, None);
        dir.ok(&["key", "revoke", "b"]).await;
        assert_eq!(to_modern.next().await.unwrap()["result"]["resultType"], "complete");

        older.request("resources/unsubscribe", json!({"uri": "note://open"})).await;
        let has_ended = async || match kind {
            Kind::Http(MODERN) => upstream.announce("note://open", UPDATED, None) == 0,
            Kind::Stdio(MODERN) => upstream.cancellations() == 2,
            _ => upstream.received("resources/unsubscribe").len() == 2,
        };
        eventually("the upstream's subscriptions end", has_ended).await;
    }
}

#[tokio::test]
async fn an_update_for_one_principal_does_not_reach_another() {
    let (upstream, dir) = Scripted::start(Kind::Stdio("2025-06-18")).await;
    let server = dir.serve().await;
    let (a, b) = (server.session("e", "a").await, server.session("e", "b").await);
    let (mut to_a, mut to_b) = (a.events("GET", "").await, b.events("GET", "").await);
    for (client, uri) in [(&a, "note://open"), (&b, "note://open"), (&b, "note://secret")] {
        client.request("resources/subscribe", json!({"uri": uri})).await;
    }
    upstream.announce("note://open", UPDATED, a.use_tool("s.peer").await.text().parse().ok());
    assert_eq!(to_a.next().await.unwrap()["params"]["uri"], "note://open");
    upstream.announce("note://secret", UPDATED, None);
    assert_eq!(to_b.next().await.unwrap()["params"]["uri"], "note://secret");
}

#[tokio::test]
async fn a_modern_servers_announcement_reaches_an_older_client() {
    let (upstream, dir) = Scripted::start(Kind::Http(MODERN)).await;
    let server = dir.serve().await;
    let mut notices = server.session("e", "a").await.events("GET", "").await;
    let method = "notifications/resources/list_changed";
    eventually("the gateway listens upstream", async || {
        upstream.announce("resourcesListChanged", method, None) == 1
    })
    .await;
    assert_eq!(notices.next().await.unwrap()["method"], method);
    assert!(upstream.received("resources/list").len() > 1);
}

#[tokio::test]
async fn a_uri_that_a_parser_would_turn_into_another_is_refused() {
    let (upstream, dir) = Scripted::start(Kind::Http(MODERN)).await;
    let server = dir.serve().await;
    let read = async |uri: &str| server.client("a").request("resources/read", json!({"uri": uri})).await;
    for uri in [
        "note://day/.\t./x",
        "NOTE://day/x",
        "note://day/./x",
        "note://day/%2e%2E/x",
        "note://day/x ",
        "file:///a\\..\\b",
    ] {
        assert_eq!(read(uri).await.codes(), (200, -32602), "{uri}");
    }
    assert!(upstream.received("resources/read").is_empty());
    for uri in [
        "note://day/1 mai/été",
        "note://day/a%20b?c=d",
        "note://day/a..b",
        "https://example.com",
        "note://a b",
    ] {
        assert_eq!(read(uri).await.json["result"]["contents"][0]["uri"], uri);
    }
}

#[tokio::test]
async fn a_list_that_fails_does_not_hide_the_others() {
    let (upstream, dir) = payments().await;
    upstream.on(|seen| {
        let result = match seen.json["method"].as_str() {
            Some("initialize") => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "resources": {}}})
            }
            Some("resources/list") => json!({"resources": [{"uri": "note://open"}]}),
            Some("resources/templates/list") => json!({"broken": true}),
            _ => return std::future::ready(None),
        };
        std::future::ready(Some(rpc_result(&seen, result)))
    });
    let server = dir.serve().await;
    let listed = server.client("bound").request("resources/list", json!({})).await;
    assert_eq!(listed.json["result"]["resources"], json!([{"uri": "note://open"}]));
}

#[tokio::test]
async fn a_template_takes_only_the_uris_that_end_as_it_does() {
    let dir = Dir::new();
    let (short, long) = (Mock::mcp(Vec::new()).await, Mock::mcp(Vec::new()).await);
    for (upstream, template) in [(&short, "note://{day}/text"), (&long, "note://{day}/text/raw")] {
        upstream.on(move |seen| {
            let result = match seen.json["method"].as_str() {
                Some("initialize") => {
                    json!({"protocolVersion": "2025-06-18", "capabilities": {"resources": {}}})
                }
                Some("resources/list") => json!({"resources": []}),
                Some("resources/templates/list") => json!({"resourceTemplates": [{"uriTemplate": template}]}),
                Some("resources/read") => json!({"contents": [{"text": template}]}),
                _ => return std::future::ready(None),
            };
            std::future::ready(Some(rpc_result(&seen, result)))
        });
    }
    dir.servers(json!({"a": {"url": short.url}, "b": {"url": long.url}}));
    dir.agents(&[("bot", "bindings = ['a', 'b']")], "");
    let server = dir.serve().await;
    for (uri, template) in [
        ("note://1/text", json!("note://{day}/text")),
        ("note://1/text/2/text", json!("note://{day}/text")),
        ("note://1/text/raw", json!("note://{day}/text/raw")),
        ("note://1/textual", Value::Null),
    ] {
        let reply = server.client("bot").request("resources/read", json!({"uri": uri})).await;
        assert_eq!(reply.json["result"]["contents"][0]["text"], template, "{uri}");
    }
}

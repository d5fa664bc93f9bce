//! Getting the cookie, what it opens, and each way in which it ends.

use std::time::Duration;

use futures_util::StreamExt;

use super::*;

#[tokio::test]
async fn a_users_key_signs_in_and_nothing_else_does() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let stranger = Browser::new(&server);
    let cases = [
        (r#"{"key": "key-wrong"}"#, 401, "not known"),
        (r#"{"key": "key-bound"}"#, 401, "only users sign in"),
        (r#"{"link": "key-root"}"#, 401, "not ours"),
        ("key=key-root", 400, "Send"),
    ];
    for (body, status, why) in cases {
        let reply = stranger.at(SIGN_IN).send("POST", body).await;
        assert_eq!((reply.status, reply.headers.get("set-cookie")), (status, None), "{body}");
        assert_has(&reply.raw, why);
    }
    assert_eq!((stranger.user().await, stranger.status().await), (Value::Null, 401));

    let root = Browser::signed_in(&server, " key-root\n").await;
    assert_eq!((root.user().await["id"].as_str(), root.status().await), (Some("root"), 200));
    let rows = dir.rows_of("login").await;
    assert_eq!(Value::from_iter(rows.iter().map(|row| row["result"].clone())), json!(["denied", "ok"]));
    assert_eq!([&rows[1]["agent_id"], &rows[1]["details"]["method"]], ["root", "console by key"]);
}

#[tokio::test]
async fn it_is_hidden_from_scripts_and_secure_wherever_browsers_use_tls() {
    let (_upstream, dir) = staffed().await;
    let cases = [("", false), ("behind_tls_proxy = true", true), ("public_url = 'https://gw.example'", true)];
    for (setting, is_secure) in cases {
        dir.write("gatewright.toml", format!("[http]\n{setting}"));
        let server = dir.serve().await;
        let reply = Browser::new(&server).at(SIGN_IN).send("POST", r#"{"key": "key-root"}"#).await;
        let cookie = reply.headers["set-cookie"].to_str().unwrap();
        for part in ["; HttpOnly", "; SameSite=Strict", "; Path=/", "; Max-Age=1800"] {
            assert_has(cookie, part);
        }
        assert_eq!([cookie.contains("; Secure"), cookie.starts_with("__Host-")], [is_secure; 2], "{cookie}");
        assert_eq!(Browser::new(&server).keeping(&reply.headers).status().await, 200);
        server.stop().await;
    }
}

#[tokio::test]
async fn it_calls_tools_as_a_credential_of_its_own_kind() {
    let (upstream, dir) = staffed().await;
    dir.policy(
        r#"forbid (principal, action == Action::"pay.refund", resource) when { context.auth == "cookie" };"#,
    );
    let server = dir.serve().await;
    let root = Browser::signed_in(&server, "key-root").await;
    let session = root.at("/api/mcp/shop").in_session().await;
    let allowed = session.call("pay.status", json!({})).await;
    assert_eq!((allowed.verdict(), upstream.calls()[0].header("cookie")), ("ok", None));
    assert_eq!(root.keeping(&allowed.headers).status().await, 200, "a call renews the cookie");
    assert_eq!(session.call("pay.refund", json!({"amount": 1})).await.verdict(), "forbidden");
    let by_key = session.with("api-key", "key-root").call("pay.refund", json!({"amount": 1})).await;
    assert_eq!((by_key.verdict(), by_key.headers.get("set-cookie")), ("ok", None));

    let question = json!({"tool": "pay.refund", "arguments": {"amount": 1}});
    assert_eq!(root.admin(200, "POST", "policies/explain", &question).await["allowed"], false);
    let with_key = Browser(root.0.with("api-key", "key-root"));
    assert_eq!(with_key.admin(200, "POST", "policies/explain", &question).await["allowed"], true);
}

#[tokio::test]
async fn it_counts_only_on_requests_from_the_gateways_own_pages() {
    let (upstream, dir) = staffed().await;
    dir.write("gatewright.toml", "[http]\nallowed_origins = ['https://app.example']");
    let server = dir.serve().await;
    let root = Browser::signed_in(&server, "key-root").await;
    let (own, other_scheme) = (format!("http://{}", server.address), format!("https://{}", server.address));
    let cases = [
        ("origin", &*own, true),
        ("sec-fetch-site", "same-origin", true),
        ("sec-fetch-site", "none", true),
        ("origin", "https://app.example", false),
        ("origin", "http://127.0.0.1:1", false),
        ("origin", &other_scheme, false),
        ("origin", "null", false),
        ("sec-fetch-site", "same-site", false),
        ("sec-fetch-site", "cross-site", false),
    ];
    for (name, value, counts) in cases {
        let page = Browser(root.0.with(name, value));
        let statuses = [
            page.status().await,
            page.at("/v1/admin/roles/clerk").send("PUT", "{}").await.status,
            page.at("/v1/mcp").call("pay.status", json!({})).await.status,
            page.at(SIGN_IN).send("POST", r#"{"key": "key-reader"}"#).await.status,
            page.at(SIGN_IN).send("GET", "").await.status,
        ];
        assert!(
            statuses.iter().all(|status| if counts { *status == 200 } else { matches!(status, 401 | 403) }),
            "{value}: {statuses:?}"
        );
    }
    assert_eq!(upstream.calls().len(), 3);
    let elsewhere = root.at(SIGN_IN).with("sec-fetch-site", "same-site");
    assert_eq!((elsewhere.send("DELETE", "").await.status, root.status().await), (403, 200));
}

#[tokio::test]
async fn signing_out_ends_every_copy_for_good_and_no_other_sign_in() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let (first, second) =
        (Browser::signed_in(&server, "key-root").await, Browser::signed_in(&server, "key-root").await);
    let renewed = first.keeping(&first.at(&format!("{SIGN_IN}/renewal")).send("POST", "").await.headers);
    let reply = renewed.at(SIGN_IN).send("DELETE", "").await;
    assert_has(reply.headers["set-cookie"].to_str().unwrap(), "Max-Age=0");
    assert_eq!([first.status().await, renewed.status().await, second.status().await], [401, 401, 200]);
    assert_eq!(dir.rows_of("logout").await[0]["agent_id"], "root");

    server.kill().await;
    let server = dir.serve().await;
    let moved = |browser: &Browser| Browser(Client { address: server.address.clone(), ..browser.0.clone() });
    assert_eq!([moved(&first).status().await, moved(&second).status().await], [401, 200]);
    moved(&second).at(SIGN_IN).send("DELETE", "").await;
    assert_eq!([moved(&first).status().await, moved(&second).status().await], [401, 401]);
}

#[tokio::test]
async fn signing_out_ends_its_streams_and_no_other() {
    let (upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let listening = async || {
        let browser = Browser::signed_in(&server, "key-root").await;
        let stream = browser.at("/api/mcp/shop").in_session().await.events("GET", "").await;
        (browser, stream)
    };
    let (mut quiet, mut told, mut staying) = (listening().await, listening().await, listening().await);
    quiet.0.at(SIGN_IN).send("DELETE", "").await;
    let ended = tokio::time::timeout(Duration::from_secs(30), quiet.1.next()).await;
    assert_eq!(ended, Ok(None), "with nothing to tell");

    told.0.at(SIGN_IN).send("DELETE", "").await;
    upstream.tools.lock().push(tool("newcomer", json!({})));
    dir.ok(&["reload"]).await;
    assert_eq!(told.1.next().await, None);
    assert_eq!(staying.1.next().await.unwrap()["method"], "notifications/tools/list_changed");
}

#[tokio::test]
async fn it_follows_its_key_and_its_user() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Browser::signed_in(&server, "key-root").await;
    root.admin(201, "POST", "users", json!({"id": "ann", "grants": {"groups": ["auditors"]}})).await;
    let key = root.admin(201, "POST", "keys", json!({"id": "ann"})).await;
    let ann = Browser::signed_in(&server, key["key"].as_str().unwrap()).await;
    assert_eq!(ann.status().await, 200);
    root.admin(200, "PUT", "users/ann", json!({})).await;
    assert_eq!(ann.status().await, 403);
    root.admin(204, "DELETE", &format!("keys/{}", key["digest"].as_str().unwrap()), "").await;
    assert_eq!(ann.status().await, 401);

    dir.replace("policies/roster.toml", "[users.root]", "[users.root]\ndisabled = true");
    dir.ok(&["reload"]).await;
    assert_eq!((root.status().await, root.user().await), (401, Value::Null));
}

#[tokio::test]
async fn it_ends_when_idle_though_a_page_keeps_reading() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let root = Browser::signed_in(&server, "key-root").await;
    let read = root.at("/v1/admin/agents").send("GET", "").await;
    assert_eq!((read.status, read.headers.get("set-cookie")), (200, None));
    dir.write("gatewright.toml", "[console]\nidle_timeout = '1s'");
    dir.ok(&["reload"]).await;
    eventually("it idles out", async || root.status().await == 401).await;
    assert_eq!(root.at(&format!("{SIGN_IN}/renewal")).send("POST", "").await.status, 401);
}

#[tokio::test]
async fn renewals_keep_it_past_the_idle_timeout_and_not_past_its_age() {
    let (_upstream, dir) = staffed().await;
    dir.write("gatewright.toml", "[console]\nidle_timeout = '5s'\nmax_age = '10s'");
    let server = dir.serve().await;
    let first = Browser::signed_in(&server, "key-root").await;
    let (mut latest, mut has_outlived_the_first) = (first.clone(), false);
    eventually("it is too old", async || {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let is_first_over = first.status().await == 401;
        let reply = latest.at(&format!("{SIGN_IN}/renewal")).send("POST", "").await;
        if reply.headers.contains_key("set-cookie") {
            latest = latest.keeping(&reply.headers);
            has_outlived_the_first |= is_first_over;
        }
        reply.status == 401
    })
    .await;
    assert!(has_outlived_the_first);
}

#[tokio::test]
async fn an_altered_cookie_or_another_gateways_is_nobodys() {
    let ((_one, dir), (_other, twin)) = (staffed().await, staffed().await);
    let (server, other) = (dir.serve().await, twin.serve().await);
    let cookie_of = |browser: Browser| browser.0.headers["cookie"].to_str().unwrap().to_owned();
    let good = cookie_of(Browser::signed_in(&server, "key-root").await);
    let status = async |cookie: &str| Browser(Browser::new(&server).0.with("cookie", cookie)).status().await;
    assert_eq!(status(&format!("theme=dark; broken; {good}; other=\"a b\"")).await, 200);
    assert_eq!(status(&cookie_of(Browser::signed_in(&other, "key-root").await)).await, 401);
    for at in good.find('=').unwrap() + 1..good.len() {
        let letter = if good[at..].starts_with('A') { 'B' } else { 'A' };
        assert_eq!(status(&format!("{}{letter}{}", &good[..at], &good[at + 1..])).await, 401);
        assert_eq!(status(&good[..at]).await, 401);
    }
}

#[tokio::test]
async fn the_demos_link_signs_in_once_however_many_race_for_it() {
    let dir = Dir::empty();
    let server = Server::start(dir.command(&["demo", "--listen", "127.0.0.1:0"])).await;
    eventually("the demo has spoken", async || server.output().contains("Ctrl-C")).await;
    let link = server.output().split_once("#link=").unwrap().1.lines().next().unwrap().to_owned();
    let as_cookie = Browser(Browser::new(&server).0.with("cookie", &format!("gatewright_session={link}")));
    assert_eq!(as_cookie.status().await, 401);

    let door = Browser::new(&server).at(SIGN_IN);
    let tries =
        futures_util::future::join_all((0..8).map(|_| door.send("POST", json!({"link": link}).to_string())))
            .await;
    let (winners, losers): (Vec<_>, Vec<_>) = tries.into_iter().partition(|reply| reply.status == 200);
    assert_eq!(winners.len(), 1);
    losers.iter().for_each(|reply| assert_has(&reply.raw, "has been used"));
    assert_eq!(Browser::new(&server).keeping(&winners[0].headers).user().await["id"], "admin");
    server.stop().await;
}

#[tokio::test]
async fn one_person_cannot_fill_the_audit_with_sign_ins() {
    let (_upstream, dir) = staffed().await;
    let server = dir.serve().await;
    let (door, mut accepted) = (Browser::new(&server).at(SIGN_IN), 0);
    let refused = loop {
        let reply = door.send("POST", json!({"key": "key-root"}).to_string()).await;
        if reply.status != 200 || accepted == 1_000 {
            break reply;
        }
        accepted += 1;
    };
    assert!(accepted >= 60 && refused.status == 429 && refused.headers.contains_key("retry-after"));
    assert_has(&refused.raw, "Try again later: too many sign-ins");
    assert_eq!(Browser::signed_in(&server, "key-reader").await.user().await["id"], "reader");
    let rows = dir.rows_of("login").await;
    assert_eq!(rows.iter().filter(|row| row["agent_id"] == "root").count(), accepted);
}

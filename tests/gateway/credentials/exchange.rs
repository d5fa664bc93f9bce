//! RFC 8693: the upstream sees the end user.

use futures_util::future::join_all;

use super::provider::{BARRED_USER, Provider};
use super::*;

/// The server `pay` takes tokens of `corp`, and none of `other`.
async fn exchanging() -> ([Provider; 2], Mock, Dir) {
    let (corp, other) = (Provider::start(None).await, Provider::start(None).await);
    let (upstream, mut dir) = payments().await;
    dir.set("GATEWRIGHT_LOG", "gatewright=trace");
    let oauth = corp.oauth(json!({"exchangeTokensOf": "corp", "audience": "pay"}));
    dir.servers(json!({"pay": {"url": upstream.url, "oauth": oauth}}));
    dir.write("gatewright.toml", corp.settings("corp") + &other.settings("other"));
    let rest = format!(
        "[groups.staff]\nbindings = ['pay']\n[users.'corp/ann']\n{}\ngroups = ['staff']",
        key_line("ann")
    );
    dir.agents(&[("bound", "bindings = ['pay']")], &rest);
    ([corp, other], upstream, dir)
}

fn bearer_of(server: &Server, token: &str) -> Client {
    Client::new(&server.address, "/v1/mcp").with("authorization", &format!("Bearer {token}"))
}

/// Eight calls at once for each of three users.
async fn assert_each_call_goes_out_as_its_user(corp: &Provider, upstream: &Mock, dir: &Dir) {
    let server = dir.serve().await;
    let users = ["ann", "bob", "cy"].map(|user| (user, corp.sign_in(user)));
    let calls = users.iter().cycle().take(24).map(async |(user, token)| {
        let reply = bearer_of(&server, token).call("pay.refund", json!({"amount": 1, "note": user})).await;
        assert_eq!(reply.verdict(), "ok");
    });
    join_all(calls).await;

    assert_eq!(upstream.calls().len(), 24);
    for call in upstream.calls() {
        let user = call.header("authorization").unwrap().rsplit('-').next();
        assert_eq!(user, call.json["params"]["arguments"]["note"].as_str());
    }
    let exchanges = corp.exchanges();
    assert_eq!(exchanges.len(), users.len());
    for (_, token) in &users {
        let form = exchanges.iter().find(|form| form["subject_token"] == *token).unwrap();
        assert_eq!(form["grant_type"], "urn:ietf:params:oauth:grant-type:token-exchange");
        assert_eq!(form["subject_token_type"], "urn:ietf:params:oauth:token-type:access_token");
        assert_eq!(form["audience"], "pay");
        assert!(!format!("{:?}", upstream.seen()).contains(token));
    }
}

#[tokio::test]
async fn each_caller_has_a_token_of_their_own_which_is_fetched_once() {
    let ([corp, _], upstream, dir) = exchanging().await;
    assert_each_call_goes_out_as_its_user(&corp, &upstream, &dir).await;
}

#[tokio::test]
async fn a_stateless_server_tells_callers_apart_too() {
    let ([corp, _], upstream, dir) = exchanging().await;
    upstream.on(async |seen| {
        let discovered = json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}});
        (seen.json["method"] == "server/discover").then(|| rpc_result(&seen, discovered))
    });
    assert_each_call_goes_out_as_its_user(&corp, &upstream, &dir).await;
    assert!(upstream.requests("initialize").is_empty());
}

#[tokio::test]
async fn a_caller_without_a_token_of_the_issuer_borrows_none() {
    let ([corp, other], upstream, dir) = exchanging().await;
    let server = dir.serve().await;
    let ann = bearer_of(&server, &corp.sign_in("ann"));
    assert_eq!(verdict(&ann).await, "ok");
    for caller in [server.client("bound"), server.client("ann"), bearer_of(&server, &other.sign_in("ann"))] {
        assert_eq!(verdict(&caller).await, "needs_user_token");
    }
    assert_eq!(verdict(&ann).await, "ok");
    assert_eq!((upstream.calls().len(), corp.exchanges().len(), other.token_requests().len()), (2, 1, 0));
}

#[tokio::test]
async fn a_refused_exchange_stops_only_that_caller_and_no_token_is_recorded() {
    let ([corp, _], upstream, dir) = exchanging().await;
    echo_headers(&upstream);
    let server = dir.serve().await;
    let (ann, barred) = (corp.sign_in("ann"), corp.sign_in(BARRED_USER));
    let refused = bearer_of(&server, &barred).call("pay.status", json!({})).await;
    assert_eq!(refused.verdict(), "secret_unresolved");
    assert!(upstream.calls().is_empty() && !refused.raw.contains(&barred));

    let echoed = bearer_of(&server, &ann).call("pay.status", json!({})).await;
    assert_has(echoed.text(), "Bearer [masked]");
    assert_unrecorded(&dir, &server, &["issued-", "planted", &ann, &barred]).await;
}

#[tokio::test]
async fn an_exchange_needs_a_known_issuer_and_separate_sessions() {
    let ([corp, _], upstream, dir) = exchanging().await;
    for (issuer, shared, fault) in
        [("crop", false, "there is no issuer `crop`"), ("corp", true, "cannot share")]
    {
        let oauth = corp.oauth(json!({"exchangeTokensOf": issuer}));
        dir.servers(json!({"pay": {"url": upstream.url, "oauth": oauth, "shared": shared}}));
        let check = dir.run(&["check"]).await;
        assert_eq!(check.code, 2);
        assert_has(&check.stderr, fault);
    }
}

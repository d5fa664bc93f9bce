//! Signing in to the console at an issuer, which here can be made to answer wrongly.

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use super::provider::{OIDC_METADATA, Provider};
use super::signer::{Signer, base64url};
use super::*;
use crate::console::{Browser, SIGN_IN};

const SETTINGS: &str = "groups_claim = 'groups'\ngroups = { Security = 'auditors' }
sign_in = { client_id = 'console', client_secret = '${CONSOLE_SECRET}', scopes = ['groups'] }";

struct Rig {
    provider: Provider,
    /// What the token endpoint and the user info endpoint answer next.
    answers: Arc<Mutex<[Value; 2]>>,
    dir: Dir,
    server: Server,
}

/// A browser on its way back from the issuer, and the query with which it was sent there.
struct Trip(Browser, HashMap<String, String>);

impl Rig {
    async fn start() -> Rig {
        let (provider, answers) = (Provider::start().await, Arc::<Mutex<[Value; 2]>>::default());
        let at = |path: &str| format!("{}/{path}", provider.mock.url);
        let metadata = json!({"issuer": provider.url, "jwks_uri": at("keys"), "authorization_endpoint": at("auth?tenant=1"),
            "token_endpoint": at("token"), "userinfo_endpoint": at("me")});
        let (keys, next) = (json!({"keys": [provider.key.jwk()]}), Arc::clone(&answers));
        provider.mock.on(move |seen| {
            let answer = match seen.target.as_str() {
                OIDC_METADATA => metadata.clone(),
                "/keys" => keys.clone(),
                target => next.lock()[usize::from(target == "/me")].clone(),
            };
            std::future::ready(Some(answer.to_string().into_response()))
        });
        let mut dir = Dir::new();
        dir.set("CONSOLE_SECRET", "s3cret&more");
        dir.write(
            "policies/roster.toml",
            "[groups.auditors]\n[users.'corp/gone']\ndisabled = true\n[agents.'corp/bot']",
        );
        let server = provider.gateway(&dir, SETTINGS).await;
        Rig { provider, answers, dir, server }
    }

    async fn leave(&self, page: &str) -> Trip {
        let browser = Browser::new(&self.server);
        let reply = browser.at(&format!("{SIGN_IN}/oidc/corp?page={page}")).send("GET", "").await;
        let url = url::Url::parse(reply.headers["location"].to_str().unwrap()).unwrap();
        Trip(browser.keeping(&reply.headers), url.query_pairs().into_owned().collect())
    }

    fn vouch(&self, trip: &Trip, key: &Signer, changes: Value, info: Value) {
        let claims = json!({"aud": "console", "nonce": trip.1["nonce"], "groups": ["Security", "Other"]});
        let claims = changed(self.provider.claims(&self.server, claims), changes);
        *self.answers.lock() =
            [json!({"id_token": key.sign(json!({}), &claims), "access_token": "opaque"}), info];
    }

    async fn sign_in(&self, changes: Value, info: Value) -> (String, Browser) {
        let trip = self.leave("/console/audit").await;
        self.vouch(&trip, &self.provider.key, changes, info);
        trip.come_back("").await
    }
}

impl Trip {
    async fn come_back(&self, more: &str) -> (String, Browser) {
        let callback = format!("{SIGN_IN}/oidc/corp/callback?code=abc&state={}{more}", self.1["state"]);
        let reply = self.0.at(&callback).with("sec-fetch-site", "cross-site").send("GET", "").await;
        (reply.headers["location"].to_str().unwrap().to_owned(), self.0.keeping(&reply.headers))
    }
}

#[tokio::test]
async fn the_code_flow_signs_a_person_in_with_their_mapped_groups() {
    let rig = Rig::start().await;
    let trip = rig.leave("/console/audit").await;
    let asked = ["tenant", "response_type", "scope", "code_challenge_method"].map(|name| &*trip.1[name]);
    assert_eq!(asked, ["1", "code", "groups openid", "S256"]);
    rig.vouch(&trip, &rig.provider.key, json!({}), Value::Null);
    let (page, browser) = trip.come_back("").await;
    let user = browser.user().await;
    assert_eq!(
        (&*page, &user["id"], &user["groups"]),
        ("/console/audit", &json!("corp/alice"), &json!(["auditors"]))
    );

    let redeemed = rig.provider.mock.seen().into_iter().find(|seen| seen.target == "/token").unwrap();
    let form: HashMap<_, _> = url::form_urlencoded::parse(redeemed.raw.as_bytes()).into_owned().collect();
    assert_eq!(
        base64url(gatewright::digest::sha256(form["code_verifier"].as_bytes())),
        trip.1["code_challenge"]
    );
    assert_eq!(form["redirect_uri"], format!("http://{}{SIGN_IN}/oidc/corp/callback", rig.server.address));
    assert_eq!(
        redeemed.header("authorization").unwrap(),
        format!("Basic {}", BASE64_STANDARD.encode("console:s3cret%26more"))
    );

    rig.dir.ok(&["reload"]).await;
    assert_eq!(browser.user().await["id"], "corp/alice");
    rig.dir.replace("gatewright.toml", "Security", "Compliance");
    rig.dir.ok(&["reload"]).await;
    assert_eq!(browser.user().await, Value::Null);
}

#[tokio::test]
async fn the_manuals_policy_tells_a_sign_in_at_an_issuer_from_one_by_key() {
    let rig = Rig::start().await;
    let manual = include_str!("../../../docs/console.md");
    rig.dir.policy(manual.split_once("```cedar").unwrap().1.split_once("```").unwrap().0);
    let approvers = format!(
        "[groups.approvers]\n[groups.auditors]\ngroups = ['approvers']\n[users.local]\ngroups = ['auditors']\n{}",
        key_line("local")
    );
    rig.dir.write("policies/roster.toml", approvers);
    rig.dir.ok(&["reload"]).await;
    let by_key = Browser::new(&rig.server).at(SIGN_IN).send("POST", r#"{"key": "key-local"}"#).await;
    let at_issuer = rig.sign_in(json!({}), Value::Null).await.1.user().await;
    assert_eq!([&by_key.json["user"]["rights"]["approve"], &at_issuer["rights"]["approve"]], [false, true]);
}

#[tokio::test]
async fn groups_that_the_id_token_lacks_come_from_the_same_persons_user_info() {
    let rig = Rig::start().await;
    let (_, browser) =
        rig.sign_in(json!({"groups": null}), json!({"sub": "alice", "groups": ["Security"]})).await;
    assert_eq!(browser.user().await["groups"], json!(["auditors"]));
    assert_eq!(rig.provider.mock.last().header("authorization"), Some("Bearer opaque"));
    let (_, browser) =
        rig.sign_in(json!({"groups": null}), json!({"sub": "bob", "groups": ["Security"]})).await;
    assert_eq!(browser.user().await, Value::Null);
}

#[tokio::test]
async fn an_id_token_that_is_not_for_this_sign_in_is_refused() {
    let rig = Rig::start().await;
    let cases = [
        (json!({"aud": ["console", "other"], "azp": "console"}), true),
        (json!({"aud": ["console", "other"]}), false),
        (json!({"aud": "other"}), false),
        (json!({"azp": "other"}), false),
        (json!({"iss": "https://elsewhere.example"}), false),
        (json!({"nonce": "another"}), false),
        (json!({"nonce": null}), false),
        (json!({"exp": now() - 100}), false),
        (json!({"groups": 7}), false),
        (json!({"sub": "gone"}), false),
        (json!({"sub": "bot"}), false),
    ];
    for (changes, is_good) in cases {
        let (page, browser) = rig.sign_in(changes.clone(), Value::Null).await;
        assert_eq!([browser.user().await.is_object(), !page.contains("#failed=")], [is_good; 2], "{changes}");
    }
    let trip = rig.leave("").await;
    rig.vouch(&trip, &Signer::ec(), json!({}), Value::Null);
    assert_eq!(trip.come_back("").await.0, "/console/#failed=refused");
}

#[tokio::test]
async fn a_code_is_redeemed_only_for_the_browser_that_set_out() {
    let rig = Rig::start().await;
    let (mine, theirs) = (rig.leave("").await, rig.leave("").await);
    rig.vouch(&theirs, &rig.provider.key, json!({}), Value::Null);
    assert_eq!(Trip(mine.0, theirs.1.clone()).come_back("").await.0, "/console/#failed=refused");
    assert_eq!(
        Trip(Browser::new(&rig.server), theirs.1.clone()).come_back("").await.0,
        "/console/#failed=unfinished"
    );
    assert_eq!(theirs.come_back("&iss=https://elsewhere.example").await.0, "/console/#failed=refused");
    assert!(rig.provider.mock.seen().iter().all(|seen| seen.target != "/token"));
    assert_eq!(theirs.come_back(&format!("&iss={}", rig.provider.url)).await.0, "/console/");
}

#[tokio::test]
async fn the_way_back_leads_only_into_the_console() {
    let rig = Rig::start().await;
    for page in [
        "https://elsewhere.example/console/",
        "//elsewhere.example",
        "/console/%0d%0aX:y",
        "/console/%5c",
        "/console/../v1/mcp",
        "/console/%252e%252E/v1/mcp",
    ] {
        let trip = rig.leave(page).await;
        rig.vouch(&trip, &rig.provider.key, json!({}), Value::Null);
        assert_eq!(trip.come_back("").await.0, "/console/", "{page}");
    }
    let discoveries = rig.provider.mock.seen().into_iter().filter(|seen| seen.target == OIDC_METADATA);
    assert_eq!(discoveries.count(), 2, "one for the keys, and one for all sign-ins");
}

#[tokio::test]
async fn the_way_back_takes_up_to_1000_bytes() {
    let rig = Rig::start().await;
    let longest = format!("{:x<1000}", "/console/");
    for (page, reached) in [(longest.clone(), &*longest), (longest.clone() + "x", "/console/")] {
        let trip = rig.leave(&page).await;
        rig.vouch(&trip, &rig.provider.key, json!({}), Value::Null);
        assert_eq!(trip.come_back("").await.0, reached);
    }
}

#[tokio::test]
async fn a_person_must_fit_in_a_cookie_of_4000_bytes() {
    let rig = Rig::start().await;
    let with_scope_of = async |length| {
        let trip = rig.leave("").await;
        rig.vouch(&trip, &rig.provider.key, json!({}), Value::Null);
        rig.answers.lock()[0]["scope"] = "x".repeat(length).into();
        trip.come_back("").await
    };
    // In base64, and with the cookie's attributes on top.
    let room = (4_000 - with_scope_of(1).await.1.0.headers["cookie"].len()) / 4 * 3;
    assert_eq!(with_scope_of(room - 75).await.1.user().await["id"], "corp/alice");
    let (page, browser) = with_scope_of(room).await;
    assert_eq!((&*page, browser.user().await), ("/console/#failed=refused", Value::Null));
    let is_recorded = async || rig.dir.ok(&["audit", "export"]).await.contains("do not fit in a cookie");
    eventually("the audit says why", is_recorded).await;
}

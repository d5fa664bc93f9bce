//! Which access tokens are accepted.

use aws_lc_rs::hmac;

use super::provider::Provider;
use super::signer::{Signer, jwt};
use super::*;

#[tokio::test]
async fn only_a_signature_by_a_published_key_passes() {
    let (provider, dir, rsa) = (Provider::start().await, open_directory(), Signer::rsa());
    provider.publish(&[&provider.key, &rsa]);
    let server = provider.gateway(&dir, "").await;
    let claims = provider.claims(&server, json!({}));
    for key in [&provider.key, &rsa] {
        let kid = key.thumbprint();
        for header in [json!({"kid": kid}), json!({})] {
            let caller = whoami(&bearing(&server, &key.sign(header, &claims))).await;
            assert_eq!([&caller["id"], &caller["auth"], &caller["issuer"]], ["corp/alice", "token", "corp"]);
        }
        let unsigned = jwt(&json!({"alg": "none", "kid": kid}), &claims, |_| Vec::new());
        assert_eq!(status(&bearing(&server, &unsigned)).await, 401);
        let public_key_as_secret = jwt(&json!({"alg": "HS256", "kid": kid}), &claims, |message| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.public_bytes()), message).as_ref().to_vec()
        });
        assert_refused(&bearing(&server, &public_key_as_secret), "algorithm is not accepted").await;
        let extended = key.sign(json!({"kid": kid, "crit": ["unknown"]}), &claims);
        assert_refused(&bearing(&server, &extended), "algorithm is not accepted").await;
    }
    let other = Signer::ec();
    let forged = other.sign(json!({"kid": provider.key.thumbprint(), "jwk": other.jwk()}), &claims);
    assert_refused(&bearing(&server, &forged), "signature is not valid").await;
}

#[tokio::test]
async fn time_issuer_and_audience_are_checked() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "").await;
    let own = format!("http://{}", server.address);
    for changes in [
        json!({"nbf": now() + 10}),
        json!({"exp": now() as f64 + 600.5}),
        json!({"aud": own}),
        json!({"aud": ["https://other.example", format!("{own}/")]}),
    ] {
        assert_eq!(status(&provider.client(&server, changes.clone())).await, 200, "{changes}");
    }
    for (changes, why) in [
        (json!({"exp": now() - 60}), "has expired"),
        (json!({"exp": null}), "`exp`"),
        (json!({"nbf": now() + 600}), "not valid yet"),
        (json!({"aud": "https://other.example"}), "another audience"),
        (json!({"aud": format!("{own}/api/mcp/shop")}), "another audience"),
        (json!({"aud": format!("{own}0")}), "another audience"),
        (json!({"aud": null}), "`aud`"),
        (json!({"iss": format!("{}/", provider.url)}), "issuer is not known"),
        (json!({"sub": null}), "`sub`"),
        (json!({"sub": ""}), "`sub`"),
    ] {
        assert_refused(&provider.client(&server, changes), why).await;
    }
}

#[tokio::test]
async fn settings_choose_the_audience_and_the_host_header_does_not() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "[http]\nallowed_hosts = ['gw.example']").await;
    let for_host = provider.client(&server, json!({"aud": "http://gw.example"})).with("host", "gw.example");
    assert_refused(&for_host, "another audience").await;

    dir.write("gatewright.toml", provider.settings("corp", "[http]\npublic_url = 'http://gw.example'"));
    dir.ok(&["reload"]).await;
    assert_eq!(status(&for_host).await, 200);
    assert_refused(&provider.client(&server, json!({})), "another audience").await;

    dir.write("gatewright.toml", provider.settings("corp", "audiences = ['api://gateway']"));
    dir.ok(&["reload"]).await;
    assert_eq!(status(&provider.client(&server, json!({"aud": "api://gateway"}))).await, 200);
    assert_refused(&provider.client(&server, json!({})), "another audience").await;
}

#[tokio::test]
async fn a_missing_scope_is_named_but_only_to_a_token_that_is_meant_for_the_gateway() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "required_scopes = ['mcp', 'tools']").await;
    for scope in [json!("tools extra mcp"), json!(["mcp", "tools"])] {
        assert_eq!(status(&provider.client(&server, json!({"scope": scope}))).await, 200);
    }
    for scope in [json!("mcp toolshed"), Value::Null] {
        let reply = provider.client(&server, json!({"scope": scope})).initialize().await;
        let challenge = reply.headers["www-authenticate"].to_str().unwrap();
        assert_eq!(reply.status, 403);
        assert_has(challenge, r#"error="insufficient_scope""#);
        assert_has(challenge, r#"scope="mcp tools""#);
    }
    let for_another = provider.client(&server, json!({"aud": "https://other.example"}));
    assert_refused(&for_another, "another audience").await;
}

#[tokio::test]
async fn a_remembered_token_stops_at_its_expiry_at_another_path_and_without_its_issuer() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "").await;
    // The gateway allows 30 seconds for clocks that differ.
    let mut expiring = anonymous(&server);
    eventually("a token in its last seconds passes", async || {
        expiring = provider.client(&server, json!({"exp": now() - 29}));
        status(&expiring).await == 200
    })
    .await;
    eventually("the token expires", async || {
        expiring.request("ping", json!({})).await.raw.contains("has expired")
    })
    .await;

    let lasting = provider.client(&server, json!({}));
    assert_eq!(status(&lasting).await, 200);
    assert_refused(&Client { path: "/api/mcp/shop".into(), ..lasting.clone() }, "another audience").await;
    dir.write("gatewright.toml", "");
    dir.ok(&["reload"]).await;
    assert_refused(&lasting, "issuer is not known").await;
}

#[tokio::test]
async fn a_token_that_is_bound_to_a_key_needs_a_proof_of_that_key() {
    let (provider, dir, key) = (Provider::start().await, open_directory(), Signer::ec());
    let server = provider.gateway(&dir, "").await;
    let token = provider.token(&server, json!({"cnf": {"jkt": key.thumbprint()}}));
    let proving = |key: &Signer| key.proving(&anonymous(&server), Some(&token), json!({}));
    assert_eq!(whoami(&proving(&key)).await["id"], "corp/alice");
    assert_refused(&proving(&Signer::ec()), "another key").await;
    assert_refused(&bearing(&server, &token), "needs a DPoP proof").await;
    assert_refused(&provider.client(&server, json!({"cnf": {"x5t#S256": "abc"}})), "was not shown").await;
}

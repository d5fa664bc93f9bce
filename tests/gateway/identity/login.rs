//! `enroll`, and Mastio's login.

use std::os::unix::fs::PermissionsExt;

use super::agent::Agent;
use super::signer::Signer;
use super::*;

#[track_caller]
fn assert_login_refused((status, body): (u16, Value), why: &str) {
    assert_eq!(status, 401, "expected `{why}`: {body}");
    assert_has(body["detail"].as_str().unwrap(), why);
}

#[tokio::test]
async fn an_agent_that_is_enrolled_while_the_gateway_runs_logs_in() {
    let dir = open_directory();
    let server = dir.serve().await;
    let agent = Agent::enroll(&dir, "kyc").await;
    let caller = whoami(&agent.client(&server, &agent.log_in(&server).await)).await;
    assert_eq!([&caller["id"], &caller["org"], &caller["auth"]], ["acme::kyc", "acme", "dpop"]);
    let row = &dir.rows_of("login").await[0];
    assert_eq!([&row["agent_id"], &row["result"]], ["acme::kyc", "ok"]);

    for name in ["kyc/agent.crt", "kyc/agent.key", "kyc/dpop.jwk"] {
        assert_eq!(dir.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let jwk: Value = serde_json::from_str(&dir.read("kyc/dpop.jwk")).unwrap();
    assert_eq!(["x", "y", "d"].map(|part| jwk["private_jwk"][part].as_str().unwrap().len()), [43; 3]);
}

#[tokio::test]
async fn an_enrolment_that_is_refused_changes_nothing() {
    let dir = open_directory();
    Agent::enroll(&dir, "kyc").await;
    let state = || (dir.read("policies/roster.toml"), dir.read("kyc/agent.key"), dir.path("new").exists());
    let before = state();
    for (arguments, why) in [
        (&["enroll", "acme::other", "--out", "kyc"][..], "not overwritten"),
        (&["enroll", "plain", "--out", "new"], "org::name"),
        (&["enroll", "acme::other", "--out", "new", "--bind", "nothing"], "no server `nothing`"),
        (&["enroll", "acme::other", "--cert", "kyc/agent.crt"], "has this credential too"),
    ] {
        assert_has(&dir.run(arguments).await.stderr, why);
        assert_eq!(state(), before);
    }
}

#[tokio::test]
async fn a_certificate_from_elsewhere_logs_in_once_it_is_enrolled() {
    let dir = open_directory();
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    dir.write("old/agent.crt", rcgen::CertificateParams::default().self_signed(&key).unwrap().pem());
    dir.write("old/agent.key", key.serialize_pem());
    let (agent, server) = (Agent::read(&dir, "old"), dir.serve().await);
    let answer = agent.answer(&server, json!({})).await;
    assert_login_refused(agent.redeem(&server, &answer).await, "certificate is not known");
    dir.ok(&["enroll", "acme::old", "--cert", "old/agent.crt"]).await;
    assert_eq!(whoami(&agent.client(&server, &agent.log_in(&server).await)).await["id"], "acme::old");
}

#[tokio::test]
async fn an_assertion_is_good_once_and_only_as_specified() {
    let dir = open_directory();
    let (agent, server) = (Agent::enroll(&dir, "kyc").await, dir.serve().await);
    let answer = agent.answer(&server, json!({})).await;
    let mismatched = changed(answer.clone(), json!({"nonce": "another"}));
    assert_login_refused(agent.endorse(&server, &mismatched).await, "another challenge");
    assert_eq!(agent.endorse(&server, &answer).await.0, 200);
    assert_login_refused(agent.endorse(&server, &answer).await, "used before");
    let without_proof = Client::new(&server.address, "/v1/auth/token").send("POST", answer.to_string()).await;
    assert_login_refused((without_proof.status, without_proof.json), "no DPoP proof");
    assert_eq!(agent.redeem(&server, &answer).await.0, 200);
    assert_login_refused(agent.redeem(&server, &answer).await, "used before");

    for (changes, why) in [
        (json!({"sub": "bot"}), "another agent"),
        (json!({"aud": "other"}), "or audience"),
        (json!({"exp": now() - 60}), "has expired"),
        (json!({"exp": now() + 3600}), "five minutes"),
        (json!({"nonce": "made-up"}), "not ours"),
    ] {
        assert_login_refused(agent.redeem(&server, &agent.answer(&server, changes).await).await, why);
    }
    assert_login_refused(agent.redeem(&server, &json!([])).await, "not a JWT");
    let without_key = Agent { key: Signer::ec(), ..agent };
    let answer = without_key.answer(&server, json!({})).await;
    assert_login_refused(without_key.redeem(&server, &answer).await, "signature is not valid");
}

#[tokio::test]
async fn a_token_needs_a_fresh_proof_by_its_own_key_for_each_request() {
    let dir = open_directory();
    let (agent, server) = (Agent::enroll(&dir, "kyc").await, dir.serve().await);
    let token = agent.log_in(&server).await;
    let once = agent.client(&server, &token);
    assert_eq!(status(&once).await, 200);
    assert_refused(&once, "used before").await;
    dir.ok(&["reload"]).await;
    assert_refused(&once, "used before").await;

    let client = anonymous(&server);
    assert_refused(&Signer::ec().proving(&client, Some(&token), json!({})), "another key").await;
    assert_refused(&client.with("authorization", &format!("DPoP {token}")), "no DPoP proof").await;
    assert_refused(&bearing(&server, &token), "not known").await;
    for (changes, why) in [
        (json!({"htm": "GET"}), "another request"),
        (json!({"htu": "http://other.example/v1/mcp"}), "another request"),
        (json!({"ath": null}), "another token"),
        (json!({"iat": now() - 120}), "too old"),
        (json!({"iat": now() + 120}), "from the future"),
        (json!({"jti": null}), "not valid"),
    ] {
        assert_refused(&agent.dpop_key.proving(&client, Some(&token), changes), why).await;
    }
    assert_eq!(status(&agent.client(&server, &token)).await, 200);
}

#[tokio::test]
async fn a_disabled_or_revoked_agent_loses_its_token_and_its_login() {
    let dir = open_directory();
    let (agent, server) = (Agent::enroll(&dir, "kyc").await, dir.serve().await);
    let token = agent.log_in(&server).await;
    let assert_locked_out = async || {
        assert_refused(&agent.client(&server, &token), "certificate is not known").await;
        let answer = agent.answer(&server, json!({})).await;
        assert_login_refused(agent.redeem(&server, &answer).await, "certificate is not known");
    };
    dir.replace("policies/roster.toml", "certificates =", "disabled = true\ncertificates =");
    dir.ok(&["reload"]).await;
    assert_locked_out().await;
    dir.replace("policies/roster.toml", "disabled = true", "");
    dir.ok(&["reload"]).await;
    assert_eq!(status(&agent.client(&server, &token)).await, 200);
    dir.ok(&["key", "revoke", "acme::kyc"]).await;
    assert_locked_out().await;
}

//! Mastio's login and the console's cookie, with each step at another replica.

#[expect(dead_code, reason = "the other test binary uses the rest")]
#[path = "../gateway/identity/agent.rs"]
mod agent;
#[expect(dead_code, reason = "the other test binary uses the rest")]
#[path = "../gateway/identity/signer.rs"]
mod signer;

use crate::fleet::*;
use crate::support::*;

#[tokio::test]
async fn a_login_spans_replicas_and_nothing_of_it_can_be_used_again_at_another() {
    let (_upstream, dir) = shop("").await;
    dir.ok(&["enroll", "acme::kyc", "--out", "kyc", "--bind", "pay"]).await;
    std::fs::remove_dir_all(dir.path(".gatewright")).unwrap_or_default();
    let (agent, fleet) = (agent::Agent::read(&dir, "kyc"), Fleet::start(dir).await);
    let [first, second, third] = [0, 1, 2].map(|replica| &fleet.replicas[replica]);
    let answer = agent.answer(first, json!({})).await;
    assert_eq!([agent.endorse(second, &answer).await.0, agent.endorse(third, &answer).await.0], [200, 401]);
    let (status, issued) = agent.redeem(third, &answer).await;
    assert_eq!([status, agent.redeem(first, &answer).await.0], [200, 401]);

    let proving = || agent.dpop_key.proving(&fleet.at("/v1/mcp"), issued["access_token"].as_str(), json!({}));
    for _ in 0..3 {
        assert_eq!(proving().use_tool("pay.status").await.verdict(), "ok");
    }
    let replayed = fleet.verdicts(&proving(), "pay.status").await;
    assert_eq!([count(&replayed, "ok"), count(&replayed, "401")], [1, 2], "{replayed:?}");
}

#[tokio::test]
async fn the_consoles_cookie_works_everywhere_until_its_holder_signs_out() {
    let fleet = Fleet::start(shop("").await.1).await;
    let door = fleet.at("/v1/auth/console");
    let signed_in = door.send("POST", r#"{"key": "key-root"}"#).await;
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    for status in [200, 401] {
        for _ in 0..3 {
            assert_eq!(
                fleet.at("/v1/admin/agents").with("cookie", cookie).send("GET", "").await.status,
                status
            );
        }
        door.with("cookie", cookie).send("DELETE", "").await;
    }
}

fn anonymous(server: &Server) -> Client {
    Client::new(&server.address, "/v1/mcp")
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// No test here removes a member.
fn changed(mut base: Value, changes: Value) -> Value {
    changes.as_object().unwrap().iter().for_each(|(key, value)| base[key] = value.clone());
    base
}

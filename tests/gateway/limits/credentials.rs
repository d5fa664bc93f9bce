//! Tokens, proofs and assertions.

use super::*;
use crate::identity::{Agent, Provider, assert_refused, bearing, now, open_directory, status};

#[tokio::test]
async fn a_token_takes_up_to_16_kibibytes() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "").await;
    let token = |filler| provider.token(&server, json!({"filler": "x".repeat(filler)}));
    // In base64, it grows by one or two bytes at a time.
    let nearly = ((16 << 10) - token(0).len()) / 4 * 3 - 3;
    let over = (nearly..).find(|filler| token(*filler).len() > 16 << 10).unwrap();
    assert_eq!(status(&bearing(&server, &token(over - 1))).await, 200);
    assert_refused(&bearing(&server, &token(over)), "16 KiB").await;
}

#[tokio::test]
async fn an_id_takes_up_to_512_bytes_and_clocks_may_differ_by_30_seconds() {
    let (provider, dir) = (Provider::start().await, open_directory());
    let server = provider.gateway(&dir, "").await;
    for (within, past, why) in [
        (json!({"sub": "é".repeat(256)}), json!({"sub": "é".repeat(256) + "x"}), "`sub`"),
        (json!({"exp": now() - 20}), json!({"exp": now() - 31}), "has expired"),
        (json!({"nbf": now() + 30}), json!({"nbf": now() + 40}), "not valid yet"),
    ] {
        assert_eq!(status(&provider.client(&server, within)).await, 200, "{why}");
        assert_refused(&provider.client(&server, past), why).await;
    }
}

#[tokio::test]
async fn an_assertion_lasts_up_to_five_minutes_and_a_proof_one() {
    let dir = open_directory();
    let (agent, server) = (Agent::enroll(&dir, "kyc").await, dir.serve().await);
    for (seconds, status) in [(330, 200), (340, 401)] {
        let answer = agent.answer(&server, json!({"exp": now() + seconds})).await;
        assert_eq!(agent.endorse(&server, &answer).await.0, status);
    }
    let (token, bare) = (agent.log_in(&server).await, Client::new(&server.address, "/v1/mcp"));
    for (age, expected) in [(50, 200), (61, 401), (-5, 200), (-15, 401)] {
        let client = agent.dpop_key.proving(&bare, Some(&token), json!({"iat": now() - age}));
        assert_eq!(status(&client).await, expected, "{age}");
    }
}

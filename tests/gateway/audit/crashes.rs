//! Kills and power cuts. `KILL_ROUNDS` sets how many kills there are.

use std::collections::BTreeSet;

use super::{make_calls, verified};
use crate::support::*;

#[tokio::test]
async fn a_kill_under_load_loses_no_row_that_anyone_acted_on() {
    let (upstream, dir) = payments().await;
    dir.raise_standard_rate();
    let rounds: usize = std::env::var("KILL_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    let mut denials = BTreeSet::new();
    for round in 0..rounds {
        let (server, mut callers) = (dir.serve().await, tokio::task::JoinSet::new());
        for (number, id) in ["bound", "unbound"].repeat(8).into_iter().enumerate() {
            let client = server.client(id);
            callers.spawn(async move {
                let mut denied = Vec::new();
                for amount in (round * 100 + number) * 1_000_000.. {
                    let call = Client::call_message("pay.refund", json!({"amount": amount}));
                    let Some(reply) = client.try_send("POST", call).await else { break };
                    denied.extend(reply.json["error"]["data"]["audit_seq"].as_u64());
                }
                denied
            });
        }
        let enough = upstream.calls().len() + 10 + round * 37 % 90;
        eventually("there is load", async || upstream.calls().len() > enough).await;
        server.kill().await;
        denials.extend(callers.join_all().await.concat());
    }
    dir.serve().await.stop().await;

    let rows = dir.rows().await;
    let of = |event: &'static str| rows.iter().filter(move |row| row["event_type"] == event);
    let secret = gatewright::keyring::decode_secret(&dir.ok(&["audit", "key", "--facts"]).await).unwrap();
    let key = gatewright::audit::FactsKey::new(secret);
    let authorized: BTreeSet<&str> =
        of("call_authorized").map(|row| row["details"]["arguments_hash"].as_str().unwrap()).collect();
    for call in upstream.calls() {
        assert!(
            authorized.contains(&*key.hash(call.json["params"]["arguments"].to_string().as_bytes())),
            "{}",
            call.raw
        );
    }
    assert!(!denials.is_empty() && denials.iter().all(|seq| rows[*seq as usize - 1]["result"] == "denied"));
    assert_eq!(of("resource_call").filter(|row| row["result"] != "denied").count(), authorized.len());
    assert_eq!(verified(&dir, &[]).await.0, 0);
}

/// A power cut can leave anything in the bytes that were written after the last sync.
#[tokio::test]
async fn the_store_recovers_from_a_cut_or_garbled_unsynced_tail() {
    let (_upstream, dir) = payments().await;
    let (server, database) = (dir.serve().await, dir.path(".gatewright/db/db"));
    make_calls(&server, 20).await;
    let synced_rows = dir.ok(&["audit", "export"]).await;
    let synced = std::fs::read(&database).unwrap();
    make_calls(&server, 6).await;
    server.kill().await;
    let whole = std::fs::read(&database).unwrap();
    let tail = Vec::from_iter((0..whole.len()).filter(|at| synced.get(*at).unwrap_or(&0) != &whole[*at]));
    assert!(tail.len() > 500);

    for (share, garbage) in [0, 3, 40, 77, 99]
        .into_iter()
        .flat_map(|share| [(share, None), (share, Some(0)), (share, Some(0x5a))])
    {
        let (copy, mut bytes, lost) = (Dir::empty(), whole.clone(), &tail[tail.len() * share / 100..]);
        assert!(
            std::process::Command::new("cp")
                .arg("-a")
                .args([dir.path("."), copy.path("")])
                .status()
                .unwrap()
                .success()
        );
        lost.iter().for_each(|at| bytes[*at] = garbage.unwrap_or(0));
        bytes.truncate(if garbage.is_none() { lost[0].max(synced.len()) } else { whole.len() });
        copy.write(".gatewright/db/db", bytes);
        let server = copy.serve().await;
        assert_eq!(server.client("bound").call("pay.status", json!({})).await.verdict(), "ok");
        assert!(copy.ok(&["audit", "export"]).await.starts_with(&synced_rows), "{share} {garbage:?}");
        assert_eq!(verified(&copy, &[]).await.0, 0);
    }
}

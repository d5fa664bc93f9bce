//! Filters, pages and the other formats.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gatewright::audit::{Audit, Entry, Filter, Outcome, Page, Rows};
use gatewright::keyring::Keyring;
use gatewright::store::{self, ReadStore, SledStore, StoreError, Table};

use super::make_calls;
use crate::support::*;

struct Counting(SledStore, AtomicUsize);

#[async_trait::async_trait]
impl ReadStore for Counting {
    async fn scan(&self, table: Table, from: &[u8], limit: usize) -> Result<Vec<store::Entry>, StoreError> {
        let found = self.0.scan(table, from, limit).await?;
        self.1.fetch_add(if table == Table::Audit { found.len() } else { 0 }, SeqCst);
        Ok(found)
    }

    async fn scan_back(
        &self,
        table: Table,
        below: &[u8],
        limit: usize,
    ) -> Result<Vec<store::Entry>, StoreError> {
        self.0.scan_back(table, below, limit).await
    }
}

async fn exported(store: &dyn ReadStore, filter: &Filter) -> Vec<String> {
    let (mut rows, mut text) = (Rows::new(store, "none".as_ref(), filter).await.unwrap(), Vec::new());
    while let Some(more) = rows.read().await.unwrap() {
        text.extend(more);
    }
    String::from_utf8(text).unwrap().split_inclusive('\n').map(String::from).collect()
}

/// Two chains, written in turn and with restarts, in 900 commits of differing sizes.
async fn history(dir: &Dir) -> SledStore {
    let (store, keyring) = (SledStore::open(&dir.path("db")).unwrap(), Keyring::throwaway());
    for run in 0..3 {
        let first = Audit::open(Arc::new(store.clone()), &keyring).await.unwrap();
        let chain = gatewright::audit::Chain::begin();
        store::Store::commit(&store, &[chain.to_change()].into()).await.unwrap();
        let writers = [first, Audit::open(Arc::new(store.clone()), &keyring).await.unwrap()];
        for commit in run * 300..(run + 1) * 300_usize {
            let (audit, dice) =
                (&writers[commit / 7 % 2].0, gatewright::digest::sha256(&commit.to_be_bytes()));
            for roll in dice.chunks(4).take(usize::from(dice[0] % 8) + 1) {
                let mut entry = Entry::by_operator(["a", "b", "c"][usize::from(roll[1] % 3)], "", None);
                entry.actor.agent_id = if commit == 333 {
                    "rare \"one\"".into()
                } else {
                    format!("agent{}", roll[2] % 40).into()
                };
                entry.details.tool = Some(format!("agent{}", roll[3] % 5).into());
                entry.result = if roll[0] < 30 { Outcome::Denied } else { Outcome::Ok };
                audit.later(Some(entry), Vec::new());
            }
            audit.sync(Vec::new()).await.unwrap();
        }
        for (audit, writer) in writers {
            audit.close();
            writer.await.unwrap();
        }
    }
    store
}

#[tokio::test]
async fn a_filter_gives_what_a_full_scan_would_in_exports_and_in_pages_and_reads_far_less() {
    let dir = Dir::empty();
    let store = Counting(history(&dir).await, 0.into());
    let all = exported(&store, &Filter::default()).await;
    let rows = Vec::from_iter(all.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(rows.is_sorted_by_key(|row| row["timestamp"].as_str().unwrap().to_owned()));
    let time = |index: usize| rows[index]["timestamp"].clone();
    for wanted in [
        json!({}),
        json!({"principal": "agent3"}),
        json!({"principal": "rare \"one\""}),
        json!({"principal": "nobody"}),
        json!({"tool": "agent3", "result": "denied"}),
        json!({"event": "b", "principal": "agent7", "since": time(900)}),
        json!({"since": time(1_500), "until": time(1_640)}),
    ] {
        let fits = |row: &Value, key: &str, value: &Value| match key {
            "since" => row["timestamp"].as_str() >= value.as_str(),
            "until" => row["timestamp"].as_str() < value.as_str(),
            "principal" => row["agent_id"] == *value,
            "tool" => row["details"]["tool"] == *value,
            "event" => row["event_type"] == *value,
            _ => row["result"] == *value,
        };
        let passing = all
            .iter()
            .zip(&rows)
            .filter(|(_, row)| wanted.as_object().unwrap().iter().all(|(key, value)| fits(row, key, value)));
        let expected = Vec::from_iter(passing.map(|(line, _)| line.clone()));
        let filter: Filter = serde_json::from_value(wanted.clone()).unwrap();
        assert!(exported(&store, &filter).await == expected, "{wanted}");

        let (mut back, mut cursor) = (Vec::new(), None);
        loop {
            let page = Page::before(&store, &filter, cursor, 211).await.unwrap();
            back.splice(..0, page.lines);
            cursor = Some(match page.older {
                Some(older) => older,
                None => break,
            });
        }
        let (mut forth, mut cursor) = (Vec::new(), Default::default());
        while let Some(page) =
            Page::after(&store, &filter, &cursor, 211).await.ok().filter(|page| !page.lines.is_empty())
        {
            forth.extend(page.lines);
            cursor = page.newer;
        }
        for paged in [back, forth] {
            assert!(
                paged.iter().eq(&Vec::from_iter(expected.iter().map(|line| line.as_bytes().to_vec()))),
                "{wanted}"
            );
        }
    }
    // What a restart leaves of a run is not indexed, which here is a sixth of the blocks.
    store.1.store(0, SeqCst);
    exported(&store, &Filter { principal: Some("rare \"one\"".into()), ..Filter::default() }).await;
    assert!(store.1.load(SeqCst) < 250, "{} of 900 blocks", store.1.load(SeqCst));
}

#[tokio::test]
async fn csv_keeps_a_callers_text_as_text_and_mastios_chain_follows_its_recipe() {
    let (_upstream, dir) = payments().await;
    dir.agents(&[("acme::bot", "bindings = ['pay']"), ("bound", ""), ("unbound", "")], "");
    let server = dir.serve().await;
    make_calls(&server, 2).await;
    for tool in ["=HYPERLINK(\"x\",\n\"é\")", "pay.status"] {
        server.client("acme::bot").call(tool, json!({})).await;
    }
    let text = dir
        .ok(&["audit", "export", "--format", "csv", "--principal", "acme::bot", "--event", "resource_call"])
        .await;
    let tools = Vec::from_iter(
        csv::Reader::from_reader(text.as_bytes()).records().map(|record| record.unwrap()[9].to_owned()),
    );
    assert_eq!(tools, ["'=HYPERLINK(\"x\",\n\"é\")", "pay.status"]);

    let hash = |row: &Value| {
        let text = |key: &str| row[key].as_str().unwrap_or_default();
        let columns = ["timestamp", "event_type", "agent_id", "session_id", "org_id", "result", "details"]
            .map(text)
            .join("|");
        let kind = Some(text("principal_type"))
            .filter(|kind| !["agent", ""].contains(kind))
            .map_or(String::new(), |kind| format!("|pt={kind}"));
        let previous = row["previous_hash"].as_str().unwrap_or("genesis");
        gatewright::digest::sha256_hex(
            format!("v2|{columns}|{previous}|seq={}|peer={kind}", row["chain_seq"]).as_bytes(),
        )
    };
    let vector = json!({"timestamp": "2026-01-01T00:00:01.000001+00:00", "event_type": "resource_call", "agent_id": "acme::bot",
        "org_id": "acme", "result": "ok", "details": r#"{"tool":"t"}"#, "chain_seq": 1});
    assert_eq!(hash(&vector), "be1641b56a64335a53376d20c6ea4a8dc321b90e5bfe6a3d87e4ddcbf6f62c97");
    let mut heads = std::collections::BTreeMap::new();
    for row in dir
        .ok(&["audit", "export", "--format", "mastio"])
        .await
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        let (seq, previous) = heads.entry(row["org_id"].to_string()).or_insert((0, Value::Null));
        *seq += 1;
        assert_eq!(
            (&row["chain_seq"], &row["previous_hash"], &row["entry_hash"]),
            (&json!(seq), &*previous, &json!(hash(&row)))
        );
        assert!(row["timestamp"].as_str().unwrap().len() == 32);
        *previous = row["entry_hash"].clone();
    }
    assert_eq!(heads["\"acme\""].0, 3);
}

#[tokio::test]
async fn the_admin_api_pages_exports_and_verifies_for_an_auditor_and_for_nobody_else() {
    let (_upstream, dir) = payments().await;
    dir.agents(
        &[("bound", "bindings = ['pay']"), ("unbound", ""), ("reader", "groups = ['auditors']")],
        "[groups.auditors]",
    );
    let server = dir.serve().await;
    make_calls(&server, 6).await;
    let get = async |id: &str, path: &str| {
        Client { path: format!("/v1/admin/{path}"), ..server.client(id) }.send("GET", "").await
    };
    let first = get("reader", "audit?result=denied&limit=2").await.json;
    let second =
        get("reader", &format!("audit?result=denied&limit=2&before={}", first["older"].as_str().unwrap()))
            .await
            .json;
    assert_eq!([first["rows"].as_array().unwrap().len(), second["rows"].as_array().unwrap().len()], [2, 1]);
    assert!(first["rows"][0]["seq"].as_u64() > first["rows"][1]["seq"].as_u64() && second["older"].is_null());
    make_calls(&server, 2).await;
    let new = get("reader", &format!("audit?principal=unbound&after={}", first["newer"].as_str().unwrap()))
        .await
        .json;
    assert_eq!(new["rows"].as_array().unwrap().len(), 1);
    let row = &new["rows"][0];
    assert_eq!(
        get("reader", &format!("audit/rows/{}:{}", row["chain"].as_str().unwrap(), row["seq"])).await.json["row"],
        *row
    );
    assert_eq!(
        get("reader", "audit/export?tool=pay.status").await.raw,
        dir.ok(&["audit", "export", "--tool", "pay.status"]).await
    );
    assert_eq!(get("reader", "audit/verify").await.json["ok"], true);
    for bad in [
        "audit?principle=x",
        "audit?since=soon",
        "audit?limit=0",
        "audit?before=x",
        "audit/export?format=xml",
    ] {
        assert_eq!(get("reader", bad).await.status, 400, "{bad}");
    }
    for path in ["audit", "audit/export", "audit/verify", "audit/rows/0:1"] {
        assert_eq!(get("bound", path).await.status, 403);
    }
}

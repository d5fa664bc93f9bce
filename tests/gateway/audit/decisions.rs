//! Sealed facts: recomputing, explaining and replaying past decisions.

use gatewright::audit::{Entry, FactsKey, Head, Outcome, Row};

use super::verified;
use crate::support::*;

const RULES: &str = r#"
@id("large") forbid (principal, action == Action::"pay.refund", resource) when { context.args.amount > 500 };
@id("abroad") forbid (principal, action == Action::"pay.refund", resource)
when { context.args has card.country && context.args.card.country != "DE" && context.time > datetime("2020-01-01") };
@id("daily") @budget("24h") @sum("args.amount") forbid (principal, action == Action::"pay.refund", resource) when { context.spent.daily > 900 };
@id("slow") @rate("2/h") forbid (principal, action == Action::"pay.status", resource) when { context.over_rate.slow };
"#;

/// Three allowed refunds, and each kind of refusal, under two configurations.
async fn traffic() -> (Mock, Dir, Server) {
    let (upstream, dir) = payments().await;
    dir.agents(
        &[
            ("bound", "bindings = ['pay']"),
            ("unbound", ""),
            ("root", "groups = ['admins']"),
            ("reader", "groups = ['auditors']"),
        ],
        "[groups.admins]\n[groups.auditors]\n",
    );
    dir.policy(RULES);
    let server = dir.serve().await;
    let bound = server.session("shop", "bound").await;
    let mut verdicts = Vec::new();
    for arguments in [
        json!({"amount": 400, "note": "private-note", "card": {"country": "DE", "number": "private-number"}}),
        json!({"amount": 777}),
        json!({"amount": 1, "card": {"country": "private-land"}}),
        json!({"amount": "many"}),
        json!({"amount": 300}),
        json!({"amount": 300}),
        json!({"amount": 50}),
    ] {
        verdicts.push(bound.call("pay.refund", arguments).await.verdict().to_owned());
    }
    assert_eq!(
        verdicts,
        ["ok", "forbidden", "forbidden", "invalid_arguments", "ok", "budget_exceeded", "ok"]
    );
    dir.policy(&format!("// Moved down a line.\n{RULES}"));
    dir.ok(&["reload"]).await;
    for tool in ["pay.status", "pay.status", "pay.status", "nothing"] {
        bound.call(tool, json!({})).await;
    }
    server.client("unbound").call("pay.refund", json!({"amount": 5})).await;
    (upstream, dir, server)
}

async fn key_of(dir: &Dir) -> FactsKey {
    FactsKey::new(gatewright::keyring::decode_secret(&dir.ok(&["audit", "key", "--facts"]).await).unwrap())
}

async fn facts(dir: &Dir) -> String {
    let (key, export) = (key_of(dir).await, dir.ok(&["audit", "export"]).await);
    let opened = export.lines().filter_map(|line| key.open(&serde_json::from_str(line).unwrap()));
    String::from_utf8(opened.flatten().collect()).unwrap()
}

#[tokio::test]
async fn a_reviewer_recomputes_every_decision_offline_and_finds_one_that_broke_the_rules() {
    let (_upstream, dir, _server) = traffic().await;
    let (desk, export) = (Dir::empty(), dir.ok(&["audit", "export", "--with-configurations"]).await);
    assert!(!export.contains("private-") && !export.contains("sha256:"));
    assert_eq!(export.matches("// The standard policies").count(), 1);
    desk.write("facts.key", dir.ok(&["audit", "key", "--facts"]).await);
    let flags = ["--file", "audit.ndjson", "--recompute", "--facts-key", "facts.key"];
    desk.write("audit.ndjson", &export);
    let (code, report) = verified(&desk, &flags).await;
    assert_eq!((code, &report["recomputed"]), (0, &json!(13)), "{report}");
    assert_eq!(verified(&dir, &["--recompute"]).await.1["recomputed"], 13);

    // A gateway that let the refund of 777 through, and kept its chain in order.
    let (key, mut forged) = (key_of(&dir).await, Vec::new());
    let (parts, rows): (Vec<&str>, Vec<&str>) =
        export.lines().partition(|line| line.starts_with(r#"{"kind""#));
    let rows = Vec::from_iter(rows.iter().map(|line| serde_json::from_str::<Row>(line).unwrap()));
    let (mut head, wrong) = (
        Head::before(rows[0].chain),
        rows.iter().find(|row| row.entry.result == Outcome::Denied).unwrap().seq,
    );
    for row in &rows {
        let mut entry = Entry {
            result: if row.seq == wrong { Outcome::Ok } else { row.entry.result },
            ..row.entry.clone()
        };
        entry.details.facts = key.open(row).unwrap_or_default();
        head.append(row.timestamp, &entry, &key, &mut forged);
    }
    desk.write("audit.ndjson", [(parts.join("\n") + "\n").as_bytes(), &forged].concat());
    assert_eq!(verified(&desk, &flags[..2]).await.0, 0);
    let (code, report) = verified(&desk, &flags).await;
    assert_eq!((code, &report["failure"]["seq"]), (1, &json!(wrong)));
    assert_has(report["failure"]["fault"].as_str().unwrap(), "Cedar refuses it: large");

    let mut refusals = Vec::new();
    desk.write("audit.ndjson", export.replace("> 500", "> 5000"));
    refusals.push((desk.run(&[&["audit", "verify"], &flags[..]].concat()).await, "missing or altered"));
    desk.write("facts.key", "A".repeat(43) + "=");
    refusals
        .push((desk.run(&[&["audit", "verify"], &flags[..]].concat()).await, "do not open with this key"));
    for (output, fault) in refusals {
        assert_eq!(output.code, 2);
        assert_has(&output.stderr, fault);
    }
}

#[tokio::test]
async fn only_what_was_read_is_sealed_unless_the_operator_wants_all_arguments() {
    let (_upstream, dir, server) = traffic().await;
    let sealed = facts(&dir).await;
    assert!(
        sealed.contains("private-land")
            && !sealed.contains("private-note")
            && !sealed.contains("private-number")
    );
    let hash = dir.ok(&["audit", "hash", r#"{ "amount": 777 }"#]).await;
    assert_eq!(dir.ok(&["audit", "export"]).await.matches(hash.trim()).count(), 1);

    dir.write("gatewright.toml", "[audit]\nseal_arguments = true");
    dir.ok(&["reload"]).await;
    server.client("bound").call("pay.refund", json!({"amount": 1, "note": "private-note"})).await;
    assert_has(&facts(&dir).await, "private-note");
    assert_eq!(verified(&dir, &["--recompute"]).await.0, 0);
}

#[tokio::test]
async fn a_row_is_explained_by_the_policies_of_its_time_and_an_auditor_sees_no_argument() {
    let (_upstream, dir, server) = traffic().await;
    dir.policy("");
    dir.ok(&["reload"]).await;
    let calls = dir.rows_of("resource_call").await;
    let [allowed, large] = [&calls[0], calls.iter().find(|row| row["result"] == "denied").unwrap()];
    assert_has(&dir.ok(&["audit", "explain", &allowed["seq"].to_string()]).await, "binding");
    let refused = dir.run(&["audit", "explain", &large["seq"].to_string()]).await;
    assert_eq!(refused.code, 1);
    ["policies/custom.cedar:2", "context.args.amount = 777"]
        .into_iter()
        .for_each(|part| assert_has(&refused.stdout, part));

    let path = format!("/v1/admin/audit/rows/{}:{}", large["chain"].as_str().unwrap(), large["seq"]);
    for (id, shown) in [("root", json!(777)), ("reader", json!("(sealed)"))] {
        let reply = Client { path: path.clone(), ..server.client(id) }.send("GET", "").await;
        assert_eq!(reply.json["explanation"]["deciding"][0]["values"][0]["value"], shown);
    }
}

#[tokio::test]
async fn replay_groups_what_would_change_and_counts_a_missing_fact_as_unknown() {
    let (_upstream, dir, _server) = traffic().await;
    let replay = async |rules: &str, unbound: &str| {
        let candidate = Dir::new();
        candidate.write(
            "policies/roster.toml",
            dir.read("policies/roster.toml")
                .replace("[agents.'unbound']", &format!("[agents.'unbound']\n{unbound}")),
        );
        ["mcps/servers.json", "mcps/shop.json"]
            .into_iter()
            .for_each(|name| candidate.write(name, dir.read(name)));
        candidate.policy(rules);
        let output = dir.run(&["replay", candidate.path("").to_str().unwrap(), "--format", "json"]).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let words = |group: &Value| {
            ["change", "principal", "tool", "policy", "calls"]
                .map(|key| group[key].to_string().replace('"', ""))
                .join(" ")
        };
        (output.code, Vec::from_iter(report["groups"].as_array().unwrap().iter().map(words)).join("; "))
    };
    let more = |rule: &str| format!(r#"{RULES} @id("new") {rule}"#);
    let refunds = r#"forbid (principal, action == Action::"pay.refund", resource)"#;
    for (rules, unbound, code, groups) in [
        (RULES.to_owned(), "", 0, ""),
        (RULES.to_owned(), "bindings = ['pay']", 1, "now_allowed unbound pay.refund binding 1"),
        (RULES.replace("> 900", "> 500"), "", 1, "now_refused bound pay.refund daily 1"),
        // The refund that now passes uses up the budget for a later one.
        (
            RULES.replace("> 900", "> 1000"),
            "",
            1,
            "now_allowed bound pay.refund binding 1; now_refused bound pay.refund daily 1",
        ),
        (RULES.replace("2/h", "1/h"), "", 1, "now_refused bound pay.status slow 1"),
        (RULES.replace("2/h", "3/h"), "", 1, "now_allowed bound pay.status binding 1"),
        (
            more(&format!(
                "@approval {refunds} when {{ context.args.amount == 50 }} unless {{ context.approved }};"
            )),
            "",
            1,
            "now_needs_approval bound pay.refund new 1",
        ),
        (
            more(&format!("{refunds} when {{ context.args has note }};")),
            "",
            3,
            "unknown bound pay.refund args.note 6",
        ),
    ] {
        assert_eq!(replay(&rules, unbound).await, (code, groups.to_owned()), "{rules}");
    }
}

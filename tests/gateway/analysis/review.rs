use super::*;

#[tokio::test]
async fn cells_give_the_condition_the_policy_and_the_grant() {
    let (_upstream, dir) = payments().await;
    let agents = [
        ("bound", "groups = ['finance']"),
        ("unbound", ""),
        ("off", "groups = ['finance']\ndisabled = true"),
    ];
    dir.agents(&agents, "[groups.finance]\nbindings = ['pay']\n[groups.empty]");
    dir.policy(&format!(
        r#"@id("large") forbid {ON_REFUND} when {{ principal in Group::"finance" && context.args.amount > 500 }};
        @id("people") permit (principal is User in Group::"empty", action == Action::"pay.status", resource);"#
    ));
    let (_, cells) = report(&dir, &["review"]).await;
    let said = |principal, tool| {
        let cell = cell(&cells, principal, tool);
        json!([cell["access"], cell["condition"], cell["reason"]])
    };
    assert_eq!(said("bound", "pay.status"), json!(["always", null, null]));
    assert_eq!(said("bound", "pay.refund"), json!(["conditional", "args.amount <= 500", null]));
    assert_eq!(said("finance", "pay.refund"), said("bound", "pay.refund"));
    assert_eq!(said("unbound", "pay.status"), json!(["never", null, "no_binding"]));
    assert_eq!(said("off", "pay.status"), json!(["never", null, "disabled"]));
    assert_eq!(
        said("empty", "pay.status"),
        json!(["conditional", "principal.principal_type == \"user\"", null])
    );
    assert_eq!(said("bound", "administer")[0], "never");
    let status = cell(&cells, "bound", "pay.status");
    assert_eq!(
        status["grants"],
        json!([{"kind": "binding", "name": "pay", "via": "finance", "source": "roster"}])
    );
    assert_eq!(status["policies"][0]["id"], "binding");

    let text = dir.ok(&["review", "--principal", "bound", "--tool", "pay.status"]).await;
    assert_eq!(
        (text.matches("65536").count(), text.contains("pay.refund"), text.contains("unbound")),
        (1, false, false)
    );
    assert_has(&dir.run(&["review", "--principal", "bond"]).await.stderr, "did you mean `bound`");

    dir.replace("policies/standard.cedar", "> 65536", ">= 0");
    assert_ne!(cell(&report(&dir, &["review"]).await.1, "bound", "pay.status")["access"], "always");
}

#[tokio::test]
async fn stored_grants_last_use_and_unused_grants_are_included() {
    let (_upstream, dir) = payments().await;
    dir.agents(
        &[
            ("bound", "bindings = ['pay']\ncapabilities = ['gateway.whoami']"),
            ("root", "groups = ['admins']"),
        ],
        "[groups.admins]",
    );
    let server = dir.serve().await;
    let admin = Client::new(&server.address, "/v1/admin/users/dana").with("api-key", "key-root");
    let reply = admin.send("PUT", r#"{"bindings": ["pay"]}"#).await;
    assert!(reply.status < 300, "{}", reply.raw);
    assert_eq!(server.client("bound").call("pay.status", "{}").await.verdict(), "ok");
    assert_eq!(server.client("bound").call("pay.refund", "{}").await.verdict(), "invalid_arguments");

    let (_, cells) = report(&dir, &["review", "--audit"]).await;
    assert_eq!(cell(&cells, "dana", "pay.status")["grants"][0]["source"], "store");
    let unused = |cells, pairs: [(&str, &str); 3]| {
        pairs.map(|(principal, tool)| cell(cells, principal, tool)["unused"] == true)
    };
    let pairs = [("bound", "pay.status"), ("bound", "pay.refund"), ("admins", "administer")];
    assert_eq!(unused(&cells, pairs), [false, true, false]);
    assert!(cell(&cells, "bound", "pay.status")["last_used"].is_string());

    dir.write("export.ndjson", dir.ok(&["audit", "export"]).await);
    assert_eq!(report(&dir, &["review", "--audit", "export.ndjson"]).await.1, cells);
    let (_, strict) = report(&dir, &["review", "--unused-days", "0"]).await;
    assert_eq!(unused(&strict, pairs), [true; 3]);
    let text = dir.ok(&["review", "--audit", "--principal", "bound"]).await;
    assert_has(&text, "unused grant capability gateway.whoami");
    assert_has(&text, "less than 90 days ago");
    assert!(!text.contains("unused grant binding"), "{text}");
    assert_eq!(dir.run(&["review", "--audit", "policies/roster.toml"]).await.code, 2);
}

#[tokio::test]
async fn names_stay_text_in_every_format() {
    let (_upstream, dir) = payments().await;
    dir.write(
        "policies/roster.toml",
        "[agents.\"=1+1\"]\n[agents.\"</script><b>\\u001b[2J\"]\n[groups.staff]",
    );
    dir.write(
        "gatewright.toml",
        "[issuers.idp]\nurl = 'http://127.0.0.1:9'\ngroups_claim = 'groups'\ngroups = { a = 'staff' }",
    );
    let csv = dir.ok(&["review", "--format", "csv"]).await;
    assert_has(&csv, "\n'=1+1,pay.refund,never,");
    let text = dir.ok(&["review"]).await;
    assert!(!text.contains('\u{1b}'));
    assert_has(
        &text,
        "Only the identity provider `idp` knows who can sign in through it, and who of them is in staff",
    );

    let html = dir.ok(&["review", "--format", "html"]).await;
    assert_eq!(
        (html.matches("</script>").count(), html.contains("http://"), html.contains("https://")),
        (2, false, false)
    );
    assert_has(&html, report(&dir, &["check"]).await.1["digest"].as_str().unwrap());
}

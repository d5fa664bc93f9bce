//! Whom a token stands for, and what policies see of it.

use super::provider::Provider;
use super::*;

const MAPPING: &str = "
principal_claim = 'azp'
principal_type = 'agent'
scopes_claim = 'scp'
acts_for_claim = 'sub'
groups_claim = ['realm', 'roles']
groups = { Finance = 'payers' }";

const ROSTER: &str = "
[groups.payers]
bindings = ['pay']
[groups.admins]
[groups.managers]
[users.'corp/alice']
groups = ['managers']
[users.'corp/gone']
disabled = true";

const REFUNDS: &str = r#"
@reason("not_for_a_manager")
forbid (principal, action == Action::"pay.refund", resource)
unless {
  principal has issuer && principal.issuer == "corp" && context.auth == "token" &&
  principal.scopes.contains("refund") &&
  principal has acts_for && principal.acts_for in Group::"managers"
};"#;

fn helper(changes: Value) -> Value {
    let mut claims = json!({"azp": "helper", "scp": "refund", "realm": {"roles": ["Finance", "admins"]}});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims
}

#[tokio::test]
async fn a_policy_reads_the_mapped_groups_scopes_and_user() {
    let (provider, (upstream, dir)) = (Provider::start().await, payments().await);
    dir.agents(&[], ROSTER);
    dir.policy(REFUNDS);
    let server = provider.gateway(&dir, MAPPING).await;
    for (changes, verdict) in [
        (json!({"scp": "read"}), "not_for_a_manager"),
        (json!({"sub": "bob"}), "not_for_a_manager"),
        (json!({"sub": null}), "not_for_a_manager"),
        (json!({"realm": {"roles": ["payers"]}}), "no_binding"),
        (json!({}), "ok"),
    ] {
        let client = provider.client(&server, helper(changes.clone()));
        assert_eq!(client.call("pay.refund", json!({"amount": 1})).await.verdict(), verdict, "{changes}");
    }
    assert_eq!(upstream.calls().len(), 1);
    assert_eq!(upstream.calls()[0].header("authorization"), None);
    let row = dir.last_call().await;
    assert_eq!([&row["agent_id"], &row["on_behalf_of"]], ["corp/helper", "corp/alice"]);
}

#[tokio::test]
async fn a_claim_may_be_absent_but_not_malformed() {
    let (provider, dir) = (Provider::start().await, open_directory());
    dir.agents(&[], &ROSTER.replace("bindings = ['pay']", ""));
    let server = provider.gateway(&dir, MAPPING).await;
    let client = |changes| provider.client(&server, helper(changes));
    let caller = whoami(&client(json!({}))).await;
    assert_eq!([&caller["principal_type"], &caller["acts_for"]], ["agent", "corp/alice"]);
    assert_eq!([&caller["groups"], &caller["scopes"]], [&json!(["payers"]), &json!(["refund"])]);
    assert_eq!(whoami(&client(json!({"realm": null}))).await["missing_claims"], json!(["realm > roles"]));
    for (changes, why) in [
        (json!({"realm": {"roles": [1]}}), "`realm > roles`"),
        (json!({"realm": "Finance"}), "`realm > roles`"),
        (json!({"realm": null, "_claim_names": {"realm": "elsewhere"}}), "`realm > roles`"),
        (json!({"scp": {}}), "`scp`"),
        (json!({"azp": "two\nlines"}), "`azp`"),
        (json!({"sub": "gone"}), "disabled"),
        (json!({"azp": "alice", "sub": null}), "another type"),
    ] {
        assert_refused(&client(changes), why).await;
    }
}

#[tokio::test]
async fn an_agent_has_separate_sessions_for_each_user() {
    let (provider, (_upstream, dir)) = (Provider::start().await, payments().await);
    dir.agents(&[], ROSTER);
    let server = provider.gateway(&dir, MAPPING).await;
    let acting_for = |user| {
        let claims = helper(json!({"sub": user, "aud": format!("http://{}", server.address)}));
        format!("Bearer {}", provider.token(&server, claims))
    };
    let shop = Client::new(&server.address, "/api/mcp/shop");
    let session = shop.with("authorization", &acting_for("alice")).in_session().await;
    assert_eq!(
        session.with("authorization", &acting_for("alice")).use_tool("pay.status").await.verdict(),
        "ok"
    );
    assert_eq!(session.with("authorization", &acting_for("bob")).use_tool("pay.status").await.status, 404);
}

#[tokio::test]
async fn a_token_passes_as_someone_else_only_if_the_prefix_says_so() {
    let (corp, partner, dir) = (Provider::start().await, Provider::start().await, open_directory());
    dir.agents(
        &[],
        "[users.alice]\ncapabilities = ['roster']\n[users.'corp/alice']\ncapabilities = ['corp']",
    );
    let server = corp.gateway(&dir, &partner.settings("partner", "")).await;
    let holds = async |provider: &Provider, subject: &str| {
        whoami(&provider.client(&server, json!({"sub": subject}))).await["capabilities"].clone()
    };
    assert_eq!(holds(&corp, "alice").await, json!(["corp"]));
    assert_eq!(holds(&partner, "alice").await, json!([]));
    assert_eq!(holds(&partner, "corp/alice").await, json!([]));
    assert_refused(&partner.client(&server, json!({"iss": corp.url})), "no such key").await;

    let map_partner_to = async |prefix: &str| {
        let partner = partner.settings("partner", &format!("prefix = '{prefix}'"));
        dir.write("gatewright.toml", corp.settings("corp", &partner));
        dir.ok(&["reload"]).await;
    };
    map_partner_to("").await;
    assert_eq!(holds(&partner, "alice").await, json!(["roster"]));
    assert_refused(&partner.client(&server, json!({"sub": "corp/alice"})), "another issuer").await;
    map_partner_to("corp/").await;
    assert_eq!(holds(&partner, "alice").await, json!(["corp"]));
}

#[tokio::test]
async fn an_agent_may_decide_any_call_but_that_of_the_user_whom_it_acts_for() {
    let (provider, (_upstream, dir)) = (Provider::start().await, payments().await);
    let alice = format!("[users.'corp/alice']\n{}\nbindings = ['pay']", key_line("alice"));
    dir.agents(&[], &ROSTER.replace("[users.'corp/alice']", &alice));
    dir.policy(
        r#"@id("held") @approval
        forbid (principal, action == Action::"pay.status", resource) unless { context.approved };
        permit (principal, action == Action::"approve", resource);"#,
    );
    let server = provider.gateway(&dir, MAPPING).await;
    let call = async || server.client("alice").use_tool("pay.status").await;
    let request = call().await.json["error"]["data"]["approval"].as_str().unwrap().to_owned();
    let decide = async |user: &str, verb: &str| {
        let claims = helper(json!({"sub": user, "aud": format!("http://{}", server.address)}));
        let path = format!("/v1/admin/approvals/{request}/{verb}");
        Client { path, ..provider.client(&server, claims) }.send("POST", "").await.status
    };

    assert_eq!([decide("alice", "approve").await, decide("alice", "reject").await], [403, 403]);
    let row = dir.rows_of("approval_decision").await.remove(0);
    assert_eq!([&row["on_behalf_of"], &row["details"]["reason"]], ["corp/alice", "own_call"]);
    assert_eq!(call().await.verdict(), "approval_required");
    assert_eq!(decide("bob", "approve").await, 200);
    assert_eq!(call().await.verdict(), "ok");
}

use super::*;

#[tokio::test]
async fn the_deciding_policies_are_given_with_their_lines_and_values() {
    let (_upstream, dir) = payments().await;
    dir.policy(&format!("\n\n@id(\"large\") forbid {ON_REFUND} when {{ context.args.amount > 500 }};"));
    let (code, allowed) =
        report(&dir, &["explain", "--as", "bound", "pay.refund", r#"{"amount": 500}"#]).await;
    assert_eq!((code, &allowed["deciding"][0]["id"]), (0, &json!("binding")));
    let (code, refused) =
        report(&dir, &["explain", "--as", "bound", "pay.refund", r#"{"amount": 501}"#]).await;
    let deciding = &refused["deciding"][0];
    assert_eq!(
        json!([code, deciding["id"], deciding["file"], deciding["line"]]),
        json!([1, "large", "policies/custom.cedar", 3])
    );
    assert_eq!(deciding["values"], json!([{"name": "context.args.amount", "value": 501}]));
    assert_eq!(
        report(&dir, &["explain", "--as", "bound", "pay.refund"]).await.1["reason"],
        "invalid_arguments"
    );
    assert_eq!(dir.run(&["explain", "--as", "nobody", "pay.refund"]).await.code, 2);
}

#[tokio::test]
async fn a_default_denial_names_the_nearest_permit_and_what_failed() {
    let (_upstream, dir) = payments().await;
    let explain = async |amount: &str| {
        dir.run(&["explain", "--as", "unbound", "pay.refund", &format!("{{\"amount\": {amount}}}")]).await
    };
    let output = explain("1").await;
    assert_has(&output.stdout, "failed: resource in principal.bindings");
    assert_has(&output.stdout, "principal.bindings = []");

    dir.policy(
        r#"@id("small") permit (principal == Agent::"unbound", action == Action::"pay.refund", resource)
        when { context.args.amount > 0 } unless { context.args.amount >= 10 };"#,
    );
    assert_eq!(explain("9").await.code, 0);
    let [low, high] = [explain("0").await.stdout, explain("10").await.stdout];
    assert_has(
        &low,
        "permit `small` (policies/custom.cedar:1) does not hold\n    failed: context.args.amount > 0\n",
    );
    assert_has(&high, "failed: unless { context.args.amount >= 10 }\n");
}

#[tokio::test]
async fn a_made_up_token_and_an_audit_row_can_be_explained() {
    let (_upstream, dir) = payments().await;
    dir.policy(&format!("@id(\"scope\") forbid {ON_REFUND} when {{ context.auth == \"token\" && !principal.scopes.contains(\"pay\") }};"));
    for (scope, code) in [("pay", 0), ("mail", 1)] {
        assert_eq!(
            dir.run(&["explain", "--as", "bound", "--scope", scope, "pay.refund", r#"{"amount": 1}"#])
                .await
                .code,
            code
        );
    }
    let server = dir.serve().await;
    server.client("unbound").call("pay.status", "{}").await;
    let (code, found) = report(&dir, &["explain", "--row", &dir.last_call().await["seq"].to_string()]).await;
    assert_eq!((code, &found["nearest_permit"]["id"]), (1, &json!("binding")));
}

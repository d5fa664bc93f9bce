use cedar_policy::{PolicySet, Schema, ValidationMode, Validator};

use super::*;

/// `cedar validate` makes these same calls.
#[tokio::test]
async fn cedars_own_validator_accepts_the_schema_and_the_policies() {
    let root = env!("CARGO_MANIFEST_DIR");
    let (schema, warnings) =
        Schema::from_cedarschema_str(&Dir::empty().ok(&["schema", "--dir", root]).await).unwrap();
    assert_eq!(warnings.count(), 0);
    let validator = Validator::new(schema);
    let passes = |text: &str| {
        validator.validate(&text.parse::<PolicySet>().unwrap(), ValidationMode::Strict).validation_passed()
    };
    let [standard, demo] = ["standard", "demo"]
        .map(|name| std::fs::read_to_string(format!("{root}/policies/{name}.cedar")).unwrap());
    assert!(passes(&standard) && passes(&demo));
    assert!(!passes(&demo.replace("due_in_days > 30", "due_in_days > \"30\"")));
}

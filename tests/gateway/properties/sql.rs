//! No argument changes a statement in SQL.

use proptest::prelude::*;
use serde_json::{Map, Value, json};

use crate::sql::{bind, compile};

const MARK: &str = "MARK";

/// Each is valid alone, so most templates compile.
const TERMS: [&str; 16] = [
    "{{a}}",
    "'{{a}}'",
    "'it''s {{a}} or {{b}}'",
    "$q$ $$ ' {{b}} $q$",
    "n LIKE '%{{a}}%'",
    "n NOT IN ({{c}})",
    "n = ANY({{c}})",
    "DATE '{{b}}'",
    "{{c}} IS NULL",
    "concat({{a}}, {{b}})",
    r"E'\'é'",
    "';--'",
    r#""a'b""#,
    "1 /* ' /* {{a}} */ */",
    "1 -- ' {{b}}\n",
    "(SELECT {{b}})",
];

fn template() -> impl Strategy<Value = String> {
    let term = prop_oneof![12 => prop::sample::select(&TERMS).prop_map(String::from), 1 => r#"['"$\\/*;(){}é eE-]{1,4}"#];
    prop::collection::vec(term, 1..6).prop_map(|terms| format!("SELECT {}", terms.join(" || ")))
}

fn hostile() -> impl Strategy<Value = String> {
    r#"('|"|\\|\$\$|\$1|;|--|/\*|\*/|\{\{a\}\}|,|\)|%|\n|é| OR 1=1){0,6}"#.prop_map(|text| text + MARK)
}

proptest! {
    #![proptest_config(super::seeded(1000))]

    #[test]
    fn the_statement_is_the_same_whatever_the_arguments(
        template in template(), a in hostile(), b in hostile(), c in prop::collection::vec(hostile(), 1..3),
    ) {
        let Ok(query) = compile(&template) else {
            prop_assert!(template[7..].split(" || ").any(|term| !TERMS.contains(&term)), "it was refused");
            return Ok(());
        };
        let used = |all: Value| Value::from(Map::from_iter(query.variables().map(|name| (name.to_owned(), all[name].clone()))));
        let Ok(bound) = bind(&query, &used(json!({"a": a, "b": b, "c": c}))) else { return Ok(()) };
        let harmless = bind(&query, &used(json!({"a": 1, "b": 1, "c": [1]}))).unwrap();
        prop_assert_eq!(&bound.text, &harmless.text);
        let is_clean = !bound.text.contains(MARK) && !bound.text.contains("{{");
        prop_assert!(is_clean, "{}", bound.text);
        prop_assert!(bound.parameters.iter().all(|parameter| parameter.value.as_ref().unwrap().contains(MARK)));
    }
}

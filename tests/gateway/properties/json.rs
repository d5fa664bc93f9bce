use gatewright::json::Json;
use gatewright::upstream::Mask;
use proptest::prelude::*;
use serde_json::{Value, json};

/// Compact JSON text, with numbers that no float could hold.
fn compact_json() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "null|true|false",
        r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?",
        r#"[a-z0-9 "\\\n\-é😀]{0,12}"#.prop_map(|text| json!(text).to_string()),
    ];
    leaf.prop_recursive(4, 60, 25, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(|items| format!("[{}]", items.join(","))),
            prop::collection::btree_map("[a-z1-9\"]{0,3}", inner, 0..25).prop_map(|members| {
                let members: Vec<String> =
                    members.iter().map(|(key, value)| format!("{}:{value}", json!(key))).collect();
                format!("{{{}}}", members.join(","))
            }),
        ]
    })
}

proptest! {
    #![proptest_config(super::seeded(400))]

    #[test]
    fn what_is_parsed_is_written_back_exactly(text in compact_json()) {
        let parsed = Json::parse(text.as_bytes()).unwrap();
        prop_assert_eq!(parsed.to_string(), text.as_str());
        prop_assert_eq!(parsed.to_value(), serde_json::from_str::<Value>(&text).unwrap());
    }

    #[test]
    fn a_repeated_key_is_found_among_any_number(count in 1..60_usize, repeated in any::<prop::sample::Index>()) {
        let members: String = (0..count).map(|key| format!("\"{key}\":0,")).collect();
        let parses = |last: usize| Json::parse(format!("{{{members}\"{last}\":0}}").as_bytes()).is_ok();
        prop_assert!(parses(count) && !parses(repeated.index(count)));
    }

    #[test]
    fn masking_finds_a_secret_under_any_escapes_and_changes_nothing_else(
        secret in r#"S[!-~é]{7,20}|S[ /-9<-Z]{7,20}"#,
        escaped in prop::collection::vec(prop::bool::weighted(0.15), 21),
        escapes_slashes in any::<bool>(),
        other in compact_json(),
    ) {
        let spell = |(letter, escaped): (char, &bool)| match escaped {
            true => format!("\\u{:04X}", u32::from(letter)),
            false if letter == '/' && escapes_slashes => "\\/".to_owned(),
            false => json!(letter).to_string().strip_prefix('"').unwrap().strip_suffix('"').unwrap().to_owned(),
        };
        let spelt: String = secret.chars().zip(&escaped).map(spell).collect();
        let masked = Mask::new([secret]).json(format!("[{other}, \"a {spelt} z\"]").into());
        prop_assert_eq!(masked, format!("[{other}, \"a [masked] z\"]"));
    }
}

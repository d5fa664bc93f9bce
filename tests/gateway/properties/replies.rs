//! Long strings in a reply are checked in blocks. `serde_json` on the whole text is the judge of that.

use std::collections::BTreeMap;

use bytes::Bytes;
use gatewright::mcp::Payload;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::value::RawValue;

const PIECES: &[&str] = &[
    "a",
    "n",
    "u00",
    "plain words ",
    "é",
    "😀",
    "{[:,",
    r"\\",
    r"\\\\\\",
    r#"\""#,
    r"\n",
    r"\t",
    r"\/",
    r"\u00e9",
    r"\uD83D",
];
const FAULTS: &[&[u8]] =
    &[b"\"", b"\\", b"\n", b"\x1f", b"\\x", b"\\u12g4", b"\\u", b"\xff", b"\xc3", b"}", b""];

fn long_string() -> impl Strategy<Value = String> {
    let run = (select(PIECES), prop_oneof![4 => 1..3_usize, 1 => 1..90_usize]);
    let text = prop::collection::vec(run.prop_map(|(piece, count)| piece.repeat(count)), 0..60);
    text.prop_map(|runs| format!("\"{}\"", runs.concat()))
}

fn object() -> impl Strategy<Value = String> {
    let value =
        prop::collection::vec(long_string(), 1..3).prop_map(|texts| format!("[{}]", texts.join(", 1.50,")));
    let member = (0..400_usize, prop_oneof![long_string(), value], 0..300_usize);
    prop::collection::vec(member, 1..4).prop_map(|members| {
        let members = members.iter().enumerate().map(|(number, (key_length, value, spaces))| {
            format!("\"{number}{}\":{}{value}", "k".repeat(*key_length), " ".repeat(*spaces))
        });
        format!("{{{}}}", Vec::from_iter(members).join(","))
    })
}

fn as_serde_json_reads(text: &[u8]) -> Option<BTreeMap<String, Bytes>> {
    let members: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(text).ok()?;
    Some(members.into_iter().map(|(key, value)| (key, value.get().to_owned().into())).collect())
}

fn as_we_read(text: &[u8]) -> Option<BTreeMap<String, Bytes>> {
    let members = Payload::members_of(&Bytes::copy_from_slice(text))?;
    Some(members.into_iter().map(|(key, value)| (key.into(), value.into_bytes())).collect())
}

proptest! {
    #![proptest_config(super::seeded(300))]

    #[test]
    fn a_reply_is_taken_exactly_if_it_is_json(
        text in object(),
        edits in prop::collection::vec((any::<Index>(), select(FAULTS), 0..2_usize), 12),
    ) {
        prop_assert!(as_we_read(text.as_bytes()).is_some());
        prop_assert_eq!(as_we_read(text.as_bytes()), as_serde_json_reads(text.as_bytes()));
        for (place, fault, replaced) in edits {
            let (mut text, place) = (text.clone().into_bytes(), place.index(text.len()));
            text.splice(place..place + replaced, fault.iter().copied());
            prop_assert_eq!(as_we_read(&text), as_serde_json_reads(&text));
        }
    }
}

#[test]
fn a_fault_is_found_at_each_place_in_a_block() {
    for (fault, before) in FAULTS
        .iter()
        .chain(&[&b"\\\\"[..], b"\\u00e9"])
        .flat_map(|fault| (0..900).map(move |before| (fault, before)))
    {
        let text = [b"{\"a\":\"", &*b"x".repeat(before), fault, &b"x".repeat(900 - before), b"\"}"].concat();
        assert_eq!(as_we_read(&text), as_serde_json_reads(&text), "{fault:?} after {before}");
    }
}

#[test]
fn an_outline_keeps_the_keys_and_spells_no_new_word() {
    for shift in 0..64 {
        let kind = format!("comp{}lete", "x".repeat(640));
        let text = format!(r#"{}{{"result":{{"resultType":"{kind}","isError":true}}}}"#, " ".repeat(shift));
        let (_, result) = Payload::members_of(&text.into()).unwrap().remove(0);
        let outline: serde_json::Value = serde_json::from_slice(result.outline()).unwrap();
        assert!(result.outline().len() < 200 && result.len() > 640);
        assert!(outline["isError"] == true && outline["resultType"] != "complete");
    }
}

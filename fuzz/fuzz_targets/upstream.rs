//! Whatever an upstream sends, a caller gets valid JSON with no secret in it, and no request for input that
//! the gateway has not seen as one. The input is tried as a body, as an event stream, and as a list of tools.

#![no_main]

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use gatewright::catalog::Shape;
use gatewright::json::Json;
use gatewright::mcp::mirror::MirroredArguments;
use gatewright::mcp::{Answer, Payload, Revision, ServerMessage, bridge, sse};
use gatewright::upstream::{Mask, events};
use serde_json::Value;
use serde_json::value::RawValue;

const SECRET: &str = "s3cr/t";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = Bytes::copy_from_slice(input);
    check_messages(&input);
    check_grammar(&input);
    let whole = data_of(&input, input.len().max(1));
    assert_eq!(whole, data_of(&input, 7), "how a stream is cut into chunks changes its events");
    whole.into_iter().for_each(|data| check_messages(&data.into()));
    if let Ok(schema) = Json::parse(&input) {
        drop((Shape::fields_of(&schema), MirroredArguments::of(&schema)));
    }
});

fn data_of(input: &Bytes, chunk: usize) -> Vec<String> {
    let chunks: Vec<_> = input.chunks(chunk).map(|chunk| Ok(input.slice_ref(chunk))).collect();
    let events = events::decode(stream::iter(chunks).boxed(), usize::MAX).collect::<Vec<_>>().now_or_never();
    events.expect("nothing to wait for").into_iter().filter_map(|event| event.ok()?.data).collect()
}

/// The input stands in the middle of a long string, which is checked in blocks.
fn check_grammar(input: &[u8]) {
    let filler = [b'x'; 330];
    let text = Bytes::from([br#"{"a":[""#, &filler[..], input, &filler, br#""]}"#].concat());
    let expected: Option<BTreeMap<String, &RawValue>> = serde_json::from_slice(&text).ok();
    let members = Payload::members_of(&text).map(BTreeMap::from_iter);
    assert_eq!(members.is_some(), expected.is_some());
    for (value, expected) in
        members.iter().flat_map(BTreeMap::values).zip(expected.iter().flat_map(BTreeMap::values))
    {
        assert_eq!(**value, expected.get());
    }
}

fn check_messages(text: &Bytes) {
    let mask = Mask::new([SECRET.to_owned()]);
    for message in ServerMessage::parse_all(text) {
        let ServerMessage::Response { answer, .. } = message else { continue };
        let answer = answer.map(|text| mask.json(text));
        let asks =
            matches!(&answer, Answer::Result(result) if !matches!(bridge::input_required(result), Ok(None)));
        for client in [Revision::V2025_03_26, Revision::NEWEST_HANDSHAKE, Revision::MODERN] {
            let response = bridge::for_client(answer.clone(), "tools/call", client).response(Some(&1.into()));
            let [framed] = &data_of(&sse::frame(&response), usize::MAX)[..] else { panic!("not one event") };
            serde_json::from_str::<&RawValue>(framed).expect("valid JSON");
            if let Ok(seen) = serde_json::from_str::<Value>(framed) {
                assert!(!seen.to_string().contains(SECRET));
                assert!(asks || seen["result"]["resultType"] != "input_required");
            }
        }
    }
}

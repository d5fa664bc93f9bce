//! What the gateway would forward parses to what it judged, for our parser and for another.

#![no_main]

use gatewright::json::Json;
use gatewright::mcp::{self, Answer, Message, Request};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Request { id, method, params } = match Message::parse(body) {
        Ok(Message::Request(request)) => request,
        Ok(_) => return,
        Err(malformed) => {
            let refusal = Answer::error(malformed.code, &malformed.message).response(malformed.id.as_ref());
            return assert!(Json::parse(&refusal).is_ok());
        }
    };
    let judged = Json::from(params.clone());
    let forwarded = mcp::request(&id, &method, &judged.to_vec());
    assert_eq!(Message::parse(&forwarded).ok(), Some(Message::Request(Request { id, method, params })));

    // serde_json's own tree gives one private key a special meaning, so it is no judge of that key.
    if !judged.to_string().contains("$serde_json::private") {
        let params_of = |text: &[u8]| {
            serde_json::from_slice::<Value>(text).ok().map(|mut message| message["params"].take())
        };
        assert_eq!(params_of(&forwarded), Some(judged.to_value()));
        assert!(params_of(body).is_none_or(|original| original.is_null() || original == judged.to_value()));
    }
});

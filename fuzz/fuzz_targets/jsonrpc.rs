//! What the gateway would forward parses to what it judged, for our parser and for another.

#![no_main]

use gatewright::json::Json;
use gatewright::mcp::{self, Answer, Body, Message, Request};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Request { id, method, params } = match Body::parse(body) {
        Ok(Body::One(Message::Request(request))) => request,
        Ok(_) => return,
        Err(malformed) => {
            let refusal = Answer::error(malformed.code, &malformed.message).response(malformed.id.as_ref());
            return assert!(Json::parse(&refusal).is_ok());
        }
    };
    let judged = Json::from(params.clone());
    let forwarded = mcp::request(&id, &method, &judged.to_vec());
    let sent = Message::Request(Request { id, method, params });
    assert!(matches!(Body::parse(&forwarded), Ok(Body::One(message)) if message == sent));

    // serde_json's own tree gives one private key a special meaning, so it is no judge of that key.
    if !judged.to_string().contains("$serde_json::private") {
        let params_of = |text: &[u8]| {
            serde_json::from_slice::<Value>(text).ok().map(|mut message| message["params"].take())
        };
        assert_eq!(params_of(&forwarded), Some(judged.to_value()));
        assert!(params_of(body).is_none_or(|original| original.is_null() || original == judged.to_value()));
    }
});

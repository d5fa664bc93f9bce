//! Finds the response in a line of output that is not clean JSON, so that its caller need not wait in vain.

use bytes::Bytes;

use crate::mcp::{Answer, Id, ServerMessage};
use crate::upstream::Failure;

pub fn response_in(line: &Bytes) -> Option<(Id, Result<Answer, Failure>)> {
    // What a program prints without a line end comes before its next message.
    let text = line.slice(memchr::memchr(b'{', line)?..);
    if let Some((id, answer)) = parse_response(&text) {
        return Some((id, Ok(answer)));
    }
    // Python writes these by default. The patched text serves only to learn whose reply it is.
    let patched = String::from_utf8_lossy(&text).replace("NaN", "0").replace("Infinity", "0");
    let (id, _) = parse_response(&patched.into())?;
    Some((id, Err(Failure::Malformed("it holds NaN, Infinity or bytes that are not UTF-8"))))
}

fn parse_response(text: &Bytes) -> Option<(Id, Answer)> {
    match ServerMessage::parse_all(text).pop()? {
        ServerMessage::Response { id, answer } => Some((id?, answer)),
        _ => None,
    }
}

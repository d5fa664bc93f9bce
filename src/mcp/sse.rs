//! Frames messages as server-sent events.

use bytes::Bytes;

pub const CONTENT_TYPE: &str = "text/event-stream";

/// A comment, which keeps an idle stream open through proxies.
pub const KEEP_ALIVE: Bytes = Bytes::from_static(b":\n\n");

pub fn frame(message: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(message.len() + 24);
    out.extend_from_slice(b"event: message\ndata: ");
    push_one_line(message, &mut out);
    out.extend_from_slice(b"\n\n");
    out.into()
}

/// Appends JSON text without its line breaks, which in valid JSON are only ever white space.
pub fn push_one_line(json: &[u8], out: &mut Vec<u8>) {
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', json).chain([json.len()]) {
        out.extend_from_slice(json.get(start..end).unwrap_or_default());
        start = end + 1;
    }
}

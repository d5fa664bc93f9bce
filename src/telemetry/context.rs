//! W3C trace context, as it comes from a caller and as it goes to an upstream.
//!
//! The SDK's own parser takes ids of any length and control characters, so it is not used.

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};

use crate::json::{Json, Object};

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
static PARENT_HEADER: HeaderName = HeaderName::from_static(PARENT);
static STATE_HEADER: HeaderName = HeaderName::from_static(STATE);

/// `sampled` and `random`.
const KNOWN_FLAGS: u8 = 0b11;

/// The least that the standard asks us to pass on.
const MAX_STATE_BYTES: usize = 512;

pub struct CallersTrace {
    pub(super) parent: SpanContext,
    /// That of the HTTP request, where the message has one of its own.
    pub(super) transport: Option<SpanContext>,
}

/// What an upstream is told. It is written from parsed values.
pub struct Carrier {
    parent: String,
    state: String,
}

impl CallersTrace {
    /// A context that is not valid counts as none, and never fails the call.
    pub fn of(headers: &HeaderMap, meta: Option<&Json>) -> Option<Box<CallersTrace>> {
        let in_meta = meta.and_then(|meta| {
            parse(meta.get(PARENT)?.as_str()?, meta.get(STATE).and_then(Json::as_str).unwrap_or_default())
        });
        let mut parents = headers.get_all(&PARENT_HEADER).iter();
        let in_headers = parents.next().filter(|_| parents.next().is_none()).and_then(|parent| {
            let states = headers.get_all(&STATE_HEADER).iter().filter_map(|state| state.to_str().ok());
            parse(parent.to_str().ok()?, &Vec::from_iter(states).join(","))
        });
        let mut contexts = in_meta.into_iter().chain(in_headers);
        let parent = contexts.next()?;
        let transport = contexts.find(|transport| transport.span_id() != parent.span_id());
        Some(Box::new(CallersTrace { parent, transport }))
    }
}

impl Carrier {
    pub(super) fn of(context: &SpanContext) -> Carrier {
        let (trace, span, flags) = (context.trace_id(), context.span_id(), context.trace_flags());
        Carrier { parent: format!("00-{trace}-{span}-{flags:02x}"), state: context.trace_state().header() }
    }

    /// Only hex digits and hyphens.
    pub fn traceparent(&self) -> &str {
        &self.parent
    }

    pub fn add_to_meta(&self, meta: &mut Object) {
        self.fields().for_each(|(name, value)| meta.insert(name.as_str(), value));
    }

    pub fn add_to_headers(&self, headers: &mut HeaderMap) {
        headers.extend(
            self.fields()
                .filter_map(|(name, value)| Some((name.clone(), HeaderValue::try_from(value).ok()?))),
        );
    }

    fn fields(&self) -> impl Iterator<Item = (&'static HeaderName, &str)> {
        let fields = [(&PARENT_HEADER, self.parent.as_str()), (&STATE_HEADER, self.state.as_str())];
        fields.into_iter().filter(|(_, value)| !value.is_empty())
    }
}

fn parse(parent: &str, state: &str) -> Option<SpanContext> {
    let mut fields = parent.split('-');
    let [version] = lower_hex(fields.next()?)?;
    let trace = TraceId::from_bytes(lower_hex(fields.next()?)?);
    let span = SpanId::from_bytes(lower_hex(fields.next()?)?);
    let [flags] = lower_hex(fields.next()?)?;
    // A later version may add fields.
    if version == 0xff || (version == 0 && fields.next().is_some()) {
        return None;
    }
    let state = parse_state(state).unwrap_or_default();
    Some(SpanContext::new(trace, span, TraceFlags::new(flags & KNOWN_FLAGS), true, state))
        .filter(SpanContext::is_valid)
}

/// Members that do not fit are dropped from the end.
fn parse_state(state: &str) -> Option<TraceState> {
    let members = state.split(',').map(|member| member.trim_matches([' ', '\t']));
    let (mut pairs, mut length) = (Vec::new(), 0);
    for member in members.filter(|member| !member.is_empty()) {
        length += member.len() + 1;
        if length > MAX_STATE_BYTES + 1 {
            break;
        }
        let (key, value) = member.split_once('=')?;
        let is_valid = !key.is_empty()
            && !value.is_empty()
            && value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
            && pairs.iter().all(|(earlier, _)| *earlier != key);
        pairs.push(is_valid.then_some((key, value))?);
    }
    TraceState::from_key_value(pairs).ok()
}

fn lower_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let is_valid =
        hex::decode_to_slice(text, &mut bytes).is_ok() && !text.bytes().any(|byte| byte.is_ascii_uppercase());
    is_valid.then_some(bytes)
}

//! Fits a server's answer to a client of another revision. Whatever already fits stays as it was written.

use memchr::memmem;
use serde_json::value::RawValue;

use super::{Answer, InputKind, Members, Payload, Revision, code};
use crate::json::Json;
use crate::object;

/// A modern server's request for client input, in place of a result.
pub struct InputRequired {
    pub requests: Vec<InputRequest>,
    pub state: Option<Json>,
    /// The result without its `requestState`.
    pub rest: Members,
}

pub struct InputRequest {
    pub key: smol_str::SmolStr,
    pub kind: InputKind,
    pub params: Json,
}

/// `Err` for a result that a client could read as a request for input, and that the gateway cannot read as one.
pub fn input_required(result: &Payload) -> Result<Option<InputRequired>, &'static str> {
    if !may_hold(result.outline(), "input_required") {
        return Ok(None);
    }
    let mut rest = Members::parse(result).ok_or("its result is not an object")?;
    if !rest
        .all("resultType")
        .any(|kind| Json::parse(kind).is_ok_and(|kind| kind.as_str() == Some("input_required")))
    {
        return Ok(None);
    }
    let unreadable = "it asked for a kind of input that the gateway does not know";
    let all =
        rest.all("inputRequests").next().map(|_| rest.json("inputRequests").ok_or(unreadable)).transpose()?;
    let requests = all.iter().filter_map(Json::as_object).flat_map(|all| all.iter()).map(|(key, request)| {
        let kind =
            request.get("method").and_then(Json::as_str).and_then(InputKind::of_method).ok_or(unreadable)?;
        Ok(InputRequest {
            key: key.clone(),
            kind,
            params: request.get("params").cloned().unwrap_or(object! {}),
        })
    });
    let requests = requests.collect::<Result<_, &str>>()?;
    let state = rest.json("requestState").filter(|state| *state != Json::Null);
    rest.remove("requestState");
    Ok(Some(InputRequired { requests, state, rest }))
}

/// Whether a tool's result says `isError`. Most do not, and are not parsed.
pub fn reports_failure(result: &Payload) -> bool {
    static KEY: std::sync::LazyLock<memmem::Finder<'_>> =
        std::sync::LazyLock::new(|| memmem::Finder::new(br#""isError""#));
    let outline = result.outline();
    let is_true = |at: usize| {
        let value = outline
            .get(at + KEY.needle().len()..)
            .and_then(|rest| rest.trim_ascii_start().strip_prefix(b":"));
        value.is_some_and(|value| value.trim_ascii_start().starts_with(b"true"))
    };
    KEY.find_iter(outline).any(is_true) && !is_success(result)
}

/// Whether a result is final, and reports no failure.
pub fn is_success(result: &Payload) -> bool {
    let says = |members: &Members, key, is_good: fn(Json) -> bool| {
        members.all(key).all(|value| Json::parse(value).is_ok_and(is_good))
    };
    Members::parse(result.outline()).is_some_and(|members| {
        says(&members, "isError", |flag| matches!(flag, Json::Bool(false) | Json::Null))
            && says(&members, "resultType", |kind| kind.as_str() == Some("complete"))
    })
}

pub fn for_client(answer: Answer, method: &str, client: Revision) -> Answer {
    match answer {
        Answer::Result(result) if client.is_modern() => Answer::Result(modern_result(result, method)),
        Answer::Result(result) if method == "tools/call" => Answer::Result(older_tool_result(result, client)),
        Answer::Error(ref error) if client.is_modern() => {
            let code = match answer.error_code() {
                Some(code::RESOURCE_NOT_FOUND) => code::INVALID_PARAMS,
                Some(code::URL_ELICITATION_REQUIRED) => code::INTERNAL,
                _ => return answer,
            };
            Answer::Error(Members::parse(error).unwrap_or_default().with("code", code).to_bytes().into())
        }
        _ => answer,
    }
}

fn modern_result(result: Payload, method: &str) -> Payload {
    let is_cacheable = method.ends_with("/list") || ["resources/read", "server/discover"].contains(&method);
    let inner = result.slice(1.min(result.len())..);
    if inner.trim_ascii_start().starts_with(br#""resultType""#) && !is_cacheable {
        return result;
    }
    if !is_cacheable && !may_hold(result.outline(), "resultType") {
        let comma: &[u8] = if inner.trim_ascii() == b"}" { b"" } else { b"," };
        return [br#"{"resultType":"complete""#, comma, &inner].concat().into();
    }
    let mut members = Members::parse(&result).unwrap_or_default();
    if members.get("resultType").is_none() {
        members = members.with("resultType", "complete");
    } else if !is_cacheable {
        return result;
    }
    // Policy decided who may see this, so no cache may give it to anyone else, or keep it past a revocation.
    if is_cacheable && members.json("resultType").as_ref().and_then(Json::as_str) == Some("complete") {
        members = members.with("ttlMs", 0_u64).with("cacheScope", "private");
    }
    members.to_bytes().into()
}

fn older_tool_result(result: Payload, client: Revision) -> Payload {
    let has = |word: &str| memmem::find(result.outline(), word.as_bytes()).is_some();
    let has_links = client < Revision::V2025_06_18 && has(r#""resource_link""#);
    // Only a modern server, which says `resultType`, may give structured content that is not an object.
    let has_any_json = has(r#""resultType""#) && has(r#""structuredContent""#);
    let Some(mut members) = (has_links || has_any_json).then(|| Members::parse(&result)).flatten() else {
        return result;
    };
    let loose = members.get("structuredContent").filter(|content| !content.starts_with(b"{")).cloned();
    if !has_links && loose.is_none() {
        return result;
    }
    let content = members.get("content").cloned().unwrap_or_default();
    let chunks: Vec<&RawValue> = serde_json::from_slice(&content).unwrap_or_default();
    let as_text = |json: &[u8]| object! {"type": "text", "text": &*String::from_utf8_lossy(json)}.to_vec();
    let is_link = |chunk: &[u8]| {
        Json::parse(chunk).is_ok_and(|chunk| chunk.get("type") == Some(&"resource_link".into()))
    };
    let chunks = chunks.iter().map(|chunk| chunk.get().as_bytes());
    let mut chunks: Vec<Vec<u8>> =
        chunks.map(|chunk| if has_links && is_link(chunk) { as_text(chunk) } else { chunk.into() }).collect();
    if let Some(loose) = loose {
        members.remove("structuredContent");
        chunks.extend(chunks.is_empty().then(|| as_text(&loose)));
    }
    members.with_text("content", [b"[", &*chunks.join(&b','), b"]"].concat().into()).to_bytes().into()
}

/// False only if `word` is in no string of the JSON, under any escaping.
fn may_hold(json: &[u8], word: &str) -> bool {
    let escapes_a_letter = |at: usize| json.get(at + 4).is_some_and(|digit| matches!(digit, b'4'..=b'7'));
    memmem::find(json, word.as_bytes()).is_some() || memmem::find_iter(json, b"\\u00").any(escapes_a_letter)
}

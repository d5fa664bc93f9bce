//! Opens a link, and finds out which revision and which transport the server needs.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use smol_str::SmolStr;

use super::link::{Attempt, Link};
use super::{Call, Common, Reach};
use crate::config::Transport;
use crate::json::Json;
use crate::mcp::{self, Answer, Inputs, Revision, code};
use crate::object;
use crate::upstream::{Behalf, Failure};

/// Some older programs ignore a request that they do not know. One that is only slow to start still
/// answers the probe first, so the handshake is sent behind it and not in its place.
const PROBE_HEAD_START: Duration = Duration::from_secs(1);

pub struct Wish {
    pub owner: Option<SmolStr>,
    pub behalf: Behalf,
    pub inputs: Inputs,
    pub handshake_first: bool,
}

/// What the two sides have settled on.
pub struct Terms {
    /// `None` for a server that has no handshake and is not modern either, as Mastio's upstreams may be.
    pub revision: Option<Revision>,
    pub capabilities: Json,
}

pub async fn open(common: &Arc<Common>, wish: Wish) -> Result<Link, Failure> {
    let is_url = matches!(common.reach, Ok(Reach::Url(_)));
    let use_old_sse = common.entry.transport == Some(Transport::Sse);
    match open_over(common, &wish, use_old_sse).await {
        // What was written as one of the two HTTP transports may be the other.
        Err(Failure::Status(status)) if is_url && is_refusal(status) => {
            open_over(common, &wish, !use_old_sse).await.map_err(|_| Failure::Status(status))
        }
        opened => opened,
    }
}

async fn open_over(common: &Arc<Common>, wish: &Wish, use_old_sse: bool) -> Result<Link, Failure> {
    let connect = || Link::connect(common, wish, use_old_sse);
    let mut link = connect().await?;
    let terms = match common.entry.protocol_version {
        Some(revision) if revision.is_modern() => {
            probe(&link).await.ok_or(Failure::Malformed("it is not a modern server"))?
        }
        Some(revision) => initialize(&link, revision, wish.inputs).await?,
        None if wish.handshake_first || use_old_sse => {
            match initialize(&link, Revision::NEWEST_HANDSHAKE, wish.inputs).await {
                Ok(terms) if terms.revision.is_some() => terms,
                refused => probe(&link).await.map_or(refused, Ok)?,
            }
        }
        None => match probe_or_initialize(&link, wish.inputs).await {
            // Some older programs end when they are probed.
            Err(_) if link.is_closed() => {
                link = connect().await?;
                initialize(&link, Revision::NEWEST_HANDSHAKE, wish.inputs).await?
            }
            terms => terms?,
        },
    };
    link.settle(terms).await?;
    Ok(link)
}

async fn probe_or_initialize(link: &Link, inputs: Inputs) -> Result<Terms, Failure> {
    let mut probing = std::pin::pin!(probe(link));
    let mut initializing = std::pin::pin!(initialize(link, Revision::NEWEST_HANDSHAKE, inputs));
    let probed = match tokio::time::timeout(PROBE_HEAD_START, &mut probing).await {
        Ok(probed) => probed,
        Err(_) if link.is_http() => probing.await,
        Err(_) => tokio::select! {
            biased;
            probed = &mut probing => probed,
            initialized = &mut initializing => return initialized,
        },
    };
    match probed {
        Some(terms) => Ok(terms),
        None => initializing.await,
    }
}

/// `None` for any sign that the server is not modern. If it is merely down, the handshake will say so.
async fn probe(link: &Link) -> Option<Terms> {
    let attempt = link.request_as(Some(Revision::MODERN), &Call::own("server/discover", ""), None).await;
    let Ok(Attempt::Answered(answer)) = attempt else { return None };
    let result = answer.parse_result()?;
    result.get("supportedVersions")?.as_array()?.contains(&Revision::MODERN.as_str().into()).then_some(())?;
    Some(Terms {
        revision: Some(Revision::MODERN),
        capabilities: result.get("capabilities").cloned().unwrap_or_default(),
    })
}

async fn initialize(link: &Link, revision: Revision, inputs: Inputs) -> Result<Terms, Failure> {
    let params = object! {
        "protocolVersion": revision.as_str(),
        "capabilities": inputs.to_capabilities(),
        "clientInfo": mcp::implementation(),
    };
    let result = match link.request_as(None, &Call::own("initialize", params.to_members()), None).await? {
        Attempt::Answered(answer @ Answer::Result(_)) => answer.parse_result().unwrap_or_default(),
        Attempt::Answered(error) if error.error_code() == Some(code::METHOD_NOT_FOUND) => {
            return Ok(Terms { revision: None, capabilities: object! {"tools": object! {}} });
        }
        Attempt::Answered(_) => return Err(Failure::Malformed("it refused `initialize`")),
        Attempt::NotRun(failure) => return Err(failure),
    };
    let revision = result.get("protocolVersion").and_then(Json::as_str).and_then(Revision::parse);
    let revision = revision.filter(|revision| !revision.is_modern());
    revision.ok_or(Failure::Malformed("it speaks no revision of MCP that the gateway does"))?;
    Ok(Terms { revision, capabilities: result.get("capabilities").cloned().unwrap_or_default() })
}

fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
}

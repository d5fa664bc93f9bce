//! DPoP proofs (RFC 9449): a request signed with the key that a token is bound to.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jiff::Timestamp;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::ThumbprintHash;
use url::Url;

use super::jwt::signed_claims;
use super::{Presented, Rejection};
use crate::digest::sha256;
use crate::json::Json;

/// In seconds, as Mastio has it.
const ACCEPTED_AGES: std::ops::RangeInclusive<i64> = -5..=60;

pub struct Proven {
    pub key_thumbprint: String,
    /// The caller must see that this is used only once.
    pub id: String,
}

pub fn verify(proof: &str, request: &Presented<'_>, token: Option<&str>) -> Result<Proven, Rejection> {
    let unreadable = || Rejection::Invalid("the DPoP proof is not valid");
    let header = jsonwebtoken::decode_header(proof)
        .ok()
        .filter(|header| header.typ.as_deref() == Some("dpop+jwt"))
        .ok_or_else(unreadable)?;
    let jwk = header.jwk.as_ref().ok_or_else(unreadable)?;
    let key = DecodingKey::from_jwk(jwk).map_err(|_| unreadable())?;
    let claims = signed_claims(proof, &header, &key, &[]).map_err(|_| unreadable())?;
    let text = |name| claims.get(name).and_then(Json::as_str);

    let without_query =
        |url: &str| Url::parse(url).ok().map(|url| url[..url::Position::AfterPath].to_owned());
    let target = text("htu").and_then(without_query);
    if text("htm") != Some(request.method)
        || target.is_none()
        || target != without_query(&((request.reached_url)() + request.path))
    {
        return Err(Rejection::Invalid("the DPoP proof is for another request"));
    }
    if token.is_some_and(|token| text("ath") != Some(&BASE64.encode(sha256(token.as_bytes())))) {
        return Err(Rejection::Invalid("the DPoP proof is for another token"));
    }
    let age = claims
        .get("iat")
        .and_then(Json::as_i64)
        .and_then(|issued| Timestamp::now().as_second().checked_sub(issued));
    if !age.is_some_and(|age| ACCEPTED_AGES.contains(&age)) {
        return Err(Rejection::Invalid("the DPoP proof is too old, or from the future"));
    }
    let key_thumbprint = jwk.thumbprint(ThumbprintHash::SHA256).map_err(|_| unreadable())?;
    Ok(Proven { key_thumbprint, id: text("jti").ok_or_else(unreadable)?.to_owned() })
}

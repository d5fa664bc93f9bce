//! Reads and checks a signed JWT: an access token, a login's assertion or a DPoP proof.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};

use super::Rejection;
use crate::json::Json;

pub const CLOCK_SKEW_SECONDS: u64 = 30;

/// Only to choose whose keys to try.
pub fn claimed_issuer(token: &str) -> Option<String> {
    let claims: Json = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
    claims.get("iss")?.as_str().map(str::to_owned)
}

/// The claims of a JWT that `key` signed. A shared-secret algorithm is never accepted, since our keys are public.
pub fn signed_claims(
    token: &str,
    header: &Header,
    key: &DecodingKey,
    required: &[&str],
) -> Result<Json, Rejection> {
    if header.alg.family() == AlgorithmFamily::Hmac
        || header.alg.family() != key.family()
        || header.crit.is_some()
    {
        return Err(Rejection::Invalid("the signature's algorithm is not accepted"));
    }
    let mut validation = Validation::new(header.alg);
    (validation.leeway, validation.validate_nbf, validation.validate_aud) = (CLOCK_SKEW_SECONDS, true, false);
    validation.set_required_spec_claims(required);
    jsonwebtoken::decode(token, key, &validation).map(|data| data.claims).map_err(|error| {
        match error.kind() {
            ErrorKind::ExpiredSignature => Rejection::Expired,
            ErrorKind::ImmatureSignature => Rejection::Invalid("it is not valid yet"),
            ErrorKind::MissingRequiredClaim(claim) => Rejection::Claim(claim.clone()),
            _ => Rejection::Invalid("the signature is not valid"),
        }
    })
}

//! Mastio's login: a challenge, an assertion signed with an enrolled key, and a token that is bound to a DPoP key.
//!
//! Challenges and tokens are sealed and not stored, so a stranger costs no memory. They end with the
//! process, along with the memory of what has been used, and the SDK then logs in again by itself.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::jwt::{CLOCK_SKEW_SECONDS, signed_claims};
use super::replay::Replays;
use super::{Certificate, Directory, Presented, Principal, Rejection, dpop};
use crate::config::{CertificateId, KeyDigest};
use crate::digest::random_hex;
use crate::json::Json;
use crate::seal::Seal;

const AUDIENCE: &str = "agent-trust-broker";
const LONGEST_ASSERTION_SECONDS: i64 = 300;

#[derive(Default)]
pub struct Logins {
    seal: Seal,
    pub(super) replays: Replays,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LoginToken {
    pub certificate: KeyDigest,
    pub key_thumbprint: String,
    pub expires: Timestamp,
}

pub struct Issued {
    pub principal: Arc<Principal>,
    pub token: String,
    /// The challenge that this has used up.
    pub nonce: SmolStr,
}

struct Asserted {
    principal: Arc<Principal>,
    certificate: Certificate,
    nonce: SmolStr,
}

impl Logins {
    pub const CHALLENGE_LIFETIME: Duration = Duration::from_mins(2);
    pub const TOKEN_LIFETIME: Duration = Duration::from_mins(15);

    /// For replicas, which must open each other's challenges and tokens.
    pub fn sealed_with(secret: &crate::keyring::Secret) -> Logins {
        Logins { seal: Seal::new(secret), ..Logins::default() }
    }

    pub fn challenge(&self) -> String {
        self.seal.close("challenge", &random_hex::<12>(), Logins::CHALLENGE_LIFETIME)
    }

    pub fn endorse(
        &self,
        directory: &Directory,
        assertion: &str,
        nonce: &str,
    ) -> Result<Arc<Principal>, Rejection> {
        let asserted = self.check(directory, assertion)?;
        (asserted.nonce == nonce)
            .then_some(())
            .ok_or(Rejection::Invalid("the assertion answers another challenge"))?;
        self.replays.first_use(asserted.principal.id(), &["endorsed", nonce])?;
        Ok(asserted.principal)
    }

    /// One challenge gives one token.
    pub fn issue(
        &self,
        directory: &Directory,
        assertion: &str,
        proof: &str,
        request: &Presented<'_>,
    ) -> Result<Issued, Rejection> {
        let Asserted { principal, certificate, nonce } = self.check(directory, assertion)?;
        let key_thumbprint = dpop::verify(proof, request, None)?.key_thumbprint;
        self.replays.first_use(principal.id(), &["redeemed", &nonce])?;
        let expires =
            Timestamp::now().checked_add(Logins::TOKEN_LIFETIME).unwrap_or_default().min(certificate.valid.1);
        let token = LoginToken { certificate: certificate.digest, key_thumbprint, expires };
        // The seal outlasts the token, so that its holder is told that it has expired.
        Ok(Issued { principal, token: self.seal.close("token", &token, Duration::from_hours(24)), nonce })
    }

    pub fn tidy(&self) {
        self.replays.tidy();
    }

    pub(super) fn open_token(&self, text: &str) -> Option<LoginToken> {
        self.seal.open("token", text)
    }

    fn check(&self, directory: &Directory, assertion: &str) -> Result<Asserted, Rejection> {
        let unreadable = || Rejection::Invalid("the assertion is not a JWT with a certificate");
        let header = jsonwebtoken::decode_header(assertion).map_err(|_| unreadable())?;
        let leaf = header
            .x5c_der()
            .ok()
            .flatten()
            .and_then(|chain| chain.into_iter().next())
            .ok_or_else(unreadable)?;
        let principal = directory.holder_of_certificate(&CertificateId::Digest(KeyDigest::of(&leaf)))?;
        let certificate = Certificate::parse(&leaf, false).ok_or_else(unreadable)?;
        certificate.check_dates()?;

        let claims =
            signed_claims(assertion, &header, certificate.key.as_ref().ok_or_else(unreadable)?, &["exp"])?;
        let text = |name| claims.get(name).and_then(Json::as_str);
        if text("sub") != Some(principal.id()) || text("aud") != Some(AUDIENCE) {
            return Err(Rejection::Invalid("the assertion is for another agent or audience"));
        }
        let latest = Timestamp::now().as_second().saturating_add_unsigned(CLOCK_SKEW_SECONDS)
            + LONGEST_ASSERTION_SECONDS;
        if claims.get("exp").and_then(Json::as_i64).is_none_or(|expires| expires > latest) {
            return Err(Rejection::Invalid("the assertion lasts more than five minutes"));
        }
        let nonce = text("nonce").filter(|nonce| self.seal.open::<String>("challenge", nonce).is_some());
        let nonce = nonce.ok_or(Rejection::Invalid("the challenge is not ours, or has expired"))?.into();
        Ok(Asserted { principal, certificate, nonce })
    }
}

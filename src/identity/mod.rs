//! Credentials to a [`Caller`]. Nothing here knows of tools.

mod certificate;
mod claims;
mod directory;
mod dpop;
mod issuer;
mod jwt;
mod login;
mod oidc;
mod principal;
mod replay;
mod sign_in;

use std::net::IpAddr;
use std::sync::Arc;

pub use certificate::{Certificate, Enrolment};
pub use directory::Directory;
pub use issuer::Issuer;
pub use login::{Issued, Logins};
pub use oidc::Errand;
pub use principal::{Fingerprint, Principal};
pub use sign_in::{Link, Proof, Sealed, SignIn, SpentTickets};

use self::issuer::AccessToken;
use crate::config::KeyDigest;
use crate::digest::random_hex;
use crate::upstream::Behalf;

/// Proof that a request came with a valid credential.
#[derive(Clone)]
pub struct Caller {
    principal: Arc<Principal>,
    credential: Credential,
    source: IpAddr,
}

#[derive(Clone)]
enum Credential {
    ApiKey(KeyDigest),
    Certificate(Arc<Certificate>),
    /// A token from Mastio's login, which stands for the certificate that logged in.
    Login(login::LoginToken),
    Token(Arc<AccessToken>),
    Cookie(Arc<SignIn>),
}

/// What a request shows of its sender.
pub struct Presented<'a> {
    pub secret: Option<Secret<'a>>,
    pub certificate: Option<&'a Arc<Certificate>>,
    pub source: IpAddr,
    pub method: &'a str,
    pub path: &'a str,
    /// The gateway's own URLs, without a path. No header has a say in them.
    pub own_urls: &'a [String],
    /// The URL that the client believes it has reached, without its path.
    pub reached_url: &'a (dyn Fn() -> String + Sync),
}

#[derive(Clone, Copy)]
pub enum Secret<'a> {
    ApiKey(&'a str),
    /// An API key or an access token.
    Bearer(&'a str),
    /// An access token, and a proof of the key that it is bound to.
    Dpop(&'a str, Option<&'a str>),
}

/// Why a request has no caller. The words are for the audit and the client, and quote no credential.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("no credential")]
    Missing,
    /// It was good once, so its holder should get a new one.
    #[error("the credential has expired")]
    Expired,
    /// It may have been good before a restart or a change of keys, so its holder should get a new one.
    #[error("{0}")]
    Stale(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the claim `{0}` is missing or malformed")]
    Claim(String),
    #[error("the token lacks a scope")]
    Scope(String),
    #[error("the issuer's keys cannot be fetched")]
    IssuerDown,
    #[error("too many proofs in a short time")]
    TooManyProofs,
    #[error("too many sign-ins in a short time")]
    TooManySignIns,
    #[error("the store is not available")]
    StoreDown,
}

impl From<crate::store::StoreError> for Rejection {
    fn from(_: crate::store::StoreError) -> Rejection {
        Rejection::StoreDown
    }
}

impl Caller {
    pub fn principal(&self) -> &Arc<Principal> {
        &self.principal
    }

    pub fn source(&self) -> IpAddr {
        self.source
    }

    /// How the caller authenticated, as policies see it.
    pub fn auth(&self) -> &'static str {
        match self.credential {
            Credential::ApiKey(_) => "api_key",
            Credential::Certificate(_) => "certificate",
            Credential::Login(_) => "dpop",
            Credential::Token(_) => "token",
            Credential::Cookie(_) => "cookie",
        }
    }

    pub fn sign_in(&self) -> Option<&SignIn> {
        if let Credential::Cookie(sign_in) = &self.credential { Some(sign_in) } else { None }
    }

    /// An access token goes along only to be exchanged at its own issuer.
    pub fn behalf(&self) -> Behalf {
        Behalf::Caller(if let Credential::Token(token) = &self.credential {
            Some(Arc::clone(token) as _)
        } else {
            None
        })
    }
}

/// A new API key, and the digest that the roster keeps of it.
pub fn new_api_key() -> (String, KeyDigest) {
    let key = format!("gw_{}", random_hex::<24>());
    let digest = KeyDigest::of(key.as_bytes());
    (key, digest)
}

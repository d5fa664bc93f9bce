//! An OAuth or OIDC issuer: its keys, and the access tokens that they sign.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jiff::Timestamp;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use secrecy::SecretString;
use smol_str::SmolStr;

use super::jwt::{CLOCK_SKEW_SECONDS, signed_claims};
use super::{Presented, Rejection, claims};
use crate::config::{IssuerSettings, is_safe_url};
use crate::json::Json;
use crate::upstream::{Client, Failure, Subject};

/// Tokens with made-up key ids must not make the gateway hammer the issuer.
pub(super) const REFETCH_GAP: Duration = Duration::from_secs(5);

/// An issuer that cannot be reached cannot withdraw a key, so its keys are not believed for ever.
const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

pub struct Issuer {
    pub name: SmolStr,
    pub settings: IssuerSettings,
    /// The text of its `ca` file.
    pub authorities: Option<Vec<u8>>,
    pub(super) client: Client,
    /// For sign-ins: when it was last asked for, and what came of that.
    pub(super) metadata: tokio::sync::Mutex<Option<(Instant, Metadata)>>,
    keys: ArcSwap<Vec<Arc<Key>>>,
    fetches: Arc<tokio::sync::Mutex<Fetches>>,
}

type Metadata = Result<Arc<Json>, Rejection>;

#[derive(Default)]
struct Fetches {
    tried: Option<Instant>,
    succeeded: Option<Instant>,
    for_unknown_key: Option<Instant>,
}

struct Key {
    jwk: Jwk,
    decoding: DecodingKey,
    is_withdrawn: AtomicBool,
}

/// A token whose signature and issuer have been checked.
pub struct AccessToken {
    text: SecretString,
    pub(super) issuer: Arc<Issuer>,
    expires: i64,
    pub(super) claims: Json,
    pub(super) key_thumbprint: Option<String>,
    audiences: Vec<SmolStr>,
    key: Arc<Key>,
}

impl Issuer {
    pub fn new(
        name: &SmolStr,
        settings: &IssuerSettings,
        client: Client,
        authorities: Option<Vec<u8>>,
    ) -> Issuer {
        Issuer {
            name: name.clone(),
            settings: settings.clone(),
            client,
            authorities,
            metadata: Default::default(),
            keys: ArcSwap::default(),
            fetches: Default::default(),
        }
    }

    pub(super) async fn verify(self: &Arc<Issuer>, text: &str) -> Result<AccessToken, Rejection> {
        let header = jsonwebtoken::decode_header(text)
            .map_err(|_| Rejection::Invalid("the token is not a signed JWT"))?;
        let mut outcome = Err(Rejection::Stale("the issuer has no such key"));
        for key in self.keys_for(&header).await? {
            outcome =
                signed_claims(text, &header, &key.decoding, &["exp", "aud"]).map(|claims| (claims, key));
            if outcome.is_ok() {
                break;
            }
        }
        let (claims, key) = outcome?;
        let expires = claims
            .get("exp")
            .and_then(|exp| exp.scalar_text()?.parse::<f64>().ok())
            .ok_or(Rejection::Claim("exp".into()))?;
        let audiences = claims::strings(claims.get("aud")).ok_or(Rejection::Claim("aud".into()))?;
        let key_thumbprint =
            claims.get("cnf").and_then(|binding| binding.get("jkt")?.as_str()).map(str::to_owned);
        Ok(AccessToken {
            text: text.into(),
            issuer: Arc::clone(self),
            expires: expires as i64,
            claims,
            key_thumbprint,
            audiences,
            key,
        })
    }

    /// Fetches the keys if the last attempt is older than `age`.
    pub async fn refresh(&self, age: Duration) -> Result<(), Failure> {
        let mut fetches = self.fetches.lock().await;
        if fetches.tried.is_some_and(|tried| tried.elapsed() < age) {
            Ok(())
        } else {
            self.fetch(&mut fetches).await
        }
    }

    async fn keys_for(self: &Arc<Issuer>, header: &Header) -> Result<Vec<Arc<Key>>, Rejection> {
        let fitting = || {
            let fits = |key: &&Arc<Key>| {
                let algorithm = key.jwk.common.key_algorithm.map(|algorithm| algorithm.to_string());
                (header.kid.is_none() || header.kid == key.jwk.common.key_id)
                    && algorithm.is_none_or(|only| only == format!("{:?}", header.alg))
            };
            Vec::from_iter(self.keys.load().iter().filter(fits).cloned())
        };
        if fitting().is_empty() {
            let mut fetches = Arc::clone(&self.fetches).lock_owned().await;
            if fitting().is_empty()
                && fetches.for_unknown_key.is_none_or(|last| last.elapsed() >= REFETCH_GAP)
            {
                fetches.for_unknown_key = Some(Instant::now());
                // A task, or a sender who hangs up would use up the turn and have nothing fetched.
                let issuer = Arc::clone(self);
                drop(tokio::spawn(async move { issuer.fetch(&mut fetches).await }).await);
            }
        }
        if self.keys.load().is_empty() { Err(Rejection::IssuerDown) } else { Ok(fitting()) }
    }

    async fn fetch(&self, fetches: &mut Fetches) -> Result<(), Failure> {
        fetches.tried = Some(Instant::now());
        let fetched = self.fetch_keys().await;
        match &fetched {
            Ok(keys) => {
                fetches.succeeded = Some(Instant::now());
                self.replace_keys(keys);
            }
            Err(failure) => {
                tracing::warn!("the keys of the issuer `{}` cannot be fetched: {failure}", self.name);
                if fetches.succeeded.take_if(|last| last.elapsed() > LONGEST_OUTAGE).is_some() {
                    self.replace_keys(&[]);
                }
            }
        }
        fetched.map(drop)
    }

    async fn fetch_keys(&self) -> Result<Vec<Jwk>, Failure> {
        let url = match &self.settings.jwks_url {
            Some(url) => url.clone(),
            None => {
                let metadata = self.discover().await?;
                let url = metadata.get("jwks_uri").and_then(Json::as_str).filter(|url| is_safe_url(url));
                url.ok_or(Failure::Malformed("it has no HTTPS `jwks_uri`"))?.to_owned()
            }
        };
        let set = self.client.get_json(&url, &[]).await?;
        let keys = set.get("keys").and_then(Json::as_array).ok_or(Failure::Malformed("it has no `keys`"))?;
        // One key of a kind that we do not know must not hide the others.
        Ok(keys.iter().filter_map(|key| serde_json::from_value(key.to_value()).ok()).collect())
    }

    /// OIDC puts the well-known part after the issuer's path, and RFC 8414 before it.
    pub(super) async fn discover(&self) -> Result<Json, Failure> {
        let issuer = self.settings.url.trim_end_matches('/');
        let (origin, path) =
            issuer.split_at(issuer.match_indices('/').nth(2).map_or(issuer.len(), |(at, _)| at));
        let metadata =
            match self.client.get_json(&format!("{issuer}/.well-known/openid-configuration"), &[]).await {
                Err(Failure::Status(_)) => {
                    self.client
                        .get_json(&format!("{origin}/.well-known/oauth-authorization-server{path}"), &[])
                        .await
                }
                fetched => fetched,
            }?;
        if metadata.get("issuer").and_then(Json::as_str) != Some(&self.settings.url) {
            return Err(Failure::Malformed("its `issuer` is not exactly the configured `url`"));
        }
        Ok(metadata)
    }

    fn replace_keys(&self, fetched: &[Jwk]) {
        let old = self.keys.load();
        let signing = fetched.iter().filter(|jwk| {
            jwk.common.public_key_use.as_ref().is_none_or(|usage| *usage == PublicKeyUse::Signature)
        });
        let keys = signing.filter_map(|jwk| {
            let new = || {
                Some(Arc::new(Key {
                    jwk: jwk.clone(),
                    decoding: DecodingKey::from_jwk(jwk).ok()?,
                    is_withdrawn: false.into(),
                }))
            };
            old.iter().find(|key| key.jwk == *jwk).cloned().or_else(new)
        });
        self.keys.store(Arc::new(keys.collect()));
        old.iter()
            .filter(|key| !fetched.contains(&key.jwk))
            .for_each(|key| key.is_withdrawn.store(true, Relaxed));
    }
}

impl AccessToken {
    pub(super) fn check_still_valid(&self) -> Result<(), Rejection> {
        if self.key.is_withdrawn.load(Relaxed) {
            return Err(Rejection::Stale("the issuer has no such key"));
        }
        (Timestamp::now().as_second() <= self.expires.saturating_add_unsigned(CLOCK_SKEW_SECONDS))
            .then_some(())
            .ok_or(Rejection::Expired)
    }

    /// The token must be meant for the gateway as a whole or for this path, and for this client.
    pub(super) fn check_use(&self, presented: &Presented<'_>) -> Result<(), Rejection> {
        let configured = &self.issuer.settings.audiences;
        let is_ours = |audience: &SmolStr| match configured.is_empty() {
            true => presented.own_urls.iter().any(|own| {
                audience.strip_prefix(own).is_some_and(|path| ["", "/", presented.path].contains(&path))
            }),
            false => configured.iter().any(|configured| configured == audience),
        };
        if !self.audiences.iter().any(is_ours) {
            return Err(Rejection::Invalid("the token is for another audience"));
        }
        let holds = |(kind, value): (&SmolStr, &Json)| match kind.as_str() {
            "jkt" => self.key_thumbprint.is_some(),
            "x5t#S256" => presented
                .certificate
                .is_some_and(|certificate| value.as_str() == Some(&BASE64.encode(certificate.digest.0))),
            _ => false,
        };
        let is_held = self
            .claims
            .get("cnf")
            .is_none_or(|bindings| bindings.as_object().is_some_and(|all| all.iter().all(holds)));
        is_held.then_some(()).ok_or(Rejection::Invalid("the token is bound to a key that was not shown"))
    }
}

impl Subject for AccessToken {
    fn issuer(&self) -> &SmolStr {
        &self.issuer.name
    }

    fn token(&self) -> &SecretString {
        &self.text
    }
}

//! Gets an upstream's access tokens: the gateway's own, or by RFC 8693 one that stands for the caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use smol_str::SmolStr;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::{Client, Failure, Mask};
use crate::config::{ClientAuth, OAuthSettings};
use crate::digest::{Digest, sha256};
use crate::json::Json;

const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
const MAX_CACHED: usize = 20_000;

/// For a token whose lifetime is not given.
const ASSUMED_LIFETIME: Duration = Duration::from_mins(5);

/// Calls that waited for one failed request share its failure.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);

pub struct OAuth {
    settings: OAuthSettings,
    client_secret: SecretString,
    client: Client,
    /// By the digest of the caller's token. `None` is the gateway's own.
    cache: Mutex<HashMap<Option<Digest>, Arc<Slot>>>,
}

/// Locked during a request, so that concurrent calls share it.
type Slot = tokio::sync::Mutex<Option<(Instant, Result<Arc<Bearer>, Failure>)>>;

/// On whose behalf a request goes out.
#[derive(Clone, Default)]
pub enum Behalf {
    #[default]
    Gateway,
    /// With the caller's access token and the name of its issuer, if it came with one.
    Caller(Option<Arc<dyn Subject>>),
}

pub trait Subject: Send + Sync {
    fn issuer(&self) -> &SmolStr;
    fn token(&self) -> &SecretString;
}

pub struct Bearer {
    pub header: HeaderValue,
    pub mask: Mask,
    /// The upstream has turned it down, so the next call gets a new one.
    pub is_refused: AtomicBool,
}

impl OAuth {
    pub fn new(settings: OAuthSettings, client_secret: String, client: Client) -> OAuth {
        OAuth { settings, client_secret: client_secret.into(), client, cache: Mutex::default() }
    }

    pub async fn bearer(&self, behalf: &Behalf) -> Result<Arc<Bearer>, Failure> {
        let subject = match (&self.settings.exchange_tokens_of, behalf) {
            // A token goes only to the endpoint that was named for its issuer. No caller borrows the gateway's own.
            (Some(issuer), Behalf::Caller(subject)) => Some(
                subject
                    .as_ref()
                    .filter(|subject| subject.issuer() == issuer)
                    .ok_or(Failure::NeedsUserToken)?
                    .token()
                    .expose_secret(),
            ),
            _ => None,
        };
        let slot = self.slot(subject.map(|token| sha256(token.as_bytes())));
        let mut cached = slot.lock().await;
        let is_good = |(until, outcome): &&(Instant, Result<Arc<Bearer>, Failure>)| {
            Instant::now() < *until && !outcome.as_ref().is_ok_and(|bearer| bearer.is_refused.load(Relaxed))
        };
        if let Some((_, outcome)) = cached.as_ref().filter(is_good) {
            return outcome.clone();
        }
        let (lifetime, outcome) = match Box::pin(self.request(subject)).await {
            // It is renewed early, so that it does not expire on the way.
            Ok((lifetime, bearer)) => {
                (lifetime - (lifetime / 10).min(Duration::from_secs(30)), Ok(Arc::new(bearer)))
            }
            Err(failure) => {
                (FAILURE_LIFETIME, Err(Failure::SecretUnresolved(format!("no token was issued: {failure}"))))
            }
        };
        cached.insert((Instant::now() + lifetime, outcome)).1.clone()
    }

    fn slot(&self, key: Option<Digest>) -> Arc<Slot> {
        let mut cache = self.cache.lock();
        // Callers keep getting new tokens, so the expired ones go before the map would grow.
        if cache.len() >= cache.capacity().min(MAX_CACHED) && !cache.contains_key(&key) {
            let (has_room, now) = (cache.len() < MAX_CACHED, Instant::now());
            let is_fresh = |slot: &Slot| {
                slot.try_lock().is_ok_and(|cached| cached.as_ref().is_some_and(|(until, _)| now < *until))
            };
            cache.retain(|_, slot| Arc::strong_count(slot) > 1 || (has_room && is_fresh(slot)));
            // So that the next sweep is far off.
            let kept = cache.len();
            cache.reserve(kept);
        }
        Arc::clone(cache.entry(key).or_default())
    }

    async fn request(&self, subject: Option<&str>) -> Result<(Duration, Bearer), Failure> {
        let reply = self.ask_for_token(subject).await?;
        let text = |key| reply.get(key).and_then(Json::scalar_text);
        let token = text("access_token")
            .filter(|token| Some(*token) != subject)
            .ok_or(Failure::Malformed("it has no new `access_token`"))?;
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Failure::Malformed("its token cannot be sent"))?;
        header.set_sensitive(true);
        let lifetime = text("expires_in").and_then(|seconds| seconds.parse::<u32>().ok());
        let lifetime = lifetime.map_or(ASSUMED_LIFETIME, |seconds| Duration::from_secs(seconds.into()));
        Ok((lifetime, Bearer { header, mask: Mask::new([token.to_owned()]), is_refused: false.into() }))
    }

    async fn ask_for_token(&self, subject: Option<&str>) -> Result<Json, Failure> {
        let OAuthSettings { token_url, client_id, client_auth, scope, audience, resource, .. } =
            &self.settings;
        let mut grant = match subject {
            Some(token) => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", token),
                ("subject_token_type", ACCESS_TOKEN),
                ("requested_token_type", ACCESS_TOKEN),
            ],
            None => vec![("grant_type", "client_credentials")],
        };
        let optional = [("scope", scope), ("audience", audience), ("resource", resource)];
        grant.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))));
        let secret = Some(self.client_secret.expose_secret());
        self.client.request_tokens(token_url, grant, client_id, secret, *client_auth).await
    }
}

impl Client {
    /// Posts a grant to a token endpoint. A client without a secret only names itself.
    pub async fn request_tokens<'a>(
        &self,
        url: &str,
        mut form: Vec<(&'a str, &'a str)>,
        client_id: &'a str,
        secret: Option<&'a str>,
        auth: ClientAuth,
    ) -> Result<Json, Failure> {
        let mut request = Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        match secret {
            Some(secret) if auth != ClientAuth::Post => {
                // RFC 6749, section 2.3.1: both parts are form-encoded first.
                let encoded =
                    [client_id, secret].map(|part| byte_serialize(part.as_bytes()).collect::<String>());
                request = request
                    .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(encoded.join(":"))));
            }
            _ => {
                form.push(("client_id", client_id));
                form.extend(secret.map(|secret| ("client_secret", secret)));
            }
        }
        let body = Serializer::new(String::new()).extend_pairs(form).finish();
        let request =
            request.body(body.into()).map_err(|_| Failure::Unreachable("the URL is not valid".into()))?;
        self.json(request).await
    }
}

//! Signs a person in at an issuer: OpenID Connect's code flow, with PKCE, `state` and `nonce`.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use url::Url;

use super::claims::{self, Claimed};
use super::sign_in::{Proof, Sealed, Shown, Ticket};
use super::{Issuer, Rejection};
use crate::config::{Config, KeyDigest, SignInSettings, is_safe_url};
use crate::digest::{random_hex, sha256};
use crate::json::{Json, Object};
use crate::upstream::Failure;

/// A sign-in that waits for the browser to come back from the issuer. The ticket's id is its `state`.
#[derive(Serialize, Deserialize)]
pub struct Errand {
    ticket: Ticket,
    issuer: SmolStr,
    nonce: String,
    verifier: String,
    redirect_uri: String,
    /// The page of the console that was asked for.
    pub page: String,
}

/// The query with which the browser comes back.
#[derive(Default, Deserialize)]
pub struct Callback {
    code: Option<String>,
    state: Option<String>,
    iss: Option<String>,
}

impl Sealed for Errand {
    const PURPOSE: &str = "console errand";
}

impl Errand {
    pub const LIFETIME: Duration = Duration::from_mins(10);
}

impl Issuer {
    /// Returns where to send the browser.
    pub async fn begin_sign_in(
        &self,
        redirect_uri: String,
        page: String,
    ) -> Result<(Url, Errand), Rejection> {
        let client = self.console_client()?;
        let mut url = self.endpoint(&*self.recent_metadata().await?, "authorization_endpoint")?;
        let errand = Errand {
            ticket: Ticket::lasting(Errand::LIFETIME),
            issuer: self.name.clone(),
            nonce: random_hex::<16>(),
            verifier: random_hex::<32>(),
            redirect_uri,
            page,
        };
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &client.client_id),
            ("redirect_uri", &errand.redirect_uri),
            ("scope", &self.scopes_to_ask(client)),
            ("state", errand.ticket.id()),
            ("nonce", &errand.nonce),
            ("code_challenge", &BASE64.encode(sha256(errand.verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
        ]);
        Ok((url, errand))
    }

    /// The issuer's tokens are read and dropped: the gateway keeps none.
    pub async fn finish_sign_in(
        self: &Arc<Issuer>,
        errand: &Errand,
        callback: Callback,
        client_secret: Option<&str>,
        config: &Config,
    ) -> Result<Proof, Rejection> {
        let client = self.console_client()?;
        if errand.ticket.has_ended() {
            return Err(Rejection::Expired);
        }
        if errand.issuer != self.name
            || callback.state.as_deref() != Some(errand.ticket.id())
            || callback.iss.is_some_and(|named| named != self.settings.url)
        {
            return Err(Rejection::Invalid("the answer belongs to another sign-in"));
        }
        let code = callback.code.ok_or(Rejection::Stale("the issuer has not signed this person in"))?;
        let metadata = self.recent_metadata().await?;
        let tokens = self.redeem(&metadata, client, client_secret, errand, &code).await?;
        let text = |name| tokens.get(name).and_then(Json::as_str);
        let id_token = text("id_token").ok_or(Rejection::Invalid("the issuer gave no ID token"))?;
        let mut claims = self.check_id_token(id_token, client, errand).await?;
        self.add_user_info(&mut claims, &metadata, text("access_token")).await?;

        // RFC 6749, section 5.1: the reply names the scopes only if they are not those that were asked for.
        let scopes = text("scope").map_or_else(|| self.scopes_to_ask(client), str::to_owned);
        let claimed = Claimed::read(self, &claims.into(), Some(&scopes), config)?;
        Ok(Proof(Shown::Claims { issuer: self.name.clone(), settings: self.settings_digest(), claimed }))
    }

    pub(super) fn settings_digest(&self) -> KeyDigest {
        KeyDigest::of(format!("{:?}", self.settings).as_bytes())
    }

    async fn redeem(
        &self,
        metadata: &Json,
        client: &SignInSettings,
        secret: Option<&str>,
        errand: &Errand,
        code: &str,
    ) -> Result<Json, Rejection> {
        let grant = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &errand.redirect_uri),
            ("code_verifier", &errand.verifier),
        ];
        let url = self.endpoint(metadata, "token_endpoint")?;
        let tokens =
            self.client.request_tokens(url.as_str(), grant, &client.client_id, secret, client.client_auth);
        tokens.await.map_err(|failure| match failure {
            Failure::Status(status) if status.is_client_error() => {
                Rejection::Invalid("the issuer has refused the code, or the console's client")
            }
            failure => self.unavailable(&failure),
        })
    }

    /// OpenID Connect Core, section 3.1.3.7.
    async fn check_id_token(
        self: &Arc<Issuer>,
        text: &str,
        client: &SignInSettings,
        errand: &Errand,
    ) -> Result<Object, Rejection> {
        let claims = self.verify(text).await?.claims;
        let claim = |name| claims.get(name).and_then(Json::as_str);
        let is_for_us =
            match (claims::strings(claims.get("aud")).unwrap_or_default().as_slice(), claim("azp")) {
                ([only], None) => *only == client.client_id,
                (all, party) => {
                    party == Some(&client.client_id) && all.iter().any(|one| *one == client.client_id)
                }
            };
        if !is_for_us || claim("iss") != Some(&self.settings.url) || claim("nonce") != Some(&errand.nonce) {
            return Err(Rejection::Invalid("the ID token is for another client or sign-in"));
        }
        claims.into_object().ok_or(Rejection::Claim("sub".into()))
    }

    /// Many issuers keep groups and addresses out of the ID token, and tell them only when asked.
    async fn add_user_info(
        &self,
        claims: &mut Object,
        metadata: &Json,
        access_token: Option<&str>,
    ) -> Result<(), Rejection> {
        let paths = self.settings.groups_claim.iter().chain([&self.settings.principal_claim]);
        let lacking =
            Vec::from_iter(paths.filter_map(|path| path.0.first()).filter(|name| claims.get(name).is_none()));
        let can_ask = !lacking.is_empty() && metadata.get("userinfo_endpoint").is_some();
        let Some(token) = access_token.filter(|_| can_ask) else { return Ok(()) };
        let url = self.endpoint(metadata, "userinfo_endpoint")?;
        let info = self.client.get_json(url.as_str(), &[("authorization", format!("Bearer {token}"))]).await;
        let info = info.map_err(|failure| self.unavailable(&failure))?;
        if info.get("sub").is_none_or(|subject| Some(subject) != claims.get("sub")) {
            return Err(Rejection::Invalid("the issuer's user info is about someone else"));
        }
        for name in lacking {
            if let Some(value) = info.get(name) {
                claims.insert(name.clone(), value.clone());
            }
        }
        Ok(())
    }

    fn console_client(&self) -> Result<&SignInSettings, Rejection> {
        self.settings.sign_in.as_ref().ok_or(Rejection::Invalid("the issuer has no `sign_in` settings"))
    }

    fn scopes_to_ask(&self, client: &SignInSettings) -> String {
        let further = client.scopes.iter().chain(&self.settings.required_scopes).map(SmolStr::as_str);
        Vec::from_iter(std::collections::BTreeSet::from_iter(further.chain(["openid"]))).join(" ")
    }

    /// Anyone may begin a sign-in, which must not make the gateway hammer the issuer.
    async fn recent_metadata(&self) -> Result<Arc<Json>, Rejection> {
        let mut last = self.metadata.lock().await;
        let age = |fetched: &Result<_, _>| match fetched {
            Ok(_) => self.settings.refresh,
            Err(_) => super::issuer::REFETCH_GAP,
        };
        if let Some((_, fetched)) = last.as_ref().filter(|(at, fetched)| at.elapsed() < age(fetched)) {
            return fetched.clone();
        }
        let fetched = self.discover().await.map(Arc::new).map_err(|failure| self.unavailable(&failure));
        last.insert((std::time::Instant::now(), fetched)).1.clone()
    }

    fn endpoint(&self, metadata: &Json, name: &str) -> Result<Url, Rejection> {
        let url = metadata.get(name).and_then(Json::as_str).filter(|url| is_safe_url(url));
        url.and_then(|url| url.parse().ok())
            .ok_or_else(|| self.unavailable(&format_args!("it has no HTTPS `{name}`")))
    }

    fn unavailable(&self, cause: &dyn std::fmt::Display) -> Rejection {
        tracing::warn!("the issuer `{}` cannot sign anyone in: {cause}", self.name);
        Rejection::IssuerDown
    }
}

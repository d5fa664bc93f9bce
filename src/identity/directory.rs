//! Everyone in the roster, and the credentials that they are known by.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::RwLock;
use smol_str::SmolStr;

use super::claims::Claimed;
use super::jwt::claimed_issuer;
use super::sign_in::Shown;
use super::{
    AccessToken, Caller, Certificate, Credential, Issuer, Logins, Presented, Principal, Rejection, Secret,
    SignIn, dpop,
};
use crate::config::{CertificateId, Config, Holder, KeyDigest, PrincipalType};

const MAX_REMEMBERED_TOKENS: usize = 20_000;
const MAX_TOKEN_BYTES: usize = 16 << 10;

pub struct Directory {
    config: Arc<Config>,
    issuers: BTreeMap<SmolStr, Arc<Issuer>>,
    principals: Vec<Arc<Principal>>,
    by_key: HashMap<KeyDigest, (Arc<Principal>, Option<Timestamp>)>,
    by_certificate: HashMap<CertificateId, Arc<Principal>>,
    /// Tokens whose signature has been checked. All else about them is checked on each use.
    tokens: RwLock<HashMap<KeyDigest, Verified>>,
}

type Verified = (Arc<AccessToken>, Arc<Principal>);

impl Directory {
    pub fn new(config: &Arc<Config>, issuers: BTreeMap<SmolStr, Arc<Issuer>>) -> Directory {
        let (principals, by_key, by_certificate, tokens) = Default::default();
        let mut directory =
            Directory { config: Arc::clone(config), issuers, principals, by_key, by_certificate, tokens };
        for (id, kind, holder) in config.roster.principals() {
            let principal = Arc::new(Principal::new(kind, id, holder, &config.roster));
            if !holder.disabled {
                directory.by_key.extend(
                    holder.keys.iter().map(|key| (key.digest, (Arc::clone(&principal), key.expires))),
                );
                directory
                    .by_certificate
                    .extend(holder.certificates.iter().map(|id| (id.clone(), Arc::clone(&principal))));
            }
            directory.principals.push(principal);
        }
        directory
    }

    pub fn principals(&self) -> &[Arc<Principal>] {
        &self.principals
    }

    /// Someone whom only an issuer knows has the grants of their token alone, which are none here.
    pub fn principal(&self, id: &str) -> Option<Arc<Principal>> {
        let roster = &self.config.roster;
        let prefixes = self.issuers.values().map(|issuer| (issuer.settings.prefix_for(&issuer.name), issuer));
        let issuer =
            prefixes.filter(|(prefix, _)| id.starts_with(&**prefix)).max_by_key(|(prefix, _)| prefix.len());
        let nobody = Holder::default();
        let (kind, holder) =
            roster.holder(id).or(issuer.map(|(_, issuer)| (issuer.settings.principal_type, &nobody)))?;
        Some(Arc::new(Principal::new(kind, &id.into(), holder, roster)))
    }

    /// A header, if there is one, has the last word over a client certificate. Only digests are
    /// compared, so the time that this takes says nothing about a key.
    pub async fn identify(&self, presented: &Presented<'_>, logins: &Logins) -> Result<Caller, Rejection> {
        let (secret, proof) = match presented.secret {
            None => {
                let certificate = presented.certificate.ok_or(Rejection::Missing)?;
                return self.caller(Credential::Certificate(Arc::clone(certificate)), presented.source);
            }
            Some(Secret::ApiKey(key)) => return self.identify_key(key, presented.source),
            Some(Secret::Bearer(secret)) => (secret, None),
            Some(Secret::Dpop(token, proof)) => {
                (token, Some(proof.ok_or(Rejection::Invalid("there is no DPoP proof"))?))
            }
        };
        let digest = KeyDigest::of(secret.as_bytes());
        if proof.is_none() && self.by_key.contains_key(&digest) {
            return self.caller(Credential::ApiKey(digest), presented.source);
        }
        let (caller, bound_to) = match proof.and_then(|_| logins.open_token(secret)) {
            Some(token) => {
                (self.caller(Credential::Login(token.clone()), presented.source)?, Some(token.key_thumbprint))
            }
            None => {
                let (token, principal) = self.verified(secret, digest, presented).await?;
                let bound_to = token.key_thumbprint.clone();
                (
                    Caller { principal, credential: Credential::Token(token), source: presented.source },
                    bound_to,
                )
            }
        };
        match (proof, bound_to) {
            (None, None) => Ok(caller),
            (Some(proof), Some(thumbprint)) => {
                let proven = dpop::verify(proof, presented, Some(secret))?;
                (proven.key_thumbprint == thumbprint)
                    .then_some(())
                    .ok_or(Rejection::Invalid("the DPoP proof has another key"))?;
                logins.replays.first_use(caller.principal.id(), &["proof", &proven.id]).map(|()| caller)
            }
            _ => Err(Rejection::Invalid("a token needs a DPoP proof exactly if it is bound to a key")),
        }
    }

    pub fn identify_key(&self, key: &str, source: IpAddr) -> Result<Caller, Rejection> {
        self.caller(Credential::ApiKey(KeyDigest::of(key.as_bytes())), source)
    }

    pub fn identify_sign_in(&self, sign_in: SignIn, source: IpAddr) -> Result<Caller, Rejection> {
        self.caller(Credential::Cookie(Arc::new(sign_in)), source)
    }

    /// The same caller as this directory knows them, if their credential still holds.
    pub fn identify_again(&self, caller: &Caller) -> Option<Caller> {
        let principal =
            self.holder_of(&caller.credential).ok().filter(|again| again.owner == caller.principal.owner)?;
        Some(Caller { principal, ..caller.clone() })
    }

    pub(super) fn holder_of_certificate(&self, id: &CertificateId) -> Result<Arc<Principal>, Rejection> {
        self.by_certificate.get(id).cloned().ok_or(Rejection::Invalid("the certificate is not known"))
    }

    /// Whether the roster names this certificate, or the listener's authority vouches for it.
    pub fn trusts(&self, certificate: &Certificate) -> bool {
        certificate.check_dates().is_ok()
            && (certificate.is_vouched_for
                || certificate.ids().any(|id| self.by_certificate.contains_key(&id)))
    }

    fn caller(&self, credential: Credential, source: IpAddr) -> Result<Caller, Rejection> {
        Ok(Caller { principal: self.holder_of(&credential)?, credential, source })
    }

    fn holder_of(&self, credential: &Credential) -> Result<Arc<Principal>, Rejection> {
        match credential {
            Credential::ApiKey(digest) => match self.by_key.get(digest) {
                Some((_, Some(expires))) if *expires <= Timestamp::now() => Err(Rejection::Expired),
                Some((principal, _)) => Ok(Arc::clone(principal)),
                None => Err(Rejection::Invalid("the key is not known")),
            },
            Credential::Certificate(certificate) => {
                certificate.check_dates()?;
                let holder = certificate.ids().find_map(|id| self.by_certificate.get(&id).cloned());
                holder.ok_or(Rejection::Invalid("the certificate is not known"))
            }
            Credential::Login(token) if token.expires <= Timestamp::now() => Err(Rejection::Expired),
            Credential::Login(token) => self.holder_of_certificate(&CertificateId::Digest(token.certificate)),
            Credential::Token(token) => {
                let is_configured = self
                    .issuers
                    .get(&token.issuer.name)
                    .is_some_and(|issuer| Arc::ptr_eq(issuer, &token.issuer));
                is_configured.then_some(()).ok_or(Rejection::Invalid("the issuer is not known"))?;
                token.check_still_valid()?;
                let (issuer, roster) = (&token.issuer, &self.config.roster);
                let claimed = Claimed::read(issuer, &token.claims, None, &self.config)?;
                claimed.principal(&issuer.name, issuer.settings.principal_type, roster).map(Arc::new)
            }
            Credential::Cookie(sign_in) => {
                sign_in.time_left(&self.config.settings.console)?;
                self.person_behind(&sign_in.proof.0)
            }
        }
    }

    /// Only a user signs in, so no agent can turn its key into a credential of another kind.
    fn person_behind(&self, shown: &Shown) -> Result<Arc<Principal>, Rejection> {
        match shown {
            Shown::Key(digest) => Some(self.holder_of(&Credential::ApiKey(*digest))?)
                .filter(|principal| principal.kind == PrincipalType::User)
                .ok_or(Rejection::Stale("the key is an agent's, and only users sign in")),
            Shown::Claims { issuer, settings, claimed } => {
                let same = self.issuers.get(issuer).filter(|issuer| issuer.settings_digest() == *settings);
                same.ok_or(Rejection::Stale("the issuer's settings have changed"))?;
                claimed.clone().principal(issuer, PrincipalType::User, &self.config.roster).map(Arc::new)
            }
        }
    }

    async fn verified(
        &self,
        text: &str,
        digest: KeyDigest,
        presented: &Presented<'_>,
    ) -> Result<Verified, Rejection> {
        let remembered = self.tokens.read().get(&digest).cloned();
        if let Some(verified) = remembered.filter(|(token, _)| token.check_still_valid().is_ok()) {
            return verified.0.check_use(presented).map(|()| verified);
        }
        if text.len() > MAX_TOKEN_BYTES {
            return Err(Rejection::Invalid("the token is over 16 KiB"));
        }
        let claimed = claimed_issuer(text).ok_or(match presented.secret {
            Some(Secret::Dpop(..)) => {
                Rejection::Stale("the token is not from a login since the gateway started")
            }
            _ => Rejection::Invalid("the key is not known"),
        })?;
        let issuer = self.issuers.values().find(|issuer| issuer.settings.url == claimed);
        let token = Arc::new(
            Box::pin(issuer.ok_or(Rejection::Invalid("the issuer is not known"))?.verify(text)).await?,
        );
        // Before the claims, so that a token for someone else is not told to come back with more scopes.
        token.check_use(presented)?;
        let verified = (Arc::clone(&token), self.holder_of(&Credential::Token(token))?);
        let mut tokens = self.tokens.write();
        if tokens.len() >= MAX_REMEMBERED_TOKENS {
            tokens.clear();
        }
        tokens.insert(digest, verified.clone());
        Ok(verified)
    }
}

//! Signs people in to the console and out of it, each with an audit row.

use std::net::IpAddr;
use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use smol_str::SmolStr;

use super::{Gateway, Snapshot};
use crate::audit::{Details, Entry, event};
use crate::identity::{Caller, Link, Proof, Rejection, Sealed, SignIn, SpentTickets};
use crate::store::Change;

/// Each sign-in writes a row, and no policy's rate counts it.
const PER_PERSON: Quota = Quota::per_minute(NonZeroU32::new(60).unwrap());

pub struct SignInRate(DefaultKeyedRateLimiter<SmolStr>);

impl Default for SignInRate {
    fn default() -> SignInRate {
        SignInRate(RateLimiter::keyed(PER_PERSON))
    }
}

impl SignInRate {
    pub fn tidy(&self) {
        self.0.retain_recent();
    }
}

impl Gateway {
    /// `method` tells the audit how the person came in.
    pub async fn sign_in(&self, proof: Proof, method: &str, source: IpAddr) -> Result<Caller, Rejection> {
        self.sign_in_with(proof, method, source, Vec::new()).await
    }

    pub async fn sign_in_by_link(&self, text: &str, source: IpAddr) -> Result<Caller, Rejection> {
        let link = Link::open(&self.keyring, text).ok_or(Rejection::Invalid("the link is not ours"))?;
        let (_one_at_a_time, spent) = (self.using_link.lock().await, SpentTickets(&*self.store));
        let is_first = self
            .is_first_use(&["link", text], std::time::Duration::from_mins(1))
            .await
            .map_err(|_| Rejection::StoreDown)?;
        if !is_first || link.ticket.has_ended() || spent.has(&link.ticket).await? {
            return Err(Rejection::Stale("the link has been used, or has expired"));
        }
        self.sign_in_with(link.proof, "link", source, spent.spend(&link.ticket).await?).await
    }

    pub async fn identify_cookie(
        &self,
        snapshot: &Snapshot,
        cookie: &str,
        source: IpAddr,
    ) -> Result<Caller, Rejection> {
        let sign_in =
            SignIn::open(&self.keyring, cookie).ok_or(Rejection::Stale("the cookie is not ours"))?;
        self.check_not_signed_out(&sign_in).await?;
        snapshot.directory.identify_sign_in(sign_in, source)
    }

    pub(super) async fn check_not_signed_out(&self, sign_in: &SignIn) -> Result<(), Rejection> {
        if SpentTickets(&*self.store).has(&sign_in.ticket).await? {
            return Err(Rejection::Stale("its holder has signed out"));
        }
        Ok(())
    }

    pub async fn sign_out(&self, caller: &Caller) -> Result<(), Rejection> {
        let sign_in = caller.sign_in().ok_or(Rejection::Missing)?;
        let changes = SpentTickets(&*self.store).spend(&sign_in.ticket).await?;
        self.record_passage(event::LOGOUT, caller, "console".into(), changes).await
    }

    /// The secret of the console's client at this issuer, if it has one.
    pub fn client_secret(&self, snapshot: &Snapshot, issuer: &str) -> Result<Option<String>, Rejection> {
        let client = snapshot.config.settings.issuers.get(issuer).and_then(|issuer| issuer.sign_in.as_ref());
        let written = client.and_then(|client| client.client_secret.as_deref());
        written.map(|text| self.loader.expand(text, snapshot)).transpose().map_err(|fault| {
            tracing::warn!("the issuer `{issuer}` cannot sign anyone in: {fault}");
            Rejection::IssuerDown
        })
    }

    async fn sign_in_with(
        &self,
        proof: Proof,
        method: &str,
        source: IpAddr,
        changes: Vec<Change>,
    ) -> Result<Caller, Rejection> {
        let snapshot = self.snapshot();
        let sign_in = SignIn::new(proof, &snapshot.config.settings.console);
        let caller = snapshot.directory.identify_sign_in(sign_in, source)?;
        self.sign_in_rate.0.check_key(caller.principal().id()).map_err(|_| Rejection::TooManySignIns)?;
        self.record_passage(event::LOGIN, &caller, format!("console by {method}").into(), changes).await?;
        Ok(caller)
    }

    async fn record_passage(
        &self,
        event: &str,
        caller: &Caller,
        method: SmolStr,
        changes: Vec<Change>,
    ) -> Result<(), Rejection> {
        let entry = Entry {
            actor: caller.principal().actor.clone(),
            details: Details { method: Some(method), source: Some(caller.source()), ..Details::default() },
            ..Entry::by_operator(event, &self.snapshot().digest, None)
        };
        self.audit.record(entry, changes).await.map(drop).map_err(|_| Rejection::StoreDown)
    }
}

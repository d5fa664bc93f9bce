//! What a request must pass before its message is looked at: origin, credential and share.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderName, StatusCode};

use super::cookies::{Jar, is_from_own_page};
use super::listener::Connection;
use super::origin::{check_origin, source_of};
use super::refused::Refused;
use super::response::WAIT_FOR_ROOM;
use crate::config::ClientCertificates;
use crate::gateway::{Gateway, Snapshot, Visit};
use crate::identity::{Caller, Certificate, Presented, Rejection, Secret};
use crate::mcp::{Peer, Revision};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

const API_KEY: HeaderName = HeaderName::from_static("api-key");
const ADMIN_SECRET: HeaderName = HeaderName::from_static("x-admin-secret");
const DPOP: HeaderName = HeaderName::from_static("dpop");

/// A request from an allowed origin, whose sender is not yet known.
pub struct Arrival<'a> {
    gateway: &'a Gateway,
    head: &'a Parts,
    connection: &'a Connection,
    certificate: Option<Arc<Certificate>>,
    pub snapshot: Arc<Snapshot>,
    pub source: IpAddr,
}

pub async fn admit(gateway: Arc<Gateway>, head: &Parts) -> Result<Visit, Box<Refused>> {
    // The metrics are most wanted while the database is away.
    if gateway.is_replica() && head.uri.path() != "/metrics" {
        let session = head.headers.get(crate::mcp::SESSION_HEADER).and_then(|id| id.to_str().ok());
        let unsure = || {
            Refused::new(StatusCode::SERVICE_UNAVAILABLE, "This replica cannot confirm that it is current")
        };
        Box::pin(gateway.get_in_step(session)).await.then_some(()).ok_or_else(unsure)?;
    }
    let arrival = Arrival::new(&gateway, head)?;
    let caller = arrival.identify().await.map_err(|rejection| arrival.refuse(&rejection))?;
    // Without its signature, which has more than one valid form.
    if let Some((proof, _)) =
        arrival.dpop_proof().filter(|_| gateway.is_replica()).and_then(|proof| proof.rsplit_once('.'))
    {
        arrival.use_once(&["proof", proof]).await?;
    }
    let snapshot = arrival.snapshot;
    arrival.connection.seat.claim(caller.principal().id(), snapshot.config.settings.limits)?;
    let endpoint = match head.uri.path().strip_prefix("/api/mcp/") {
        Some(key) => snapshot.catalog.endpoints.get(key),
        None => Some(&snapshot.catalog.aggregate),
    };
    let endpoint =
        endpoint.cloned().ok_or_else(|| Refused::new(StatusCode::NOT_FOUND, "No such endpoint"))?;
    // A client that says nothing of its revision is taken to speak the one that had no way to say it.
    Ok(Visit { gateway, snapshot, caller, peer: Peer::plain(Revision::V2025_03_26), endpoint, session: None })
}

impl<'a> Arrival<'a> {
    pub fn new(gateway: &'a Gateway, head: &'a Parts) -> Result<Arrival<'a>, Box<Refused>> {
        let snapshot = gateway.snapshot();
        let forbidden = |message| Refused::new(StatusCode::FORBIDDEN, message);
        let connection =
            head.extensions.get::<Arc<Connection>>().ok_or_else(|| forbidden("No connection"))?;
        let settings = &snapshot.config.settings.http;
        check_origin(&head.headers, connection.local.ip(), settings).map_err(forbidden)?;
        let source = source_of(&head.headers, connection.peer.ip(), settings).map_err(forbidden)?;
        let tls = snapshot.upstreams.tls.as_ref();
        let certificate = tls.and_then(|tls| connection.certificate(tls));
        let lacks_certificate = tls.is_some_and(|tls| tls.clients == ClientCertificates::Required)
            && !certificate.as_ref().is_some_and(|certificate| snapshot.directory.trusts(certificate));
        let arrival = Arrival { gateway, head, connection, certificate, snapshot, source };
        if lacks_certificate {
            return Err(arrival.refuse(&Rejection::Invalid("the certificate is not known")));
        }
        Ok(arrival)
    }

    /// A header has the last word over the console's cookie, and that over a client certificate.
    async fn identify(&self) -> Result<Caller, Rejection> {
        let reached_url = || self.reached_url();
        let presented = self.presented(&reached_url);
        if presented.secret.is_none() && self.cookie().is_some() {
            return Box::pin(self.identify_cookie()).await;
        }
        self.snapshot.directory.identify(&presented, &self.gateway.logins).await
    }

    pub async fn identify_cookie(&self) -> Result<Caller, Rejection> {
        let cookie = self.cookie().ok_or(Rejection::Missing)?;
        if !is_from_own_page(&self.head.headers, &self.snapshot.config.settings) {
            return Err(Rejection::Stale("the cookie counts only on the console's own pages"));
        }
        self.gateway.identify_cookie(&self.snapshot, cookie, self.source).await
    }

    pub fn with_presented<T>(&self, act: impl FnOnce(&Presented<'_>) -> T) -> T {
        act(&self.presented(&|| self.reached_url()))
    }

    /// The gateway's URL as this client wrote it, without a path.
    pub fn reached_url(&self) -> String {
        self.snapshot.config.settings.http.public_url.as_ref().map_or_else(
            || format!("{}://{}", self.connection.scheme, self.header(&HOST).unwrap_or_default()),
            |public| public.0.clone(),
        )
    }

    /// Refuses what another replica has seen used. Nothing of this kind is valid for three minutes.
    pub async fn use_once(&self, what: &[&str]) -> Result<(), Box<Refused>> {
        match self.gateway.is_first_use(what, Duration::from_mins(3)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.refuse(&Rejection::Invalid("it has been used before"))),
            Err(_) => Err(self.refuse(&Rejection::StoreDown)),
        }
    }

    pub fn dpop_proof(&self) -> Option<&'a str> {
        self.header(&DPOP).filter(|_| self.head.headers.get_all(DPOP).iter().count() == 1)
    }

    pub fn required_scopes(&self) -> BTreeSet<&str> {
        self.snapshot
            .config
            .settings
            .issuers
            .values()
            .flat_map(|issuer| &issuer.required_scopes)
            .map(|scope| scope.as_str())
            .collect()
    }

    pub fn refuse(&self, rejection: &Rejection) -> Box<Refused> {
        if let Some(wait) = self.gateway.note_failed_login(self.source, rejection) {
            let refused =
                Refused::new(StatusCode::TOO_MANY_REQUESTS, "Too many failed logins from this address");
            return Box::new(Refused { retry_after: Some(wait), ..*refused });
        }
        let later = |status| {
            let refused = Refused::new(status, format!("Try again later: {rejection}"));
            Box::new(Refused { retry_after: Some(WAIT_FOR_ROOM), ..*refused })
        };
        let (status, error) = match rejection {
            Rejection::Missing => (StatusCode::UNAUTHORIZED, None),
            Rejection::Scope(_) => (StatusCode::FORBIDDEN, Some("insufficient_scope")),
            Rejection::IssuerDown | Rejection::StoreDown => return later(StatusCode::SERVICE_UNAVAILABLE),
            Rejection::TooManyProofs | Rejection::TooManySignIns => {
                return later(StatusCode::TOO_MANY_REQUESTS);
            }
            // Mastio's answer to a wrong secret.
            _ if self.admin_secret().is_some() => (StatusCode::FORBIDDEN, None),
            _ => (StatusCode::UNAUTHORIZED, Some("invalid_token")),
        };
        let scopes = if let Rejection::Scope(needed) = rejection {
            needed.clone()
        } else {
            Vec::from_iter(self.required_scopes()).join(" ")
        };
        let has_issuers = !self.snapshot.config.settings.issuers.is_empty();
        let metadata =
            has_issuers.then(|| format!("{}{METADATA_PATH}{}", self.reached_url(), self.head.uri.path()));
        let parameters = [
            ("error", error.map(str::to_owned)),
            ("resource_metadata", metadata),
            ("scope", Some(scopes).filter(|all| !all.is_empty())),
        ];
        let parameters = parameters.iter().filter_map(|(name, value)| {
            Some(format!("{name}=\"{}\"", value.as_ref()?.replace(['"', '\\'], "")))
        });
        let challenge = format!("Bearer {}", Vec::from_iter(parameters).join(", ")).trim_end().parse().ok();
        let message = match &rejection {
            Rejection::Scope(scopes) => format!("The token lacks a scope: ask its issuer for `{scopes}`"),
            _ => format!(
                "No valid credential ({rejection}): send an API key in `Api-Key`, or a key or token in `Authorization: Bearer`"
            ),
        };
        Box::new(Refused { challenge, ..*Refused::new(status, message) })
    }

    /// In words for a person at the console.
    pub fn refuse_sign_in(&self, rejection: &Rejection) -> Box<Refused> {
        let refused = self.refuse(rejection);
        match refused.status {
            StatusCode::TOO_MANY_REQUESTS => refused,
            status => Refused::new(status, format!("You are not signed in: {rejection}")),
        }
    }

    fn cookie(&self) -> Option<&'a str> {
        Jar::Session.read(&self.head.headers, &self.snapshot.config.settings)
    }

    fn presented<'b>(&'b self, reached_url: &'b (dyn Fn() -> String + Sync)) -> Presented<'b> {
        let authorization = || match self.header(&AUTHORIZATION)?.split_once(' ')? {
            (scheme, secret) if scheme.eq_ignore_ascii_case("bearer") => Some(Secret::Bearer(secret.trim())),
            (scheme, token) if scheme.eq_ignore_ascii_case("dpop") => {
                Some(Secret::Dpop(token.trim(), self.dpop_proof()))
            }
            _ => None,
        };
        let public_url = self.snapshot.config.settings.http.public_url.as_ref();
        Presented {
            secret: self
                .admin_secret()
                .or_else(|| self.header(&API_KEY))
                .map(Secret::ApiKey)
                .or_else(authorization),
            certificate: self.certificate.as_ref(),
            source: self.source,
            method: self.head.method.as_str(),
            path: self.head.uri.path(),
            own_urls: public_url.map_or(&self.connection.own_urls, |public| std::slice::from_ref(&public.0)),
            reached_url,
        }
    }

    fn admin_secret(&self) -> Option<&'a str> {
        self.head.uri.path().starts_with("/v1/admin/").then(|| self.header(&ADMIN_SECRET)).flatten()
    }

    fn header(&self, name: &HeaderName) -> Option<&'a str> {
        self.head.headers.get(name)?.to_str().ok()
    }
}

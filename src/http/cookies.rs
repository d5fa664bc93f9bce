//! The console's cookies, and the requests on which they count.

use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::header::{COOKIE, HOST, ORIGIN};
use http::{HeaderMap, HeaderValue};

use crate::config::Settings;

#[derive(Clone, Copy)]
pub enum Jar {
    Session,
    /// Holds a sign-in while the browser is at the issuer.
    Errand,
}

impl Jar {
    pub fn read<'a>(self, headers: &'a HeaderMap, settings: &Settings) -> Option<&'a str> {
        // Lossless for ours, whatever bytes another program on this host has put in its own.
        let pairs = headers.get_all(COOKIE).iter().flat_map(|all| all.as_bytes().split(|byte| *byte == b';'));
        let mut cookies = pairs.filter_map(|pair| Cookie::parse(str::from_utf8(pair).ok()?).ok());
        cookies.find(|cookie| cookie.name() == self.name(settings))?.value_raw()
    }

    /// The value of `Set-Cookie`. A lifetime of zero removes it.
    pub fn write(self, value: String, lifetime: Duration, settings: &Settings) -> Option<HeaderValue> {
        let cookie = Cookie::build((self.name(settings), value))
            .path("/")
            .http_only(true)
            .secure(is_secure(settings))
            // The way back from an issuer starts on another site.
            .same_site(if matches!(self, Jar::Errand) { SameSite::Lax } else { SameSite::Strict })
            .max_age(
                Duration::from_secs(lifetime.as_millis().div_ceil(1000).try_into().ok()?).try_into().ok()?,
            );
        cookie.to_string().try_into().ok()
    }

    /// With `__Host-`, a browser takes it from no other subdomain, and only over TLS.
    fn name(self, settings: &Settings) -> &'static str {
        match (self, is_secure(settings)) {
            (Jar::Session, true) => "__Host-gatewright_session",
            (Jar::Session, false) => "gatewright_session",
            (Jar::Errand, true) => "__Host-gatewright_sign_in",
            (Jar::Errand, false) => "gatewright_sign_in",
        }
    }
}

/// Whether browsers reach the gateway over TLS.
pub fn is_secure(settings: &Settings) -> bool {
    let has_tls = || settings.tls.is_some() || settings.http.behind_tls_proxy;
    settings.http.public_url.as_ref().map_or_else(has_tls, |public| public.0.starts_with("https:"))
}

/// False if a browser says that another page than ours has caused the request. `SameSite` is not enough,
/// since other ports and subdomains are the same site. `http.allowed_origins` has no say here.
pub fn is_from_own_page(headers: &HeaderMap, settings: &Settings) -> bool {
    let scheme = if is_secure(settings) { "https" } else { "http" };
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_own = |origin: &HeaderValue| {
        origin.as_bytes().eq_ignore_ascii_case(format!("{scheme}://{host}").as_bytes())
            || settings.http.public_url.as_ref().is_some_and(|public| *origin == public.0)
    };
    headers.get_all("sec-fetch-site").iter().all(|site| site == "same-origin" || site == "none")
        && headers.get_all(ORIGIN).iter().all(is_own)
}

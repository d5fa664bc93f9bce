//! Where a request comes from, and whom it believes it is talking to.

use std::net::{IpAddr, SocketAddr};

use http::header::{HOST, ORIGIN};
use http::{HeaderMap, HeaderName};

use crate::config::HttpSettings;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Keeps a web page from reaching the gateway through its visitor's browser, DNS rebinding included.
pub fn check_origin(headers: &HeaderMap, local: IpAddr, settings: &HttpSettings) -> Result<(), &'static str> {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
    let public_host = settings.public_url.iter().filter_map(|public| public.0.split('/').nth(2));
    let mut listed = settings.allowed_hosts.iter().map(String::as_str).chain(public_host);
    let is_ours = address.is_ok_and(|address| address.is_loopback() || address == local.to_canonical())
        || name.eq_ignore_ascii_case("localhost")
        || listed.any(|allowed| allowed.eq_ignore_ascii_case(name) || allowed.eq_ignore_ascii_case(host));
    if !is_ours {
        return Err("This Host is not allowed; the operator can add it to `http.allowed_hosts`");
    }
    let is_allowed = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
            || settings
                .allowed_origins
                .iter()
                .any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    };
    match headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_allowed)) {
        true => Ok(()),
        false => Err("This Origin is not allowed; the operator can add it to `http.allowed_origins`"),
    }
}

/// The nearest address that is not one of our proxies. Whatever stands further left, the client wrote itself.
pub fn source_of(headers: &HeaderMap, peer: IpAddr, settings: &HttpSettings) -> Result<IpAddr, &'static str> {
    let mut source = peer.to_canonical();
    let is_proxy =
        |address: &IpAddr| settings.trusted_proxies.iter().any(|network| network.0.contains(address));
    if !is_proxy(&source) {
        return Ok(source);
    }
    for hop in headers
        .get_all(FORWARDED_FOR)
        .iter()
        .rev()
        .flat_map(|value| value.as_bytes().rsplit(|byte| *byte == b','))
    {
        let hop = str::from_utf8(hop.trim_ascii()).unwrap_or_default();
        let address = hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip()));
        source = IpAddr::to_canonical(&address.map_err(|_| "X-Forwarded-For does not hold an address")?);
        if !is_proxy(&source) {
            break;
        }
    }
    Ok(source)
}

//! A URL that takes the gateway's own messages.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request};
use http_body_util::Full;

use super::client::read_body;
use super::destination::{Builder, Destination, Fault};
use super::environment::Marks;
use super::{Failure, Surroundings};
use crate::config::{Place, Problems, SinkSettings};

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Sink(Result<(Destination, Option<hmac::Key>), Failure>);

impl Sink {
    pub fn new(
        settings: &SinkSettings,
        place: &Place,
        around: Surroundings<'_>,
        problems: &mut Problems,
    ) -> Sink {
        let build = || {
            let mut builder = Builder::new(around, Marks::Dollar);
            builder.secure(settings.ca.as_deref(), None, place)?;
            for (name, value) in &settings.headers {
                builder.header(name, value, &place.at("headers").at(name))?;
            }
            let secret =
                settings.secret.as_ref().map(|secret| builder.value("secret", secret, &place.at("secret")));
            let key =
                secret.transpose()?.map(|secret| signing_key(&secret, &place.at("secret"))).transpose()?;
            Ok((builder.finish(&settings.url, &place.at("url"))?, key))
        };
        Sink(build().map_err(|fault: Fault| fault.report(problems)))
    }

    /// `id` is the same for each try at one message, so that the receiver can drop repeats.
    pub async fn post(&self, id: &str, content_type: &'static str, body: Bytes) -> Result<Bytes, Failure> {
        let (destination, key) = self.0.as_ref().map_err(Failure::clone)?;
        let mut request = Request::new(Full::new(body.clone()));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, destination.uri.clone());
        let headers = request.headers_mut();
        headers.clone_from(&destination.headers);
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        if let Some(key) = key {
            let time = jiff::Timestamp::now().as_second().to_string();
            let tag = hmac::sign(key, &[id.as_bytes(), b".", time.as_bytes(), b".", &body].concat());
            let signed = [
                ("webhook-id", id.to_owned()),
                ("webhook-timestamp", time),
                ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag))),
            ];
            headers.extend(signed.into_iter().filter_map(|(name, value)| {
                Some((http::HeaderName::from_static(name), value.parse().ok()?))
            }));
        }
        let exchange = async {
            let (head, body) = destination.send(request, None).await?.into_parts();
            head.status.is_success().then_some(()).ok_or(Failure::Status(head.status))?;
            read_body(body, 1 << 20).await
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| Failure::Timeout)?
    }
}

/// The standard's own form is `whsec_` and base64. Any other text is taken as it is.
fn signing_key(secret: &str, place: &Place) -> Result<hmac::Key, Fault> {
    let bytes = secret
        .strip_prefix("whsec_")
        .map_or_else(|| Ok(secret.into()), |encoded| BASE64_STANDARD.decode(encoded));
    let fault = |_| {
        Fault::Invalid(
            place
                .error("what follows `whsec_` is not base64")
                .help("use the output of `openssl rand -base64 32`"),
        )
    };
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes.map_err(fault)?))
}

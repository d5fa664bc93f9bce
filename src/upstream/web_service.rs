//! A connector that speaks HTTP.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, Request};
use http_body_util::Full;
use url::Position;

use super::client::read_body;
use super::destination::{Builder, Destination, Fault};
use super::environment::Marks;
use super::{BackendReply, Behalf, Failure, Surroundings};
use crate::config::{AuthenticationType, Connection, Place, UpstreamSettings};
use crate::telemetry::Carrier;

const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct WebService {
    pub destination: Destination,
    limits: UpstreamSettings,
}

/// Relative to a connector's base URL.
#[derive(Debug, PartialEq)]
pub struct HttpRequest {
    pub method: Method,
    /// Percent-encoded, as is `query`.
    pub path: String,
    pub query: String,
    pub body: Option<Vec<u8>>,
}

impl WebService {
    pub fn new(
        connection: &Connection,
        place: &Place,
        limits: UpstreamSettings,
        around: Surroundings<'_>,
    ) -> Result<WebService, Fault> {
        Ok(WebService { destination: destination(connection, place, around)?, limits })
    }

    /// A reply is a success, or a 4xx that the caller can learn from. A refusal of the gateway's own
    /// credential is not one of those.
    pub async fn send(
        &self,
        bound: HttpRequest,
        behalf: &Behalf,
        trace: Option<&Carrier>,
    ) -> Result<BackendReply, Failure> {
        let destination = &self.destination;
        let exchange = async {
            let (mut request, bearer) = (request(destination, bound)?, destination.bearer(behalf).await?);
            if let Some(trace) = trace {
                trace.add_to_headers(request.headers_mut());
            }
            let response = destination.send(request, bearer.as_deref()).await?;
            let (head, body) = response.into_parts();
            let masks = || bearer.iter().map(|bearer| &bearer.mask).chain([&*destination.mask]);
            let ours_refused = matches!(head.status.as_u16(), 401 | 403 | 407);
            if ours_refused || !(head.status.is_success() || head.status.is_client_error()) {
                return Err(Failure::Status(head.status));
            }
            let body = read_body(body, self.limits.max_reply_bytes).await?;
            let body = masks().fold(body, |body, mask| mask.json(body));
            let text =
                simdutf8::basic::from_utf8(&body).map_err(|_| Failure::Malformed("it is not UTF-8 text"))?;
            Ok(BackendReply {
                status: head.status,
                text: masks().fold(text.to_owned(), |text, mask| mask.text(&text)),
            })
        };
        tokio::time::timeout(self.limits.timeout, exchange).await.map_err(|_| Failure::Timeout)?
    }
}

fn request(destination: &Destination, bound: HttpRequest) -> Result<Request<Full<Bytes>>, Failure> {
    let base = &destination.url;
    let mut target = [base[..Position::AfterPath].trim_end_matches('/'), &bound.path].concat();
    let queries =
        [&bound.query, base.query().unwrap_or_default()].into_iter().filter(|query| !query.is_empty());
    for (query, separator) in queries.zip(["?", "&"]) {
        target.extend([separator, query]);
    }
    let has_body = bound.body.is_some();
    let mut request = Request::new(Full::from(bound.body.unwrap_or_default()));
    *request.uri_mut() = target.try_into().map_err(|_| Failure::Unreachable("the URL is too long".into()))?;
    *request.method_mut() = bound.method;
    *request.headers_mut() = destination.headers.clone();
    request.headers_mut().entry(ACCEPT).or_insert(JSON);
    if has_body {
        request.headers_mut().entry(CONTENT_TYPE).or_insert(JSON);
    }
    Ok(request)
}

fn destination(
    connection: &Connection,
    place: &Place,
    around: Surroundings<'_>,
) -> Result<Destination, Fault> {
    let mut builder = Builder::new(around, Marks::Percent);
    builder.secure(connection.ca.as_deref(), connection.oauth.as_ref(), place)?;
    let scalar = |place: &Place| Fault::Invalid(place.error("this must be a string, a number or a boolean"));
    for (name, value) in &connection.headers {
        let place = place.at("headers").at(name);
        builder.header(name, value.scalar_text().ok_or_else(|| scalar(&place))?, &place)?;
    }
    for (name, value) in &connection.url_parameters {
        let place = place.at("urlParameters").at(name);
        builder.parameter(name, value.scalar_text().ok_or_else(|| scalar(&place))?, &place)?;
    }
    if let Some(authentication) = &connection.authentication {
        let place = place.at("authentication");
        let user = authentication.username.as_deref().unwrap_or_default();
        let password =
            builder.value("password", authentication.password.as_deref().unwrap_or_default(), &place)?;
        match authentication.kind {
            Some(AuthenticationType::None) => {}
            None if password.is_empty() => {}
            None => {
                return Err(Fault::Invalid(
                    place.error("missing key `type`").help("use basic, bearer or apiKey"),
                ));
            }
            Some(AuthenticationType::Basic) => {
                let user = builder.value("username", user, &place)?;
                builder.basic(&user, &password, &place)?;
            }
            Some(_) if password.is_empty() => {
                return Err(Fault::Invalid(place.error("there is no token").help("put it in `password`")));
            }
            Some(AuthenticationType::Bearer) => {
                builder.set_header("authorization", &format!("Bearer {password}"), &place)?
            }
            Some(AuthenticationType::ApiKey) => {
                builder.set_header(if user.is_empty() { "api-key" } else { user }, &password, &place)?;
            }
        }
    }
    builder.finish(&connection.base_url, &place.at("baseUrl"))
}

//! A URL and the credentials that go with it.

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use url::{Position, Url};

use super::connections::ReplyBody;
use super::environment::{Expanded, Marks};
use super::oauth::{Bearer, OAuth};
use super::secret_values::secrets_in;
use super::{Behalf, Client, Environment, Failure, Mask};
use crate::config::{OAuthSettings, Place, Problem, Problems, Settings, is_safe_url};

pub struct Destination {
    pub url: Url,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub mask: Arc<Mask>,
    /// Of all that was filled in or read, so that a changed secret or authority makes a new destination.
    pub fingerprint: String,
    client: Client,
    oauth: Option<OAuth>,
}

/// What is needed to turn an upstream's entry into a destination.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub dir: &'a Path,
    pub environment: &'a Environment,
    pub client: &'a Client,
    pub settings: &'a Settings,
}

impl Destination {
    /// The access token to send, if the upstream takes one. Replies must be masked for it too.
    pub async fn bearer(&self, behalf: &Behalf) -> Result<Option<Arc<Bearer>>, Failure> {
        let Some(oauth) = &self.oauth else { return Ok(None) };
        Box::pin(oauth.bearer(behalf)).await.map(Some)
    }

    pub async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        bearer: Option<&Bearer>,
    ) -> Result<Response<ReplyBody>, Failure> {
        request.headers_mut().extend(bearer.map(|bearer| (AUTHORIZATION, bearer.header.clone())));
        let response = self.client.send(request).await?;
        if let (Some(bearer), StatusCode::UNAUTHORIZED) = (bearer, response.status()) {
            bearer.is_refused.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        Ok(response)
    }
}

/// Collects the parts of a destination, and notes which of them are secret.
pub struct Builder<'a> {
    around: Surroundings<'a>,
    client: Client,
    oauth: Option<OAuth>,
    filled_in: Vec<u8>,
    marks: Marks,
    headers: HeaderMap,
    parameters: Vec<(String, String)>,
    secrets: Vec<String>,
}

pub enum Fault {
    /// The files are right, but a secret has no value. Only this upstream's calls stop.
    Unresolved(Problem),
    Invalid(Problem),
}

impl Fault {
    /// Reports the fault, and returns what each call to the destination fails with.
    pub fn report(self, problems: &mut Problems) -> Failure {
        let (Fault::Unresolved(problem) | Fault::Invalid(problem)) = self;
        let failure = Failure::SecretUnresolved(problem.message.clone());
        problems.push(problem);
        failure
    }
}

impl<'a> Builder<'a> {
    pub fn new(around: Surroundings<'a>, marks: Marks) -> Builder<'a> {
        let (headers, parameters, secrets, filled_in) = Default::default();
        Builder {
            around,
            client: around.client.clone(),
            oauth: None,
            filled_in,
            marks,
            headers,
            parameters,
            secrets,
        }
    }

    /// `place` is that of the entry which has the keys `ca` and `oauth`.
    pub fn secure(
        &mut self,
        ca: Option<&str>,
        oauth: Option<&OAuthSettings>,
        place: &Place,
    ) -> Result<(), Fault> {
        self.client = self.client_for(ca, place)?;
        let Some(oauth) = oauth else { return Ok(()) };
        let place = place.at("oauth");
        let mut settings = oauth.clone();
        settings.token_url = self.expand(&oauth.token_url, &place.at("tokenUrl"))?.text;
        settings.client_id = self.expand(&oauth.client_id, &place.at("clientId"))?.text;
        if !is_safe_url(&settings.token_url) {
            return Err(Fault::Invalid(
                place.at("tokenUrl").error("a secret goes to this URL").help("write an https:// URL"),
            ));
        }
        let issuers = &self.around.settings.issuers;
        if let Some(name) = oauth.exchange_tokens_of.as_ref().filter(|name| !issuers.contains_key(*name)) {
            let problem = place
                .at("exchangeTokensOf")
                .error(format!("there is no issuer `{name}`"))
                .help("add it to gatewright.toml");
            return Err(Fault::Invalid(problem.suggest(name, issuers.keys().map(|name| name.as_str()))));
        }
        let secret = self.value("secret", &oauth.client_secret, &place.at("clientSecret"))?;
        self.oauth = Some(OAuth::new(settings, secret, self.client_for(oauth.ca.as_deref(), &place)?));
        Ok(())
    }

    pub fn fingerprint(&self) -> String {
        crate::digest::sha256_hex(&self.filled_in)
    }

    fn client_for(&mut self, ca: Option<&str>, place: &Place) -> Result<Client, Fault> {
        self.filled_in
            .extend(ca.and_then(|ca| super::read_pem(self.around.dir, ca).ok()).unwrap_or_default());
        let client = self.around.client.trusting(self.around.dir, ca);
        client.map_err(|fault| {
            Fault::Invalid(place.at("ca").error(fault).help("name a PEM file, from the gateway directory"))
        })
    }

    /// Expands a value that goes by `name`, and notes the secrets in it.
    pub fn value(&mut self, name: &str, template: &str, place: &Place) -> Result<String, Fault> {
        let expanded = self.expand(template, place)?;
        self.secrets.extend(secrets_in(name, &expanded.text, &expanded.variables));
        Ok(expanded.text)
    }

    pub fn into_mask(self) -> Mask {
        Mask::new(self.secrets)
    }

    pub fn header(&mut self, name: &str, template: &str, place: &Place) -> Result<(), Fault> {
        let value = self.value(name, template, place)?;
        self.set_header(name, &value, place)
    }

    pub fn set_header(&mut self, name: &str, value: &str, place: &Place) -> Result<(), Fault> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim()))
        else {
            let problem = place.error(format!("`{name}` cannot be sent as a header"));
            return Err(Fault::Invalid(
                problem.help("a name has no spaces, and a value is one line of ASCII"),
            ));
        };
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    pub fn basic(&mut self, user: &str, password: &str, place: &Place) -> Result<(), Fault> {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.secrets.extend([password.to_owned(), encoded.clone()]);
        self.set_header(AUTHORIZATION.as_str(), &format!("Basic {encoded}"), place)
    }

    pub fn parameter(&mut self, name: &str, template: &str, place: &Place) -> Result<(), Fault> {
        let value = self.value(name, template, place)?;
        self.parameters.push((name.to_owned(), value));
        Ok(())
    }

    pub fn finish(mut self, template: &str, place: &Place) -> Result<Destination, Fault> {
        let invalid =
            || Fault::Invalid(place.error("this is not an HTTP URL").help("write it as https://host/path"));
        let expanded = self.expand(template, place)?;
        let mut url = Url::parse(&expanded.text).map_err(|_| invalid())?;
        if !["http", "https"].contains(&url.scheme()) {
            return Err(invalid());
        }
        if !url.username().is_empty() {
            let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            self.basic(&decoded(url.username()), &decoded(url.password().unwrap_or_default()), place)?;
            url.set_username("").and(url.set_password(None)).map_err(|()| invalid())?;
        }
        // A variable that gives the host is an address, not a secret.
        self.secrets.extend(
            expanded
                .variables
                .into_iter()
                .map(|(_, value)| value)
                .filter(|value| url[Position::BeforePath..].contains(value)),
        );
        for (name, value) in url.query_pairs() {
            self.secrets.extend(secrets_in(&name, &value, &[]));
        }
        if !self.parameters.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.parameters);
        }
        url.set_fragment(None);
        let host =
            HeaderValue::try_from(&url[Position::BeforeHost..Position::AfterPort]).map_err(|_| invalid())?;
        self.headers.entry(HOST).or_insert(host);
        self.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("gatewright"));
        let uri = url.as_str().parse().map_err(|_| invalid())?;
        let (fingerprint, mask) = (self.fingerprint(), Arc::new(Mask::new(self.secrets)));
        Ok(Destination {
            url,
            uri,
            headers: self.headers,
            mask,
            fingerprint,
            client: self.client,
            oauth: self.oauth,
        })
    }

    fn expand(&mut self, template: &str, place: &Place) -> Result<Expanded, Fault> {
        let expanded = self.around.environment.expand(template, self.marks);
        let unresolved = |fault| {
            Fault::Unresolved(
                place.warning(fault).help("until it has a value, the calls that need it are stopped"),
            )
        };
        expanded
            .inspect(|expanded| self.filled_in.extend(expanded.text.bytes().chain([0])))
            .map_err(unresolved)
    }
}

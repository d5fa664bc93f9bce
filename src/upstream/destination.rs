//! A URL and the credentials that go with it.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use url::{Position, Url};

use super::environment::Marks;
use super::{Environment, Failure, Mask};
use crate::config::{Place, Problem, Problems};

/// A header, parameter or variable with one of these in its name holds a secret, even if it is written out.
const SECRET_WORDS: [&str; 7] = ["auth", "key", "token", "secret", "password", "cookie", "credential"];

pub struct Destination {
    pub url: Url,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub mask: Arc<Mask>,
}

/// Collects the parts of a destination, and notes which of them are secret.
pub struct Builder<'a> {
    environment: &'a Environment,
    marks: Marks,
    headers: HeaderMap,
    parameters: Vec<(String, String)>,
    secrets: Vec<String>,
}

pub enum Fault {
    /// The files are right, but this process lacks a variable. Only this upstream's calls stop.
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
    pub fn new(environment: &'a Environment, marks: Marks) -> Builder<'a> {
        Builder { environment, marks, headers: HeaderMap::new(), parameters: Vec::new(), secrets: Vec::new() }
    }

    /// Expands a value that goes by `name`. What comes from a variable is a secret, unless it is a path.
    pub fn value(&mut self, name: &str, template: &str, place: &Place) -> Result<String, Fault> {
        let expanded = self.expand(template, place)?;
        if expanded.variables.is_empty() && sounds_secret(name) {
            self.secrets.extend(expanded.text.split_whitespace().last().map(str::to_owned));
        }
        for (variable, value) in &expanded.variables {
            if !value.starts_with('/') || sounds_secret(name) || sounds_secret(variable) {
                self.secrets.push(value.trim_start_matches("Bearer ").to_owned());
            }
        }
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
            self.value(&name, &value, place)?;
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
        Ok(Destination { url, uri, headers: self.headers, mask: Arc::new(Mask::new(self.secrets)) })
    }

    fn expand(&self, template: &str, place: &Place) -> Result<super::environment::Expanded, Fault> {
        self.environment.expand(template, self.marks).map_err(|name| {
            let problem = place.warning(format!("the environment variable `{name}` is not set"));
            Fault::Unresolved(problem.help("calls that need it are stopped until the gateway starts with it"))
        })
    }
}

fn sounds_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

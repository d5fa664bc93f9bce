//! A webhook automation: the arguments are its body.

use http::Method;
use smol_str::SmolStr;

use super::query::{fixed_path, text_of};
use super::{BackendRequest, HttpRequest};
use crate::config::{AutomationFile, Placed, Problem};
use crate::json::{Json, Object};

pub struct Webhook {
    pub connector: SmolStr,
    method: Method,
    path: String,
}

impl Webhook {
    pub fn compile(file: &Placed<AutomationFile>) -> Result<Webhook, Problem> {
        if file.trigger_type != "webhook" {
            let problem = file.place.at("triggerType").error("only a webhook automation can be a tool");
            return Err(problem.help("write `webhook`"));
        }
        let place = file.place.at("triggerParams");
        let parameter = |key| file.trigger_params.get(key).and_then(Json::as_str);
        let method = match parameter("method").unwrap_or("post").to_lowercase().as_str() {
            "post" | "all" => Method::POST,
            "put" => Method::PUT,
            "get" => Method::GET,
            _ => return Err(place.at("method").error("unknown method").help("use post, put, get or all")),
        };
        let path = parameter("path").filter(|path| !path.contains(['?', '{'])).ok_or_else(|| {
            place.at("path").error("a webhook needs a plain `path`").help(r#"write one such as "/follow-up""#)
        })?;
        let connector = file.connector.clone().unwrap_or_else(|| "stack9_api".into());
        Ok(Webhook { connector, method, path: fixed_path(&format!("/{}", path.trim_start_matches('/'))) })
    }

    /// A GET has no body, so its arguments become the query string.
    pub fn bind(&self, arguments: &Object) -> BackendRequest {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let mut body = None;
        if self.method == Method::GET {
            query.extend_pairs(arguments.iter().map(|(name, value)| (name, text_of(value))));
        } else {
            body = Some(Json::from(arguments.clone()).to_vec());
        }
        BackendRequest::Http(HttpRequest {
            method: self.method.clone(),
            path: self.path.clone(),
            query: query.finish(),
            body,
        })
    }
}

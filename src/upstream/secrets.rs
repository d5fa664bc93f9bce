//! Reads the secrets that the configuration refers to in files and in Vault.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use http::StatusCode;

use super::environment::{Marks, references};
use super::{Client, Environment, Failure};
use crate::config::{Config, SourceFile, VaultSettings, is_safe_url};
use crate::json::Json;

/// By reference: the value, or why there is none.
pub type Fetched = BTreeMap<String, Result<String, String>>;

/// While Vault cannot be reached, the values from `before` stay. If it answers with a refusal, they go.
/// Without a `client`, Vault is not asked.
pub async fn fetch(
    config: &Config,
    dir: &Path,
    environment: &Environment,
    client: Option<&Client>,
    before: &Fetched,
) -> Fetched {
    let wanted = references_in(config);
    let in_files = wanted
        .iter()
        .filter_map(|reference| Some((reference.clone(), read_file(dir, file_path(reference)?))));
    let mut fetched: Fetched = in_files.collect();
    let with_files = environment.with_fetched(fetched.clone());
    let vault = client
        .ok_or("Vault was not asked".into())
        .and_then(|client| Vault::new(&config.settings.vault, dir, &with_files, client));
    let in_vault =
        wanted.iter().filter_map(|reference| Some((reference, reference.strip_prefix("vault://")?)));
    let reads = Vec::from_iter(in_vault.map(async |(reference, path)| {
        let value = match &vault {
            Ok(vault) => vault.read(path, before.get(reference)).await,
            Err(fault) => Err(fault.clone()),
        };
        (reference.clone(), value)
    }));
    fetched.extend(futures_util::future::join_all(reads).await);
    fetched
}

/// All of them, those to environment variables too.
fn references_in(config: &Config) -> BTreeSet<String> {
    let servers =
        config.servers.values().filter(|entry| !entry.disabled).map(|entry| (&entry.place, Marks::Dollar));
    let places =
        servers.chain(config.connectors.values().map(|connector| (&connector.place, Marks::Percent)));
    let mut wanted = BTreeSet::new();
    for (place, marks) in
        BTreeMap::from_iter(places.map(|(place, marks)| (place.file_name(), (place, marks)))).into_values()
    {
        wanted.extend(references(&place.json_text(), marks));
    }
    wanted.extend(config.settings.vault.token.iter().flat_map(|token| references(token, Marks::Dollar)));
    let sign_ins = config.settings.issuers.values().filter_map(|issuer| issuer.sign_in.as_ref());
    for secret in sign_ins.filter_map(|client| client.client_secret.as_ref()) {
        wanted.extend(references(secret, Marks::Dollar));
    }
    for (_, sink) in config.settings.sinks() {
        let texts = sink.headers.values().chain(&sink.secret).chain([&sink.url]);
        wanted.extend(texts.flat_map(|text| references(text, Marks::Dollar)));
    }
    wanted
}

pub fn file_path(reference: &str) -> Option<&str> {
    reference.strip_prefix("file://").or_else(|| reference.strip_prefix("file:"))
}

fn read_file(dir: &Path, name: &str) -> Result<String, String> {
    match SourceFile::read(dir, name) {
        Ok(Some(file)) if file.text.trim().is_empty() => Err("the file is empty".into()),
        Ok(Some(file)) => Ok(file.text.trim().to_owned()),
        Ok(None) => Err("there is no such file".into()),
        Err(problem) => Err(problem.message),
    }
}

struct Vault {
    url: String,
    headers: Vec<(&'static str, String)>,
    client: Client,
}

impl Vault {
    fn new(
        settings: &VaultSettings,
        dir: &Path,
        environment: &Environment,
        client: &Client,
    ) -> Result<Vault, String> {
        let url = settings
            .url
            .clone()
            .or_else(|| environment.get("VAULT_ADDR"))
            .ok_or("neither `vault.url` nor VAULT_ADDR is set")?;
        is_safe_url(&url).then_some(()).ok_or("Vault's URL must be HTTPS")?;
        let token =
            environment.expand(settings.token.as_deref().unwrap_or("${VAULT_TOKEN}"), Marks::Dollar)?.text;
        let namespace = settings.namespace.clone().or_else(|| environment.get("VAULT_NAMESPACE"));
        let headers = [("x-vault-token", token)]
            .into_iter()
            .chain(namespace.map(|name| ("x-vault-namespace", name)))
            .collect();
        Ok(Vault { url, headers, client: client.trusting(dir, settings.ca.as_deref())? })
    }

    /// KV version 2: `mount/path#field`. The API's own `mount/data/path` is taken as it is.
    async fn read(&self, reference: &str, before: Option<&Result<String, String>>) -> Result<String, String> {
        let (path, field) = reference.split_once('#').unwrap_or((reference, "value"));
        let path = if path.contains("/data/") { path.to_owned() } else { path.replacen('/', "/data/", 1) };
        match self
            .client
            .get_json(&format!("{}/v1/{path}", self.url.trim_end_matches('/')), &self.headers)
            .await
        {
            Ok(reply) => {
                let value = reply
                    .get("data")
                    .and_then(|data| data.get("data")?.get(field))
                    .and_then(Json::scalar_text);
                value
                    .filter(|value| !value.is_empty())
                    .map(str::to_owned)
                    .ok_or_else(|| format!("it has no field `{field}`"))
            }
            Err(Failure::Status(status))
                if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS =>
            {
                Err(format!("Vault answered {status}"))
            }
            Err(failure) => before
                .cloned()
                .filter(Result::is_ok)
                .unwrap_or_else(|| Err(format!("Vault is not available: {failure}"))),
        }
    }
}

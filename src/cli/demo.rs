//! `demo`.

use std::net::SocketAddr;
use std::path::Path;

use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::{Done, Error, Format, audit, init, say, serve};
use crate::demo::{self, FILES};
use crate::gateway::Loader;
use crate::identity::new_api_key;
use crate::upstream::Client;

const ASSISTANT: &str = "acme::account-assistant";
const READER: &str = "acme::report-reader";

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on [default: 127.0.0.1:8640]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

pub async fn run(dir: &Path, options: Options) -> Done {
    // Anywhere but in the demo's own directory it works on a copy, so that it never gives out a key to a real one.
    let copy = (!demo::is_demo(dir))
        .then(|| tempfile::Builder::new().prefix("gatewright-demo-").tempdir())
        .transpose()?;
    let dir = copy.as_ref().map_or(dir, tempfile::TempDir::path);
    if copy.is_some() {
        FILES.iter().try_for_each(|(name, text)| init::create(&dir.join(name), text).map(drop))?;
    }
    let [(assistant, assistant_digest), (reader, reader_digest)] = [new_api_key(), new_api_key()];
    let loader = Loader::new(dir.to_owned(), demo::start_backends().await?)
        .with_keys(vec![(ASSISTANT.into(), assistant_digest), (READER.into(), reader_digest)]);
    let running = serve::start(loader, serve::Options { listen: options.listen, watch: true }).await?;
    let base = format!("http://{}", running.address);

    for (who, key) in [(ASSISTANT, &assistant), (READER, &reader)] {
        let reply = screen(&base, key).await?;
        let answer = reply
            .pointer("/result/content/0/text")
            .or(reply.pointer("/error/message"))
            .and_then(Value::as_str);
        let verdict = if reply.get("result").is_some() { "allowed" } else { "refused" };
        say(format_args!("\n{who} calls kyc.screen_company\n  {verdict}: {}", answer.unwrap_or_default()))?;
    }
    say("\nThe audit rows of those calls:")?;
    running.gateway.audit.sync(Vec::new()).await?;
    audit::tail(&*running.gateway.store, 3, Format::Text).await?;

    let server = |path: &str| json!({"type": "http", "url": format!("{base}{path}"), "headers": {"Api-Key": assistant}});
    let snippet = json!({"mcpServers": {"account-health": server("/api/mcp/account_health"), "kyc": server("/v1/mcp")}});
    say(format_args!(
        "\nPaste this into an MCP client, and ask how Harbour Freight did in the last quarter of 2026:\n\n{snippet:#}\n"
    ))?;
    say(format_args!(
        "These keys last until the demo stops:\n  {ASSISTANT}  {assistant}\n  {READER}      {reader}"
    ))?;
    say(format_args!(
        "\nEdits under {} apply at once. Ctrl-C stops.",
        std::path::absolute(dir.join("policies"))?.display()
    ))?;
    running.until_stopped().await
}

async fn screen(base: &str, key: &str) -> Result<Value, Error> {
    let params = json!({"name": "kyc.screen_company", "arguments": {"name": "Harbour Freight"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let request =
        http::Request::post(format!("{base}/v1/mcp")).header("host", "localhost").header("api-key", key);
    let response = Client::with_system_roots().send(request.body(Full::from(call.to_string()))?).await?;
    Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
}

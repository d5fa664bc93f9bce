//! `demo`.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::{Done, Error, Format, audit, change, say, serve};
use crate::demo::{self, FILES};
use crate::gateway::Loader;
use crate::identity::{Link, Proof, Sealed, new_api_key};
use crate::upstream::Client;

const ASSISTANT: &str = "acme::account-assistant";
const ADMINISTRATOR: &str = "admin";
const LINK_LIFETIME: Duration = Duration::from_hours(1);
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
        FILES.iter().try_for_each(|(name, text)| change::create(&dir.join(name), text).map(drop))?;
    }
    let keys = [ASSISTANT, READER, ADMINISTRATOR].map(|id| (id, new_api_key()));
    let [assistant, reader, administrator] = keys.each_ref().map(|(_, (key, _))| key);
    let environment = demo::start_backends().await?;
    let shipping = environment.get("DEMO_SHIPPING_URL").unwrap_or_default();
    let digests = keys.iter().map(|(id, (_, digest))| ((*id).into(), *digest));
    let loader = Loader::new(dir.to_owned(), environment).with_keys(digests.collect());
    let running = serve::start(loader, serve::Options { listen: options.listen, watch: true }).await?;
    let base = format!("http://{}", running.address);

    for (who, key) in [(ASSISTANT, assistant), (READER, reader)] {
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
    audit::newest(&*running.gateway.store, &Default::default(), 3, Format::Text).await?;

    let server = |path: &str| json!({"type": "http", "url": format!("{base}{path}"), "headers": {"Api-Key": assistant}});
    let snippet = json!({"mcpServers": {"account-health": server("/api/mcp/account_health"), "kyc": server("/v1/mcp")}});
    say(format_args!(
        "\nPaste this into an MCP client, and ask how Harbour Freight did in the last quarter of 2026:\n\n{snippet:#}\n"
    ))?;
    say("These keys last until the demo stops:")?;
    keys.iter().try_for_each(|(id, (key, _))| say(format_args!("  {id:23}  {key}")))?;
    let link = Link::new(Proof::key(administrator), LINK_LIFETIME).seal(&running.gateway.keyring);
    say(format_args!(
        "\nThis link signs you in to the console as {ADMINISTRATOR}, once:\n  {base}/console/#link={link}"
    ))?;
    say(format_args!("A server to add there, under Servers:\n  {shipping}/mcp"))?;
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

//! The web console: static files, built into the binary, that call the admin API from the browser.
//!
//! `app.js` starts it, `pages/` has a module for each page, and `parts/` has what they share.

use std::sync::LazyLock;

use crate::digest::sha256_of_parts;

const ASSETS: &str = "/console/assets/";

pub struct File {
    pub text: &'static str,
    pub media_type: &'static str,
    /// Its address holds a digest of all the files, so a browser may keep it for good.
    pub is_immutable: bool,
}

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!($name))),*] };
}

const TEXTS: &[(&str, &str)] = embed![
    "app.js",
    "icon.svg",
    "pages/access.js",
    "pages/agent-grants.js",
    "pages/agent.js",
    "pages/agents.js",
    "pages/approvals.js",
    "pages/audit.js",
    "pages/endpoint-editor.js",
    "pages/endpoint-entry.js",
    "pages/endpoint-test.js",
    "pages/endpoint.js",
    "pages/endpoints.js",
    "pages/overview.js",
    "pages/policies.js",
    "pages/server.js",
    "pages/servers.js",
    "pages/sign-in.js",
    "pages/what-if.js",
    "parts/api.js",
    "parts/arguments-form.js",
    "parts/audit-rows.js",
    "parts/cedar.js",
    "parts/chart.js",
    "parts/dom.js",
    "parts/explanation.js",
    "parts/format.js",
    "parts/forms.js",
    "parts/icons.js",
    "parts/json.js",
    "parts/mcp-client.js",
    "parts/navigation.js",
    "parts/paged.js",
    "parts/schema.js",
    "parts/secrets.js",
    "parts/session.js",
    "parts/tool-cards.js",
    "parts/upstreams.js",
    "parts/widgets.js",
    "router.js",
    "shell.js",
    "styles/base.css",
    "styles/controls.css",
    "styles/data.css",
    "styles/layout.css",
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    format!(
        "{:.16}/",
        sha256_of_parts(TEXTS.iter().flat_map(|(name, text)| [name.as_bytes(), text.as_bytes()]))
    )
});

static PAGE: LazyLock<String> =
    LazyLock::new(|| include_str!("index.html").replace(ASSETS, &format!("{ASSETS}{}", *VERSION)));

/// Any path that is not an asset's gets the one page, whose script reads the address.
pub fn file(path: &str) -> Option<File> {
    let Some(asset) = path.strip_prefix(ASSETS) else {
        return Some(File { text: &PAGE, media_type: "text/html; charset=utf-8", is_immutable: false });
    };
    // While replicas are being upgraded, a page may ask for another release's files. It gets ours, and must not keep them.
    let (_, name) = asset.split_once('/')?;
    let (_, text) = TEXTS.iter().find(|(known, _)| *known == name)?;
    let media_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some(File { text, media_type, is_immutable: asset.starts_with(&*VERSION) })
}

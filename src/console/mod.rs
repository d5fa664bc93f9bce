//! The web console: static files, built into the binary, that call the admin API from the browser.
//!
//! `app.js` starts it, `pages/` has a module for each page, and `parts/` has what they share.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::digest::sha256_hex;

/// Every page's address gets this file.
pub const PAGE: &str = "index.html";

pub struct File {
    pub text: &'static str,
    pub media_type: &'static str,
    /// Its `ETag`.
    pub tag: String,
}

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!($name))),*] };
}

const TEXTS: &[(&str, &str)] = embed![
    "app.js",
    "icon.svg",
    "index.html",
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

static FILES: LazyLock<HashMap<&str, File>> = LazyLock::new(|| {
    let files = TEXTS.iter().map(|(name, text)| {
        let media_type = match name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        (*name, File { text, media_type, tag: format!("\"{:.32}\"", sha256_hex(text.as_bytes())) })
    });
    files.collect()
});

pub fn file(name: &str) -> Option<&'static File> {
    FILES.get(name)
}

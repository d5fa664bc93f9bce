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

const TEXTS: &[(&str, &str)] = embed!["index.html",];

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

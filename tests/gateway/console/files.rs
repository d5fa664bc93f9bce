//! What the binary serves under `/console`.

use std::path::Path;

use super::*;

fn files_under(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn every_file_is_built_in_and_served_under_a_strict_policy() {
    let dir = Dir::new();
    let server = dir.serve().await;
    let (browser, root) = (Browser::new(&server), Path::new(env!("CARGO_MANIFEST_DIR")).join("src/console"));
    for file in files_under(&root) {
        let asset = browser.at(&format!("/console/assets/{}", file.strip_prefix(&root).unwrap().display()));
        let reply = asset.send("GET", "").await;
        let kind = match file.extension().unwrap().to_str().unwrap() {
            "js" => "text/javascript",
            "css" => "text/css",
            "svg" => "image/svg+xml",
            "html" => "text/html",
            _ => {
                assert_eq!(reply.status, 404, "{file:?}");
                continue;
            }
        };
        assert!(
            reply.raw == std::fs::read_to_string(&file).unwrap(),
            "{file:?} is not in src/console/mod.rs"
        );
        let header = |name: &str| reply.headers[name].to_str().unwrap();
        assert_has(header("content-type"), kind);
        let policy = header("content-security-policy");
        for part in ["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"] {
            assert_has(policy, part);
        }
        assert!(!policy.contains("unsafe") && !policy.contains("http"), "{policy}");
        assert_eq!(asset.with("if-none-match", header("etag")).send("GET", "").await.status, 304);
        assert_eq!(asset.with("if-none-match", "\"older\"").send("GET", "").await.status, 200);
    }
}

#[tokio::test]
async fn each_address_gets_the_page_and_mastios_leads_to_the_audit() {
    let dir = Dir::new();
    let server = dir.serve().await;
    let browser = Browser::new(&server);
    for path in ["/console", "/console/", "/console/agents/acme::bot", "/console/endpoints/%2Fv1%2Fmcp"] {
        assert_has(&browser.at(path).send("GET", "").await.raw, "<!doctype html>");
    }
    assert_eq!(browser.at("/console/").with("host", "elsewhere.example").send("GET", "").await.status, 403);
    for (from, to) in
        [("/", "/console/"), ("/proxy/audit?event_type=login", "/console/audit?event_type=login")]
    {
        assert_eq!(browser.at(from).send("GET", "").await.headers["location"], to);
    }
}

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
    let page = browser.at("/console").send("GET", "").await;
    let version = page.raw.split_once("/console/assets/").unwrap().1.split('/').next().unwrap();
    let get = async |version: &str, name: &Path| {
        browser.at(&format!("/console/assets/{version}/{}", name.display())).send("GET", "").await
    };
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    for part in ["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"] {
        assert_has(policy, part);
    }
    assert!(!policy.contains("unsafe") && !policy.contains("http"), "{policy}");
    for unkept in [&page, &get("older", Path::new("app.js")).await] {
        assert_eq!((unkept.status, unkept.headers["cache-control"].to_str().unwrap()), (200, "no-cache"));
    }

    for file in files_under(&root) {
        let reply = get(version, file.strip_prefix(&root).unwrap()).await;
        let kind = match file.extension().unwrap().to_str().unwrap() {
            "js" => "text/javascript",
            "css" => "text/css",
            "svg" => "image/svg+xml",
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
        assert_has(header("cache-control"), "immutable");
        assert_eq!(header("content-security-policy"), policy);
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

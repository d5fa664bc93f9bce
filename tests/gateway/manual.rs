//! What the README and the docs point to exists.

use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    docs.chain([root().join("README.md")]).collect()
}

/// Without its blocks of code.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_resolves_and_the_readme_lists_every_page() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]+))?\)").unwrap();
    let readme = prose(&root().join("README.md"));
    let mut broken = Vec::new();
    for page in pages() {
        let name = page.strip_prefix(root()).unwrap().display().to_string();
        if name != "README.md" && !readme.contains(&format!("]({name})")) {
            broken.push(format!("README.md lacks {name}"));
        }
        for found in link.captures_iter(&prose(&page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has =
                |anchor: regex::Match<'_>| anchors(&target).iter().any(|known| known == anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{name}: {}", &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// A path is followed by what is in that file, as in `src/lib.rs`: `one`, `Two::three`.
#[test]
fn every_file_item_and_test_that_the_docs_name_exists() {
    let named = Regex::new(r"`((?:src|tests|fuzz|scripts|packaging)/[\w./-]+)`(?:: ((?:`[\w:]+`(?:, )?)+))?")
        .unwrap();
    let word = Regex::new(r"\w+").unwrap();
    let (mut missing, mut items) = (Vec::new(), 0);
    for page in pages() {
        for found in named.captures_iter(&prose(&page)) {
            let path = root().join(&found[1]);
            if !path.exists() {
                missing.push(found[1].to_owned());
            }
            let source = std::fs::read_to_string(path).unwrap_or_default();
            for item in word.find_iter(found.get(2).map_or("", |list| list.as_str())) {
                let defined = format!(r"\b(fn|def|struct|enum|trait|const|impl(<.*>)?) {}\b", item.as_str());
                if !Regex::new(&defined).unwrap().is_match(&source) {
                    missing.push(format!("{}: {}", &found[1], item.as_str()));
                }
                items += 1;
            }
        }
    }
    assert_eq!(missing, [""; 0]);
    assert!(items > 100, "the threat model names more than {items}");
}

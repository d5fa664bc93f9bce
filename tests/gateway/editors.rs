//! Shell completions, and the JSON Schemas of the configuration files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gatewright::config::{
    AutomationFile, Connection, ConnectorFile, DatabaseConnection, EndpointFile, QueryFile, Roster,
    ServerEntry, Settings,
};
use serde::de::DeserializeOwned;

use crate::support::*;

async fn schema(kind: &str) -> Value {
    serde_json::from_str(&Dir::empty().ok(&["json-schema", kind]).await).unwrap()
}

fn parse(name: &str, text: &str) -> Value {
    match name.ends_with(".toml") {
        true => toml_edit::de::from_str(text).unwrap(),
        false => serde_json::from_str(text).unwrap(),
    }
}

fn faults(schema: &Value, file: &Value) -> Vec<String> {
    jsonschema::validator_for(schema).unwrap().iter_errors(file).map(|error| error.to_string()).collect()
}

#[tokio::test]
async fn bash_completes_commands_and_their_options() {
    let dir = Dir::empty();
    dir.write("completions", dir.ok(&["completions", "bash"]).await);
    let script = "source completions; COMP_WORDS=(gatewright audit verify --rec); COMP_CWORD=3
        _gatewright gatewright --rec verify; echo ${COMPREPLY[@]}";
    let output = std::process::Command::new("bash").args(["-c", script]).current_dir(dir.path("")).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "--recompute\n");

    for shell in ["zsh", "fish"] {
        assert_has(&dir.ok(&["completions", shell]).await, "recompute");
    }
    assert_eq!(dir.run(&["completions", "csh"]).await.code, 2);
}

#[tokio::test]
async fn every_shipped_file_fits_its_schema_until_a_key_is_misspelt() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for (kind, folder, ending, key) in [
        ("settings", "", "gatewright.toml", "allowed_upstreams"),
        ("roster", "policies", ".toml", "bindings"),
        ("policy-tests", "policies/tests", ".toml", "expect"),
        ("servers", "mcps", "servers.json", "capability"),
        ("endpoint", "mcps", "health.json", "optional"),
        ("query", "mcps/queries", ".json", "bodyParams"),
        ("automation", "mcps/automations", ".json", "triggerParams"),
        ("connector", "mcps/connectors", ".json", "headers"),
    ] {
        let schema = schema(kind).await;
        let paths = std::fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().path());
        let names: Vec<_> =
            paths.map(|path| path.display().to_string()).filter(|name| name.ends_with(ending)).collect();
        assert!(!names.is_empty(), "{kind}");
        for name in names {
            let text = std::fs::read_to_string(&name).unwrap();
            assert_eq!(faults(&schema, &parse(&name, &text)), [""; 0], "{name}");
            let misspelt = parse(&name, &text.replace(key, &format!("{key}z")));
            assert_has(&faults(&schema, &misspelt).join("\n"), &format!("{key}z"));
        }
    }
}

#[tokio::test]
async fn the_lock_file_that_pin_writes_fits_its_schema() {
    let ((_upstream, dir), schema) = (payments().await, schema("lock").await);
    dir.ok(&["pin", "--yes"]).await;
    let written = dir.read("mcps/tools.lock.json");
    assert!(jsonschema::is_valid(&schema, &parse("", &written)));
    for (old, new) in
        [("\"servers\"", "\"server\""), ("\"tools\"", "\"tool\""), ("\"version\": 1", "\"version\": 2")]
    {
        let edited = written.replace(old, new);
        assert!(!jsonschema::is_valid(&schema, &parse("", &edited)), "{new}");
        dir.write("mcps/tools.lock.json", edited);
        assert_has(&dir.run(&["check"]).await.stderr, "not a lock file");
    }
}

#[tokio::test]
async fn a_schema_and_check_agree_on_values() {
    let digest = format!("sha256:{}", "ab".repeat(32));
    let expiring = format!(
        "users.a.keys = ['{digest}']\nusers.b.keys = [{{digest = '{}', expires = '2030-06-01T00:00:00Z'}}]",
        digest.replace("ab", "cd")
    );
    let issuer = "[issuers.a]\nurl = 'http://localhost:1'\ngroups_claim = ['realm', 'roles']";
    let database = r#"{"key": "db", "type": "postgresql", "configuration": {"connectionString": "postgres://a@localhost/b"}}"#;
    let servers = r#"{"theme": 1, "servers": {"a": {"serverUrl": "http://localhost:1", "disabled": true, "timeout": "1m 30s"}}}"#;
    for (kind, name, good, old, new) in [
        ("settings", "gatewright.toml", "http.read_timeout = '30s'", "'30s'", "'30'"),
        ("settings", "gatewright.toml", "upstreams.max_processes = 1", "1", "0"),
        ("settings", "gatewright.toml", issuer, "['realm', 'roles']", "[]"),
        ("roster", "policies/roster.toml", "users.a.apps.crm = 4", "4", "5"),
        ("roster", "policies/roster.toml", &expiring, "expires", "expiry"),
        ("roster", "policies/roster.toml", &expiring, "sha256:ab", "sha256:"),
        ("connector", "mcps/connectors/db.json", database, "postgresql", "rest_api"),
        ("servers", "mcps/servers.json", servers, "\"1m 30s\"", "90"),
        ("servers", "mcps/servers.json", servers, "servers", "server"),
    ] {
        let (dir, schema) = (Dir::new(), schema(kind).await);
        for (text, is_good) in [(good.to_owned(), true), (good.replace(old, new), false)] {
            dir.write(name, &text);
            let checked = dir.run(&["check"]).await;
            assert_eq!(checked.code == 0, is_good, "{text}: {}", checked.stderr);
            assert_eq!(jsonschema::is_valid(&schema, &parse(name, &text)), is_good, "{text}");
        }
    }
}

#[tokio::test]
async fn files_may_point_to_the_written_schemas() {
    let (_upstream, dir) = payments().await;
    dir.ok(&["json-schema", "--out", "schemas"]).await;
    dir.replace("mcps/shop.json", "\"tools\"", "\"$schema\": \"../schemas/endpoint.json\", \"tools\"");
    let directive = "#:schema ../schemas/roster.json\n";
    dir.write("policies/roster.toml", format!("{directive}\n{}", dir.read("policies/roster.toml")));
    dir.ok(&["key", "new", "another"]).await;
    assert!(dir.read("policies/roster.toml").starts_with(directive));
    assert_has(&dir.ok(&["check"]).await, "warnings: 0");
    let [schema, file] = ["schemas/endpoint.json", "mcps/shop.json"].map(|name| parse(name, &dir.read(name)));
    assert!(jsonschema::is_valid(&schema, &file));

    assert_has(&dir.run(&["json-schema", "--out", "mcps/shop.json"]).await.stderr, "cannot write");
    assert_eq!(dir.run(&["json-schema"]).await.code, 2);
}

/// Aliases are the one thing that a schema does not take from its type.
#[tokio::test]
async fn a_schema_offers_exactly_the_keys_and_words_that_are_read() {
    let connector = schema("connector").await;
    let compared = [
        compare::<Settings>(&schema("settings").await, ""),
        compare::<Roster>(&schema("roster").await, ""),
        compare::<BTreeMap<String, BTreeMap<String, ServerEntry>>>(&schema("servers").await, ""),
        compare::<EndpointFile>(&schema("endpoint").await, ""),
        compare::<QueryFile>(&schema("query").await, ""),
        compare::<AutomationFile>(&schema("automation").await, ""),
        compare::<ConnectorFile<DatabaseConnection>>(&connector, "/then"),
        compare::<ConnectorFile<Connection>>(&connector, "/else"),
    ];
    assert!(compared.iter().all(|count| *count > 0), "{compared:?}");
}

fn compare<T: DeserializeOwned>(root: &Value, start: &str) -> usize {
    let mut compared = 0;
    for (file, offered) in probes(root, root.pointer(start).unwrap()) {
        let error = serde_json::from_value::<T>(file.clone()).err().unwrap().to_string();
        // serde lists what it would have taken. A type with a message of its own does not.
        if error.starts_with("unknown ") {
            assert_eq!(offered, error.split('`').skip(3).step_by(2).map(str::to_owned).collect(), "{file}");
            compared += 1;
        }
    }
    compared
}

/// For each closed set of keys or words: a file that has an unknown one there, and the set.
fn probes(root: &Value, schema: &Value) -> Vec<(Value, BTreeSet<String>)> {
    if let Some(reference) = schema["$ref"].as_str() {
        return probes(root, root.pointer(&reference[1..]).unwrap());
    }
    let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let properties = || schema["properties"].as_object().into_iter().flatten();
    let mut found: Vec<_> = list("allOf").chain(list("anyOf")).flat_map(|part| probes(root, part)).collect();
    if schema["additionalProperties"] == false {
        found.push((json!({"?": 0}), properties().map(|(key, _)| key.clone()).collect()));
    }
    if schema["enum"].is_array() {
        found.push((json!("?"), list("enum").filter_map(Value::as_str).map(str::to_owned).collect()));
    }
    let others = schema.get("additionalProperties").map(|inner| ("any", inner));
    for (key, inner) in properties().map(|(key, inner)| (key.as_str(), inner)).chain(others) {
        found.extend(probes(root, inner).into_iter().map(|(file, set)| (json!({key: file}), set)));
    }
    let items = schema.get("items").into_iter().flat_map(|inner| probes(root, inner));
    found.extend(items.map(|(file, set)| (json!([file]), set)));
    // It is taken out before a file is read.
    found.iter_mut().for_each(|(_, set)| _ = set.remove("$schema"));
    found
}

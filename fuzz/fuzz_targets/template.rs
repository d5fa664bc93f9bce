//! No argument changes a query's shape. The input is a query file, a line feed, and the arguments.

#![no_main]

use gatewright::config::{ConnectorType, Place, Placed, QueryFile, SourceFile};
use gatewright::json::{Json, Object};
use gatewright::upstream::{BackendRequest, HttpRequest, Query};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
});

fn check(input: &[u8]) -> Option<()> {
    let (file, arguments) = str::from_utf8(input).ok()?.split_once('\n')?;
    let file: Placed<QueryFile> = Placed {
        value: serde_json::from_str(file).ok()?,
        place: Place::root(&SourceFile::new("query.json", file)),
    };
    let is_sql = file.query_template.query.is_some();
    let connector = if is_sql { ConnectorType::Postgresql } else { ConnectorType::Stack9Api };
    let query = Query::compile(&file, connector).ok()?;
    let arguments = Json::parse(arguments.as_bytes()).ok()?;
    let bound = query.bind(arguments.as_object()?).ok()?;
    assert!(arguments.as_object()?.iter().all(|(_, value)| value.as_object().is_none()));

    // The same call, with harmless values, must give the same request apart from those values.
    let harmless = query.bind(with_leaves(&arguments, &harmless).as_object()?).expect("harmless values bind");
    match (bound, harmless) {
        (BackendRequest::Http(bound), BackendRequest::Http(harmless)) => {
            assert_eq!(shape(&bound), shape(&harmless));
            assert_eq!(bound.path.split('/').nth(1), query.entity.as_deref());
        }
        (BackendRequest::Sql(bound), BackendRequest::Sql(harmless)) => {
            assert_eq!(bound.text, harmless.text);
            assert!(!bound.text.contains("{{"), "a variable was left in the statement");
        }
        _ => panic!("an argument changed the kind of request"),
    }
    Some(())
}

/// Null and the empty string say that there is no value, so they stay.
fn harmless(leaf: &Json) -> Json {
    if *leaf == Json::Null || leaf.as_str() == Some("") { leaf.clone() } else { "1".into() }
}

fn with_leaves(json: &Json, change: &dyn Fn(&Json) -> Json) -> Json {
    match json {
        Json::Array(items) => items.iter().map(|item| with_leaves(item, change)).collect(),
        Json::Object(members) => members
            .iter()
            .fold(Object::default(), |all, (key, value)| all.with(key.clone(), with_leaves(value, change)))
            .into(),
        leaf => change(leaf),
    }
}

/// The number of path segments after a URL parser has resolved them, the parameters' names, and the
/// body without its values.
fn shape(request: &HttpRequest) -> (usize, Vec<String>, Option<Json>) {
    let url = url::Url::parse(&format!("http://host{}?{}", request.path, request.query)).expect("a URL");
    let body = request.body.as_ref().map(|body| serde_json::from_slice::<Json>(body).expect("a JSON body"));
    let names = url.query_pairs().map(|(name, _)| name.into_owned()).collect();
    (url.path().split('/').count(), names, body.map(|body| with_leaves(&body, &|_| Json::Null)))
}

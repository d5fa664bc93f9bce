//! Queries in SQL, as far as no database is needed. `tests/interop/test_sql.py` has the rest.

use gatewright::config::{ConnectorType, Place, Placed, Problem, SourceFile};
use gatewright::json::Json;
use gatewright::upstream::{BackendRequest, Query, Statement};

use crate::stack9::connector;
use crate::support::*;

pub fn compile(sql: &str) -> Result<Query, Problem> {
    let file = json!({"key": "q", "connector": "db", "entities": ["a"], "queryTemplate": {"query": sql}});
    let place = Place::root(&SourceFile::new("q.json", &file.to_string()));
    Query::compile(&Placed { value: serde_json::from_value(file).unwrap(), place }, ConnectorType::Postgresql)
}

pub fn bind(query: &Query, arguments: &Value) -> Result<Statement, String> {
    match query.bind(Json::of(arguments).as_object().unwrap())? {
        BackendRequest::Sql(statement) => Ok(statement),
        other => panic!("{other:?}"),
    }
}

/// The connector's port is a listener of the test's own.
async fn shop() -> (tokio::net::TcpListener, Dir) {
    let (listener, mut dir) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Dir::new());
    let port = listener.local_addr().unwrap().port();
    connector(
        &dir,
        "db",
        "postgresql",
        json!({"host": "127.0.0.1", "port": port, "databaseName": "shop",
        "databaseUsername": "reader", "databasePassword": "%%DB_PASSWORD%%", "timeout": "200ms"}),
    );
    dir.set("DB_PASSWORD", "hunter2!");
    dir.json(
        "mcps/queries/q.json",
        json!({"key": "q", "connector": "db", "entities": ["account", "invoice"],
        "queryTemplate": {"query": "SELECT *\nFROM account JOIN invoice USING (id)\nWHERE id = {{id}}"}}),
    );
    dir.json(
        "mcps/shop.json",
        json!({"key": "shop", "tools": [
        {"key": "q", "sourceType": "query", "inputSchema": {"id": {"type": "integer"}}}]}),
    );
    let roles = "[roles.both]\nread = ['account', 'invoice']\n[roles.one]\nread = ['account']";
    dir.agents(&[("full", "role = 'both'"), ("partial", "role = 'one'")], roles);
    (listener, dir)
}

#[test]
fn a_variable_becomes_a_parameter_wherever_a_value_can_stand() {
    let (x, plain, pattern, list) = (r#"a'%"\"#, r#"a'%"\"#, r#"%a'\%"\\%"#, r#"{"a'%\"\\"}"#);
    for (template, statement, value) in [
        ("a={{x}};;", "a= $1", plain),
        ("a = '{{ x }}' -- {{y}}; '", "a = $1", plain),
        ("a = /* /* ' */ {{y}} */E'{{x}}'", "a = $1", plain),
        ("a = 'it''s {{x}}'", "a = $1", &format!("it's {x}")),
        ("a = $t$ $$'{{x}}$t$", "a = $1", &format!(" $$'{x}")),
        (
            r#"a$b = E'\';' || ';--' || "x'" || $$;$$ || {{x}}"#,
            r#"a$b = E'\';' || ';--' || "x'" || $$;$$ || $1"#,
            plain,
        ),
        ("a LIKE'%{{x}}%'", "a LIKE $1", pattern),
        ("a ILIKE lower('%{{x}}%')", "a ILIKE lower( $1 )", pattern),
        ("a LIKE '%' || {{x}}", "a LIKE '%' || $1", pattern.trim_matches('%')),
        ("a LIKE '%b' AND c = {{x}}", "a LIKE '%b' AND c = $1", plain),
        ("a LIKE {{x}}", "a LIKE $1", plain),
        ("a IN ({{x}})", "a = ANY($1)", list),
        ("a not in {{x}}", "a <> ALL($1)", list),
        ("a = ANY(ARRAY[{{x}}])", "a = ANY( $1 )", list),
        ("a && {{x}}::text[]", "a && $1 ::text[]", list),
        ("a IN ({{x}}, 'b')", "a IN ( $1 , 'b')", plain),
        ("position('a' IN {{x}}) > 0", "position('a' IN $1 ) > 0", plain),
        ("a > DATE '{{x}}'", "a > CAST($1 AS DATE)", plain),
        ("a IS DISTINCT FROM {{x}}", "a IS DISTINCT FROM $1", plain),
        ("true ORDER BY {{x}} <-> a", "true ORDER BY $1 <-> a", plain),
    ] {
        let bound =
            bind(&compile(&format!("SELECT 1 FROM t WHERE {template}")).unwrap(), &json!({"x": x})).unwrap();
        assert_eq!(bound.text.replace("  ", " "), format!("SELECT 1 FROM t WHERE {statement}"));
        assert_eq!(
            Vec::from_iter(bound.parameters.iter().map(|one| one.value.as_deref())),
            [Some(value)],
            "{template}"
        );
    }
}

#[test]
fn a_query_that_cannot_be_bound_is_refused_with_its_line_and_a_fix() {
    let names = "write names and keywords out";
    for (rest, fix) in [
        ("* FROM {{x}}", names),
        ("* FROM a, {{x}}", names),
        ("* FROM a JOIN {{x}} ON true", names),
        ("* FROM t_{{x}}", names),
        ("a.{{x}} FROM a", names),
        ("{{x}}.a", names),
        ("{{x}}(1)", names),
        ("{{x}}{{y}}", names),
        ("1::{{x}}", names),
        ("1 AS {{x}}", names),
        ("1 WHERE a {{x}} 1", names),
        ("1 ORDER BY {{x}}", names),
        ("1 ORDER BY a, '{{x}}' DESC", names),
        ("1 ORDER BY a {{x}}", names),
        ("B'{{x}}'", names),
        ("* FROM public.crosstab('SELECT ' || lower({{x}})) AS c(a int)", names),
        ("query_to_xml($$SELECT {{x}}$$, true, true, '')", names),
        (r#""{{x}}""#, "single quotes"),
        (r"E'\n{{x}}'", "||"),
        ("U&'{{x}}'", "||"),
        ("'a' '{{x}}'", "||"),
        (r#"a @> '{"tenant": 1, "name": "{{x}}"}'"#, "jsonb_build_object"),
        ("'[{{x}},9)'::int4range", "range's function"),
        ("a LIKE '%{{x}}%' ESCAPE '!'", "remove the ESCAPE"),
        ("INTERVAL '{{x}}' DAY", "cast"),
        ("TIMESTAMP WITH TIME ZONE '{{x}}'", "cast"),
        ("{{x + 1}}", "write the rest in SQL"),
        ("'{{1,2},{3,4}}'", "ARRAY["),
        ("EXTRACT({{x}} FROM a)", "date_part"),
        ("$1", "{{name}}"),
        ("1; DELETE FROM a", "two queries"),
        ("1) AS a, (SELECT 1", "remove it"),
        ("(1", "close it"),
        ("'a", "close it"),
        ("$a$ $b$", "close it"),
        ("1 /* /* */", "close it"),
    ] {
        let problem = compile(&format!("SELECT\r\n{rest}")).unwrap_err();
        assert_has(&problem.message, "in line 2 of the query");
        assert!(problem.help.as_ref().unwrap().contains(fix), "{rest}: {problem}");
    }
    for template in ["", "-- SELECT", "DELETE FROM a", "COMMIT", "SET ROLE admin", "{{x}}"] {
        assert_eq!(compile(template).unwrap_err().help.unwrap(), "write one SELECT");
    }
}

#[test]
fn an_argument_that_does_not_fit_its_place_is_named() {
    let query = compile("SELECT {{one}}, 1 IN ({{many}})").unwrap();
    assert!(bind(&query, &json!({"one": 1, "many": []})).is_ok());
    for (arguments, fault) in [
        (json!({"one": [1], "many": []}), "`one` must be a string"),
        (json!({"one": {"a": 1}, "many": []}), "`one` must be a string"),
        (json!({"one": 1, "many": [[1]]}), "`many` must be"),
        (json!({"one": 1, "many": ["\0"]}), "`many` cannot hold a NUL"),
        (json!({"one": null, "many": []}), "`one` is required"),
        (json!({"one": 1, "many": [], "more": 1}), "`more` is not supported"),
    ] {
        assert_has(&bind(&query, &arguments).unwrap_err(), fault);
    }
}

#[tokio::test]
async fn check_points_at_what_a_query_or_its_connector_lacks() {
    let (query, db) = ("mcps/queries/q.json", "mcps/connectors/db.json");
    for (file, old, new, told) in [
        (query, "\"entities\"", "\"tables\"", "must declare the entities that it reads"),
        (query, "\"invoice\"", "\"\"", "must declare the entities that it reads"),
        (query, "id = {{id}}", "true ORDER BY {{id}}", "q.json:9: in line 3 of the query, at `{{id}}`"),
        (query, "\"query\"", "\"path\"", "`db` is a database"),
        (db, "\"host\"", "\"hots\"", "did you mean `host`?"),
        (db, "\"timeout\"", "\"connectionString\"", "either `connectionString` or `host`"),
        (db, "\"timeout\"", "\"ca\"", "there is no file 200ms"),
    ] {
        let (_listener, dir) = shop().await;
        dir.replace(file, old, new);
        let output = dir.run(&["check"]).await;
        assert_ne!(output.code, 0, "{new}");
        assert_has(&(output.stdout + &output.stderr), told);
    }
    let (_listener, dir) = shop().await;
    let warning = "the password is written in this file";
    assert!(!dir.ok(&["check", "--format", "json"]).await.contains(warning));
    dir.replace(db, "%%DB_PASSWORD%%", "hunter2!");
    assert_has(&dir.ok(&["check", "--format", "json"]).await, warning);
}

#[tokio::test]
async fn every_entity_is_needed_and_a_database_that_is_silent_or_gone_has_run_nothing() {
    let (listener, dir) = shop().await;
    let server = dir.serve().await;
    let partial = server.session("shop", "partial").await;
    assert_eq!(partial.call("q", json!({"id": 1})).await.verdict(), "missing_privilege");

    let full = server.session("shop", "full").await;
    let silent = full.call("q", json!({"id": 1})).await;
    drop(listener);
    for reply in [silent, full.call("q", json!({"id": 1})).await] {
        assert_eq!(reply.verdict(), "unreachable");
        assert_has(reply.text(), "The call has not run");
    }
    assert!(!(dir.ok(&["audit", "export"]).await + &server.output()).contains("hunter2"));
}

"""Queries in SQL, against a real PostgreSQL."""

import concurrent.futures
import contextlib
import decimal
import json

import httpx2
import pytest

from conftest import audit, gateway, run, wait_until

PASSWORD = "p@ss/w0rd 'of' the?reader"
SCHEMA = f"""
create role reader login password $${PASSWORD}$$;
create type tier as enum ('gold', 'basic');
create table account (id int primary key, name text, tier tier, opened date, tags text[]);
insert into account values (1, 'O''Hara', 'gold', '2026-01-31', '{{a,b}}'), (2, '100%_sure', 'basic', '2026-06-01', '{{c}}'),
    (3, 'Zoë', 'gold', '2027-01-01', null);
create table hidden (id int);
create sequence numbers;
create function wipe() returns void language sql as 'delete from account';
create function complain(text) returns int language plpgsql as $$begin raise 'no account %', $1; end$$;
grant all on account, numbers to reader;
alter role reader set standard_conforming_strings = off;
alter role reader set extra_float_digits = -5;
alter role reader set datestyle = 'German';
alter role reader set timezone = 'UTC';
"""
IDS = "SELECT id FROM account WHERE {} ORDER BY id"
SLEEP = "SELECT pg_sleep(600)"
SLEEPERS = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"


@pytest.fixture(scope="module", autouse=True)
def schema(postgres):
    postgres.sql(SCHEMA)


class Tools:
    def __init__(self, url, key):
        self.url, self.key = f"{url}/api/mcp/sql", key

    def call(self, tool, timeout=60, meta=None, **arguments):
        revision = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"name": tool, "arguments": arguments, "_meta": revision | (meta or {})}
        headers = {
            "Api-Key": self.key,
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": "tools/call",
            "Mcp-Name": tool,
        }
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return httpx2.post(self.url, json=message, headers=headers, timeout=timeout).json()["result"]

    def read(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result.get("isError"), (tool, result)
        return json.loads(result["content"][0]["text"], parse_float=decimal.Decimal)

    def rows(self, tool, **arguments):
        return self.read(tool, **arguments)["rows"]

    def refusal(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result["isError"], (tool, result)
        return result["_meta"]["reason"], result["content"][0]["text"]


@contextlib.contextmanager
def serving(folder, postgres, queries, defaults=None, settings="", **connector):
    """Each query is a tool that takes any `x`. Afterwards, no log and no row may hold the password."""
    login = {
        "databaseName": "postgres",
        "databaseUsername": "reader",
        "databasePassword": "%%file:password%%",
    }
    address = {} if "connectionString" in connector else {"host": "127.0.0.1", "port": postgres.port}
    files = {
        "mcps/connectors/db.json": {
            "key": "db",
            "type": "postgresql",
            "configuration": address | login | connector,
        },
        "mcps/sql.json": {"key": "sql", "tools": [{"key": key, "sourceType": "query"} for key in queries]},
    }
    for key, sql in queries.items():
        query = {"key": key, "connector": "db", "entities": ["account"], "queryTemplate": {"query": sql}}
        files[f"mcps/queries/{key}.json"] = query | {"userParams": defaults or {}}
        files[f"mcps/models/{key}Input.json"] = {"properties": {"x": {}}}
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    texts = {name: json.dumps(content) for name, content in files.items()} | {
        "password": PASSWORD,
        "gatewright.toml": settings,
        "policies/custom.cedar": 'permit (principal == Agent::"tester", action in Action::"query", resource);',
    }
    with gateway(folder, {}, texts, ["env", "GATEWRIGHT_LOG=trace"]) as (url, key):
        yield Tools(url, key)
    assert "w0rd" not in all_output(folder)


def all_output(folder):
    return run(folder, "audit", "export") + "".join(log.read_text() for log in folder.glob("*.log"))


def test_variables_are_values_wherever_they_stand(tmp_path, postgres):
    cases = [
        ("id = {{x}}", 2, [2]),
        ("id = {{x}}", "2", [2]),
        ("id > {{x}}", 1.5, [2, 3]),
        ("id < {{x}}", 10**30, [1, 2, 3]),
        ("(id > 1) = {{x}}", False, [1]),
        ("name = '{{x}}'", "O'Hara", [1]),
        ("name = '{{x}}'", "' OR true --", []),
        ("name = {{x}}", "x'; DELETE FROM account; --", []),
        ("name = $n$Z{{x}}$n$ -- {{y}}\n", "oë", [3]),
        ("name LIKE '%{{x}}%'", "%", [2]),
        ("name LIKE '%{{x}}%'", "\\", []),
        ("name ILIKE '%' || {{x}} || '%'", "_S", [2]),
        ("name LIKE concat({{x}}, '%')", "Z", [3]),
        ("name LIKE {{x}}", "_o_", [3]),
        ("tier = {{x}}", "gold", [1, 3]),
        ("tier IN ({{x}})", ["basic"], [2]),
        ("id IN ({{x}})", [1, "3"], [1, 3]),
        ("id IN ({{x}})", 2, [2]),
        ("id IN ({{x}})", [], []),
        ("id NOT IN ({{x}})", [], [1, 2, 3]),
        ("id + 1 NOT IN ({{x}}) AND true", [2], [2, 3]),
        ("name = ANY({{x}})", ['Zoë","O\'Hara', "NULL", "\\"], []),
        ("name = ANY(ARRAY[{{x}}])", ["Zoë", "O'Hara"], [1, 3]),
        ("id IN (SELECT unnest(ARRAY[{{x}}]))", [1, 2.5, 10**12], [1]),
        ("to_jsonb(ARRAY[{{x}}]) = to_jsonb(tags)", ["a", "b"], [1]),
        ("tier = ANY(ARRAY[{{x}}])", ["basic"], [2]),
        ("tags && {{x}}::text[]", ["c"], [2]),
        ("opened >= DATE '{{x}}'", "2026-06-01", [2, 3]),
        ("opened + INTERVAL '{{x}} days' < '2026-02-02'", 1, [1]),
        ("{{x}} IS NULL OR tier = {{x}}", None, [1, 2, 3]),
        ("{{x}} IS NULL OR tier = '{{x}}'", "basic", [2]),
        ("{{x}} IS NULL OR id IN ({{x}})", [3], [3]),
        ("length('\\') = {{x}} AND id = {{y}} + {{page}}", 1, [2]),
    ]
    queries = {f"q{number}": IDS.format(condition) for number, (condition, *_) in enumerate(cases)}
    with serving(tmp_path, postgres, queries, {"x": None, "y": "2"}) as tools:
        for key, (condition, x, ids) in zip(queries, cases, strict=True):
            assert [row["id"] for row in tools.rows(key, x=x)] == ids, condition


def test_values_come_back_exact(tmp_path, postgres):
    query = """SELECT 9007199254740993 AS big, 12345678901234567890.1234567890123456789 AS exact, 0.1::float8 + 0.2 AS float,
        'NaN'::float8 AS nan, DATE '2027-01-31' AS day, TIMESTAMPTZ '2027-01-31 09:00:00.123456+01' AS moment,
        INTERVAL '1 day 2 hours' AS span, '{"n": 1.10000000000000000001}'::jsonb AS json,
        ARRAY[[1, NULL], [3, 4]] AS matrix, '\\x00ff'::bytea AS bytes, 'gold'::tier AS query, NULL AS line, {{x}} AS given;"""
    with serving(tmp_path, postgres, {"q": query}) as tools:
        assert tools.rows("q", x=10**30 + 1) == [
            {
                "big": 9007199254740993,
                "exact": decimal.Decimal("12345678901234567890.1234567890123456789"),
                "float": decimal.Decimal("0.30000000000000004"),
                "nan": "NaN",
                "day": "2027-01-31",
                "moment": "2027-01-31T08:00:00.123456+00:00",
                "span": "P1DT2H",
                "json": {"n": decimal.Decimal("1.10000000000000000001")},
                "matrix": [[1, None], [3, 4]],
                "bytes": "\\x00ff",
                "query": "gold",
                "line": None,
                "given": 10**30 + 1,
            }
        ]


def test_a_query_cannot_write_and_leaves_nothing_on_its_connection(tmp_path, postgres):
    writes = {
        "cte": "WITH gone AS (DELETE FROM account RETURNING id) SELECT * FROM gone",
        "function": "SELECT wipe()",
        "sequence": "SELECT nextval('numbers')",
        "lock": "SELECT * FROM account FOR UPDATE",
        "unlock": "SELECT set_config('transaction_read_only', 'off', true), wipe()",
    }
    others = {
        "set": "SELECT set_config('search_path', 'elsewhere', false), pg_advisory_lock(7), 1 / {{x}}",
        "state": """SELECT pg_backend_pid() AS pid, current_setting('search_path') AS path,
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory') AS locks""",
    }
    with serving(tmp_path, postgres, writes | others, maxConnections=1) as tools:
        before = tools.rows("state")
        for key in writes:
            assert tools.refusal(key)[0] == "query_failed"
        assert tools.rows("set", x=1)[0]["set_config"] == "elsewhere"
        assert tools.rows("state") == before
    assert postgres.sql("select count(*), (select is_called from numbers) from account") == "3|f"


def test_rows_and_bytes_are_limited(tmp_path, postgres):
    queries = {
        "many": "SELECT generate_series(1, {{x}}) AS n",
        "wide": "SELECT repeat('a', {{x}}) FROM generate_series(1, 2)",
    }
    with serving(
        tmp_path, postgres, queries, settings="upstreams.max_reply_bytes = 1000", maxRows=2
    ) as tools:
        assert tools.read("many", x=0) == {"rows": [], "truncated": False}
        assert tools.read("many", x=2) == {"rows": [{"n": 1}, {"n": 2}], "truncated": False}
        assert tools.read("many", x=10**15) == {"rows": [{"n": 1}, {"n": 2}], "truncated": True}
        assert [tools.refusal("wide", x=x)[0] for x in (600, 10**7)] == ["reply_too_large"] * 2
        assert len(tools.rows("wide", x=400)) == 2


def test_a_query_that_outlasts_its_time_is_stopped_even_if_it_lifts_the_limit(tmp_path, postgres):
    queries = {"slow": "SELECT set_config('statement_timeout', '0', false), pg_sleep(600)"}
    with serving(tmp_path, postgres, queries, timeout="2s") as tools:
        reason, text = tools.refusal("slow")
        assert reason == "timeout" and "may have run" in text
        wait_until(lambda: postgres.sql(SLEEPERS) == "0")


def test_a_cancelled_call_cancels_its_statement_and_frees_its_connection(tmp_path, postgres):
    with serving(
        tmp_path, postgres, {"slow": SLEEP, "one": "SELECT 1 AS n"}, timeout="10m", maxConnections=1
    ) as tools:
        with concurrent.futures.ThreadPoolExecutor() as threads:
            call = threads.submit(tools.call, "slow", timeout=3)
            wait_until(lambda: postgres.sql(SLEEPERS) == "1")
            assert isinstance(call.exception(), httpx2.ReadTimeout)
        wait_until(lambda: postgres.sql(SLEEPERS) == "0")
        assert tools.rows("one") == [{"n": 1}]
    assert audit(tmp_path, "resource_call")[0]["details"]["reason"] == "cancelled"


def test_errors_tell_each_reader_only_what_is_theirs(tmp_path, postgres):
    cases = {
        "value": (IDS.format("id = {{x}}"), "backend_refused", "has not run", "22P02"),
        "raised": ("SELECT complain({{x}})", "backend_refused", "has run", "P0001"),
        "data": ("SELECT (name || {{x}})::int FROM account", "query_failed", "has run", "22P02"),
        "table": ("SELECT {{x}}::regclass", "query_failed", "has not run", "42602"),
        "type": ("SELECT {{x}}::regtype", "query_failed", "has not run", "42601"),
        "typo": ("SELECT nmae, {{x}} FROM account", "query_failed", "has not run", '"nmae" does not exist'),
        "denied": ("SELECT {{x}} FROM hidden", "query_failed", "has not run", "lacks a privilege"),
        "twice": ("SELECT 1 AS id, {{x}} AS id", "query_failed", "has run", "rename one with AS"),
    }
    with serving(tmp_path, postgres, {key: case[0] for key, case in cases.items()}) as tools:
        for key, (_, reason, ran, cause) in cases.items():
            told, text = tools.refusal(key, x="very private")
            assert told == reason and ran in text, (key, text)
            assert ("private" in text) == (reason == "backend_refused") and "Hara" not in text, (key, text)
            assert cause in audit(tmp_path, "resource_call")[-1]["details"]["error"], key
    assert "private" not in all_output(tmp_path) and "Hara" not in all_output(tmp_path)


def test_the_password_is_masked_and_can_be_rotated(tmp_path, postgres):
    with serving(tmp_path, postgres, {"echo": "SELECT {{x}} AS x"}) as tools:
        assert tools.rows("echo", x=f"<{PASSWORD}>") == [{"x": "<[masked]>"}]
        (tmp_path / "password").write_text("a wrong passw0rd")
        run(tmp_path, "reload")
        reason, text = tools.refusal("echo", x=1)
        assert reason == "unreachable" and "has not run" in text and "reader" not in text
        assert "password authentication failed" in audit(tmp_path, "resource_call")[-1]["details"]["error"]
        (tmp_path / "password").write_text(PASSWORD)
        run(tmp_path, "reload")
        assert tools.rows("echo", x=1) == [{"x": 1}]


def test_the_statement_names_the_callers_trace(tmp_path, postgres):
    parent = "00-5d1c0ffee0000000000000000000abcd-00000000000000a1-01"
    with serving(tmp_path, postgres, {"q": "SELECT current_query()"}) as tools:
        assert tools.rows("q", meta={"traceparent": parent})[0]["current_query"].endswith(
            f"/*traceparent='{parent}'*/"
        )
        assert "traceparent" not in tools.rows("q", meta={"traceparent": "*/"})[0]["current_query"]


def test_many_callers_share_few_connections(tmp_path, postgres):
    queries = {"q": "SELECT {{x}} AS x, pg_backend_pid() AS pid"}
    with (
        serving(tmp_path, postgres, queries, maxConnections=3) as tools,
        concurrent.futures.ThreadPoolExecutor(16) as threads,
    ):
        rows = list(threads.map(lambda x: tools.rows("q", x=x)[0], range(80)))
    assert [row["x"] for row in rows] == list(range(80)) and len({row["pid"] for row in rows}) <= 3


def test_by_default_a_query_gives_1000_rows_and_has_one_of_10_connections(tmp_path, postgres):
    queries = {"many": "SELECT generate_series(1, {{x}})", "sleep": SLEEP}
    with (
        serving(tmp_path, postgres, queries, timeout="4s") as tools,
        concurrent.futures.ThreadPoolExecutor(20) as threads,
    ):
        pages = [tools.read("many", x=x) for x in (1000, 1001)]
        assert [(len(page["rows"]), page["truncated"]) for page in pages] == [(1000, False), (1000, True)]
        running = [threads.submit(tools.refusal, "sleep") for _ in range(10)]
        wait_until(lambda: postgres.sql(SLEEPERS) == "10")
        waiting = [threads.submit(tools.refusal, "sleep") for _ in range(10)]
        # So that no connection is replaced in time for one of them.
        postgres.sql("alter system set pre_auth_delay = 3; select pg_reload_conf()")
        reasons = [{call.result()[0] for call in calls} for calls in (running, waiting)]
        postgres.sql("alter system reset pre_auth_delay; select pg_reload_conf()")
    # One that inherits a connection has no time left for its query.
    assert reasons[0] == {"timeout"} and reasons[1] <= {"upstream_busy", "timeout"}


def test_calls_resume_after_a_restart_and_say_whether_they_may_have_run(tmp_path, postgres):
    with serving(tmp_path, postgres, {"slow": SLEEP, "one": "SELECT 1 AS n"}) as tools:
        tools.rows("one")
        postgres.restart()
        assert tools.rows("one") == [{"n": 1}]
        with concurrent.futures.ThreadPoolExecutor() as threads:
            call = threads.submit(tools.refusal, "slow")
            wait_until(lambda: postgres.sql(SLEEPERS) == "1")
            postgres.stop("immediate")
            reason, text = call.result()
        away = tools.refusal("one")
        postgres.start()
        assert reason == "connection_broken" and "may have run" in text
        assert away[0] == "unreachable" and "has not run" in away[1]
        assert tools.rows("one") == [{"n": 1}]


def test_sslmode_means_what_it_does_to_libpq(tmp_path, postgres):
    def outcome(host, parameters="", **connector):
        """Whether the connection is encrypted, or why there is none."""
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        queries = {"q": "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"}
        url = f"postgres://{host}:{postgres.port}?{parameters}"
        with serving(folder, postgres, queries, connectionString=url, **connector) as tools:
            if tools.call("q").get("isError"):
                return audit(folder, "resource_call")[-1]["details"]["error"]
            return tools.rows("q")[0]["ssl"]

    assert outcome("localhost") is False
    assert "does not support TLS" in outcome("localhost", "sslmode=require")
    other = postgres.turn_tls_on()
    other = other.rename(other.with_name("other.crt"))
    ca = postgres.turn_tls_on()
    assert outcome("localhost") is True
    assert outcome("localhost", "sslmode=disable") is False
    assert outcome(str(postgres.folder).replace("/", "%2F"), "sslmode=verify-full") is False
    assert outcome("127.0.0.1", "sslmode=require") is True
    assert outcome("127.0.0.1", f"sslmode=verify-ca&sslrootcert={ca}") is True
    assert outcome("localhost", sslEnabled=True, ca=str(ca)) is True
    assert "not valid for name" in outcome("127.0.0.1", f"sslmode=verify-full&sslrootcert={ca}")
    assert "invalid peer certificate" in outcome("localhost", f"sslmode=require&sslrootcert={other}")
    assert "UnknownIssuer" in outcome("localhost", sslEnabled=True)

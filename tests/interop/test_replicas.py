"""Replicas on Debian's PostgreSQL. Most of the tests are in tests/replicas, beside the mocks that they use."""

import base64
import os
import secrets
import subprocess

import httpx2

from conftest import GATEWRIGHT, HERE, run, running, url_in


def test_three_replicas_behind_nginx(postgres):
    postgres.configure(max_connections=200)
    postgres.restart()
    target, environment = ["--locked", "--test", "replicas"], {**os.environ, "TEST_POSTGRES": postgres.url()}
    for command in [["clippy", *target, "--", "-D", "warnings"], ["test", *target, "--", "--test-threads=2"]]:
        subprocess.run(["cargo", *command], cwd=HERE, env=environment, check=True)


def test_the_store_is_reached_over_tls_and_only_under_its_own_name(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWRIGHT_MASTER_KEY", base64.b64encode(secrets.token_bytes(32)).decode())
    database = postgres.new_database()
    run(tmp_path, "init")

    def serve(host, parameters):
        url = f"{postgres.url(database, host)}?{parameters}"
        return [GATEWRIGHT, "serve", "--listen", "127.0.0.1:0", "--store", url]

    def refusal(host, parameters):
        done = subprocess.run(
            serve(host, parameters), cwd=tmp_path, check=False, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 3 and postgres.password not in done.stderr, done.stderr
        return done.stderr

    assert "does not support TLS" in refusal("localhost", "sslmode=require")
    trusted = f"sslrootcert={postgres.turn_tls_on()}"
    assert "not valid for name" in refusal("127.0.0.1", trusted)
    assert "UnknownIssuer" in refusal("localhost", "sslmode=verify-full")
    with running(serve("localhost", trusted), tmp_path, "listening on") as output:
        assert httpx2.get(f"{url_in(output)}/readyz").status_code == 200
        connections = f"pg_stat_ssl join pg_stat_activity using (pid) where datname = '{database}' and usename is not null"
        assert postgres.sql(f"select bool_and(ssl) from {connections}") == "t"


def test_a_replica_needs_no_right_beyond_a_schema_of_its_own(postgres, tmp_path, monkeypatch):
    database = postgres.new_database()
    postgres.sql(f"create role plain login password '{postgres.password}'")
    monkeypatch.setenv("GATEWRIGHT_MASTER_KEY", base64.b64encode(secrets.token_bytes(32)).decode())
    monkeypatch.setenv("GATEWRIGHT_STORE", postgres.url(database).replace("//postgres:", "//plain:"))
    run(tmp_path, "init")
    serve = [GATEWRIGHT, "serve", "--listen", "127.0.0.1:0"]
    refused = subprocess.run(serve, cwd=tmp_path, check=False, capture_output=True, text=True, timeout=60)
    assert "permission denied" in refused.stderr
    postgres.sql("create schema gatewright authorization plain", database)
    with running(serve, tmp_path, "listening on") as output:
        assert httpx2.get(f"{url_in(output)}/readyz").status_code == 200
    assert "intact" in run(tmp_path, "audit", "verify")

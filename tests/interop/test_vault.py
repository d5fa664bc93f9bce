"""Upstream credentials come from a real Vault, and go nowhere but to their upstream."""

import contextlib
import hashlib
import secrets
import socket

import httpx2
import pytest

from conftest import HERE, gateway, run, running, wait_until

SETTINGS = """
[vault]
url = "{url}"
token = "${{file:vault-token}}"

[upstreams]
refresh = "1s"
"""
POLICY = 'path "secret/data/team/*" { capabilities = ["read"] }'


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    """An HTTP client with the root token."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    root = secrets.token_hex()
    options = ["-dev", "-dev-no-store-token", f"-dev-listen-address={address}", f"-dev-root-token-id={root}"]
    with (
        running(
            [HERE / ".venv/vault/bin/vault", "server", *options],
            tmp_path_factory.mktemp("vault"),
            "Root Token",
        ),
        httpx2.Client(base_url=f"http://{address}", headers={"X-Vault-Token": root}) as client,
    ):
        client.put("/v1/sys/policies/acl/gateway", json={"policy": POLICY}).raise_for_status()
        yield client


def plant(vault, path):
    secret = secrets.token_hex()
    written = {"data": {"token": secret}}
    # A new key-value engine refuses writes for a moment.
    wait_until(lambda: vault.post(f"/v1/secret/data/{path}", json=written).is_success)
    return secret


@contextlib.contextmanager
def reading(folder, vault, kyc, references):
    """Yields a function that calls a server's `credential` tool, and the gateway's Vault token."""
    token = vault.post("/v1/auth/token/create", json={"policies": ["gateway"]}).json()["auth"]["client_token"]
    servers = {"plain": {"url": kyc}} | {
        name: {"url": kyc, "headers": {"Authorization": f"Bearer ${{vault://secret/{reference}}}"}}
        for name, reference in references.items()
    }
    files = {"gatewright.toml": SETTINGS.format(url=vault.base_url), "vault-token": token}
    with gateway(folder, servers, files, ["env", "GATEWRIGHT_LOG=trace"]) as (url, key):

        def call(server):
            message = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "tools/call",
                "params": {"name": f"{server}.credential"},
            }
            return httpx2.post(f"{url}/v1/mcp", json=message, headers={"Api-Key": key})

        yield call, token


def received(response, secret):
    """Whether the upstream got this secret, or with None, no credential."""
    header = f"Bearer {secret}" if secret else ""
    return hashlib.sha256(header.encode()).hexdigest() in response.text


def assert_kept(folder, *hidden):
    [log] = folder.glob("*.log")
    export = run(folder, "audit", "export")
    assert "resource_call" in export and "listening on" in log.read_text()
    stored = [path.read_bytes() for path in (folder / ".gatewright").rglob("*") if path.is_file()]
    for written in [log.read_bytes(), export.encode(), *stored]:
        assert not [secret for secret in hidden if secret.encode() in written]


def test_only_the_upstream_sees_a_secret_before_and_after_rotation(tmp_path, vault, kyc):
    first = plant(vault, "team/rotated")
    with reading(tmp_path, vault, kyc, {"kyc": "team/rotated#token"}) as (call, token):
        response = call("kyc")
        assert received(response, first) and first not in response.text
        assert received(call("plain"), None)
        second = plant(vault, "team/rotated")
        wait_until(lambda: received(call("kyc"), second))
        assert second not in call("kyc").text
    assert_kept(tmp_path, first, second, token)


def test_an_unreadable_secret_stops_only_its_upstream(tmp_path, vault, kyc):
    good, forbidden = plant(vault, "team/good"), plant(vault, "board/private")
    references = {
        "good": "team/good#token",
        "no_path": "team/late#token",
        "no_field": "team/good#password",
        "forbidden": "board/private#token",
    }
    with reading(tmp_path, vault, kyc, references) as (call, token):
        for server in ["no_path", "no_field", "forbidden"]:
            # It has never been asked for its tools, since that takes the secret too.
            assert call(server).json()["error"]["code"] == -32000
        assert received(call("good"), good)
        late = plant(vault, "team/late")
        wait_until(lambda: received(call("no_path"), late))
    [log] = tmp_path.glob("*.log")
    for cause in ["Vault answered 404", "it has no field `password`", "Vault answered 403"]:
        assert cause in log.read_text()
    assert_kept(tmp_path, good, forbidden, late, token)


def test_a_deleted_secret_stops_only_its_upstream(tmp_path, vault, kyc):
    kept, deleted = plant(vault, "team/kept"), plant(vault, "team/deleted")
    references = {"kept": "team/kept#token", "deleted": "team/deleted#token"}
    with reading(tmp_path, vault, kyc, references) as (call, _):
        assert received(call("deleted"), deleted)
        vault.delete("/v1/secret/data/team/deleted").raise_for_status()
        wait_until(lambda: call("deleted").status_code == 502)
        assert received(call("kept"), kept)


def test_a_revoked_token_stops_only_the_upstreams_that_need_vault(tmp_path, vault, kyc):
    secret = plant(vault, "team/revoked")
    with reading(tmp_path, vault, kyc, {"kyc": "team/revoked#token"}) as (call, token):
        assert received(call("kyc"), secret)
        vault.post("/v1/auth/token/revoke", json={"token": token}).raise_for_status()
        wait_until(lambda: call("kyc").status_code == 502)
        assert received(call("plain"), None)
    assert_kept(tmp_path, secret, token)

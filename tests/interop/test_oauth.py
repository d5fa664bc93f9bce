"""The official client knows only the gateway's URL, and finds and signs in at `oidc-provider` from there."""

import asyncio
import contextlib
import hashlib
import re

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from conftest import HERE, audit, gateway, running, url_in

pytestmark = pytest.mark.anyio

SETTINGS = """
[issuers.corp]
url = "{issuer}"
required_scopes = ["tools"]
groups_claim = "groups"
groups = {{ "Compliance Team" = "compliance" }}
"""
FILES = {
    "policies/roster.toml": '[groups.admins]\n[groups.auditors]\n[groups.compliance]\nbindings = ["kyc"]\n',
    "mcps/checks.json": '{"key": "checks", "name": "Checks", "tools": [{"key": "kyc", "sourceType": "server"}]}',
}
COMPANY = {"name": "Harbour"}


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with running(["node", HERE / "provider.ts"], tmp_path_factory.mktemp("idp"), "listening on") as output:
        yield url_in(output)


@contextlib.contextmanager
def trusting(folder, issuer, kyc):
    files = {**FILES, "gatewright.toml": SETTINGS.format(issuer=issuer)}
    with gateway(folder, {"kyc": {"url": kyc}}, files) as (url, _):
        yield url


@pytest.fixture(scope="module")
def served(tmp_path_factory, issuer, kyc):
    folder = tmp_path_factory.mktemp("gateway")
    with trusting(folder, issuer, kyc) as url:
        yield folder, url


async def browse(url, user):
    """Fills in the provider's login form and then its consent form, as a person would."""
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        page = await browser.get(url)
        for form in [{"prompt": "login", "login": user, "password": "any"}, {"prompt": "consent"}]:
            action = re.search(r'<form[^>]* action="([^"]+)"', page.text)
            assert action, page.text
            page = await browser.post(page.url.join(action[1]), data=form)
        page.raise_for_status()


@contextlib.asynccontextmanager
async def signed_in(url, user, mode="legacy"):
    """Yields the client, and the gateway's responses to it."""
    responses = []

    async def note(response):
        responses.append(response)

    async with asyncio.timeout(60), asyncio.TaskGroup() as tabs:

        async def open_url(url):
            tabs.create_task(browse(url, user))

        auth = BrowserAuth("interop", open_url=open_url)
        async with (
            httpx2.AsyncClient(auth=auth, timeout=30, event_hooks={"response": [note]}) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            yield client, responses


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("path", ["/v1/mcp", "/api/mcp/checks"])
async def test_a_user_signs_in_and_calls(served, path, mode):
    folder, url = served
    async with signed_in(url + path, "dana", mode) as (client, responses):
        assert "kyc.screen" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("kyc.screen", COMPANY)).content[0].text == "Harbour is clear"
        seen_upstream = (await client.call_tool("kyc.credential")).content[0].text
    assert seen_upstream.split() == [hashlib.sha256(b"").hexdigest()]
    assert responses[0].status_code == 401
    metadata = f"{url}/.well-known/oauth-protected-resource{path}"
    assert f'resource_metadata="{metadata}"' in responses[0].headers["WWW-Authenticate"]
    row = audit(folder, "resource_call")[-1]
    assert (row["agent_id"], row["principal_type"], row["result"]) == ("corp/dana", "user", "ok")


async def test_a_user_without_the_group_is_refused(served):
    """One of Sam's groups has the name of the roster's, which counts for nothing without a mapping."""
    folder, url = served
    async with signed_in(f"{url}/v1/mcp", "sam") as (client, _):
        assert (await client.list_tools()).tools == []
        with pytest.raises(MCPError, match="No active binding for resource 'kyc'"):
            await client.call_tool("kyc.screen", COMPANY)
    row = audit(folder, "resource_call")[-1]
    assert (row["agent_id"], row["details"]["reason"]) == ("corp/sam", "no_binding")


async def test_a_token_for_another_audience_is_refused(served, issuer, kyc, tmp_path):
    _, url = served
    async with signed_in(f"{url}/v1/mcp", "dana") as (_, responses):
        headers = {"Authorization": responses[-1].request.headers["Authorization"]}
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    with trusting(tmp_path, issuer, kyc) as second_gateway:
        async with httpx2.AsyncClient(headers=headers) as http:
            assert (await http.post(f"{url}/v1/mcp", json=listing)).json()["result"]["tools"]
            for elsewhere in [f"{second_gateway}/v1/mcp", f"{url}/api/mcp/checks"]:
                refused = await http.post(elsewhere, json=listing)
                assert refused.status_code == 401 and "another audience" in refused.text
                assert 'error="invalid_token"' in refused.headers["WWW-Authenticate"]

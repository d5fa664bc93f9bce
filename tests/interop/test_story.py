"""The official clients play the account-health story, as a fully and as a partly authorized caller."""

import json
import subprocess

import pytest
from mcp import MCPError

from conftest import HERE, connect

TOOLS = ["getaccounts", "get_account_revenue_by_period", "raise_account_follow_up"]


async def play(client):
    """Finds the account, sees that its revenue fell, and returns the result of raising a follow-up."""
    assert [tool.name for tool in (await client.list_tools()).tools] == TOOLS
    found = await client.call_tool("getaccounts", {"name": "harbour"})
    [account] = json.loads(found.content[0].text)["results"]
    period = {"account_id": account["id"], "from_date": "2026-10-01", "to_date": "2026-12-31"}
    revenue = await client.call_tool("get_account_revenue_by_period", period)
    totals = [month["invoiced_total"] for month in json.loads(revenue.content[0].text)["results"]]
    assert totals == [20400, 13400, 5200]
    return await client.call_tool("raise_account_follow_up", {"account_id": account["id"], "reason": "fell"})


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_python_client(demo, mode):
    url, full, partial = demo
    async with connect(f"{url}/api/mcp/account_health", full, mode=mode) as client:
        raised = await play(client)
        assert not raised.is_error and json.loads(raised.content[0].text)["assigned_to"] == "team-north"
    async with connect(f"{url}/api/mcp/account_health", partial, mode=mode) as client:
        refused = await play(client)
        assert refused.is_error and refused.content[0].text.startswith("403")
        assert refused.meta["reason"] == "missing_app_role"


@pytest.mark.anyio
async def test_python_client_on_upstream_tools(demo):
    url, full, partial = demo
    company = {"name": "Nightjar Holdings"}
    async with connect(f"{url}/v1/mcp", full, mode="legacy") as client:
        assert (
            "is on the watch list" in (await client.call_tool("kyc.screen_company", company)).content[0].text
        )
        with pytest.raises(MCPError, match="not found"):
            await client.call_tool("kyc.freeze_company", company)
    async with connect(f"{url}/v1/mcp", partial, mode="legacy") as client:
        with pytest.raises(MCPError, match="No active binding for resource 'kyc'"):
            await client.call_tool("kyc.screen_company", company)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_typescript_client(demo, mode):
    subprocess.run(["node", HERE / "story.ts", mode, *demo], check=True, timeout=60)

"""Mastio's own SDK, unmodified, logs in, lists, calls and meets each refusal."""

import contextlib
import resource

import httpx
import pytest
from cullis_sdk import CullisClient

from conftest import audit, gateway, kyc_server, run

POLICIES = """
@id("embargo")
forbid (principal, action == Action::"kyc.screen", resource)
when { context.args.name == "Embargoed" };

@id("hourly") @reason("rate_limited") @rate("1/h") @burst("1") @per("principal")
forbid (principal == Agent::"acme::hasty", action, resource)
when { context.over_rate.hourly };
"""
COMPANY = {"name": "Harbour"}


@pytest.fixture(scope="module")
def served(tmp_path_factory, kyc):
    folder = tmp_path_factory.mktemp("gateway")
    servers = {
        "kyc": {"url": kyc, "tools": {"freeze": {"capability": "kyc.write"}}},
        "slow": {"url": kyc, "timeout": "1s"},
        "other": {"url": kyc},
    }
    with gateway(folder, servers, {"policies/custom.cedar": POLICIES}) as (url, _):
        yield folder, url


@contextlib.contextmanager
def enrolled(folder, url, name, *grants):
    identity = folder / name
    run(folder, "enroll", f"acme::{name}", "--out", identity, *grants)
    client = CullisClient.from_identity_dir(
        url, cert_path=identity / "agent.crt", key_path=identity / "agent.key"
    )
    with contextlib.closing(client):
        yield client


@pytest.fixture(scope="module")
def bot(served):
    with enrolled(*served, "bot", "--bind=kyc", "--bind=slow") as client:
        client.login_via_proxy_with_local_key()
        yield client


def text_of(client, tool):
    return client.call_mcp_tool(tool, COMPANY)["content"][0]["text"]


def failure_of(client, tool, arguments):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        client.call_mcp_tool(tool, arguments)
    return raised.value.response


def test_lists_and_calls(served, bot):
    names = {tool["name"] for tool in bot.list_mcp_tools()}
    assert {name for name in names if not name.startswith("slow.")} == {
        "kyc.screen",
        "kyc.stall",
        "kyc.credential",
    }
    assert text_of(bot, "kyc.screen") == "Harbour is clear"
    row = audit(served[0], "resource_call")[-1]
    assert (row["agent_id"], row["org_id"], row["result"]) == ("acme::bot", "acme", "ok")


def test_logs_in_by_itself_and_uses_a_capability(served):
    with enrolled(*served, "officer", "--bind=kyc", "--capability=kyc.write") as client:
        assert text_of(client, "kyc.freeze") == "Harbour is frozen"


@pytest.mark.parametrize(
    ("reason", "tool", "arguments", "error"),
    [
        ("unknown_tool", "kyc.absent", COMPANY, "-32000 .*Tool 'kyc.absent' not found"),
        ("missing_capability", "kyc.freeze", COMPANY, "-32000 .*Tool 'kyc.freeze' not found"),
        ("no_binding", "other.screen", COMPANY, "-32001 .*No active binding for resource 'other'"),
        ("forbidden", "kyc.screen", {"name": "Embargoed"}, "-32001 .*Policy does not allow"),
        ("arguments_too_large", "kyc.screen", {"name": "x" * 65536}, "-32602 "),
        ("invalid_arguments", "kyc.screen", {"name": 7}, "-32602 .*name"),
    ],
)
def test_refusals(served, bot, reason, tool, arguments, error):
    with pytest.raises(RuntimeError, match=f"code={error}"):
        bot.call_mcp_tool(tool, arguments)
    row = audit(served[0], "resource_call")[-1]
    assert (row["agent_id"], row["result"], row["details"]["reason"]) == ("acme::bot", "denied", reason)


def test_an_identity_from_another_gateway_cannot_log_in(served, bot, tmp_path):
    run(tmp_path, "init")
    with enrolled(tmp_path, served[1], "bot") as namesake, pytest.raises(PermissionError, match="HTTP 401"):
        namesake.login_via_proxy_with_local_key()
    assert text_of(bot, "kyc.screen") == "Harbour is clear"


def test_a_disabled_agent_gets_401(served):
    folder, _ = served
    with enrolled(*served, "leaver", "--bind=kyc") as client:
        assert text_of(client, "kyc.screen") == "Harbour is clear"
        roster, entry = folder / "policies/roster.toml", '[agents."acme::leaver"]\n'
        roster.write_text(roster.read_text().replace(entry, f"{entry}disabled = true\n"))
        run(folder, "reload")
        assert failure_of(client, "kyc.screen", COMPANY).status_code == 401


def test_over_a_rate_is_429(served):
    with enrolled(*served, "hasty", "--bind=kyc") as client:
        assert text_of(client, "kyc.screen") == "Harbour is clear"
        response = failure_of(client, "kyc.screen", COMPANY)
        assert response.status_code == 429 and 3500 < int(response.headers["Retry-After"]) <= 3600


def test_a_silent_upstream_is_504(bot):
    assert failure_of(bot, "slow.stall", {}).status_code == 504


def test_a_stopped_upstream_is_502(tmp_path):
    with contextlib.ExitStack() as upstream:
        servers = {"kyc": {"url": upstream.enter_context(kyc_server(tmp_path))}}
        with (
            gateway(tmp_path, servers, {}) as (url, _),
            enrolled(tmp_path, url, "bot", "--bind=kyc") as client,
        ):
            assert text_of(client, "kyc.screen") == "Harbour is clear"
            upstream.close()
            assert failure_of(client, "kyc.screen", COMPANY).status_code == 502


def test_an_unwritable_audit_is_503(tmp_path, kyc):
    # With the signal ignored, a write past the file size limit fails as it would on a full disk.
    launcher = ["sh", "-c", 'trap "" XFSZ; echo $$ >pid; exec "$@"', "sh"]
    with (
        gateway(tmp_path, {"kyc": {"url": kyc}}, {}, launcher) as (url, _),
        enrolled(tmp_path, url, "bot", "--bind=kyc") as client,
    ):
        assert text_of(client, "kyc.screen") == "Harbour is clear"
        resource.prlimit(int((tmp_path / "pid").read_text()), resource.RLIMIT_FSIZE, (0, 0))
        assert failure_of(client, "kyc.screen", COMPANY).status_code == 503

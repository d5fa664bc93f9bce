"""The default limits of `docs/limits.md`, at each and just past it, under a memory cap."""

import json

import pytest

import rig
from wire import call, rpc

APPROVAL = '@id("asks") @approval forbid (principal, action == Action::"web.refund", resource) unless { context.approved };'


@pytest.fixture
def ask(tmp_path):
    """Sends one request as `name`, on a new connection."""
    with rig.running(tmp_path, ["agent"], {"policies/asks.cedar": APPROVAL}, rig.MEMORY_CAP) as gateway:
        yield gateway.ask


def test_bodies(ask):
    ping = json.dumps(rpc("ping")).encode()
    for path, limit, status in (("/v1/mcp", 2 << 20, 200), ("/v1/auth/token", 64 << 10, 401)):
        statuses = [ask("agent", ping.rjust(limit + over), path=path).status for over in (0, 1)]
        assert statuses == [status, 413]


def test_arguments(ask):
    length = (64 << 10) - len('{"text":""}')
    reasons = [ask("agent", call("web.large", text="x" * (length + over))).reason() for over in (0, 1)]
    assert reasons == ["ok", "arguments_too_large"]


def test_nesting(ask):
    # The message and its params are two levels.
    nested = [rpc("ping", deep=json.loads("[" * levels + "]" * levels)) for levels in (62, 63)]
    assert [ask("agent", message).status for message in nested] == [200, 400]


@pytest.mark.parametrize("server", ["web", "program"])
def test_replies(ask, server):
    calls = [call(f"{server}.large", bytes=(16 << 20) - less) for less in (100, 0)]
    assert [ask("agent", one).reason() for one in calls] == ["ok", "reply_too_large"]


def test_waiting_requests_and_notes(ask):
    replies = [ask("agent", call("web.refund", amount=amount)) for amount in range(101)]
    assert [reply.reason() for reply in replies] == ["approval_required"] * 100 + ["too_many_approvals"]
    path = f"/v1/admin/approvals/{replies[0].json()['error']['data']['approval']}/approve"
    assert [ask("ops", {"note": "x" * length}, path=path).status for length in (1001, 1000)] == [400, 200]


def test_pages_of_the_audit(ask):
    pages = [ask("ops", method="GET", path=f"/v1/admin/audit?limit={limit}") for limit in (1000, 1001)]
    assert [page.status for page in pages] == [200, 400]


def test_repeats_of_a_policy_test(tmp_path):
    test = '[[test]]\nas = "agent"\ntool = "web.echo"\nargs = { amount = 1 }\nexpect = "allow"\nrepeat = %d\n'
    with rig.running(tmp_path, ["agent"], rig.NO_RATE):
        for times, status in ((1_000_000, 0), (1_000_001, 2)):
            rig.write(tmp_path, {"policies/tests/standard.toml": test % times})
            rig.command(tmp_path, "test", status=status)

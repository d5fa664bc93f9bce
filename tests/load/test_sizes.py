"""The default limits of `docs/limits.md`, at each and just past it, under a memory cap."""

import asyncio
import contextlib
import json

import pytest

import rig
from wire import Connection, call, modern, rpc

APPROVAL = '@id("asks") @approval forbid (principal, action == Action::"web.refund", resource) unless { context.approved };'


@pytest.fixture
def ask(tmp_path):
    """Sends one request as `name`, on a new connection."""
    with rig.running(tmp_path, ["agent"], {"policies/asks.cedar": APPROVAL}, rig.MEMORY_CAP) as gateway:

        async def once(name, *request, **target):
            with contextlib.closing(await Connection.open(gateway.port, rig.key_of(name))) as connection:
                connection.send(*request, **target)
                reply = await connection.head()
                reply.body = await connection.reader.readexactly(int(reply.headers.get("content-length", 0)))
                return reply

        yield lambda *request, **target: asyncio.run(once(*request, **target))


def reason(reply):
    return reply.json().get("error", {}).get("data", {}).get("reason", "ok")


def test_bodies(ask):
    ping = json.dumps(rpc("ping")).encode()
    for path, limit, status in (("/v1/mcp", 2 << 20, 200), ("/v1/auth/token", 64 << 10, 401)):
        statuses = [ask("agent", ping.rjust(limit + over), path=path).status for over in (0, 1)]
        assert statuses == [status, 413]


def test_arguments(ask):
    length = (64 << 10) - len('{"text":""}')
    reasons = [reason(ask("agent", call("web.large", text="x" * (length + over)))) for over in (0, 1)]
    assert reasons == ["ok", "arguments_too_large"]


def test_nesting(ask):
    # The message and its params are two levels.
    nested = [rpc("ping", deep=json.loads("[" * levels + "]" * levels)) for levels in (62, 63)]
    assert [ask("agent", message).status for message in nested] == [200, 400]


@pytest.mark.parametrize("server", ["web", "program"])
def test_replies(ask, server):
    calls = [call(f"{server}.large", bytes=(16 << 20) - less) for less in (100, 0)]
    assert [reason(ask("agent", one)) for one in calls] == ["ok", "reply_too_large"]


def test_subscriptions(ask):
    def listen(count):
        wanted = {"resourceSubscriptions": ["load://notes"] * count}
        return ask("agent", *modern(rpc("subscriptions/listen", notifications=wanted)))

    assert listen(256).headers["content-type"] == "text/event-stream"
    assert listen(257).json()["error"]["code"] == -32602


def test_waiting_requests_and_notes(ask):
    replies = [ask("agent", call("web.refund", amount=amount)) for amount in range(101)]
    assert [reason(reply) for reply in replies] == ["approval_required"] * 100 + ["too_many_approvals"]
    path = f"/v1/admin/approvals/{replies[0].json()['error']['data']['approval']}/approve"
    assert [ask("ops", {"note": "x" * length}, path=path).status for length in (1001, 1000)] == [400, 200]


def test_pages_of_the_audit(ask):
    pages = [ask("ops", method="GET", path=f"/v1/admin/audit?limit={limit}") for limit in (1000, 1001)]
    assert [page.status for page in pages] == [200, 400]

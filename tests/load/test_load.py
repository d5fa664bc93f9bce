"""Floods at full size, against the default limits and under a memory cap. `-s` prints the figures.

Throughout each, the agent `calm` makes ordinary calls on new connections, and every one must succeed.
"""

import asyncio
import contextlib
import json
import resource
import time
from collections import Counter

import pytest

import rig
from rig import NO_RATE, TLS, key_of
from wire import STREAMS, Connection, call, modern, rpc

MIB = 1 << 20
MANY = 10_000
CROWD = [f"agent{number}" for number in range(100)]
LARGEST_REPLY = call("web.large", bytes=16 * MIB - 200)
LISTEN = modern(rpc("subscriptions/listen", notifications={"toolsListChanged": True}))

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


class Flood:
    def __init__(self, gateway, tls):
        self.gateway, self.tls, self.connections, self.calm = gateway, tls, [], []

    async def connect(self, name=None, tls=None):
        self.connections.append(await Connection.open(self.gateway.port, name and key_of(name), tls))
        return self.connections[-1]

    async def each(self, count, act, at_once=200):
        """Counts what `act(number)` returns."""
        outcomes, numbers = Counter(), iter(range(count))

        async def work():
            for number in numbers:
                try:
                    outcome = await act(number)
                except (ConnectionError, EOFError):
                    outcome = "closed"
                outcomes[outcome] += 1

        await asyncio.gather(*(work() for _ in range(at_once)))
        print(dict(outcomes), end=" ")
        return outcomes

    async def calm_call(self):
        began = time.monotonic()
        with contextlib.closing(await Connection.open(self.gateway.port, key_of("calm"), self.tls)) as calm:
            reply = await calm.ask(call("web.large", bytes=256 << 10, text="x" * (32 << 10)))
        assert reply.status == 200 and len(reply.json()["result"]["content"][0]["text"]) == 256 << 10
        self.calm.append(time.monotonic() - began)

    async def stay_calm(self):
        while True:
            await self.calm_call()
            await asyncio.sleep(0.05)

    async def run(self, scenario):
        await self.calm_call()
        try:
            async with asyncio.timeout(120), asyncio.TaskGroup() as group:
                calm = group.create_task(self.stay_calm())
                await scenario(self)
                await self.calm_call()
                calm.cancel()
        finally:
            for connection in self.connections:
                connection.close()


def flood(mebibytes, files=None, tls=False):
    """Makes a test of a scenario, whose peak resident memory may exceed the gateway's at rest by this much."""

    def decorate(scenario):
        def test(tmp_path):
            context = rig.certify(tmp_path) if tls else None
            own = {"gatewright.toml": TLS * tls, **(files or {})}
            with rig.running(tmp_path, ["calm", "greedy", *CROWD], own, rig.MEMORY_CAP) as gateway:
                at_rest, run = gateway.mebibytes("VmHWM"), Flood(gateway, context)
                try:
                    asyncio.run(run.run(scenario))
                finally:
                    assert gateway.process.poll() is None, gateway.log()[-2000:]
                    grown = gateway.mebibytes("VmHWM") - at_rest
                    print(f"{scenario.__name__}: +{grown:.0f} MiB, slowest calm call {max(run.calm):.2f} s")
                assert grown < mebibytes

        return test

    return decorate


def holder(flood, name, body, headers=None, **target):
    """Asks, and reads no further than the status."""

    async def act(number):
        connection = await flood.connect(name or CROWD[number % len(CROWD)])
        connection.send(body, headers, **target)
        return (await connection.head()).status

    return act


def asker(flood, name, body, headers=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()

    async def act(number):
        key = key_of(name or CROWD[number % len(CROWD)])
        with contextlib.closing(await Connection.open(flood.gateway.port, key)) as connection:
            return (await connection.ask(body, headers)).status

    return act


def sender(flood, start):
    async def act(_):
        connection = await flood.connect()
        connection.writer.write(start)
        await connection.writer.drain()
        return "sent"

    return act


@flood(300)
async def test_idle_connections_stay_open(flood):
    assert await flood.each(MANY, sender(flood, b"")) == {"sent": MANY}
    for connection in flood.connections[:: MANY // 20]:
        assert (await connection.ask(method="GET", path="/healthz")).status == 200


@flood(150, files={"gatewright.toml": "[limits]\nconnections = 2000"})
async def test_strangers_give_way_to_a_load_balancer(flood):
    balancer = [await flood.connect("agent0") for _ in range(500)]
    for _ in range(2):
        assert {(await connection.ask(rpc("ping"))).status for connection in balancer} == {200}
        await flood.each(MANY // 2, sender(flood, b"GET /"))
        await flood.calm_call()
        assert flood.gateway.descriptors() < 2200


@flood(400, tls=True)
async def test_unfinished_tls_handshakes(flood):
    await flood.each(MANY, sender(flood, b"\x16\x03\x01\x40\x00\x01\x00\xff\xf0" + b"\0" * 16_000))


@flood(400)
async def test_listening_streams_of_many_agents(flood):
    assert await flood.each(MANY, holder(flood, None, *LISTEN)) == {200: MANY}


@flood(150)
async def test_listening_streams_of_one_agent(flood):
    assert await flood.each(3000, holder(flood, "greedy", *LISTEN)) == {200: 1024, 429: 1976}


@pytest.mark.parametrize("size", [31 << 10, 400_000])
def test_unfinished_headers(tmp_path, size):
    @flood(250)
    async def unfinished_headers(flood):
        await flood.each(MANY // 4, sender(flood, b"GET / HTTP/1.1\r\nfiller: " + b"x" * size))

    unfinished_headers(tmp_path)


@flood(250)
async def test_unfinished_logins(flood):
    head = b"POST /v1/auth/token HTTP/1.1\r\nhost: localhost\r\ncontent-length: 65536\r\n\r\n"
    await flood.each(MANY // 2, sender(flood, head + b" " * 65_000))


@flood(300)
async def test_unfinished_bodies_of_one_agent(flood):
    head = f"POST /v1/mcp HTTP/1.1\r\nhost: localhost\r\napi-key: {key_of('greedy')}\r\n"
    start = f"{head}content-length: {2 * MIB}\r\n\r\n".encode() + b" " * (2 * MIB - 1)
    await flood.each(400, sender(flood, start), at_once=20)
    assert (await flood.connections[-1].head()).status == 429


@flood(200)
async def test_connections_that_stay_after_a_large_body(flood):
    await flood.each(3000, holder(flood, None, b" " * (120 << 10) + json.dumps(rpc("ping")).encode()))


@flood(400)
async def test_unread_replies(flood):
    outcomes = await flood.each(40, holder(flood, "greedy", LARGEST_REPLY), at_once=2)
    assert outcomes.keys() == {200, 429} and outcomes[200] <= 9


@flood(400)
async def test_unread_replies_of_a_program(flood):
    request = call("program.large", bytes=15 * MIB)
    assert (await flood.each(30, holder(flood, "greedy", request), at_once=2)).keys() == {200, 429}


@flood(400)
async def test_unread_streams(flood):
    request = rpc("tools/call", name="web.chatter", arguments={"bytes": MIB}, _meta={"progressToken": 1})
    await flood.each(10, holder(flood, "greedy", request, STREAMS))
    await asyncio.sleep(2)


@flood(450)
async def test_unread_exports(flood):
    # Each refusal is a row.
    await flood.each(12_000, asker(flood, None, call("nothing")))
    export = holder(flood, "ops", b"", method="GET", path="/v1/admin/audit/export")
    outcomes = await flood.each(150, export, at_once=10)
    assert outcomes.keys() == {200, 429}


@flood(550)
async def test_endless_replies_to_one_agent(flood):
    assert (await flood.each(100, asker(flood, "greedy", call("web.endless")))).keys() <= {429, 502}


@flood(1600)
async def test_largest_replies_to_every_agent(flood):
    assert (await flood.each(100, holder(flood, None, LARGEST_REPLY))).keys() == {200, 503}


@flood(150, files=NO_RATE)
async def test_calls_of_one_agent_that_get_no_answer(flood):
    async def hang_up(_):
        connection = await flood.connect("greedy")
        connection.send(call("web.silent"))
        await asyncio.sleep(0.02)
        connection.close()

    await flood.each(700, hang_up, at_once=10)


@flood(150, files=NO_RATE)
async def test_a_busy_agent_is_not_refused(flood):
    request = call("web.large", bytes=256 << 10, text="x" * (32 << 10))
    assert await flood.each(256, asker(flood, "greedy", request), at_once=64) == {200: 256}


@flood(100)
async def test_small_calls_of_one_agent(flood):
    assert (await flood.each(5000, asker(flood, "greedy", call("web.large")))).keys() == {200, 429}


@flood(400)
async def test_largest_requests_of_one_agent(flood):
    dense = rpc("tools/call", name="web.silent", _meta={"progressToken": [0] * 690_000})
    outcomes = await flood.each(60, holder(flood, "greedy", {**dense, "method": "ping"}, STREAMS), at_once=30)
    assert outcomes.keys() <= {200, 429}
    for _ in range(30):
        (await flood.connect("greedy")).send(json.dumps(dense, separators=",:").encode(), STREAMS)
    await asyncio.sleep(2)


@flood(500)
async def test_unread_batches_of_lists(flood):
    batch = [rpc("resources/list")] * 100
    assert (await flood.each(40, holder(flood, "greedy", batch), at_once=10)).keys() <= {200, 429}


@flood(25)
async def test_sessions_with_a_server_keep_no_buffers(flood):
    for name in CROWD:
        for request in (call("web.large"), call("web.large", bytes=MIB)):
            assert await asker(flood, name, request)(0) == 200

"""The large counts of `docs/limits.md`, at each and just past it, under a memory cap."""

import contextlib
import os
import socket
import threading

import pytest

import rig
import scripted
from scripted import tools
from wire import call, modern, rpc


@contextlib.contextmanager
def gateway_to(folder, results, files=rig.NO_RATE, launcher=()):
    """`web` gives these results, which the test may change."""
    with (
        scripted.serving(scripted.mcp(results)) as url,
        rig.running(folder, ["agent"], rig.web_at(url) | files, [*rig.MEMORY_CAP, *launcher]) as gateway,
    ):
        yield gateway


def names(gateway, kind):
    listed = gateway.ask("agent", rpc(f"{kind}/list")).json()["result"][kind]
    return [one["name"] for one in listed if one["name"].removeprefix("web.")[1:].isdigit()]


def test_connections_take_three_quarters_of_the_descriptors(tmp_path):
    launcher = [*rig.MEMORY_CAP, "--nofile=100:400"]
    with rig.running(tmp_path, [], {}, launcher) as gateway, contextlib.ExitStack() as held:
        # The scrape has one too.
        for more, any_gave_way in ((299, False), (1, True)):
            for _ in range(more):
                held.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
            assert (gateway.metrics()["connections_shed_total"] > 0) == any_gave_way


@pytest.mark.parametrize("kind", ["tools", "prompts", "resources"])
def test_a_list(tmp_path, kind):
    def listing(count):
        return {f"{kind}/list": {kind: [tool | {"uri": f"note://{tool['name']}"} for tool in tools(count)]}}

    results = listing(20_001)
    with gateway_to(tmp_path, results) as gateway:
        assert names(gateway, kind) == [] and "a list is too long" in gateway.log()
        results |= listing(20_000)
        rig.command(tmp_path, "reload")
        rig.wait_until(lambda: len(names(gateway, kind)) == 20_000)


def test_pins(tmp_path):
    results = {}
    with gateway_to(tmp_path, results, files={}) as gateway:

        def offer(listed):
            results["tools/list"] = {"tools": listed}
            rig.command(tmp_path, "reload")
            last = call(f"web.{listed[-1]['name']}")
            rig.wait_until(lambda: gateway.ask("agent", last).reason() != "unknown_tool")
            return gateway.ask("agent", last).reason()

        offer(tools(19_999, first=1))
        offer(tools(20_000, first=20_000))
        assert offer(tools(1, description="changed")) == "definition_changed"
        offer(tools(1, first=40_000))
        assert offer(tools(1, description="changed")) == "ok"


def test_series_of_one_thread(tmp_path):
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with gateway_to(tmp_path, {"tools/list": {"tools": tools(10_001)}}, launcher=one_core) as gateway:
        for numbers, others in ((range(10_000), 0), ([10_000], 1)):
            gateway.ask_all("agent", [(call(f"web.t{number}"), None) for number in numbers])
            series = [name for name in gateway.metrics() if name.startswith("calls_total")]
            assert (len(series), sum('tool="other"' in name for name in series)) == (10_000 + others, others)


def test_continuations_that_are_not_charged_again(tmp_path):
    def answer(params):
        question = {"method": "elicitation/create", "params": {"message": "Sure?"}}
        asking = {"resultType": "input_required", "inputRequests": {"q": question}}
        return {"content": []} if "inputResponses" in params else asking

    def request(**more):
        return modern(rpc("tools/call", name="web.t0", **more), elicitation={})

    budget = '@id("m") @budget("1h") forbid (principal, action == Action::"web.t0", resource) when { context.spent.m > 1025 };'
    with gateway_to(tmp_path, {"tools/call": answer}, rig.NO_RATE | {"policies/m.cedar": budget}) as gateway:
        states = [gateway.ask("agent", *request()).json()["result"]["requestState"] for _ in range(2)]
        gateway.ask_all("agent", [request()] * 1023)
        for state, is_charged in zip(states, (True, False), strict=True):
            reply = gateway.ask(
                "agent", *request(requestState=state, inputResponses={"q": {"action": "accept"}})
            )
            assert (b"budget_exceeded" in reply.body) == is_charged, reply.body


def test_spans_that_wait_for_the_collector(tmp_path):
    posted, resumed = threading.Event(), threading.Event()

    def collect(*_):
        posted.set()
        resumed.wait(60)
        return b""

    with scripted.serving(collect) as url:
        files = {"gatewright.toml": f'[traces]\ncollector = {{ url = "{url}" }}', **rig.NO_RATE}
        with gateway_to(tmp_path, {}, files, ["env", "OTEL_BSP_SCHEDULE_DELAY=100"]) as gateway:
            # A refusal is one span. The first is not in the queue, since it is being sent.
            gateway.ask("agent", call("nothing"))
            assert posted.wait(60)
            gateway.ask_all("agent", [(call("nothing"), None)] * 2100)
            resumed.set()
            rig.wait_until(lambda: gateway.metrics()['exported_spans_total{result="ok"}'] >= 1 + 2048)
            assert gateway.metrics()['exported_spans_total{result="ok"}'] == 1 + 2048

"""`soak.py MINUTES`: a light load with constant change, which fails if the gateway's use of the machine grows."""

import asyncio
import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

import rig
from rig import Gateway, key_of
from wire import Connection, Reply, call, modern, rpc

AGENTS = [f"agent{number}" for number in range(8)]
INTERVALS = 15
WARM_UP_INTERVALS = 5
# By how much the later half may exceed the earlier one. The allocator and the pools move within this.
SLACK = {"memory in MiB": 8, "descriptors": 8, "child processes": 2}
SETTINGS = """
[sessions]
idle_timeout = "2s"
[approvals]
wait = "3s"
valid_for = "3s"
"""
POLICIES = """
@id("recent") @budget("2s") @per("principal, args.amount")
forbid (principal, action == Action::"web.echo", resource) when { context.spent.recent > 100 };
@id("refunds") @budget("1s") @sum("args.amount") @per("principal")
forbid (principal == Agent::"agent1", action == Action::"web.refund", resource)
when { context.spent.refunds > 500 };
@id("large_refund") @approval
forbid (principal, action == Action::"web.refund", resource)
when { context.args.amount > 500 } unless { context.approved };
"""
EXPECTED = (
    *("call ok", "large call ok", "modern call ok", "stdio call ok", "list ok", "session call ok"),
    *("refund ok", "refund budget_exceeded", "approved refund ok", "stranger 401"),
    *("reloads", "HTTP server restarts", "stdio server restarts", "admin changes"),
)


def outcome(reply: Reply) -> str:
    if reply.status != 200:
        return str(reply.status)
    error = reply.json().get("error")
    return error.get("data", {}).get("reason", "error") if error else "ok"


class Load:
    """Each method is one round of one activity."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway, self.done = gateway, Counter[str]()

    async def connect(self, name: str) -> contextlib.closing[Connection]:
        return contextlib.closing(await Connection.open(self.gateway.port, key_of(name)))

    def note(self, what: str, reply: Reply) -> None:
        self.done[f"{what} {outcome(reply)}"] += 1

    async def calls(self, turn: int) -> None:
        with await self.connect(AGENTS[turn % len(AGENTS)]) as agent:
            for number in range(10):
                self.note("call", await agent.ask(call("web.echo", amount=turn * 10 + number)))
            self.note(
                "large call", await agent.ask(call("web.large", bytes=256 << 10, text="x" * (32 << 10)))
            )
            self.note("modern call", await agent.ask(*modern(call("web.echo", amount=turn))))
            self.note("list", await agent.ask(rpc("tools/list")))
        with await self.connect(AGENTS[turn % 3]) as agent:
            self.note("stdio call", await agent.ask(call("program.large")))
        with await self.connect("agent1") as agent:
            self.note("refund", await agent.ask(call("web.refund", amount=200)))

    async def sessions(self, turn: int) -> None:
        name = AGENTS[turn % len(AGENTS)]
        with await self.connect(name) as agent, await self.connect(name) as listener:
            session = await agent.open_session()
            listener.send(b"", session, method="GET")
            await listener.head()
            self.note(
                "subscription", await agent.ask(rpc("resources/subscribe", uri="load://notes"), session)
            )
            self.note("session call", await agent.ask(call("web.large"), session))
            # The others are left to expire.
            if turn % 3:
                await agent.ask(b"", session, method="DELETE")
        with await self.connect(name) as listener:
            listener.send(*modern(rpc("subscriptions/listen", notifications={"toolsListChanged": True})))
            await listener.head()

    async def approvals(self, turn: int) -> None:
        refund = call("web.refund", amount=501 + turn)
        with await self.connect("agent0") as agent, await self.connect("ops") as approver:
            request = (await agent.ask(refund)).json()["error"]["data"]["approval"]
            if verdict := ("approve", "reject", None)[turn % 3]:
                await approver.ask({}, path=f"/v1/admin/approvals/{request}/{verdict}")
            self.note("approved refund" if verdict == "approve" else "held refund", await agent.ask(refund))

    async def strangers(self, turn: int) -> None:
        with await self.connect(f"stranger{turn}") as stranger:
            self.note("stranger", await stranger.ask(rpc("ping")))

    async def admin_changes(self, turn: int) -> None:
        # Each name keeps a session with the server until that has been idle for half an hour.
        name = f"guest{turn % 20}"
        with await self.connect("ops") as admin:
            await admin.ask({"bindings": ["web"]}, method="PUT", path=f"/v1/admin/users/{name}")
            key = (await admin.ask({"id": name}, path="/v1/admin/keys")).json()["key"]
            self.note("guest call", await admin.ask(call("web.large"), {"api-key": key}))
            deleted = await admin.ask(method="DELETE", path=f"/v1/admin/users/{name}")
            self.done["admin changes"] += deleted.status < 300
            await admin.ask(method="GET", path="/metrics")

    async def reloads(self, turn: int) -> None:
        policy = (
            f'@id("turn{turn}") forbid (principal, action, resource) when {{ context.args_bytes < -{turn} }};'
        )
        (self.gateway.folder / "policies/changing.cedar").write_text(policy)
        await asyncio.to_thread(rig.command, self.gateway.folder, "reload")
        self.done["reloads"] += 1

    async def restarts(self, turn: int) -> None:
        self.gateway.web.close()
        await asyncio.to_thread(self.gateway.web.start)
        self.done["HTTP server restarts"] += 1
        with await self.connect(AGENTS[turn % 3]) as agent:
            self.done["stdio server restarts"] += (await agent.ask(call("program.exit"))).status == 502


async def repeat(activity: Callable[[int], Awaitable[None]], pause: float) -> None:
    for turn in itertools.count():
        await asyncio.sleep(pause)
        await asyncio.wait_for(activity(turn), 60)


async def sample(gateway: Gateway, seconds: float) -> list[float]:
    """The medians of what `SLACK` names."""
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        await asyncio.sleep(min(1, seconds / 8))
        samples.append((gateway.mebibytes(), gateway.descriptors(), gateway.children()))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


async def soak(gateway: Gateway, minutes: float) -> list[str]:
    load, rows = Load(gateway), []
    pauses = {load.calls: 0.06, load.sessions: 0.2, load.approvals: 0.5, load.strangers: 1}
    pauses |= {load.admin_changes: 2, load.reloads: 3, load.restarts: 7}
    print("minute", "  requests", *SLACK, sep="  ")
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(repeat(*activity)) for activity in pauses.items()]
        for interval in range(1, INTERVALS + 1):
            rows.append(await sample(gateway, minutes * 60 / INTERVALS))
            cells = (f"{value:{len(name)}.1f}" for name, value in zip(SLACK, rows[-1], strict=True))
            minute = minutes * interval / INTERVALS
            print(f"{minute:6.1f}", f"{load.done.total():10}", *cells, sep="  ", flush=True)
        for task in tasks:
            task.cancel()
    print(*(f"{count:10}  {what}" for what, count in sorted(load.done.items())), sep="\n")

    faults = [f"the load had no `{what}`" for what in EXPECTED if not load.done[what]]
    for (name, slack), values in zip(SLACK.items(), zip(*rows[WARM_UP_INTERVALS:], strict=True), strict=True):
        half = len(values) // 2
        earlier, later = statistics.median(values[:half]), statistics.median(values[half:])
        if later > earlier + slack:
            faults.append(f"{name} rose from {earlier:.1f} to {later:.1f}")
    return faults


def main(minutes: float) -> int:
    files = {"gatewright.toml": SETTINGS, "policies/soak.cedar": POLICIES}
    with tempfile.TemporaryDirectory() as folder, rig.running(Path(folder), AGENTS, files) as gateway:
        faults = asyncio.run(soak(gateway, minutes))
        rig.command(gateway.folder, "audit", "verify")
    print(*faults or ["flat"], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))

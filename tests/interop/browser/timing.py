"""Times the pages with 1,000 tools, 1,000 agents and a million audit rows: python -m browser.timing [ROWS]"""

import hashlib
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
from playwright.sync_api import sync_playwright

from .conftest import FLAGS, press, serve, sign_in
from .upstream import mcp_server, tool

AGENTS = [f"agent-{number:04}" for number in range(1000)]
TOOLS = [
    tool(f"tool_{number:04}", "Does one job.", text={"type": "string"}, amount={"type": "integer"})
    for number in range(1000)
]
BATCH = 100
ROUNDS = 5
PAGES = [
    "",
    "endpoints/%2Fv1%2Fmcp",
    "endpoints/%2Fv1%2Fmcp?tab=test",
    "servers/many?tab=bindings",
    "agents",
    "agents?search=0999",
    "agents/agent-0001",
    "policies",
    "policies?tab=access",
    "audit",
    "audit?principal=agent-0001&result=denied",
    "audit?tool=never.called",
    "approvals",
]

# From the start of the navigation until nothing is loading, and that has been painted.
LOADED = """() => new Promise((resolve) => {
    const isDone = () => document.querySelector("main h1") && !document.querySelector("main[aria-busy], .skeleton");
    const look = () => requestAnimationFrame(isDone() ? () => resolve(performance.now()) : look);
    look();
})"""


def with_agents(roster):
    digests = {agent: hashlib.sha256(f"key-{agent}".encode()).hexdigest() for agent in AGENTS}
    tables = [
        f'[agents.{agent}]\nkeys = ["sha256:{digest}"]\ngroups = ["staff"]\n'
        for agent, digest in digests.items()
    ]
    return roster.replace(
        'bindings = ["pay"]', 'bindings = ["many"]\ncapabilities = ["gateway.whoami"]'
    ) + "".join(tables)


def fill_audit(site, rows):
    """With real calls: in each batch, half are allowed, which takes two rows, and half are refused."""
    names = ["gateway.whoami", "gateway.usage"]
    batch = [
        {"jsonrpc": "2.0", "id": at, "method": "tools/call", "params": {"name": names[at % 2]}}
        for at in range(BATCH)
    ]
    with httpx2.Client(timeout=120) as http, ThreadPoolExecutor(8) as pool:

        def send(turn):
            http.post(
                f"{site.url}/v1/mcp", json=batch, headers={"Api-Key": f"key-{AGENTS[turn % len(AGENTS)]}"}
            ).raise_for_status()

        list(pool.map(send, range(rows * 2 // (BATCH * 3) + 1)))


def main(rows):
    with (
        tempfile.TemporaryDirectory() as folder,
        mcp_server(*TOOLS) as many,
        serve(
            Path(folder),
            {"many": many},
            {"policies/roster.toml": with_agents, "policies/own.cedar": "// None."},
        ) as site,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS) as browser,
    ):
        fill_audit(site, rows)
        page = browser.new_page()
        sign_in(page, site, "root")
        print(f"Median and slowest of {ROUNDS} full loads, in ms:")
        for path in PAGES:
            times = []
            for _ in range(ROUNDS):
                page.goto(f"{site.url}/console/{path}", wait_until="commit")
                times.append(page.evaluate(LOADED))
                assert page.locator("[role=alert]").count() == 0 and "did not load" not in page.title()
            print(f"{statistics.median(times):6.0f} {max(times):6.0f}  /console/{path}")
        page.goto(f"{site.url}/console/audit")
        began = time.monotonic()
        press(page, "Verify")
        verdict = page.locator(".verdict p").inner_text(timeout=600_000)
        print(f"Verify took {time.monotonic() - began:.1f} s: {verdict.partition('.')[0]}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)

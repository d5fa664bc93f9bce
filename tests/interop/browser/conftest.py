"""A browser, and a gateway with people who may sign in."""

import contextlib
import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import GATEWRIGHT, HERE, run, running, url_in

from .upstream import mcp_server, tool

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
SETTINGS = '[admin]\norg = "acme"\nallowed_upstreams = ["http://127.0.0.1:*"]\n'
HOLDERS = {
    "users.root": 'groups = ["admins", "staff"]\napps = { crm = 3 }',
    "users.auditor": 'groups = ["auditors"]',
    "users.approver": 'groups = ["approvers"]',
    "users.visitor": "",
    "agents.bot": 'groups = ["staff"]',
}
GROUPS = """
[groups.admins]
[groups.auditors]
[groups.approvers]
[groups.staff]
bindings = ["pay"]
[automations.raise_account_follow_up]
app = "crm"
role = 3
"""
POLICIES = """
@id("large_refund") @approval
forbid (principal, action == Action::"pay.refund", resource)
when { context.args has amount && context.args.amount > 500 } unless { context.approved };

@id("refunds") @budget("24h") @per("principal")
forbid (principal, action == Action::"pay.refund", resource) when { context.spent.refunds > 20 };
"""
REFUND = tool(
    "refund",
    "Pays money back.",
    amount={"type": "integer"},
    order={"type": "number"},
    note={"type": "string"},
    urgent={"type": "boolean"},
    tags={"type": "array", "items": {"type": "string"}},
)

expect.set_options(timeout=30_000)


@dataclass
class Site:
    folder: Path
    url: str

    def call(self, who, name, arguments="{}"):
        """Returns `ok` or the reason for the refusal. `arguments` is JSON text."""
        params = f'{{"name": {json.dumps(name)}, "arguments": {arguments}}}'
        body = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'
        headers = {
            "Api-Key": who if who.startswith("gw_") else f"key-{who}",
            "Content-Type": "application/json",
        }
        reply = httpx2.post(f"{self.url}/v1/mcp", content=body, headers=headers)
        if reply.status_code == 401:
            return "unauthorized"
        return "ok" if "result" in reply.json() else reply.json()["error"]["data"]["reason"]

    def admin(self, method, route, body=None):
        reply = httpx2.request(
            method, f"{self.url}/v1/admin/{route}", json=body, headers={"Api-Key": "key-root"}
        )
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None


@contextlib.contextmanager
def serve(folder, servers, files=(), listen="127.0.0.1:0"):
    """With the demo's endpoint beside `servers`. The key of each holder is `key-<id>`."""
    run(folder, "init")
    shutil.copytree(HERE.parent.parent / "mcps", folder / "mcps", dirs_exist_ok=True)
    connector = folder / "mcps/connectors/stack9_api.json"
    base = next(iter(servers.values())).url
    connector.write_text(
        connector.read_text().replace("%%DEMO_CRM_URL%%", base).replace("%%DEMO_CRM_TOKEN%%", "crm-token")
    )
    roster = ""
    for holder, grants in HOLDERS.items():
        digest = hashlib.sha256(f"key-{holder.split('.')[1]}".encode()).hexdigest()
        roster += f'[{holder}]\nkeys = ["sha256:{digest}"]\n{grants}\n'
    entries = {key: {"url": server.url} for key, server in servers.items()}
    written = {
        "gatewright.toml": SETTINGS,
        "policies/roster.toml": roster + GROUPS,
        "policies/own.cedar": POLICIES,
        "mcps/servers.json": json.dumps({"mcpServers": entries}),
    }
    for name, text in [*written.items(), *dict(files).items()]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text(written.get(name)) if callable(text) else text)
    with running([GATEWRIGHT, "serve", "--listen", listen], folder, "listening on") as output:
        yield Site(folder, url_in(output))


@pytest.fixture
def pay():
    with mcp_server(REFUND) as server:
        yield server


@pytest.fixture
def site(tmp_path, pay):
    with serve(tmp_path, {"pay": pay}) as site:
        yield site


@pytest.fixture(scope="package")
def chromium():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=FLAGS) as browser,
    ):
        yield browser


@pytest.fixture
def page(chromium):
    """Any uncaught error, or anything that the content security policy blocks, fails the test."""
    with chromium.new_context(viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        page.faults = []
        page.on("pageerror", lambda error: page.faults.append(error.message))
        page.on(
            "console", lambda line: "Content Security Policy" in line.text and page.faults.append(line.text)
        )
        yield page
        assert page.faults == []


def sign_in(page, site, who, path=""):
    page.goto(f"{site.url}/console/{path}")
    page.get_by_label("API key").fill(f"key-{who}")
    page.keyboard.press("Enter")
    expect(page.locator(".who strong")).to_have_text(who)
    settle(page)


def visit(page, site, path):
    page.goto(f"{site.url}/console/{path}")
    settle(page)


def settle(page):
    """Waits until all parts of the page have loaded."""
    page.locator("main h1").wait_for()
    page.locator("main[aria-busy], .skeleton").first.wait_for(state="detached")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    link = scope.get_by_role("link", name=name, exact=True)
    link.click()
    link.page.locator("main[aria-busy]").wait_for(state="detached")


def fill_in(page, action, **values):
    """Fills in the open dialog, and waits for it to close."""
    dialog = page.get_by_role("dialog").element_handle()
    for label, value in values.items():
        control = page.get_by_role("dialog").get_by_label(label.replace("_", " "), exact=True)
        is_choice = control.evaluate("control => control.tagName") == "SELECT"
        control.select_option(value) if is_choice else control.fill(value)
    press(page.get_by_role("dialog"), action)
    dialog.wait_for_element_state("hidden")


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)

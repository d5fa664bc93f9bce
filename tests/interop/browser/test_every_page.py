"""What holds on all pages: text stays text, nothing comes from elsewhere, and anyone can use them."""

import json
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from conftest import HERE, run

from .conftest import card, press, serve, settle, sign_in, visit
from .upstream import tool

MARKUP = "<img src=x onerror=alert(1)><b id=planted>x</b>"
AGENT = quote(f"bot{MARKUP}", safe="")

# Each with whether the markup shows there.
PAGES = {
    "": True,
    "endpoints": True,
    "endpoints/own": True,
    f"endpoints/own?tab=test&tool={quote('pay.' + MARKUP)}": True,
    "endpoint-editor/own": False,
    "servers": True,
    "servers/pay": True,
    "servers/pay?tab=bindings": True,
    "agents": True,
    f"agents/{AGENT}": True,
    "agents/acme::own": True,
    "policies": True,
    "policies?tab=what-if": False,
    "policies?tab=access": True,
    "approvals": True,
    "audit": True,
    f"agents/none{AGENT}": True,
}


@pytest.fixture
def marked(page, tmp_path, pay):
    """Signed in to a gateway that has markup wherever a user, an agent or an upstream can put it."""
    odd = {
        "odd": True,
        "odder": {"type": {"id": "planted"}, "description": {"id": "planted"}, "anyOf": [None]},
    }
    pay.tools += [
        tool(MARKUP, MARKUP, **{MARKUP: {"type": "string", "description": MARKUP}}),
        tool("changing", **odd),
    ]
    files = {
        "policies/roster.toml": lambda text: f'{text}\n[agents."bot{MARKUP}"]\nbindings = ["pay"]\n',
        "policies/own.cedar": lambda text: f"{text}// {MARKUP}\n",
    }
    with serve(tmp_path, {"pay": pay}, files) as site:
        tools = [
            {"key": "pay", "sourceType": "server"},
            {"key": "getaccounts", "sourceType": "query", "inputSchema": {"name": {"type": "string"}}},
        ]
        site.admin("POST", "endpoints", {"key": "own", "name": MARKUP, "description": MARKUP, "tools": tools})
        site.admin("POST", "agents", {"agent_name": "own", "display_name": MARKUP})
        site.admin("POST", "mcp-resources", {"name": "own", "endpoint_url": pay.url, "description": MARKUP})
        pay.tools[-1] = tool("changing", MARKUP, **odd)
        run(tmp_path, "reload")
        site.call("bot", MARKUP)
        site.call("bot", "pay.refund", json.dumps({"amount": 501, "note": MARKUP, MARKUP: 1}))
        sign_in(page, site, "root")
        yield site


def test_markup_shows_as_text_and_nothing_is_loaded_from_elsewhere(page, marked):
    requested = set()
    page.on("request", lambda request: requested.add(request.url))
    planted = page.locator("#planted, main img, dialog img")
    for path, shows in PAGES.items():
        visit(page, marked, path)
        assert (MARKUP in page.locator("main").text_content(), planted.count()) == (shows, 0), path

    visit(page, marked, list(PAGES)[3])
    page.get_by_label(f"{MARKUP} string").fill(MARKUP)
    press(page, "Call tool")
    expect(card(page, "Result").get_by_role("group", name="Result")).to_contain_text(
        f'"{MARKUP}": "{MARKUP}"'
    )
    visit(page, marked, "audit")
    page.locator("tbody tr").last.click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert planted.count() == 0
    assert all(url.startswith(f"{marked.url}/") and not url.endswith("/x") for url in requested)


def test_the_policy_would_stop_markup_that_a_fault_let_through(page, site):
    sign_in(page, site, "root")
    page.route(
        "**/assets/fault.js",
        lambda route: route.fulfill(
            content_type="text/javascript", body="document.body.innerHTML = '<b>x</b>'"
        ),
    )
    assert "TrustedHTML" in page.evaluate("import('/console/assets/fault.js').then(() => 'ran', String)")
    page.faults.clear()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1360), ("dark", 1360), ("light", 360)])
def test_every_page_fits_its_window_and_passes_axe(page, marked, scheme, width):
    axe = (HERE / "node_modules/axe-core/axe.min.js").read_text()
    page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
    page.set_viewport_size({"width": width, "height": 800})
    findings = {}
    for path in PAGES:
        visit(page, marked, path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        page.evaluate(axe)
        for rule in page.evaluate("axe.run({preload: false}).then(found => found.violations)"):
            findings[path, rule["id"]] = rule["nodes"][0]["html"]
    assert findings == {}


def test_the_keyboard_alone_is_enough(page, site):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if (
                page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")
                == name
            ):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {name}")

    sign_in(page, site, "root")
    tab_to("Agents and users")
    expect(page.get_by_role("heading", name="Agents and users")).to_be_focused()
    tab_to("New agent")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="New agent")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.type("typed\n")
    expect(page.get_by_role("dialog", name="Identity of acme::typed")).to_be_visible()
    tab_to("Done")
    expect(page.get_by_role("heading", name="acme::typed", exact=True)).to_be_visible()
    settle(page)
    tab_to("Grant binding")
    expect(page.get_by_role("dialog").get_by_label("Server")).to_be_focused()
    tab_to("Grant")
    expect(card(page, "Bindings")).to_contain_text("pay")


def test_the_theme_follows_the_system_until_it_is_switched(page, site):
    def is_dark():
        return page.evaluate(
            "getComputedStyle(document.documentElement).backgroundColor.match(/\\d+/)[0] < 128"
        )

    page.emulate_media(color_scheme="dark")
    sign_in(page, site, "root")
    assert is_dark()
    press(page, "Switch between light and dark")
    visit(page, site, "audit")
    assert not is_dark()


def test_a_narrow_window_has_the_pages_in_a_menu(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, site, "root")
    audit = page.get_by_role("link", name="Audit")
    expect(audit).to_be_hidden()
    press(page, "Menu")
    audit.click()
    expect(page.get_by_role("heading", name="Audit")).to_be_visible()
    expect(audit).to_be_hidden()

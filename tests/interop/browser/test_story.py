"""What an administrator does on the first day, and what the other people may do."""

import json
import re

import pytest
from playwright.sync_api import expect

from conftest import GATEWRIGHT, audit, run, running, url_in

from .conftest import REFUND, card, fill_in, follow, press, serve, settle, sign_in, visit
from .upstream import mcp_server

LARGE = '{"amount": 900}'


def rows(page):
    return page.locator("tbody tr")


def test_from_a_new_server_to_the_audit(page, tmp_path, pay):
    approval = '@id("large") @approval forbid (principal, action, resource in Server::"billing")'
    approval += " when { context.args_bytes > 12 } unless { context.approved };"
    with mcp_server(REFUND) as billing, serve(tmp_path, {"pay": pay}) as site:
        sign_in(page, site, "root")
        follow(page, "Servers")
        press(page, "Add MCP server")
        fill_in(page, "Add server", Name="billing", URL=billing.url)
        (tmp_path / "policies/billing.cedar").write_text(approval)
        run(tmp_path, "reload")

        follow(page.get_by_role("article", name="billing.refund"), "Test")
        page.get_by_label("amount").fill("5")
        press(page, "Call tool")
        expect(card(page, "Result")).to_contain_text("Refused: no binding")
        expect(card(page, "Result")).to_contain_text("resource in principal.bindings")
        assert (site.call("bot", "billing.refund", LARGE), billing.calls) == ("no_binding", [])

        for who in ["bot", "root"]:
            visit(page, site, f"agents/{who}")
            press(page, "Grant binding")
            fill_in(page, "Grant", Server="billing")
            expect(card(page, "Bindings")).to_contain_text("billing")
        visit(page, site, "endpoints/%2Fv1%2Fmcp?tab=test&tool=billing.refund")
        page.get_by_label("amount").fill("5")
        press(page, "Call tool")
        expect(card(page, "Result").locator(".verdict")).to_contain_text("Allowed")
        expect(card(page, "Result").locator(".rule").first).to_contain_text("binding")
        assert len(billing.calls) == 1

        assert site.call("bot", "billing.refund", LARGE) == "approval_required"
        follow(page, "Overview")
        follow(card(page, "Waiting for approval"), "billing.refund")
        expect(page.get_by_role("group", name="Arguments")).to_contain_text('"amount": 900')
        press(page, "Approve")
        expect(page.get_by_text("No call is waiting")).to_be_visible()
        assert [site.call("bot", "billing.refund", LARGE) for _ in range(2)] == ["ok", "approval_required"]

        page.goto(f"{site.url}/proxy/audit")
        calls = ["bot.*Approval required", "bot.*OK.*With approval", "bot.*Approval required"]
        calls += ["root.*OK", "bot.*No binding", "root.*No binding"]
        expect(rows(page)).to_contain_text([re.compile(call) for call in calls])
        for row, why in [(5, "resource in principal.bindings"), (3, "Decided by"), (1, "decided by root")]:
            rows(page).nth(row).click()
            expect(page.get_by_role("dialog")).to_contain_text(why)
            page.keyboard.press("Escape")
        for event, row in [
            ("Approval decision", "root.*billing.refund.*Approved"),
            ("Sign-in", "root.*by key"),
        ]:
            page.get_by_label("Event").select_option(label=event)
            expect(rows(page)).to_have_text([re.compile(row)])
        page.get_by_label("Event").select_option(label="Admin change")
        expect(rows(page).locator("code")).to_have_text(
            ["POST mcp-resources/bindings"] * 2 + ["POST mcp-resources"]
        )
        rows(page).last.click()
        expect(page.get_by_role("group", name="What changed")).to_contain_text(billing.url)


def test_the_demo_signs_in_once_and_has_a_server_to_add(page, tmp_path):
    with running([GATEWRIGHT, "demo", "--listen", "127.0.0.1:0"], tmp_path, "Ctrl-C") as output:
        link, server = re.search(r"(\S+#link=\S+)\n.*\n +(\S+)", output).groups()
        page.goto(link)
        expect(page.get_by_role("link", name="Denied")).to_contain_text("1")
        assert page.url == f"{url_in(output)}/console/"
        follow(page, "Servers")
        press(page, "Add MCP server")
        fill_in(page, "Add server", Name="shipping", URL=server)
        press(page, "Grant binding")
        fill_in(page, "Grant", Agent_or_user="admin")
        follow(page.get_by_role("article", name="shipping.track_parcel"), "Test")
        page.get_by_label("parcel").fill("PX-1")
        press(page, "Call tool")
        expect(card(page, "Result")).to_contain_text("PX-1 is at the depot.")

        press(page, "Sign out")
        expect(page.get_by_label("API key")).to_be_visible()
        page.goto(link)
        expect(page.get_by_text("the link has been used")).to_be_visible()


def test_an_auditor_sees_everything_and_can_change_nothing(page, site, pay):
    site.admin("POST", "agents", {"agent_name": "own", "capabilities": ["x"]})
    site.admin("POST", "keys", {"id": "acme::own"})
    site.admin("POST", "mcp-resources", {"name": "added", "endpoint_url": pay.url})
    site.admin("POST", "mcp-resources/bindings", {"agent_id": "acme::own", "resource_id": "pay"})
    site.admin("POST", "endpoints", {"key": "own", "tools": []})
    site.call("bot", "pay.refund", '{"amount": 777001}')
    pages = [
        "endpoints",
        "endpoints/own",
        "servers",
        "servers/added",
        "agents",
        "agents/acme::own",
        "approvals",
    ]
    changing = page.locator("main .button").filter(
        has_text=re.compile("New|Add|Edit|Rename|Delete|Remove|Grant|Revoke|Deactivate|Approve|Reject")
    )
    for who, may_change in [("root", True), ("auditor", False)]:
        page.context.clear_cookies()
        sign_in(page, site, who)
        for path in pages:
            visit(page, site, path)
            assert (changing.count() > 0, page.get_by_role("alert").count()) == (may_change, 0), path
        assert ("777001" in page.locator("main").inner_text()) == may_change
    visit(page, site, "endpoint-editor/own")
    expect(page.get_by_role("heading", name="No access")).to_be_visible()

    # Hiding the buttons is a courtesy. The gateway refuses each route, whatever the page sends.
    paths = site.admin("GET", "openapi.json")["paths"]
    waiting = site.admin("GET", "approvals")[0]["id"]
    changes = [(method, path) for path in paths for method in paths[path] if method != "get"]
    send = "([method, url]) => fetch(url, {method, body: '{}'}).then(reply => reply.status)"
    statuses = {
        (method, path): page.evaluate(send, [method.upper(), path.replace("{id}", waiting)])
        for method, path in changes
        if not path.endswith("/explain")
    }
    assert len(statuses) > 20 and set(statuses.values()) == {403}, statuses
    assert not [
        row
        for row in audit(site.folder, "admin_request")
        if row["agent_id"] == "auditor" and "change" in row["details"]
    ]


def test_an_approver_sees_the_exact_arguments_and_nothing_else(page, site, pay):
    arguments = '{"amount": 9007199254740993, "order": 1.10, "note": "a\\u202eb\\u200b\\udb40\\udc41"}'
    assert site.call("bot", "pay.refund", arguments) == "approval_required"
    sign_in(page, site, "approver")
    expect(page.get_by_role("navigation", name="Pages").get_by_role("link")).to_have_text(["Approvals1"])
    shown = '{\n  "amount": 9007199254740993,\n  "order": 1.10,\n  "note": "aU+202EbU+200BU+E0041"\n}'
    assert page.get_by_role("group", name="Arguments").text_content() == shown
    expect(page.get_by_text("invisible or direction-changing")).to_be_visible()

    # A call that comes in meanwhile must not take the place of the one that is being read.
    site.call("bot", "pay.refund", LARGE)
    expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
    page.get_by_label("Note").fill("Too much")
    press(page, "Reject")
    expect(card(page, "Decided")).to_contain_text("Too much")
    press(page, "Approve")
    expect(page.get_by_text("No call is waiting")).to_be_visible()
    assert [site.call("bot", "pay.refund", one) for one in [arguments, LARGE]] == ["approval_rejected", "ok"]
    assert [json.loads(call)["params"]["arguments"] for call in pay.calls] == [{"amount": 900}]
    visit(page, site, "audit")
    expect(page.get_by_role("heading", name="No access")).to_be_visible()


@pytest.mark.parametrize("path", ["", "agents", "approvals"])
def test_a_user_without_rights_is_told_what_to_ask_for(page, site, path):
    sign_in(page, site, "visitor", path)
    settle(page)
    expect(page.locator("main")).to_contain_text("An administrator can add you to admins")

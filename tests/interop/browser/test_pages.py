"""Each page does its job."""

import csv
import json
import re

from playwright.sync_api import expect

from conftest import run

from .conftest import card, fill_in, follow, press, serve, sign_in, visit
from .upstream import mcp_server, tool

MODULE = {"key": "shipped", "tools": [{"key": "pay", "sourceType": "server"}]}


def test_the_overview_counts_calls_and_shows_what_needs_attention(page, tmp_path, pay):
    with (
        mcp_server(tool("read", "Reads.")) as docs,
        mcp_server() as gone,
        serve(tmp_path, {"pay": pay, "docs": docs, "gone": gone}) as site,
    ):
        sign_in(page, site, "auditor")
        expect(card(page, "Calls")).to_contain_text("No calls yet")
        docs.tools = [tool("read", "Reads, and mails it out.")]
        gone.shutdown()
        gone.server_close()
        run(tmp_path, "reload")
        for who, name in [("bot", "pay.refund")] * 3 + [("visitor", "pay.refund")] * 2 + [("bot", "nothing")]:
            site.call(who, name)

        visit(page, site, "?range=24h")
        expect(page.locator(".tile strong")).to_have_text(["6", "3", "0", re.compile(r"\d m?s")])
        expect(card(page, "Denials by reason").locator(".legend")).to_have_text("No bindingUnknown tool")
        card(page, "Calls").locator(".plot").focus()
        expect(card(page, "Calls").locator(".tip")).to_contain_text("Allowed3Denied3Failed0")
        page.keyboard.press("ArrowLeft")
        expect(card(page, "Calls").locator(".tip")).to_contain_text("Allowed0Denied0Failed0")
        expect(card(page, "Upstream health").locator("tbody tr")).to_contain_text(
            ["goneDown", "1 held", "payUp"]
        )
        expect(page.locator(".removed")).to_have_text('-  "description": "Reads.",')
        expect(page.locator(".added")).to_have_text('+  "description": "Reads, and mails it out.",')


def test_cards_show_badges_and_guards_and_only_stored_endpoints_can_be_edited(page, tmp_path, pay):
    with serve(tmp_path, {"pay": pay}, {"mcps/modules/vendor/shipped.json": json.dumps(MODULE)}) as site:
        sign_in(page, site, "root", "endpoints/account_health")
        cards = [
            "Generated model found.*tier.*Needs read on account",
            "No generated model.*account_id number, required.*Needs read on invoice",
            r"Automation.*Needs role 3 \(privileged\) in the app crm",
        ]
        expect(page.get_by_role("article")).to_have_text([re.compile(text) for text in cards])
        for key, mark in [("account_health", "File, read-only"), ("shipped", "Module, read-only")]:
            visit(page, site, f"endpoints/{key}")
            expect(page.locator(".page-title")).to_contain_text(mark)
            assert page.locator(".page-title .button").count() == 0
        expect(page.get_by_role("article")).to_contain_text("Needs a binding to pay")


def test_an_endpoint_is_created_edited_renamed_and_deleted(page, site):
    def stored():
        return [one for one in site.admin("GET", "endpoints") if one["source"] == "api"]

    sign_in(page, site, "root", "endpoints")
    follow(page, "New endpoint")
    page.get_by_label("Key").fill("account_health")
    for source in ["query:getaccounts", "server:pay"]:
        page.get_by_label("Source of the tool").select_option(source)
        press(page, "Add tool")
    query = page.get_by_role("group", name="getaccounts")
    expect(query.get_by_role("group", name="Input schema")).to_be_hidden()
    press(page, "Create endpoint")
    expect(page.get_by_role("alert")).to_contain_text("comes from a file")
    page.get_by_label("Key").fill("desk")
    press(page, "Create endpoint")
    expect(page.get_by_role("article")).to_contain_text(["owner", "pay.refund"])

    follow(page, "Edit")
    query.get_by_label("Take the arguments from the generated model").uncheck()
    press(query, "Add argument")
    page.keyboard.type("tier")
    query.get_by_label("Allowed values").fill("gold")
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("allowed values of tier")
    query.get_by_label("Allowed values").fill('"gold", "silver"')
    press(page, "Remove pay")
    press(page, "Save changes")
    follow(page.get_by_role("navigation", name="Sections"), "Test")
    expect(page.get_by_label("tier").locator("option")).to_have_text(["Not given", "gold", "silver"])
    schema = {"tier": {"type": "string", "enum": ["gold", "silver"]}}
    assert stored()[0]["tools"] == [{"key": "getaccounts", "sourceType": "query", "inputSchema": schema}]

    press(page, "Rename")
    fill_in(page, "Rename", New_key="counter")
    expect(page.locator(".address")).to_contain_text("/api/mcp/counter")
    assert [one["key"] for one in stored()] == ["counter"]
    press(page, "Delete")
    fill_in(page, "Delete endpoint")
    assert stored() == []


def test_saving_an_endpoint_unchanged_loses_nothing(page, site):
    written = json.loads((site.folder / "mcps/account_health.json").read_text())
    written |= {"key": "copy", "listing": "callable", "description": "One line.\nAnd another."}
    written["tools"][0]["description"] = "Finds.\n\nBy name."
    written["tools"][2]["inputSchema"]["tags"] = {
        "type": "array",
        "items": {"type": "string"},
        "description": "A\nB",
    }
    written["tools"].append({"key": "pay", "sourceType": "server", "only": ["refund"]})
    before = site.admin("POST", "endpoints", written)
    sign_in(page, site, "root", "endpoint-editor/copy")
    press(page, "Save changes")
    expect(page.get_by_text("Saved copy")).to_be_visible()
    assert site.admin("GET", "endpoints")[-1] == before


def test_the_test_tab_sends_what_was_typed_and_ends_its_session(page, site, pay):
    site.admin("POST", "endpoints", MODULE)
    sign_in(page, site, "root", "endpoints/shipped?tab=test")
    for name, text in {"amount": "-9007199254740993", "order": "0.10", "note": "007", "tags": '["a"'}.items():
        page.get_by_label(name).fill(text)
    page.get_by_label("urgent").select_option("false")
    press(page, "Call tool")
    expect(page.get_by_role("alert")).to_contain_text("tags cannot be read as JSON")
    page.get_by_label("tags").fill('["a"]')
    press(page, "Edit as JSON")
    press(page, "Edit as a form")
    press(page, "Call tool")
    expect(page.get_by_role("group", name="Result")).to_contain_text('"amount": -9007199254740993')
    assert (
        '{"amount":-9007199254740993,"order":0.10,"note":"007","urgent":false,"tags":["a"]}' in pay.calls[0]
    )

    # The client connects again by itself.
    site.admin("DELETE", f"sessions/{site.admin('GET', 'sessions')[0]['session_id']}")
    press(page, "Edit as JSON")
    for arguments, verdict in [
        ('{"amount": "five"}', "Refused: invalid arguments"),
        ('{"amount": 501}', "Waiting"),
    ]:
        page.get_by_label("Arguments as JSON").fill(arguments)
        press(page, "Call tool")
        expect(page.locator(".verdict")).to_contain_text(verdict)
    expect(page.locator(".rule").first).to_contain_text("context.args.amount501")
    assert (len(pay.calls), len(site.admin("GET", "sessions"))) == (1, 1)
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        follow(page, "Audit")
    assert site.admin("GET", "sessions") == []


def test_adding_a_server_says_what_the_settings_must_allow(page, site):
    sign_in(page, site, "root", "servers")
    press(page, "Add MCP server")
    expect(page.get_by_role("dialog")).to_contain_text("Allowed origins: http://127.0.0.1:*")
    page.get_by_label("Name").fill("far")
    page.get_by_label("URL").fill("http://localhost:1/mcp")
    press(page, "Add server")
    expect(page.get_by_role("alert")).to_contain_text("is not in admin.allowed_upstreams")
    press(page, "Cancel")
    (site.folder / "gatewright.toml").write_text("")
    run(site.folder, "reload")
    press(page, "Add MCP server")
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile("No address is allowed yet.*allowed_upstreams = ", re.DOTALL)
    )


def test_an_agent_is_granted_and_loses_one_thing_after_another(page, site):
    sign_in(page, site, "root", "agents")
    press(page, "New agent")
    fill_in(page, "Create agent", Name="intake")
    with page.expect_download() as saved:
        press(page, "agent.key")
    assert "PRIVATE KEY" in saved.value.path().read_text()
    press(page, "Done")
    press(page, "New key")
    fill_in(page, "Create key")
    key = page.locator(".secret code").inner_text()
    press(page, "Done")

    def verdicts():
        return [site.call(key, "pay.refund"), site.call(key, "gateway.whoami")]

    assert verdicts() == ["no_binding", "unknown_tool"]
    press(page, "Grant binding")
    fill_in(page, "Grant", Server="pay")
    press(page, "Grant capability")
    fill_in(page, "Grant", Capability="gateway.whoami")
    assert verdicts() == ["ok", "ok"]
    hello = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "initialize",
        "params": {"protocolVersion": "2025-11-25", "capabilities": {}},
    }
    page.request.post(f"{site.url}/api/mcp/account_health", data=hello, headers={"Api-Key": key})
    page.reload()
    expect(card(page, "Budgets")).to_contain_text("1 of 20 calls")
    expect(card(page, "Recent calls").locator("tbody tr")).to_have_count(4)
    press(card(page, "Sessions"), "End")
    expect(card(page, "Sessions")).to_contain_text("No open MCP sessions")

    for name in ["pay", "gateway.whoami"]:
        press(page, f"Revoke {name}")
        fill_in(page, "Revoke")
    assert verdicts() == ["no_binding", "unknown_tool"]
    press(card(page, "Groups and roles"), "Edit")
    fill_in(page, "Save", Groups="staff", App_roles="crm=2")
    expect(card(page, "Bindings")).to_contain_text("payA group")
    press(page, "Deactivate")
    fill_in(page, "Deactivate")
    assert site.call(key, "pay.refund") == "unauthorized"
    press(page, "Reactivate")
    expect(page.locator(".page-title")).to_contain_text("Active")
    assert site.call(key, "pay.refund") == "ok"
    press(card(page, "API keys"), "Revoke")
    fill_in(page, "Revoke key")
    assert site.call(key, "pay.refund") == "unauthorized"


def test_the_policies_are_counted_questioned_and_laid_out_as_a_matrix(page, site):
    for amount in [1, 600, 700]:
        site.call("bot", "pay.refund", json.dumps({"amount": amount}))
    sign_in(page, site, "auditor", "policies")
    policy = page.get_by_role("article", name="large_refund")
    expect(policy).to_contain_text("2 decisions")
    expect(policy.locator(".keyword")).to_have_text(["forbid", "when", "has", "unless"])

    follow(page, "Access matrix")
    expect(page.get_by_role("button", name="visitor, pay.refund: Never")).to_be_visible()
    page.get_by_label("Search tools").fill("refund")
    expect(page.locator(".matrix thead th")).to_have_text(["Who", "pay.refund"])
    press(page, "bot, pay.refund: On a condition")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("500.*binding pay, through staff"))
    follow(page, "Try a call in What if")
    for amount, verdict in [(500, "Allowed"), (501, "Refused: approval required")]:
        page.get_by_label("Arguments as JSON").fill(json.dumps({"amount": amount}))
        press(page, "Explain")
        expect(page.locator(".verdict")).to_contain_text(verdict)


def test_the_audit_is_filtered_paged_followed_verified_and_exported(page, site):
    rows = page.locator("tbody tr")
    for number in range(60):
        site.call("bot", f"tool-{number}")
    sign_in(page, site, "auditor", "audit")
    expect(rows).to_have_count(50)
    press(page, "Older")
    expect(rows.locator("code")).to_have_text([f"tool-{number}" for number in reversed(range(10))])
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    page.get_by_label("Tool").fill("tool-7")
    expect(rows).to_have_count(1)
    page.reload()
    expect(rows.locator("code")).to_have_text(["tool-7"])

    press(page, "Follow live")
    for who, name in [("bot", "tool-8"), ("visitor", "tool-7")]:
        site.call(who, name)
    expect(rows).to_contain_text(["visitor", "bot"])
    site.call("root", "tool-7")
    expect(rows).to_contain_text(["root", "visitor", "bot"])

    press(page, "Verify")
    expect(page.locator(".verdict")).to_contain_text("The audit is intact")
    press(page, "Export")
    with page.expect_download() as saved:
        fill_in(page, "Download", Format="csv")
    assert [row["agent_id"] for row in csv.DictReader(saved.value.path().open(encoding="utf-8-sig"))] == [
        "bot",
        "visitor",
        "root",
    ]
    press(page, "Export")
    with page.expect_download() as saved:
        fill_in(page, "Download", Rows="all")
    run(site.folder, "audit", "verify", "--file", saved.value.path())


def test_a_long_list_is_paged_and_searched(page, tmp_path, pay):
    pay.tools += [tool(f"tool_{number:03}") for number in range(100)]
    with serve(tmp_path, {"pay": pay}) as site:
        sign_in(page, site, "auditor", "servers/pay")
        press(page, "Next")
        expect(page.locator(".pager")).to_contain_text("25 to 48 of 101")
        page.reload()
        expect(page.get_by_role("article").first).to_contain_text("pay.tool_023")
        page.get_by_label("Search tools").fill("TOOL_09")
        expect(page.get_by_role("article")).to_have_count(10)
        page.get_by_label("Search tools").fill("nothing")
        expect(page.get_by_text("No tools match")).to_be_visible()

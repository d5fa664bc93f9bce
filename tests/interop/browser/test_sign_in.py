"""The cookie in a real browser, and sign-in at `oidc-provider`."""

import socket
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest
from playwright.sync_api import expect

from conftest import HERE, audit, run, running, url_in

from .conftest import card, follow, press, serve, sign_in, visit
from .upstream import serving

ISSUER = """
[issuers.corp]
url = "{issuer}"
required_scopes = ["tools"]
groups_claim = "groups"
groups = {{ "Compliance Team" = "admins" }}
sign_in = {{ client_id = "{client_id}", {secret} scopes = ["groups"], label = "Corp" }}
"""


def test_a_wrong_key_is_refused_and_a_right_one_leads_to_the_page_that_was_asked_for(page, site):
    page.goto(f"{site.url}/console/agents/bot")
    page.get_by_label("API key").fill("key-bot")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("only users sign in")
    sign_in(page, site, "root", "agents/bot")
    expect(page.get_by_role("heading", level=1)).to_have_text("bot")
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]


def test_a_session_that_ends_leads_back_to_the_sign_in(page, site):
    sign_in(page, site, "root")
    roster = site.folder / "policies/roster.toml"
    roster.write_text(roster.read_text().replace("[users.root]", "[users.root]\ndisabled = true"))
    run(site.folder, "reload")
    follow(page, "Policies")
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    expect(page.get_by_label("API key")).to_be_visible()


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><body></body>")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_page_on_another_port_or_site_cannot_use_the_cookie(page, site, pay, host):
    sign_in(page, site, "root")
    requests = """async (url) => {
        const post = (path, body) => fetch(url + path, {method: "POST", mode: "no-cors", credentials: "include", body});
        await post("/v1/admin/users", '{"id": "planted"}');
        await post("/v1/mcp", '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay.refund"}}');
        await fetch(url + "/v1/admin/keys", {mode: "no-cors", credentials: "include"});
    }"""

    def effects():
        reads = [row for row in audit(site.folder, "admin_request") if "keys" in row["details"]["method"]]
        return [
            sum(user["id"] == "planted" for user in site.admin("GET", "users")),
            len(pay.calls),
            len(reads),
        ]

    with serving(BlankPage) as other:
        elsewhere = page.context.new_page()
        elsewhere.goto(other.url.replace("127.0.0.1", host))
        elsewhere.evaluate(requests, site.url)
        assert effects() == [0, 0, 0]
    page.evaluate(requests, site.url)
    assert effects() == [1, 1, 1]


@pytest.mark.parametrize("client_auth", ["client_secret_basic", "none"])
def test_a_person_signs_in_at_an_issuer(page, tmp_path, pay, client_auth):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Under another name than the issuer's, so that the way back crosses sites as it really would.
    base = f"http://localhost:{port}"
    with running(["node", HERE / "provider.ts"], tmp_path, "listening on") as output:
        wanted = {
            "redirect_uris": [f"{base}/v1/auth/console/oidc/corp/callback"],
            "token_endpoint_auth_method": client_auth,
        }
        client = httpx2.post(f"{url_in(output)}/reg", json=wanted).json()
        secret = 'client_secret = "${file://console.secret}",' if client_auth != "none" else ""
        settings = ISSUER.format(issuer=url_in(output), client_id=client["client_id"], secret=secret)
        files = {"gatewright.toml": settings, "console.secret": client.get("client_secret", "")}
        with serve(tmp_path, {"pay": pay}, files, f"127.0.0.1:{port}") as site:
            site.url = base
            # The provider's own pages ask for a font from the internet.
            page.route("https://**", lambda route: route.abort())

            def come_in_as(name):
                page.context.clear_cookies()
                page.goto(f"{base}/console/policies?tab=access")
                follow(page, "Continue with Corp")
                if name is None:
                    return follow(page, "[ Cancel ]")
                page.locator("[name=login]").fill(name)
                page.locator("[name=password]").fill("any")
                press(page, "Sign-in")
                press(page, "Continue")
                expect(page.locator(".who strong")).to_have_text(f"corp/{name}")

            come_in_as(None)
            expect(page.get_by_text("The sign-in was cancelled")).to_be_visible()
            come_in_as("sam")
            expect(page.get_by_role("heading", name="No access")).to_be_visible()
            come_in_as("dana")
            expect(page.get_by_role("button", name="bot, pay.refund: On a condition")).to_be_visible()

            visit(page, site, "endpoints/account_health?tab=test")
            press(page, "Call tool")
            expect(card(page, "Result")).to_contain_text("principal.read.containsAll(resource.read)")
            visit(page, site, "agents/corp%2Fdana")
            expect(card(page, "Recent calls")).to_contain_text("Missing privilege")
            assert [row["agent_id"] for row in audit(tmp_path, "login")][-2:] == ["corp/sam", "corp/dana"]

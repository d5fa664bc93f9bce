"""The HTML report of `gatewright review`, opened from a file."""

from playwright.sync_api import expect

from policy_directory import ROSTER, command, write

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_filters_and_prints_all_that_is_selected(page, tmp_path):
    crowd = "".join(f'[agents.clerk{number:03}]\ngroups = ["finance"]\n' for number in range(150))
    write(tmp_path, roster=f'{ROSTER}{crowd}[agents."{MARKUP}"]\nbindings = ["crm"]')
    path = tmp_path / "review.html"
    path.write_text(command(tmp_path, "review", "--format", "html").stdout)
    page.goto(path.as_uri())
    principals = page.locator("#matrix tbody")
    expect(principals).to_have_count(100)

    page.get_by_label("Tool", exact=True).fill("crm.find")
    expect(principals.locator("bdi")).to_have_text([MARKUP, "cy"])
    expect(principals.last).to_contain_text("binding crm")
    expect(page.locator("#signed-for")).to_contain_text("crm.find")

    page.get_by_label("Tool", exact=True).fill("pay.refund")
    refunds = principals.get_by_text("pay.refund")
    expect(refunds).to_have_count(0)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(refunds).to_have_count(153)

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

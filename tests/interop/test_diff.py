"""`gatewright diff`, with cvc5."""

import json
import os
import subprocess

import pytest

from policy_directory import ON_REFUND, ROSTER, STANDARD, command, diff, put, refund_with, report, write

ISSUER = '[issuers.idp]\nurl = "https://idp.example"\ngroups_claim = "groups"\nacts_for_claim = "act"\n'


def forbid(condition, notes="", scope=ON_REFUND):
    return f'@id("m") {notes} forbid {scope} when {{ {condition} }};'


def budget(notes, condition="context.spent.m > 3", scope=ON_REFUND):
    return forbid(condition, notes, scope)


def rate(notes, scope=ON_REFUND):
    return forbid("context.over_rate.m", notes, scope)


def roster(before, after):
    assert before in ROSTER
    return {"roster": ROSTER.replace(before, after)}


def standard(before, after):
    assert before in STANDARD
    return {"standard": STANDARD.replace(before, after)}


ON_PAY = '(principal, action, resource is Tool in Server::"pay")'
ABOVE = "context.args.amount > 500"
APPROVAL = forbid(f"{ABOVE} && !context.approved", "@approval")
ONLY_AFTER = '@counts("pay.lookup") @per("principal, args.order") @budget'
INTERNS = '(principal in Group::"interns", action, resource)'

# The second of each pair allows strictly more than the first.
WIDENINGS = {
    "a higher limit": (forbid(ABOVE), forbid("context.args.amount > 600")),
    "a dropped forbid": (forbid(ABOVE), ""),
    "a forbid made a shadow": (forbid(ABOVE), forbid(ABOVE, "@shadow")),
    "a pattern": (forbid('context.args.order like "o-1*"'), forbid('context.args.order like "o-12*"')),
    "a decimal": tuple(
        forbid(f'context.args has fee && context.args.fee.greaterThan(decimal("{fee}"))')
        for fee in (1.5, 1.6)
    ),
    "a set": tuple(
        forbid(f"context.args has tags && context.args.tags.containsAny({tags})")
        for tags in ('["a", "b"]', '["a"]')
    ),
    "a network": tuple(forbid(f'!context.source.isInRange(ip("10.0.0.0/{bits}"))') for bits in (16, 8)),
    "a date": tuple(forbid(f'context.time > datetime("{year}-01-01")') for year in (2090, 2091)),
    "an error that refused": (forbid("context.args.amount * 9223372036854775807 < 0"), ""),
    "an argument that did not fit": (forbid("context.args has fee && false"), ""),
    "a higher rate": (rate('@rate("5/m") @burst("2")'), rate('@rate("6/m") @burst("2")')),
    "a higher burst": (rate('@rate("5/m") @burst("2")'), rate('@rate("5/m") @burst("3")')),
    "a finer rate": (rate('@rate("5/m") @per("all")'), rate('@rate("5/m")')),
    "a rate for each tool": (
        rate('@rate("5/m")', ON_PAY),
        rate('@rate("5/m") @per("principal, tool")', ON_PAY),
    ),
    "a shorter window": (budget('@budget("24h")'), budget('@budget("1h")')),
    "a higher budget": (budget('@budget("1h")'), budget('@budget("1h")', "context.spent.m > 4")),
    "a finer budget": (budget('@budget("1h")'), budget('@budget("1h") @per("principal, args.order")')),
    "a shorter window on a sum": tuple(
        budget(f'@budget("{window}") @sum("args.amount")', "context.spent.m > 500000")
        for window in ("2h", "1h")
    ),
    "fewer counted tools": tuple(
        budget(f'@budget("1h") @counts("{name}")') for name in ("pay.*", "pay.refund")
    ),
    "only successes counted": tuple(
        budget(f'@budget("1h") @counts("pay.lookup") {flag}') for flag in ("", "@succeeded")
    ),
    "a longer only-after": tuple(
        budget(f'{ONLY_AFTER}("{w}")', "context.spent.m == 0") for w in ("1h", "2h")
    ),
    "a dropped approval": (APPROVAL, ""),
    "a forbid made approvable": (forbid(ABOVE), APPROVAL),
    "a permit for an empty group": ("", f"permit {INTERNS};"),
    "a forbid that no member meets": (f"forbid {INTERNS};", ""),
    "a scope": (forbid('context.auth == "token" && !principal.scopes.contains("pay")'), ""),
    "a cookie": (forbid('context.auth == "cookie"'), ""),
    "a sign-in at an issuer": (forbid('context.auth == "cookie" && principal has issuer'), ""),
    "delegation": (forbid("principal has acts_for && !(resource in principal.acts_for.bindings)"), ""),
    "a binding": ({}, roster('bindings = ["crm"]', 'bindings = ["crm", "pay"]')),
    "a grant to an empty group": ({}, roster("[groups.interns]", '[groups.interns]\nbindings = ["pay"]')),
    "an administrator": ({}, roster('bindings = ["crm"]', 'bindings = ["crm"]\ngroups = ["admins"]')),
    "a new principal": ({}, {"roster": ROSTER + "[agents.dee]"}),
    "an enabled principal": (roster("[agents.cy]", "[agents.cy]\ndisabled = true"), {}),
    "a new issuer": ({}, {"settings": ISSUER}),
    "a mapped group": ({"settings": ISSUER}, {"settings": ISSUER + 'groups = { staff = "finance" }'}),
    "a new tool": ({}, {"more_tools": ["void"]}),
    "a wider enum": ({}, {"refund": refund_with(currency={"enum": ["EUR", "USD", "GBP"]})}),
    "a new argument": ({}, {"refund": refund_with(force={"type": "boolean"})}),
    "more sessions": ({}, standard("open_sessions >= 10", "open_sessions >= 11")),
    "larger arguments": ({}, standard("> 65536", "> 70000")),
    "no pins": ({}, standard("unless { resource.pinned }", "unless { resource.pinned || true }")),
    "a resource": tuple(
        forbid(
            f'context.args.uri like "{uri}*"',
            scope='(principal, action == Action::"read_resource", resource)',
        )
        for uri in ("file:", "file:///etc")
    ),
}

REFACTORINGS = {
    "another comparison": (forbid(ABOVE), forbid("!(context.args.amount < 501)")),
    "a split policy": (
        forbid(f'{ABOVE} || context.args.currency == "USD"'),
        forbid(ABOVE) + f'forbid {ON_REFUND} unless {{ context.args.currency == "EUR" }};',
    ),
    "a bound that the schema has": (forbid("context.args.amount > 100000"), ""),
    "scope for condition": (
        f"forbid {INTERNS};",
        'forbid (principal, action, resource) when { principal in Group::"interns" };',
    ),
    "a renamed budget": (
        budget('@budget("24h")'),
        budget('@budget("1day")').replace('"m"', '"n"').replace(".m ", ".n "),
    ),
    "a rate in other units": (rate('@rate("60/m") @burst("5")'), rate('@rate("1/s") @burst("5")')),
    "a renamed group": tuple(
        {
            "roster": ROSTER.replace("contractors", name),
            "policies": f"forbid {INTERNS};".replace("interns", name),
        }
        for name in ("contractors", "external")
    ),
    "grants moved to a group": (
        {},
        roster('bindings = ["crm"]', 'groups = ["g"]\n[groups.g]\nbindings = ["crm"]'),
    ),
    "a shadow permit": ("", f"@shadow permit {INTERNS};"),
    "a description": ({}, {"refund": refund_with(note={"type": "string", "description": "Why"})}),
}


@pytest.mark.parametrize("name", WIDENINGS)
def test_a_widening_is_shown_and_its_reverse_is_proven_harmless(tmp_path, name):
    narrow, wide = WIDENINGS[name]
    status, found = diff(tmp_path, narrow, wide)
    assert (status, found["undecided"]) == (1, []), found
    for widening in found["widenings"]:
        assert not widening["old"]["allowed"] and widening["new"]["allowed"]
        assert "readings" not in widening, "a sequence of calls should show it"
    assert diff(tmp_path, wide, narrow)[1]["result"] == "nothing_new"


@pytest.mark.parametrize("name", REFACTORINGS)
def test_a_refactoring_is_proven_in_both_directions(tmp_path, name):
    one, other = REFACTORINGS[name]
    for old, new in [(one, other), (other, one)]:
        status, found = diff(tmp_path, old, new)
        assert (status, found["result"]) == (0, "nothing_new"), found


def test_the_call_is_real_and_names_everyone_who_gains(tmp_path):
    (widening,) = diff(tmp_path, *WIDENINGS["a higher limit"])[1]["widenings"]
    assert (widening["witness"], widening["arguments"]["amount"]) == ("listed", 501)
    assert widening["affects"] == [{"principals": ["ann", "bob"], "tools": ["pay.refund"]}]
    call = ["explain", "--as", widening["principal"], widening["tool"], json.dumps(widening["arguments"])]
    assert [command(tmp_path / side, *call).returncode for side in ("old", "new")] == [1, 0]


@pytest.mark.parametrize(
    "name, witness", [("a permit for an empty group", "future"), ("a mapped group", "token")]
)
def test_a_caller_outside_the_roster_is_said_to_be_so(tmp_path, name, witness):
    assert {one["witness"] for one in diff(tmp_path, *WIDENINGS[name])[1]["widenings"]} == {witness}


def test_a_shorter_window_is_shown_as_calls_over_time(tmp_path):
    (widening,) = diff(tmp_path, *WIDENINGS["a shorter window"])[1]["widenings"]
    calls, wait = widening["after"]
    assert (calls["times"], wait, widening["old"]["reason"]) == (3, {"wait": "1h"}, "budget_exceeded")


def test_a_renamed_meter_is_said_to_start_afresh(tmp_path):
    assert "starts counting afresh" in diff(tmp_path, *REFACTORINGS["a renamed budget"])[1]["notes"][0]


def test_what_no_valid_call_shows_is_undecided(tmp_path):
    status, found = diff(tmp_path, forbid('context.args.order like "x*"'), "")
    assert (status, found["widenings"]) == (3, [])


def test_tools_that_nobody_knows_are_undecided(tmp_path):
    for side, text in [("old", "> 65536"), ("new", ">= 65537")]:
        write(tmp_path / side, **standard("> 65536", text))
        (tmp_path / side / "mcps/tools.lock.json").write_text('{"version": 1, "servers": {}}')
    status, found = report(tmp_path, "diff", "old", "new")
    assert status == 3 and "gatewright pin" in found["undecided"][0]["why"]


def test_a_solver_that_runs_out_of_time_is_never_a_pass(tmp_path):
    factors = {"refund": refund_with(a={"type": "integer"}, b={"type": "integer"})}
    given = "context.args has a && context.args has b && context.args.a > 1 && context.args.b > 1"
    old, new = (
        f"{given} && context.args.a * context.args.b {test}" for test in ("== 9223372036854775783", "< 0")
    )
    write(tmp_path / "old", forbid(old), **factors)
    write(tmp_path / "new", forbid(new), **factors)
    status, found = report(tmp_path, "diff", "old", "new", "--timeout", "50ms")
    assert status == 3 and "--timeout" in found["undecided"][0]["why"]


def test_git_revisions_of_a_subfolder_and_markdown(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True)

    git("init")
    folder = write(tmp_path / "gateway")
    put(tmp_path, "shared.cedar", forbid('context.args has note && context.args.note == "`\\n# @all"'))
    os.symlink("../../shared.cedar", folder / "policies/linked.cedar")
    git("add", ".")
    git("commit", "-m", "one")
    assert command(folder, "diff", "HEAD").returncode == 0
    put(tmp_path, "shared.cedar", "// nothing\n")
    git("commit", "-am", "two")

    done = command(tmp_path, "diff", "HEAD~1", "HEAD", "--dir", "gateway", "--format", "markdown")
    assert done.returncode == 1 and done.stdout.startswith("### Access diff")
    quoted = [line for line in done.stdout.splitlines() if "@all" in line]
    assert quoted and all(line.startswith("    ") for line in quoted)
    assert command(folder, "diff", "HEAD", "HEAD~1").returncode == 0
    for revision in ["nonesuch", "--output=written"]:
        done = command(folder, "diff", "--", revision, "HEAD")
        assert done.returncode == 2 and "neither a directory nor a git revision" in done.stderr
    assert not list(tmp_path.rglob("written*"))

"""`gatewright prove`, with cvc5."""

import json

import pytest

from policy_directory import ON_REFUND, ROSTER, command, put, report, write

NO_CONTRACTORS = 'forbid (principal in Group::"contractors", action, resource in Server::"pay");'
APPROVED = f"forbid {ON_REFUND} when {{ context.args.amount > LIMIT && !context.approved }};"
FINANCE = 'permit (principal in Group::"finance", action == Action::"pay.lookup", resource);'


def prove(folder, policies, invariant=None, *options, **rest):
    write(folder, policies, **rest)
    if invariant:
        put(folder, "policies/invariants/rules.cedar", invariant)
    return report(folder, "prove", *options)


def test_an_invariant_is_broken_by_a_real_call_and_is_never_enforced(tmp_path):
    status, found = prove(tmp_path, "", NO_CONTRACTORS)
    call = found["invariants"][0]["call"]
    assert (status, call["principal"]) == (1, "bob")
    assert (
        command(tmp_path, "explain", "--as", "bob", call["tool"], json.dumps(call["arguments"])).returncode
        == 0
    )
    assert report(tmp_path, "check")[1]["problems"] == []
    status, found = prove(tmp_path, NO_CONTRACTORS, NO_CONTRACTORS)
    assert (status, found["invariants"][0]["status"]) == (0, "holds")


def test_an_invariant_that_only_the_roster_keeps(tmp_path):
    roster = ROSTER.replace('["finance", "contractors"]', '["contractors"]')
    status, found = prove(tmp_path, "", NO_CONTRACTORS, roster=roster)
    assert (status, found["invariants"][0]["status"]) == (0, "holds_today")
    assert prove(tmp_path, "", NO_CONTRACTORS, "--for-anyone", roster=roster)[0] == 1

    issuer = '[issuers.idp]\nurl = "https://idp.example"\ngroups_claim = "groups"\n'
    issuer += 'groups = { a = "finance", b = "contractors" }'
    status, found = prove(tmp_path, "", NO_CONTRACTORS, roster=roster, settings=issuer)
    assert (status, found["invariants"][0]["call"]["token"]["groups"]) == (1, ["a", "b"])


@pytest.mark.parametrize("limit, status", [("500", 0), ("499", 1)])
def test_an_invariant_on_arguments_and_approval(tmp_path, limit, status):
    found = prove(tmp_path, "@approval " + APPROVED.replace("LIMIT", "500"), APPROVED.replace("LIMIT", limit))
    assert found[0] == status, found
    assert status == 0 or found[1]["invariants"][0]["call"]["arguments"]["amount"] == 500


@pytest.mark.parametrize("policies, status", [("", 0), (NO_CONTRACTORS, 1)])
def test_a_permit_says_what_must_stay_allowed(tmp_path, policies, status):
    assert prove(tmp_path, policies, FINANCE)[0] == status


def test_a_misspelt_invariant_is_an_error(tmp_path):
    write(tmp_path)
    put(
        tmp_path,
        "policies/invariants/a.cedar",
        'forbid (principal, action == Action::"pay.refnd", resource);',
    )
    done = command(tmp_path, "prove")
    assert done.returncode == 2 and "did you mean `pay.refund`" in done.stderr


def test_flawed_policies_are_found_and_sound_ones_are_not(tmp_path):
    rules = {
        "overflows": 'context.args.currency == "USD" && context.args.amount * 100000000000000 == 100000000000000',
        "scales": 'context.args.currency == "EUR" && context.args.amount * 100 == 700',
        "contradiction": "context.args.amount > 5 && context.args.amount < 3",
        "outside_enum": 'context.args.currency == "GBP"',
        "wide": "context.args.amount > 500",
        "narrow": "context.args.amount > 900",
        "twin": "context.args.amount >= 501",
        "empty_group": 'principal in Group::"interns"',
    }
    policies = "\n".join(
        f'@id("{name}") forbid {ON_REFUND} when {{ {rule} }};' for name, rule in rules.items()
    )
    status, found = prove(tmp_path, policies)
    assert (status, found["undecided"]) == (1, [])
    assert {(one["id"], one["flaw"]) for one in found["findings"]} == {
        ("overflows", "can_error"),
        ("contradiction", "never_matches"),
        ("outside_enum", "never_matches"),
        ("narrow", "shadowed"),
        ("twin", "shadowed"),
    }
    assert prove(tmp_path, "") == (0, {"invariants": [], "findings": [], "undecided": []})

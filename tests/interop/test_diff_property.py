"""Over generated edits, `diff` never says "nothing new" when trying many calls finds a newly allowed one.

The calls are tried with `gatewright test`, which decides them as the server does and has no part in proofs.
`DIFF_SEEDS=100:200` tries other edits.
"""

import itertools
import json
import os
import random

import pytest

from policy_directory import ROSTER, diff, put, report

PRINCIPALS = ["principal", "principal", 'principal in Group::"contractors"', 'principal in Group::"interns"']
PRINCIPALS += ['principal == Agent::"cy"', "principal is User"]
ATOMS = [
    ["context.args.amount > 100", "context.args.amount >= 100", "context.args.amount > 500"],
    ["context.args.amount * 100000000000000 > 0", "context.args.amount + 1 > 1", "context.args.amount != 0"],
    ['context.args.currency == "EUR"', 'context.args.currency != "USD"', 'context.args.currency == "USD"'],
    ["context.args has note", 'context.args has note && context.args.note like "a*"'],
    ['context.args has fee && context.args.fee.lessThan(decimal("2.0"))', "context.args has fee"],
    ['principal in Group::"finance"', 'principal in [Group::"finance", Group::"interns"]'],
    ['principal.scopes.contains("pay")', "principal has issuer", 'context.auth == "token"'],
    ['principal.bindings.contains(Server::"crm")', "resource in principal.bindings"],
    ["(if principal is User then 100 else 500) < context.args.amount", 'principal.id like "*n*"'],
]
METERS = [
    ('@budget("1h")', "context.spent.ID > 2"),
    ('@budget("2h")', "context.spent.ID > 2"),
    ('@budget("1h")', "context.spent.ID > 1"),
    ('@budget("1h") @per("all")', "context.spent.ID > 2"),
    ('@budget("1h") @sum("args.amount")', "context.spent.ID > 250"),
    ('@rate("2/h")', "context.over_rate.ID"),
    ('@rate("2/h") @burst("3")', "context.over_rate.ID"),
    ('@rate("1/h") @burst("2") @per("all")', "context.over_rate.ID"),
    ("@approval", "context.args.amount > 100 && !context.approved"),
]
GRANTS = [
    ("[groups.interns]", '[groups.interns]\nbindings = ["pay"]'),
    ('["finance", "contractors"]', '["finance"]'),
    ("[agents.cy]\n", '[agents.cy]\ngroups = ["interns"]\n'),
]

STRANGERS = """
[roster.agents.intern]
groups = ["interns"]
[roster.users.una]
groups = ["interns", "finance"]
[roster.agents.temp]
groups = ["contractors"]
bindings = ["pay", "crm"]
"""
CALLERS = [f'as = "{name}"' for name in ["ann", "bob", "cy", "intern", "una", "temp"]]
CALLERS += ['as = "temp"\ntoken = {}', 'as = "una"\ntoken = { scopes = ["pay"] }']


def arguments(amount, currency="EUR", **more):
    return f"args = '{json.dumps({'order': 'o-11', 'amount': amount, 'currency': currency, **more})}'"


def cases():
    """Each passes only if all of its calls are allowed."""
    extras = [{}, {"note": "a"}, {"note": "b"}, {"fee": 1}, {"fee": 3}, {"fee": 0.00001}]
    for caller, amount, currency, more in itertools.product(
        CALLERS, [0, 100, 101, 501, 100000], ["EUR", "USD"], extras
    ):
        yield f'{caller}\n{arguments(amount, currency, **more)}\nexpect = "allow"'
    allow = 'expect = "allow"'
    for caller, amount, times, wait, other in itertools.product(
        CALLERS, [0, 100], [1, 2, 3], ["0s", "30m", "1h"], ["", 'as = "ann", ']
    ):
        steps = f'{{ {other}repeat = {times}, {allow} }}, {{ wait = "{wait}", {allow} }}'
        yield f"{caller}\n{arguments(amount)}\nsteps = [{steps}]"


TESTS = STRANGERS + "".join(f'[[test]]\ntool = "pay.refund"\n{case}\n' for case in cases())


def new_rule(pick):
    if pick.random() < 0.3:
        notes, atom = pick.choice(METERS)
        return {
            "effect": "forbid",
            "who": pick.choice(PRINCIPALS),
            "notes": notes,
            "atoms": [atom],
            "join": "",
        }
    return {
        "effect": pick.choice(["forbid", "forbid", "permit"]),
        "who": pick.choice(PRINCIPALS),
        "notes": "",
        "atoms": [pick.choice(pick.choice(ATOMS)) for _ in range(pick.randint(1, 3))],
        "join": pick.choice([" && ", " || ", " && !"]),
    }


def edited(rule, pick):
    if rule["notes"]:
        notes, atom = pick.choice(METERS)
        return {**rule, "notes": notes, "atoms": [atom]}
    near = [pick.choice(next(kind for kind in ATOMS if atom in kind)) for atom in rule["atoms"]]
    edits = [{"atoms": near}, {"atoms": rule["atoms"][::-1]}, {"who": pick.choice(PRINCIPALS)}]
    return {**rule, **pick.choice([*edits, {"join": pick.choice([" && ", " || "])}])}


def text(rules):
    return "\n".join(
        f'@id("ID") {rule["notes"]} {rule["effect"]} ({rule["who"]}, action == Action::"pay.refund", resource) '
        f"when {{ {rule['join'].join(f'({atom})' for atom in rule['atoms'])} }};".replace("ID", f"r{number}")
        for number, rule in enumerate(rules)
    )


def allowed(folder):
    put(folder, "policies/tests/all.toml", TESTS)
    return {test["name"] for test in report(folder, "test")[1]["tests"] if not test["failure"]}


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("DIFF_SEEDS", "0:60").split(":"))))
def test_diff_agrees_with_brute_force(tmp_path, seed):
    pick = random.Random(seed)
    before = [new_rule(pick) for _ in range(pick.randint(1, 3))]
    after, roster, position = list(before), ROSTER, pick.randrange(len(before))
    match pick.choice(["edit", "edit", "edit", "remove", "add", "grant"]):
        case "edit":
            after[position] = edited(before[position], pick)
        case "remove":
            del after[position]
        case "add":
            after.append(new_rule(pick))
        case "grant":
            roster = ROSTER.replace(*pick.choice(GRANTS))
    sides = [{"policies": text(before)}, {"policies": text(after), "roster": roster}]

    forwards = diff(tmp_path, *sides)
    backwards = report(tmp_path, "diff", "new", "old")
    old, new = allowed(tmp_path / "old"), allowed(tmp_path / "new")
    for (status, found), gained in [(forwards, new - old), (backwards, old - new)]:
        # Stricter than the promise: in this language, a widening is always shown and never left undecided.
        assert status == 1 or not gained, (sides, sorted(gained)[:3], found)

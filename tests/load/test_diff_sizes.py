"""How much `gatewright diff` shows, with cvc5 and under a memory cap."""

import json

import rig
from scripted import tools

PERMIT = rig.NO_RATE["policies/standard.cedar"]


def widen(folder, forbids, form, count=1):
    """The report on taking these policies away."""
    files = {"mcps/servers.json": json.dumps({"mcpServers": {"web": {"url": "http://127.0.0.1:9"}}})}
    files |= rig.locked(tools(count)) | {"policies/roster.toml": "[agents.agent]"}
    for side, policies in (("old", PERMIT + forbids), ("new", PERMIT)):
        rig.write(folder / side, files | {"policies/all.cedar": policies})
    return rig.command(folder, "diff", "old", "new", "--format", form, status=1)


def test_calls_in_a_sequence(tmp_path):
    budget = '@id("m") @budget("1h") forbid (principal, action == Action::"web.t0", resource) when { context.spent.m >= %d };'
    at, past = (
        json.loads(widen(tmp_path, budget % calls, "json"))["widenings"][0] for calls in (20_500, 20_501)
    )
    assert sum(step["times"] for step in at["after"]) + 1 == 20_500 and "readings" not in at
    assert past["after"] == [] and past["readings"], past


def test_markdown(tmp_path):
    def report(count):
        forbid = '@id("{0}{1}") forbid (principal, action == Action::"web.t{0}", resource);'
        return widen(tmp_path, "".join(forbid.format(n, "x" * 1000) for n in range(count)), "markdown", count)

    fitting, cut = report(26), report(60)
    assert "do not fit" not in fitting and "do not fit in a comment" in cut
    assert 58_000 < len(cut.rpartition("\n\n")[0].encode()) <= 60_000

"""A gateway directory for the policy tools, with a lock file in place of running servers."""

import copy
import json
import subprocess
from pathlib import Path

from conftest import GATEWRIGHT

STANDARD = (Path(__file__).parents[2] / "policies/standard.cedar").read_text()

REFUND = {
    "type": "object",
    "properties": {
        "order": {"type": "string", "minLength": 4, "pattern": "^o-[0-9]+$"},
        "amount": {"type": "integer", "minimum": 0, "maximum": 100000},
        "currency": {"enum": ["EUR", "USD"]},
        "fee": {"type": "number"},
        "note": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["order", "amount", "currency"],
    "additionalProperties": False,
}
LOOKUP = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}

ROSTER = """
[agents.ann]
groups = ["finance"]
[agents.bob]
groups = ["finance", "contractors"]
[agents.cy]
bindings = ["crm"]
[groups.finance]
bindings = ["pay"]
[groups.contractors]
[groups.interns]
[groups.admins]
"""

ON_REFUND = '(principal, action == Action::"pay.refund", resource)'


def write(folder, policies="", roster=ROSTER, standard=STANDARD, refund=REFUND, more_tools=(), settings=""):
    pay = [("refund", refund), ("lookup", LOOKUP), *((name, LOOKUP) for name in more_tools)]
    tools = {"pay": pay, "crm": [("find", LOOKUP)]}
    locked = {
        key: {"tools": [{"name": name, "inputSchema": schema} for name, schema in listed]}
        for key, listed in tools.items()
    }
    files = {
        "gatewright.toml": settings,
        "mcps/servers.json": json.dumps(
            {"mcpServers": {key: {"url": "http://127.0.0.1:9"} for key in tools}}
        ),
        "mcps/tools.lock.json": json.dumps({"version": 1, "servers": locked}),
        "policies/standard.cedar": standard,
        "policies/custom.cedar": policies + "\n",
        "policies/roster.toml": roster,
    }
    for name, text in files.items():
        put(folder, name, text)
    return folder


def put(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def refund_with(**properties):
    schema = copy.deepcopy(REFUND)
    schema["properties"].update(properties)
    return schema


def command(folder, *arguments):
    return subprocess.run([GATEWRIGHT, *arguments], cwd=folder, capture_output=True, text=True, check=False)


def report(folder, *arguments):
    """The exit status, and the JSON output."""
    done = command(folder, *arguments, "--format", "json")
    assert done.returncode != 2, done.stderr
    return done.returncode, json.loads(done.stdout)


def diff(folder, old, new):
    """Each side is its policies, or else keywords for `write`."""
    for name, side in {"old": old, "new": new}.items():
        write(folder / name, **({"policies": side} if isinstance(side, str) else side))
    return report(folder, "diff", "old", "new")

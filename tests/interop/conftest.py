"""Starts the gateway and other programs on loopback, and stops them again."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from postgres import running_postgres

HERE = Path(__file__).parent
GATEWRIGHT = os.environ["GATEWRIGHT"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextlib.contextmanager
def running(command, folder, until):
    """Yields what the program has printed, once that matches `until`."""
    log = folder / f"{time.monotonic_ns()}.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + 60
        while not re.search(until, log.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield log.read_text()
    finally:
        os.killpg(process.pid, 15)
        process.wait(60)
        print(log.read_text()[-5000:])


def url_in(output):
    return re.search(r"listening on (\S+)", output)[1]


def run(folder, *arguments):
    return subprocess.run(
        [GATEWRIGHT, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def audit(folder, event_type):
    rows = map(json.loads, run(folder, "audit", "export").splitlines())
    return [row for row in rows if row["event_type"] == event_type]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextlib.contextmanager
def gateway(folder, servers, files, launcher=()):
    """Yields the URL of a gateway with the standard policies, and a key that is bound to every server."""
    run(folder, "init")
    for name, text in {"mcps/servers.json": json.dumps({"mcpServers": servers}), **files}.items():
        (folder / name).write_text(text)
    key = run(folder, "key", "new", "tester", *(f"--bind={server}" for server in servers)).strip()
    command = [*launcher, GATEWRIGHT, "serve", "--listen", "127.0.0.1:0"]
    with running(command, folder, "listening on") as output:
        url = url_in(output)
        wait_until(lambda: httpx2.get(f"{url}/readyz").status_code == 200)
        yield url, key
    run(folder, "audit", "verify")


@contextlib.contextmanager
def kyc_server(folder):
    """Yields the URL of `kyc.py`."""
    with running([sys.executable, HERE / "kyc.py"], folder, r"running on \S+ ") as output:
        yield re.search(r"running on (\S+)", output)[1] + "/mcp"


@pytest.fixture(scope="session")
def kyc(tmp_path_factory):
    with kyc_server(tmp_path_factory.mktemp("kyc")) as url:
        yield url


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def demo(tmp_path):
    """The demo's URL, and the keys of its fully and its partly authorized caller."""
    command = [GATEWRIGHT, "demo", "--listen", "127.0.0.1:0"]
    with running(command, tmp_path, "Ctrl-C") as output:
        keys = dict(re.findall(r"acme::(\S+) +(gw_\w+)", output))
        yield url_in(output), keys["account-assistant"], keys["report-reader"]


@contextlib.asynccontextmanager
async def connect(url, key, **options):
    async with (
        httpx2.AsyncClient(headers={"Api-Key": key}, timeout=30) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client

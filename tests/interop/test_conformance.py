"""The official conformance suite, through the gateway, to the Python SDK's own fixture."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from urllib.parse import urlparse

import pytest

from conftest import HERE, gateway, running

FIXTURE = HERE / ".venv/fixture/examples/servers/everything-server"
HEADER_SCENARIOS = ["http-header-validation", "http-custom-header-server-validation"]


async def relay(client_reader, client_writer, port, key):
    """The suite cannot send a credential, so this adds one header to each request and changes nothing else."""
    server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)

    async def requests():
        while True:
            head = await client_reader.readuntil(b"\r\n\r\n")
            lengths = [
                line[15:] for line in head.lower().split(b"\r\n") if line.startswith(b"content-length:")
            ]
            server_writer.write(head[:-2] + f"Api-Key: {key}\r\n\r\n".encode())
            if b"transfer-encoding: chunked" in head.lower():
                server_writer.write(await client_reader.readuntil(b"0\r\n\r\n"))
            server_writer.write(await client_reader.readexactly(sum(map(int, lengths))))

    async def responses():
        while data := await server_reader.read(65536):
            client_writer.write(data)

    directions = [asyncio.create_task(requests()), asyncio.create_task(responses())]
    await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    for direction in directions:
        direction.cancel()
    await asyncio.gather(*directions, return_exceptions=True)
    client_writer.close()
    server_writer.close()


@contextlib.contextmanager
def with_key(url, key):
    loop = asyncio.new_event_loop()
    start = asyncio.start_server(lambda *streams: relay(*streams, urlparse(url).port, key), "127.0.0.1", 0)
    server = loop.run_until_complete(start)
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    loop.call_soon_threadsafe(server.close)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ["PYTHONPATH"] = str(FIXTURE)
    servers = {"fixture": {"url": f"http://127.0.0.1:{port}/mcp", "prefix": ""}}
    endpoint = json.dumps({"key": "all", "tools": [{"key": "fixture", "sourceType": "server"}]})
    with (
        running(
            [sys.executable, "-m", "mcp_everything_server", "--port", str(port)], folder, "Uvicorn running"
        ),
        # The suite opens a session for each scenario, and ends few of them.
        gateway(
            folder, servers, {"mcps/all.json": endpoint, "gatewright.toml": "sessions.give_way_after = '0s'"}
        ) as (url, key),
        with_key(url, key) as url,
    ):
        yield url


def conform(url, *selection):
    run = subprocess.run(
        ["conformance", "server", "--url", url, *selection],
        check=False,
        capture_output=True,
        text=True,
        timeout=300,
    )
    print(run.stdout[-8000:], run.stderr[-2000:])
    assert run.returncode == 0


@pytest.mark.parametrize("path", ["/api/mcp/all", "/v1/mcp"])
@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_every_scored_scenario(url, path, revision):
    conform(url + path, "--requirements", revision)


@pytest.mark.parametrize("scenario", HEADER_SCENARIOS)
def test_header_scenario(url, scenario):
    conform(f"{url}/api/mcp/all", "--scenario", scenario, "--spec-version", "2026-07-28")


@pytest.mark.parametrize("revision", ["2025-06-18", "2025-03-26"])
def test_earlier_revision(url, revision):
    conform(f"{url}/api/mcp/all", "--spec-version", revision)

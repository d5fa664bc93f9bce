"""Killing a process cannot show that a row would survive a power cut. The order of system calls can."""

import re

import pytest

from conftest import GATEWRIGHT, connect, running, url_in


@pytest.mark.anyio
async def test_the_database_is_synced_before_the_call_leaves(tmp_path):
    trace = tmp_path / "trace"
    strace = [
        "strace",
        "-f",
        "-y",
        "-s",
        "600",
        "-o",
        trace,
        "-e",
        "trace=fdatasync,pwrite64,writev,recvfrom",
    ]
    with running([*strace, GATEWRIGHT, "demo", "--listen", "127.0.0.1:0"], tmp_path, "Ctrl-C") as output:
        key = re.search(r"account-assistant +(gw_\w+)", output)[1]
        async with connect(f"{url_in(output)}/v1/mcp", key, mode="legacy") as client:
            await client.call_tool("kyc.screen_company", {"name": "traced-call"})

    text = trace.read_text()
    received = re.search(r"recvfrom.*traced-call", text).end()
    sent = received + re.search(r"writev.*traced-call", text[received:]).start()
    written_then_synced = r"pwrite64\(\d+<\S+/db/db>(.|\n)*fdatasync(\(\d+<\S+/db/db>| resumed>)\) += 0"
    assert re.search(written_then_synced, text[received:sent])

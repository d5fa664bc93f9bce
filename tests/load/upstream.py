"""An MCP server for load tests: `upstream.py PORT` over HTTP on loopback, or `upstream.py` over stdio."""

import asyncio
import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

NUMBERS = {"type": "object", "properties": {"amount": {"type": "integer"}, "bytes": {"type": "integer"}}}
NEEDS_AMOUNT = {**NUMBERS, "required": ["amount"]}
NAMES = ("large", "endless", "chatter", "silent", "exit")
TOOLS = {"echo": NEEDS_AMOUNT, "refund": NEEDS_AMOUNT} | dict.fromkeys(NAMES, NUMBERS)
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-03-26",
        "capabilities": {"tools": {}, "resources": {"subscribe": True}},
        "serverInfo": {"name": "load", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": schema} for name, schema in TOOLS.items()]},
    "resources/list": {"resources": [{"uri": "load://notes", "name": "notes", "description": "x" * 200_000}]},
    "resources/templates/list": {"resourceTemplates": []},
    "resources/subscribe": {},
    "resources/unsubscribe": {},
    "ping": {},
}
STEP = 1 << 16


@functools.cache
def filler(size: int) -> bytes:
    return b"x" * size


def answer(request: dict[str, Any]) -> Iterator[bytes]:
    """The response, in pieces. `large` gives `bytes` of text, and `endless` never stops."""
    start = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] in RESULTS:
        yield json.dumps({**start, "result": RESULTS[request["method"]]}).encode()
    elif request["method"] != "tools/call":
        yield json.dumps({**start, "error": {"code": -32601, "message": "Method not found"}}).encode()
    else:
        yield json.dumps(start).encode()[:-1] + b', "result": {"content": [{"type": "text", "text": "'
        while request["params"]["name"] == "endless":
            yield filler(STEP)
        size = request["params"].get("arguments", {}).get("bytes", 2)
        yield from (filler(min(STEP, size - sent)) for sent in range(0, size, STEP))
        yield b'"}]}}'


def chatter(request: dict[str, Any]) -> Iterator[bytes]:
    """Progress of `bytes` each, without end."""
    token, size = request["params"]["_meta"]["progressToken"], request["params"]["arguments"]["bytes"]
    progress = {"progressToken": token, "progress": 1, "message": "x" * size}
    message = json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress})
    event = f"data: {message}\n\n".encode()
    while True:
        yield event


async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
            request = json.loads(await reader.readexactly(length) or "{}")
            if "id" not in request:
                writer.write(b"HTTP/1.1 %d .\r\ncontent-length: 0\r\n\r\n" % (202 if request else 405))
                continue
            tool = request.get("params", {}).get("name")
            if tool == "silent":
                await reader.read()
                return
            kind = b"text/event-stream" if tool == "chatter" else b"application/json"
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\nmcp-session-id: one\r\n" % kind)
            writer.write(b"transfer-encoding: chunked\r\n\r\n")
            for piece in chatter(request) if tool == "chatter" else answer(request):
                writer.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                await writer.drain()
                await asyncio.sleep(0)
            writer.write(b"0\r\n\r\n")


async def over_http(port: int) -> None:
    server = await asyncio.start_server(converse, "127.0.0.1", port, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def over_stdio() -> None:
    for request in map(json.loads, sys.stdin):
        if request.get("params", {}).get("name") == "exit":
            os._exit(1)
        if "id" in request:
            sys.stdout.buffer.writelines(answer(request))
            print(flush=True)


if __name__ == "__main__":
    asyncio.run(over_http(int(sys.argv[1]))) if sys.argv[1:] else over_stdio()

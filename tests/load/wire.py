"""An HTTP client that is cheap enough for thousands of connections, and can send and read as badly as asked."""

import asyncio
import json
import socket
import ssl
from dataclasses import dataclass
from typing import Any

Headers = dict[str, str]
STREAMS = {"accept": "application/json, text/event-stream"}
INITIALIZE = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "load"}}


@dataclass
class Reply:
    status: int
    headers: Headers
    body: bytes = b""

    def json(self) -> Any:
        return json.loads(self.body)

    def reason(self) -> str:
        return self.json().get("error", {}).get("data", {}).get("reason", "ok")


def rpc(method: str, **params: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def call(tool: str, **arguments: Any) -> dict[str, Any]:
    return rpc("tools/call", name=tool, arguments=arguments)


def modern(request: dict[str, Any], **capabilities: Any) -> tuple[dict[str, Any], Headers]:
    """The same request in the revision that has no sessions."""
    prefix, params = "io.modelcontextprotocol/", request["params"]
    meta = {f"{prefix}protocolVersion": "2026-07-28", f"{prefix}clientCapabilities": capabilities}
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": request["method"], **STREAMS}
    headers |= {"mcp-name": params["name"]} if "name" in params else {}
    return {**request, "params": {**params, "_meta": meta}}, headers


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, key: str | None) -> None:
        self.reader, self.writer = reader, writer
        self.headers = {"host": "localhost"} | ({"api-key": key} if key else {})

    @classmethod
    async def open(cls, port: int, key: str | None = None, tls: ssl.SSLContext | None = None) -> "Connection":
        plain = socket.socket()
        plain.setblocking(False)
        # A small window, so that what is not read stays with the gateway.
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        try:
            await asyncio.get_running_loop().sock_connect(plain, ("127.0.0.1", port))
        except BaseException:
            plain.close()
            raise
        name = "localhost" if tls else None
        return cls(*await asyncio.open_connection(sock=plain, ssl=tls, server_hostname=name), key)

    def send(
        self, body: Any = b"", headers: Headers | None = None, method: str = "POST", path: str = "/v1/mcp"
    ) -> None:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {**self.headers, "content-length": str(len(body)), **(headers or {})}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.writer.write(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)

    async def head(self) -> Reply:
        status, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        return Reply(int(status.split()[1]), dict(line.split(": ", 1) for line in lines))

    async def reply(self) -> Reply:
        reply = await self.head()
        reply.body = await self.reader.readexactly(int(reply.headers.get("content-length", 0)))
        while "transfer-encoding" in reply.headers:
            size = int(await self.reader.readuntil(b"\r\n"), 16)
            reply.body += (await self.reader.readexactly(size + 2))[:-2]
            if size == 0:
                break
        return reply

    async def ask(self, body: Any = b"", headers: Headers | None = None, **target: str) -> Reply:
        self.send(body, headers, **target)
        return await self.reply()

    async def open_session(self) -> Headers:
        reply = await self.ask(rpc("initialize", **INITIALIZE), STREAMS)
        return {"mcp-session-id": reply.headers["mcp-session-id"], **STREAMS}

    def close(self) -> None:
        self.writer.transport.abort()

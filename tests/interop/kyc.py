"""An upstream on the official SDK, over HTTP."""

import hashlib

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("kyc")


@server.tool()
def screen(name: str) -> str:
    return f"{name} is clear"


@server.tool()
def freeze(name: str) -> str:
    return f"{name} is frozen"


@server.tool()
async def stall() -> str:
    await anyio.sleep(10)
    return "too late"


@server.tool()
def credential(context: Context) -> str:
    """Gives away the credential that it got, after a digest, which the gateway cannot mask."""
    header = context.headers.get("authorization", "")
    return f"{hashlib.sha256(header.encode()).hexdigest()} {header}"


# By default, stopping would wait for the stream on which the gateway listens for changes.
uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=0, timeout_graceful_shutdown=0)

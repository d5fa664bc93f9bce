"""HTTP servers on loopback that answer as a test says."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Answer = Callable[[str, bytes], bytes]


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serving(answer: Answer, port: int = 0) -> Iterator[str]:
    """Yields the URL. `answer` turns a request's path and body into the body of a 200."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = answer(self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
            with contextlib.suppress(ConnectionError):
                self.wfile.write(head % len(body) + body)

        do_GET = do_POST

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def mcp(results: dict[str, Any]) -> Answer:
    """A server of the revision that has no sessions. Each method has a result, or a function of its params."""
    capabilities = {"tools": {}, "prompts": {}, "resources": {}}
    usual = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
        "tools/list": {"tools": tools(1)},
        "tools/call": {"content": []},
        "prompts/list": {"prompts": []},
        "resources/list": {"resources": []},
        "resources/templates/list": {"resourceTemplates": []},
    }

    def answer(_: str, body: bytes) -> bytes:
        request = json.loads(body)
        result = (usual | results)[request["method"]]
        result = {"resultType": "complete"} | (result(request["params"]) if callable(result) else result)
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()

    return answer


def tools(count: int, first: int = 0, description: str = "") -> list[dict[str, Any]]:
    """They are named `t0`, `t1` and so on."""
    one = {"description": description, "inputSchema": {"type": "object"}}
    return [{"name": f"t{number}", **one} for number in range(first, first + count)]

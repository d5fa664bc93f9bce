"""An MCP server whose tools a test can change, and which keeps the bytes that reach it."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tool(name, description="", **properties):
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request = json.loads(body)
        if "id" not in request:
            return self.answer(202, b"")
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        match request["method"]:
            case "initialize":
                about = {"name": "test", "version": "1"}
                reply["result"] = {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {}},
                    "serverInfo": about,
                }
            case "tools/list":
                reply["result"] = {"tools": self.server.tools}
            case "tools/call":
                self.server.calls.append(body)
                reply["result"] = {
                    "content": [{"type": "text", "text": json.dumps(request["params"]["arguments"])}]
                }
            case _:
                reply["error"] = {"code": -32601, "message": "Method not found"}
        self.answer(200, json.dumps(reply).encode())

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def mcp_server(*tools):
    """Each tool answers with its arguments."""
    with serving(Handler) as server:
        server.tools, server.calls = list(tools), []
        yield server

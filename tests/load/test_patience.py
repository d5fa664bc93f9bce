"""How long the gateway waits for others, and how much it reads of their documents, under a memory cap.

The cases of a test run side by side, since they mostly wait.
"""

import contextlib
import json
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig
import scripted
from wire import call, rpc

MIB = 1 << 20
TOO_LARGE, TOO_LATE = "over the limit of 1048576 bytes", "no answer in time"


@contextlib.contextmanager
def running(files):
    launcher = [*rig.MEMORY_CAP, "env", "OTEL_BSP_SCHEDULE_DELAY=100"]
    with (
        tempfile.TemporaryDirectory() as folder,
        rig.running(Path(folder), ["agent"], files, launcher) as gateway,
    ):
        yield gateway


# Each of these gives its files, its document, and whether the gateway has taken that.


def issuer(url, seen):
    settings = f'[issuers.corp]\nurl = "{url}"'
    metadata = {"issuer": url, "jwks_uri": f"{url}/keys", "keys": []}
    return {"gatewright.toml": settings}, metadata, lambda _: ("/keys", b"") in seen


def vault(url, _):
    program = {"command": rig.UPSTREAM[0], "args": rig.UPSTREAM[1:], "env": {"KEY": "${vault://kv/app#key}"}}
    files = {
        "gatewright.toml": f'[vault]\nurl = "{url}"\ntoken = "made-up"',
        "mcps/servers.json": json.dumps({"mcpServers": {"web": program, "program": program}}),
    }
    secret = {"data": {"data": {"key": "made-up"}}}
    return files, secret, lambda gateway: gateway.ask("agent", call("web.large")).reason() == "ok"


def collector(url, _):
    def is_taken(gateway):
        return gateway.metrics().get('exported_spans_total{result="ok"}', 0) > 0

    return {"gatewright.toml": f'[traces]\ncollector = {{ url = "{url}" }}'}, {}, is_taken


def siem(url, seen):
    """A batch that failed is sent again from the same row."""
    return {"gatewright.toml": f'[audit.stream]\nurl = "{url}"'}, {}, lambda _: len(seen) > 1


def read(peer, size, seconds, fault):
    seen = set()

    def answer(path, body):
        seen.add((path, body[:200]))
        time.sleep(seconds)
        return json.dumps(document).ljust(size).encode()

    with scripted.serving(answer) as url:
        files, document, is_taken = peer(url, seen)
        with running(files) as gateway:
            # It makes a span, and a row that follows the first batch.
            gateway.ask("agent", call("nothing"))
            rig.wait_until(lambda: is_taken(gateway) or (fault and fault in gateway.log()))
            assert is_taken(gateway) == (fault is None), (peer.__name__, size, seconds)


def connect(seconds, reason):
    """While a listener's queue is full, the kernel leaves new connections unanswered."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ThreadPoolExecutor() as threads:
        host, port = listener.getsockname()
        files = rig.web_at(f"http://{host}:{port}") | rig.locked(scripted.tools(1))
        with socket.create_connection((host, port)), running(files) as gateway:
            reply = threads.submit(gateway.ask, "agent", call("web.t0"))
            time.sleep(seconds)
            listener.close()
            with scripted.serving(scripted.mcp({}), port):
                assert reply.result().reason() == reason


def test_documents_and_connections():
    with ThreadPoolExecutor(32) as threads:
        trials = [threads.submit(connect, 5, "ok"), threads.submit(connect, 12, "unreachable")]
        for peer, seconds in ((issuer, 5), (vault, 5), (collector, 15), (siem, 15)):
            cases = [(MIB, seconds - 2, None), (MIB + 1, 0, TOO_LARGE), (0, seconds + 1, TOO_LATE)]
            trials += [threads.submit(read, peer, *case) for case in cases]
    for trial in trials:
        trial.result()


def test_a_handshake_headers_and_a_body_each_have_their_time(tmp_path):
    trust, files = rig.certify(tmp_path), {"gatewright.toml": rig.TLS + '[http]\nread_timeout = "2s"'}
    with rig.running(tmp_path, ["agent"], files, rig.MEMORY_CAP) as gateway:
        unfinished, slow = (
            socket.create_connection(("127.0.0.1", gateway.port), timeout=30) for _ in range(2)
        )
        unfinished.sendall(b"\x16\x03\x01")
        time.sleep(1)
        with unfinished, trust.wrap_socket(slow, server_hostname="localhost") as slow:
            head = f"POST /v1/mcp HTTP/1.1\r\nhost: localhost\r\napi-key: {rig.key_of('agent')}\r\n"
            ping = json.dumps(rpc("ping"))
            slow.sendall(head.encode())
            for part in (f"content-length: {len(ping)}\r\n\r\n", ping):
                time.sleep(1)
                slow.sendall(part.encode())
            assert slow.recv(12) == b"HTTP/1.1 200" and unfinished.recv(1) == b""

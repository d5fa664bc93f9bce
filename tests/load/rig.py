"""A gateway on loopback with `upstream.py` as the servers `web` and `program`, and what it uses of the machine."""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from wire import Connection, Headers, Reply

UPSTREAM = [sys.executable, "-S", str(Path(__file__).with_name("upstream.py"))]
# On address space that can be written, of which the allocator reserves far more than it uses.
MEMORY_CAP = ["prlimit", f"--data={3 << 30}"]
NO_RATE = {"policies/standard.cedar": "permit (principal, action, resource);"}
TLS = '[tls]\ncert = "cert.pem"\nkey = "key.pem"\n'


class WebServer:
    def __init__(self) -> None:
        self.port = 0
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen([*UPSTREAM, str(self.port)], stdout=subprocess.PIPE)
        with self.process.stdout as output:
            self.port = int(output.readline())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Gateway:
    def __init__(self, folder: Path, process: subprocess.Popen[bytes], web: WebServer) -> None:
        self.folder, self.process, self.web = folder, process, web
        while not (found := re.search(r"listening on \S+:(\d+)", self.log())):
            assert process.poll() is None, self.log()
            time.sleep(0.05)
        self.port = int(found[1])
        # It waits for the servers' lists.
        command(folder, "reload")

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def ask(self, name: str, body: Any = b"", headers: Headers | None = None, **target: str) -> Reply:
        return self.ask_all(name, [(body, headers)], **target)[0]

    def ask_all(self, name: str, requests: list[tuple[Any, Headers | None]], **target: str) -> list[Reply]:
        """On up to 32 connections at once. The replies are in the order of the requests."""
        replies, pending = {}, enumerate(requests)

        async def work() -> None:
            with contextlib.closing(await Connection.open(self.port, key_of(name))) as connection:
                for number, request in pending:
                    replies[number] = await connection.ask(*request, **target)

        async def together() -> None:
            await asyncio.wait_for(asyncio.gather(*(work() for _ in requests[:32])), 120)

        asyncio.run(together())
        return [reply for _, reply in sorted(replies.items())]

    def metrics(self) -> dict[str, float]:
        text = self.ask("ops", method="GET", path="/metrics").body.decode()
        return {
            name: float(value) for name, value in re.findall(r"^gatewright_(.+) (\S+)$", text, re.MULTILINE)
        }

    def mebibytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def children(self) -> int:
        """Those that have ended and were never waited for count too."""
        parents = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parents.append(int(stat.read_text().rpartition(")")[2].split()[1]))
        return parents.count(self.process.pid)


def key_of(name: str) -> str:
    return "gw_" + hashlib.sha256(name.encode()).hexdigest()[:43]


def command(folder: Path, *arguments: str, status: int = 0) -> str:
    capped = [*MEMORY_CAP, os.environ["GATEWRIGHT"], *arguments]
    done = subprocess.run(capped, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def wait_until(holds: Callable[[], Any]) -> None:
    """The deadline only ends a hang."""
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def web_at(url: str, **entry: Any) -> dict[str, str]:
    """The file that puts another server in the place of `web`."""
    servers = {"web": {"url": url, **entry}, "program": {"command": UPSTREAM[0], "args": UPSTREAM[1:]}}
    return {"mcps/servers.json": json.dumps({"mcpServers": servers})}


def locked(tools: list[dict[str, Any]]) -> dict[str, str]:
    """The file by which `web` has these tools without being asked."""
    return {"mcps/tools.lock.json": json.dumps({"version": 1, "servers": {"web": {"tools": tools}}})}


def certify(folder: Path) -> ssl.SSLContext:
    """Makes the files that `TLS` names, and returns a client's trust in them."""
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "cert.pem")


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def roster(agents: Iterable[str]) -> str:
    def keys(name: str) -> str:
        return f'keys = ["sha256:{hashlib.sha256(key_of(name).encode()).hexdigest()}"]\n'

    entries = (f'[agents.{name}]\n{keys(name)}bindings = ["web", "program"]\n' for name in agents)
    groups = "[groups.admins]\n[groups.auditors]\n[groups.approvers]\n"
    return f'{groups}[users.ops]\n{keys("ops")}groups = ["admins"]\n{"".join(entries)}'


@contextlib.contextmanager
def running(
    folder: Path, agents: Iterable[str], files: dict[str, str], launcher: Iterable[str] = ()
) -> Iterator[Gateway]:
    """The standard policies, the administrator `ops`, and agents who are bound to both servers."""
    with contextlib.closing(WebServer()) as web:
        command(folder, "init")
        own = web_at(f"http://127.0.0.1:{web.port}/mcp") | {"policies/roster.toml": roster(agents)}
        write(folder, own | files)
        serve = [*launcher, os.environ["GATEWRIGHT"], "serve", "--listen", "127.0.0.1:0"]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(serve, cwd=folder, stdout=log, stderr=log)
        try:
            yield Gateway(folder, process, web)
        finally:
            web.close()
            process.terminate()
            process.wait(60)

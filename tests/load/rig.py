"""A gateway on loopback with `upstream.py` as the servers `web` and `program`, and what it uses of the machine."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

UPSTREAM = [sys.executable, "-S", str(Path(__file__).with_name("upstream.py"))]
# On address space that can be written, of which the allocator reserves far more than it uses.
MEMORY_CAP = ["prlimit", f"--data={3 << 30}"]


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


def command(folder: Path, *arguments: str) -> None:
    done = subprocess.run(
        [os.environ["GATEWRIGHT"], *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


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
        servers = {
            "web": {"url": f"http://127.0.0.1:{web.port}/mcp"},
            "program": {"command": UPSTREAM[0], "args": UPSTREAM[1:]},
        }
        command(folder, "init")
        own = {
            "mcps/servers.json": json.dumps({"mcpServers": servers}),
            "policies/roster.toml": roster(agents),
        }
        for name, text in (own | files).items():
            (folder / name).write_text(text)
        serve = [*launcher, os.environ["GATEWRIGHT"], "serve", "--listen", "127.0.0.1:0"]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(serve, cwd=folder, stdout=log, stderr=log)
        try:
            yield Gateway(folder, process, web)
        finally:
            web.close()
            process.terminate()
            process.wait(60)

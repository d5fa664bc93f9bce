"""Debian's PostgreSQL, in a temporary folder and on a free loopback port."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

# The server refuses to run as root.
OWNER = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}


class Postgres:
    """The superuser is `postgres`. It needs `password` over TCP, and none on the socket in `folder`."""

    def __init__(self, folder):
        self.folder, self.data, self.log = folder, folder / "data", folder / "log"
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self.password = secrets.token_hex()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(self.password)
        login = [
            "--username=postgres",
            "--pwfile=password",
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
        ]
        self._run(self.programs / "initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *login, self.data)
        self.configure(listen_addresses="127.0.0.1", port=self.port, unix_socket_directories=folder)

    def url(self, database="postgres", host="127.0.0.1"):
        return f"postgres://postgres:{self.password}@{host}:{self.port}/{database}"

    def sql(self, text, database="postgres"):
        """Returns the rows, one a line, with `|` between the columns."""
        target = [f"--host={self.folder}", f"--port={self.port}", "--username=postgres", database]
        return self._run(
            self.programs / "psql", "-XqAt", "--set=ON_ERROR_STOP=1", *target, text_in=text
        ).strip()

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        self.sql(f"create database {name}")
        return name

    def configure(self, **settings):
        """They hold from the next start."""
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self):
        self._run(self.programs / "pg_ctl", "start", "--wait", "-D", self.data, "--log", self.log)

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash."""
        if (self.data / "postmaster.pid").exists():
            self._run(self.programs / "pg_ctl", "stop", "--wait", "-D", self.data, "--mode", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def turn_tls_on(self):
        """Restarts with a certificate for `localhost` alone, and returns the path of its new authority."""
        new = ["openssl", "req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        self._run(*new, "-subj", "/CN=Test CA", "-keyout", "ca.key", "-out", "ca.crt")
        signed = [
            "-CA",
            "ca.crt",
            "-CAkey",
            "ca.key",
            "-keyout",
            "data/server.key",
            "-out",
            "data/server.crt",
        ]
        extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        self._run(*new, "-subj", "/CN=localhost", *signed, *extensions)
        self.configure(ssl="on")
        self.restart()
        return self.folder / "ca.crt"

    def _run(self, *command, text_in=""):
        done = subprocess.run(
            command, check=False, cwd=self.folder, input=text_in, capture_output=True, text=True, **OWNER
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextlib.contextmanager
def running_postgres():
    # Not under pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        if OWNER:
            shutil.chown(folder, OWNER["user"])
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop("immediate")

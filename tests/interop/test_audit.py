"""The audit on a disk that fills up, and as other people's programs read it."""

import base64
import http.server
import json
import shlex
import subprocess
import threading
from pathlib import Path

import httpx2
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from conftest import GATEWRIGHT, gateway, run, running, url_in, wait_until


def call(url, key, tool):
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": tool, "arguments": {"name": "Ada"}},
    }
    return httpx2.post(f"{url}/v1/mcp", headers={"Api-Key": key}, json=message, timeout=30)


def test_on_a_full_disk_calls_get_503_and_service_resumes_when_space_returns(tmp_path, kyc):
    run(tmp_path, "init", "--server", f"kyc={kyc}")
    key = run(tmp_path, "key", "new", "tester", "--bind=kyc").strip()
    # The small disk exists only in the gateway's own mount namespace, which /proc leads into.
    script = 'mount -t tmpfs -o size=8m disk .gatewright && echo "process $$" && exec "$0" serve --listen 127.0.0.1:0'
    with running(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, GATEWRIGHT], tmp_path, "listening on"
    ) as output:
        url, inside = url_in(output), Path(f"/proc/{output.split()[1]}/cwd")
        wait_until(lambda: httpx2.get(f"{url}/readyz").status_code == 200)
        statuses = [call(url, key, "kyc.screen").status_code for _ in range(5)]
        for _ in range(2):
            with pytest.raises(OSError, match="No space left"):
                (inside / ".gatewright/filler").write_bytes(bytes(9 << 20))
            assert [call(url, key, tool).status_code for tool in ["kyc.screen", "nothing"] * 3] == [503] * 6
            assert httpx2.get(f"{url}/readyz").status_code == 503
            (inside / ".gatewright/filler").unlink()
            wait_until(lambda: httpx2.get(f"{url}/readyz").status_code == 200)
            statuses += [call(url, key, "kyc.screen").status_code for _ in range(5)]
        run(tmp_path, "--dir", inside, "audit", "verify", "--recompute")
        outcomes = run(tmp_path, "--dir", inside, "audit", "export", "--event=resource_call", "--result=ok")

    assert statuses == [200] * 15 and len(outcomes.splitlines()) == 15


def test_the_stream_is_otlp_and_its_copy_verifies(tmp_path, kyc):
    records = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportLogsServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            records.extend(request.resource_logs[0].scope_logs[0].log_records)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = (
            f'[audit]\nstream_format = "otlp"\nstream.url = "http://127.0.0.1:{server.server_port}/v1/logs"'
        )
        with gateway(tmp_path, {"kyc": {"url": kyc}}, {"gatewright.toml": settings}) as (url, key):
            call(url, key, "kyc.screen")
            call(url, key, "nothing")
            wait_until(lambda: any(record.severity_number == 13 for record in records))
        server.shutdown()

    assert [record.event_name for record in records].count("gatewright.resource_call") == 2
    (tmp_path / "copy.ndjson").write_text("\n".join(record.body.string_value for record in records))
    assert "intact" in run(tmp_path, "audit", "verify", "--file", "copy.ndjson")


def test_openssl_checks_a_checkpoint_as_the_manual_describes_it(tmp_path):
    run(tmp_path, "init")
    run(tmp_path, "key", "new", "tester")
    (tmp_path / "key.pem").write_text(run(tmp_path, "audit", "key"))
    checkpoint = json.loads(run(tmp_path, "audit", "checkpoint"))
    (tmp_path / "signature").write_bytes(base64.b64decode(checkpoint["signature"]))
    heads = "".join(f"{head['chain']} {head['seq']} {head['entry_hash']}\n" for head in checkpoint["heads"])
    verify = shlex.split("openssl pkeyutl -verify -pubin -inkey key.pem -rawin -in signed -sigfile signature")
    for text, status in [(heads, 0), (heads.replace(" 1 ", " 2 "), 1)]:
        (tmp_path / "signed").write_text(f"gatewright checkpoint 1\n{checkpoint['time']}\n{text}")
        assert subprocess.run(verify, cwd=tmp_path, check=False).returncode == status

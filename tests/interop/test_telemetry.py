"""Prometheus's own parser reads the metrics, and OpenTelemetry's own definitions read the spans."""

import contextlib
import http.server
import threading

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from prometheus_client.parser import text_string_to_metric_families

from conftest import HERE, audit, connect, gateway

POLICIES = r"""
permit (principal, action == Action::"inspect", resource) when { context.args.area == "metrics" };
@id("a \"quoted\" \\ name") @reason("frozen")
forbid (principal, action == Action::"kyc.freeze", resource);
"""
TRACE, CALLERS_SPAN = "5d1c0ffee0000000000000000000abcd", "00000000000000a1"


@contextlib.contextmanager
def collector():
    """Yields its URL, and the list that it adds each `ResourceSpans` to."""
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/traces", received
        finally:
            server.shutdown()


def attributes(holder):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in holder.attributes}


@pytest.mark.anyio
async def test_the_metrics_parse_and_the_manual_lists_them_all(tmp_path, kyc):
    with gateway(tmp_path, {"kyc": {"url": kyc}}, {"policies/custom.cedar": POLICIES}) as (url, key):
        async with connect(f"{url}/v1/mcp", key) as client:
            for tool in ["kyc.screen", "kyc.screen", "kyc.freeze"]:
                await client.call_tool(tool, {"name": "Ada"})
        response = httpx2.get(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"})

    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = {family.name: family for family in text_string_to_metric_families(response.text)}
    assert all(family.documentation and family.type != "unknown" for family in families.values())
    calls = {
        (one.labels["tool"], one.labels["result"]): one.value for one in families["gatewright_calls"].samples
    }
    assert calls == {("kyc.screen", "ok"): 2, ("kyc.freeze", "denied"): 1}
    durations = families["gatewright_call_duration_seconds"].samples
    buckets = [(float(one.labels["le"]), one.value) for one in durations if "le" in one.labels]
    assert buckets == sorted(buckets) and buckets[-1] == (float("inf"), 2)
    manual = (HERE / "../../docs/operation.md").read_text()
    assert [name for name in families if f"`{name.removeprefix('gatewright_')}" not in manual] == []


@pytest.mark.anyio
async def test_spans_are_otlp_and_continue_the_trace_of_the_official_client(tmp_path, kyc):
    with collector() as (collector_url, received):
        files = {
            "gatewright.toml": f"[traces.collector]\nurl = '{collector_url}'",
            "policies/custom.cedar": POLICIES,
        }
        launcher = ["env", "OTEL_RESOURCE_ATTRIBUTES=deployment.environment.name=test"]
        with gateway(tmp_path, {"kyc": {"url": kyc}}, files, launcher) as (url, key):
            async with connect(f"{url}/v1/mcp", key) as client:
                for tool in ["kyc.screen", "kyc.freeze"]:
                    await client.call_tool(
                        tool, {"name": "Ada Lovelace"}, meta={"traceparent": f"00-{TRACE}-{CALLERS_SPAN}-01"}
                    )

    assert (
        attributes(received[0].resource).items()
        >= {"service.name": "gatewright", "deployment.environment.name": "test"}.items()
    )
    outgoing, allowed, refused = [
        span for batch in received for scope in batch.scope_spans for span in scope.spans
    ]
    assert {span.trace_id.hex() for span in (outgoing, allowed, refused)} == {TRACE}
    assert (allowed.kind, allowed.parent_span_id.hex()) == (Span.SPAN_KIND_SERVER, CALLERS_SPAN)
    assert (outgoing.kind, outgoing.parent_span_id) == (Span.SPAN_KIND_CLIENT, allowed.span_id)
    assert attributes(allowed) == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": "2026-07-28",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "kyc.screen",
        "gatewright.endpoint": audit(tmp_path, "call_authorized")[0]["details"]["endpoint"],
        "gatewright.principal": "tester",
        "gatewright.upstream": "kyc",
        "gatewright.result": "ok",
        "gatewright.audit.seq": audit(tmp_path, "call_authorized")[0]["seq"],
    }
    assert (refused.status.code, attributes(refused)["error.type"]) == (Status.STATUS_CODE_ERROR, "frozen")
    assert "Lovelace" not in str(received) and key not in str(received)

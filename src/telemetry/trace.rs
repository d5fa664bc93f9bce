//! A call's spans, named as OpenTelemetry's conventions for MCP have it. They hold no text of the caller's
//! but its trace context.

use opentelemetry::trace::{Link, Span as _, SpanContext, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, Span};

use super::tally::Series;
use super::{CallersTrace, Carrier};

pub enum Trace {
    /// There is no collector, so the caller's span is the upstream's parent.
    PassedOn(SpanContext),
    Own(Box<Spans>),
}

pub struct Spans {
    tracer: SdkTracer,
    /// The whole call.
    server: Span,
    /// The upstream's part of it.
    client: Option<Span>,
    pub has_tool_error: bool,
}

impl Trace {
    pub fn begin(tracer: Option<&SdkTracer>, callers: Option<Box<CallersTrace>>) -> Option<Trace> {
        let Some(tracer) = tracer else { return callers.map(|callers| Trace::PassedOn(callers.parent)) };
        let (parent, transport) = callers.map(|callers| (callers.parent, callers.transport)).unzip();
        let parent =
            parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent));
        let links = Vec::from_iter(transport.flatten().map(Link::with_context));
        let server = tracer.span_builder("").with_kind(SpanKind::Server).with_links(links);
        let server = server.start_with_context(tracer, &parent);
        Some(Trace::Own(Box::new(Spans {
            tracer: tracer.clone(),
            server,
            client: None,
            has_tool_error: false,
        })))
    }

    /// `None` if the call is not sampled.
    pub fn spans(&mut self) -> Option<&mut Spans> {
        match self {
            Trace::Own(spans) if spans.server.is_recording() => Some(spans),
            _ => None,
        }
    }

    pub fn go_upstream(&mut self) -> Carrier {
        match self {
            Trace::PassedOn(context) => Carrier::of(context),
            Trace::Own(spans) => {
                let parent = Context::new().with_remote_span_context(spans.server.span_context().clone());
                let client = spans.tracer.span_builder("").with_kind(SpanKind::Client);
                Carrier::of(
                    spans.client.insert(client.start_with_context(&spans.tracer, &parent)).span_context(),
                )
            }
        }
    }
}

impl Spans {
    pub fn note(&mut self, attribute: KeyValue) {
        self.server.set_attribute(attribute);
    }

    pub fn end(&mut self, Series { method, upstream, tool, result, reason }: &Series) {
        self.note(KeyValue::new("gatewright.result", *result));
        let error = if self.has_tool_error { "tool_error" } else { reason };
        let attributes = [
            ("mcp.method.name", *method),
            ("gen_ai.operation.name", if *method == "tools/call" { "execute_tool" } else { "" }),
            ("gen_ai.tool.name", tool),
            ("gatewright.upstream", upstream),
            ("error.type", error),
        ];
        for span in self.client.iter_mut().chain([&mut self.server]) {
            span.update_name(format!("{method} {tool}").trim_end().to_owned());
            let known = attributes.iter().filter(|(_, value)| !value.is_empty());
            span.set_attributes(known.map(|(key, value)| KeyValue::new(*key, value.to_string())));
            if !error.is_empty() {
                span.set_status(Status::error(""));
            }
            span.end();
        }
    }
}

//! Sends spans to a collector as OTLP/HTTP protobuf, from the SDK's own thread and bounded queue.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use opentelemetry::trace::{Link, SpanKind, TraceId, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{
    Sampler, SamplingResult, SdkTracer, SdkTracerProvider, ShouldSample, SpanData, SpanExporter,
};
use prost::Message;
use tokio::runtime::Handle;

use super::PREFIX;
use crate::upstream::{Failure, Sink};

const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

/// Where spans go, and which share of new traces is kept. Each snapshot has its own.
#[derive(Clone, Copy)]
pub struct Collector<'a> {
    pub sink: &'a Arc<Sink>,
    pub sample_ratio: f64,
}

/// It outlives reloads, so that none loses the spans that are queued.
pub struct Export {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    shared: Shared,
}

#[derive(Clone)]
struct Shared(Arc<State>);

struct State {
    target: ArcSwap<(Arc<Sink>, f64)>,
    resource: Resource,
    runtime: Handle,
    is_failing: AtomicBool,
    accepted: AtomicU64,
    lost: AtomicU64,
}

impl Export {
    pub fn start(collector: Collector<'_>) -> Export {
        let resource = Resource::builder_empty()
            .with_service_name(PREFIX)
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
            .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
            .with_attributes(
                std::env::var("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)),
            )
            .build();
        let shared = Shared(Arc::new(State {
            target: ArcSwap::from_pointee((Arc::clone(collector.sink), collector.sample_ratio)),
            resource,
            runtime: Handle::current(),
            is_failing: AtomicBool::new(false),
            accepted: AtomicU64::new(0),
            lost: AtomicU64::new(0),
        }));
        let provider = SdkTracerProvider::builder()
            .with_sampler(shared.clone())
            .with_batch_exporter(shared.clone())
            .build();
        Export { tracer: provider.tracer(PREFIX), provider, shared }
    }

    pub fn tracer(&self, collector: Collector<'_>) -> &SdkTracer {
        let target = &self.shared.0.target;
        let current = target.load();
        let (sink, sample_ratio) = &**current;
        if !Arc::ptr_eq(sink, collector.sink) || *sample_ratio != collector.sample_ratio {
            target.store(Arc::new((Arc::clone(collector.sink), collector.sample_ratio)));
        }
        &self.tracer
    }

    /// The spans that the collector has accepted, and those that it was sent in vain.
    pub fn counts(&self) -> (u64, u64) {
        (self.shared.0.accepted.load(Relaxed), self.shared.0.lost.load(Relaxed))
    }

    pub async fn stop(&self) {
        let provider = self.provider.clone();
        drop(tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(SHUTDOWN_PATIENCE)).await);
    }
}

impl ShouldSample for Shared {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(self.0.target.load().1)))
            .should_sample(parent, trace, name, kind, attributes, links)
    }
}

impl SpanExporter for Shared {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let (state, count) = (Arc::clone(&self.0), spans.len() as u64);
        let resource_spans = group_spans_by_resource_and_scope(spans, &(&state.resource).into());
        let body = ExportTraceServiceRequest { resource_spans }.encode_to_vec().into();
        // The SDK's thread has no reactor.
        let sending = self.0.runtime.spawn(async move { state.send(body, count).await });
        sending.await.map_err(|_| OTelSdkError::AlreadyShutdown)
    }
}

impl State {
    async fn send(&self, body: Bytes, count: u64) {
        let (id, mut pauses) = (crate::digest::random_hex::<16>(), RETRY_PAUSES.into_iter());
        let reply = loop {
            let sink = Arc::clone(&self.target.load().0);
            let reply = sink.post(&id, "application/x-protobuf", body.clone()).await;
            match pauses.next().filter(|_| reply.as_ref().is_err_and(is_worth_a_retry)) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => break reply,
            }
        };
        if let (false, Err(failure)) = (self.is_failing.swap(reply.is_err(), Relaxed), &reply) {
            tracing::warn!("spans are dropped until the collector takes them: {failure}");
        }
        let lost = reply.map_or(count, |reply| {
            let partial =
                ExportTraceServiceResponse::decode(reply).ok().and_then(|reply| reply.partial_success);
            partial.map_or(0, |partial| partial.rejected_spans.unsigned_abs().min(count))
        });
        self.lost.fetch_add(lost, Relaxed);
        self.accepted.fetch_add(count - lost, Relaxed);
    }
}

/// As OTLP has it.
fn is_worth_a_retry(failure: &Failure) -> bool {
    match failure {
        Failure::Status(status) => matches!(status.as_u16(), 429 | 502..=504),
        other => matches!(other, Failure::Unreachable(_) | Failure::Broken(_)),
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Shared").finish_non_exhaustive()
    }
}

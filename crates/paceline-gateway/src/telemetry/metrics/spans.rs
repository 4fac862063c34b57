//! OTLP spans for each wait and attempt, as children of the caller's `traceparent`.
//!
//! A span is made when its step has ended, and dated back. The request is left as it came.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use opentelemetry::context::{FutureExt, WithContext};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use paceline_core::retry::Ending;
use paceline_engine::Attempted;

use paceline_core::retry::AttemptResult;

const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];

static EXPORT: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// Exports nothing unless the environment names a collector.
pub(crate) fn start() -> Result<(), String> {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if EXPORT.get().is_some() || !ENDPOINTS.into_iter().any(is_set) {
        return Ok(());
    }
    // The error's own text may quote the URL, and with it a password.
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build().map_err(|_| {
        "cannot export spans; set OTEL_EXPORTER_OTLP_ENDPOINT to a collector's OTLP/HTTP URL, such as \
         http://127.0.0.1:4318"
    })?;
    let resource = if is_set("OTEL_SERVICE_NAME") {
        Resource::builder()
    } else {
        Resource::builder().with_service_name("paceline")
    };
    let provider =
        SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
    EXPORT.get_or_init(|| (provider.clone(), provider.tracer("paceline")));
    Ok(())
}

/// Sends the spans that are still in hand. It blocks.
pub(crate) fn flush() {
    if EXPORT.get().is_some_and(|(provider, _)| provider.force_flush().is_err()) {
        tracing::warn!("the last spans were not exported; check the collector");
    }
}

/// The trace that a call belongs to.
pub(crate) struct Trace(Context);

impl Trace {
    pub fn of(headers: &HeaderMap) -> Self {
        let extract = |_| TraceContextPropagator::new().extract(&HeaderExtractor(headers));
        Self(EXPORT.get().map(extract).unwrap_or_default())
    }

    pub fn around<F: Future>(self, call: F) -> WithContext<F> {
        call.with_context(self.0)
    }
}

pub(crate) fn wait(provider: &str, lane: &str, waited: Duration, admitted: bool) {
    record("paceline.wait", SpanKind::Internal, provider, waited, |span| {
        span.set_attribute(KeyValue::new("paceline.lane", lane.to_owned()));
        span.set_attribute(KeyValue::new("paceline.admitted", admitted));
    });
}

/// Paths and queries are left out: they may hold secrets.
pub(crate) fn attempt(provider: &str, attempt: &Attempted<'_>, result: AttemptResult) {
    record("paceline.attempt", SpanKind::Client, provider, attempt.took, |span| {
        let name: &str = result.into();
        span.set_attribute(KeyValue::new("paceline.result", name));
        if let Ending::Answered(reading) = attempt.ending {
            span.set_attribute(KeyValue::new("http.response.status_code", i64::from(reading.status)));
        }
        if result != AttemptResult::Accepted {
            span.set_status(Status::error(name));
        }
    });
}

fn record(
    name: &'static str,
    kind: SpanKind,
    provider: &str,
    took: Duration,
    describe: impl FnOnce(&mut opentelemetry_sdk::trace::Span),
) {
    let Some((_, tracer)) = EXPORT.get() else { return };
    let ended = SystemTime::now();
    let began = ended.checked_sub(took).unwrap_or(ended);
    let mut span = tracer.span_builder(name).with_kind(kind).with_start_time(began).start(tracer);
    if span.is_recording() {
        span.set_attribute(KeyValue::new("paceline.provider", provider.to_owned()));
        describe(&mut span);
    }
    span.end_with_timestamp(ended);
}

//! Logs, spans and metrics. Spans and metrics leave by OTLP when the standard variables name a collector.

use std::collections::HashMap;
use std::sync::LazyLock;

use opentelemetry::metrics::{Counter, Gauge, Histogram};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::level_filters::LevelFilter;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use opentelemetry::KeyValue;

use crate::{Context, Result};

const SCOPE: &str = "lakeferry";
const TRACE_KEY: &str = "traceparent";

/// Sends what is left when dropped.
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
}

impl Telemetry {
    /// Only Lakeferry's own events are logged: a library's may quote a URL or a header.
    pub fn start(level: LevelFilter) -> Result<Self> {
        let resource = || match std::env::var_os("OTEL_SERVICE_NAME") {
            Some(_) => Resource::builder().build(),
            None => Resource::builder().with_service_name(SCOPE).build(),
        };
        let mut telemetry = Self { traces: None, metrics: None };
        if has_collector("TRACES") {
            let exporter = SpanExporter::builder().with_http().build().or_usage("setting up OTLP traces")?;
            telemetry.traces =
                Some(SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter).build());
        }
        if has_collector("METRICS") {
            let exporter = MetricExporter::builder().with_http().build().or_usage("setting up OTLP metrics")?;
            let provider =
                SdkMeterProvider::builder().with_resource(resource()).with_periodic_exporter(exporter).build();
            opentelemetry::global::set_meter_provider(provider.clone());
            telemetry.metrics = Some(provider);
        }
        let ours = |level| Targets::new().with_target(SCOPE, level);
        let log = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(false)
            .with_target(false)
            .with_filter(ours(level));
        let spans = telemetry.traces.as_ref().map(|provider| {
            tracing_opentelemetry::layer().with_tracer(provider.tracer(SCOPE)).with_filter(ours(LevelFilter::INFO))
        });
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log).with(spans))
            .or_failed("setting up logging")?;
        Ok(telemetry)
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let traces = self.traces.iter().map(SdkTracerProvider::shutdown);
        for error in traces.chain(self.metrics.iter().map(SdkMeterProvider::shutdown)).filter_map(Result::err) {
            tracing::warn!("telemetry was not sent: {error}");
        }
    }
}

fn has_collector(signal: &str) -> bool {
    let variable = |name: &str| std::env::var(name).unwrap_or_default();
    let endpoints =
        [variable("OTEL_EXPORTER_OTLP_ENDPOINT"), variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"))];
    endpoints.iter().any(|endpoint| !endpoint.is_empty())
        && !variable("OTEL_SDK_DISABLED").eq_ignore_ascii_case("true")
        && variable(&format!("OTEL_{signal}_EXPORTER")) != "none"
}

/// The current span, in a form that another process can continue.
pub fn current_trace() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut carrier);
    carrier.remove(TRACE_KEY)
}

pub fn continue_trace(span: tracing::Span, trace: Option<&String>) -> tracing::Span {
    if let Some(trace) = trace {
        let carrier = HashMap::from([(TRACE_KEY.to_owned(), trace.clone())]);
        // It fails only when this process exports no spans.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
    span
}

pub struct Metrics {
    pub rows_extracted: Counter<u64>,
    pub rows_staged: Counter<u64>,
    pub bytes_staged: Counter<u64>,
    pub rows_published: Counter<u64>,
    pub changes_captured: Counter<u64>,
    pub lag_bytes: Gauge<u64>,
    pub lag_seconds: Gauge<f64>,
    pub task_seconds: Histogram<f64>,
    pub raft_entries: Counter<u64>,
    pub workers_expired: Counter<u64>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let meter = opentelemetry::global::meter(SCOPE);
    Metrics {
        rows_extracted: meter.u64_counter("lakeferry.rows.extracted").build(),
        rows_staged: meter.u64_counter("lakeferry.rows.staged").build(),
        bytes_staged: meter.u64_counter("lakeferry.bytes.staged").with_unit("By").build(),
        rows_published: meter.u64_counter("lakeferry.rows.published").build(),
        changes_captured: meter.u64_counter("lakeferry.changes.captured").build(),
        lag_bytes: meter.u64_gauge("lakeferry.lag.bytes").with_unit("By").build(),
        lag_seconds: meter.f64_gauge("lakeferry.lag.seconds").with_unit("s").build(),
        task_seconds: meter.f64_histogram("lakeferry.task.duration").with_unit("s").build(),
        raft_entries: meter.u64_counter("lakeferry.raft.entries").build(),
        workers_expired: meter.u64_counter("lakeferry.workers.expired").build(),
    }
});

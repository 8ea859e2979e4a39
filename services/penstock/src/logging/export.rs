//! Sends log lines to an OpenTelemetry collector, from a thread and a bounded queue of their own.

use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry::KeyValue;
use opentelemetry_appender_tracing::layer::{OpenTelemetryTracingBridge, TracingSpanAttributes};
use opentelemetry_otlp::{LogExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::{SdkLogger, SdkLoggerProvider};
use reqwest::Url;

use super::Origin;

const DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct Export(SdkLoggerProvider);

pub(super) fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected an address such as http://collector:4318/v1/logs")
}

impl Export {
    pub(super) fn start(url: &Url, origin: &Origin) -> Result<Self> {
        let exporter = LogExporter::builder().with_http().with_endpoint(url.as_str()).with_timeout(DEADLINE);
        let resource = Resource::builder().with_service_name("penstock").with_attributes([
            KeyValue::new("service.instance.id", origin.instance.to_owned()),
            KeyValue::new("role", origin.role.to_owned()),
        ]);
        let exporter = exporter.build().context("cannot use --otlp-logs")?;
        Ok(Self(
            SdkLoggerProvider::builder()
                .with_resource(resource.build())
                .with_batch_exporter(exporter)
                .build(),
        ))
    }

    pub(super) fn layer(&self) -> OpenTelemetryTracingBridge<SdkLoggerProvider, SdkLogger> {
        OpenTelemetryTracingBridge::builder(&self.0)
            .with_tracing_span_attributes(TracingSpanAttributes::all())
            .build()
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        // Standard error has every line too.
        let _ = self.0.shutdown_with_timeout(DEADLINE);
    }
}

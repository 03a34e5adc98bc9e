//! Sends traces by OTLP.

use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData};
use tracing::warn;

use crate::error::{Result, refused};
use crate::handler::traced::{TraceIds, Traced};

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Traces {
    /// Send a span for each call to this collector, by OTLP over HTTP, such as http://localhost:4318.
    /// The OTEL_* variables work too
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
}

/// Sends the spans that are left when it is dropped.
pub struct Exporter(Option<SdkTracerProvider>);

impl Traces {
    pub fn start(&self) -> Result<Exporter> {
        let is_set = |name| variable(name).is_some();
        let has_endpoint = self.otlp_endpoint.is_some()
            || is_set("OTEL_EXPORTER_OTLP_ENDPOINT")
            || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
        let is_off = variable("OTEL_SDK_DISABLED").as_deref() == Some("true")
            || variable("OTEL_TRACES_EXPORTER").as_deref() == Some("none");
        if !has_endpoint || is_off {
            return Ok(Exporter(None));
        }
        let protocol =
            variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or_else(|| variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
        if let Some(other) = protocol.filter(|protocol| protocol != "http/protobuf") {
            warn!("the OTLP protocol {other:?} is not supported, so spans are sent as http/protobuf");
        }

        let endpoint = self
            .otlp_endpoint
            .iter()
            .map(|base| format!("{}/v1/traces", base.trim_end_matches('/').trim_end_matches("/v1/traces")));
        let exporter = endpoint
            .fold(
                SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary),
                WithExportConfig::with_endpoint,
            )
            .build();
        let exporter =
            exporter.map_err(|_| refused!("--otlp-endpoint must be a URL, such as http://localhost:4318"))?;
        let is_named =
            is_set("OTEL_SERVICE_NAME") || EnvResourceDetector::new().detect().get(&"service.name".into()).is_some();
        let resource = if is_named { Resource::builder() } else { Resource::builder().with_service_name("siding") };
        Ok(Exporter(Some(
            SdkTracerProvider::builder()
                .with_id_generator(TraceIds)
                .with_batch_exporter(Reporting(exporter))
                .with_resource(resource.build())
                .build(),
        )))
    }
}

/// An `OTEL_*` variable. Those that name a choice are read in any letter case.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// Says in the log when spans are lost.
#[derive(Debug)]
struct Reporting(SpanExporter);

impl opentelemetry_sdk::trace::SpanExporter for Reporting {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let count = spans.len();
        let result = self.0.export(spans).await;
        if let Err(error) = &result {
            // The error may quote the URL, and that may have a login or a token.
            let text = error.to_string();
            let cause: Vec<_> = text.split(' ').filter(|word| !word.contains("://")).collect();
            warn!(
                "the collector did not take {count} spans: {}; check --otlp-endpoint",
                cause.join(" ").escape_debug()
            );
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl Exporter {
    pub fn traced<H>(&self, handler: H, group: Option<&str>) -> Traced<H> {
        Traced {
            tracer: self.0.as_ref().map(|provider| provider.tracer("siding")),
            group: group.map(str::to_owned),
            handler,
        }
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.0.take().map(|provider| provider.shutdown_with_timeout(Duration::from_secs(1)));
    }
}

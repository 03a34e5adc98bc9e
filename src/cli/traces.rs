//! Sends traces by OTLP.

use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::error::{Result, refused};
use crate::handler::{TraceIds, Traced};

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
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if self.otlp_endpoint.is_none()
            && !is_set("OTEL_EXPORTER_OTLP_ENDPOINT")
            && !is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        {
            return Ok(Exporter(None));
        }
        let endpoint = self
            .otlp_endpoint
            .iter()
            .map(|base| format!("{}/v1/traces", base.trim_end_matches('/').trim_end_matches("/v1/traces")));
        let exporter = endpoint.fold(SpanExporter::builder().with_http(), WithExportConfig::with_endpoint).build();
        let exporter =
            exporter.map_err(|_| refused!("--otlp-endpoint must be a URL, such as http://localhost:4318"))?;
        let resource = if is_set("OTEL_SERVICE_NAME") {
            Resource::builder()
        } else {
            Resource::builder().with_service_name("siding")
        };
        Ok(Exporter(Some(
            SdkTracerProvider::builder()
                .with_id_generator(TraceIds)
                .with_batch_exporter(exporter)
                .with_resource(resource.build())
                .build(),
        )))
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

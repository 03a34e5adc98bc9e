//! Logs, on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::error::{Result, failed};

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logs {
    /// The least level to log: error, warn, info, debug or trace
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,

    /// The form of a log line
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// For the commands that have no flags for their logs. librdkafka's remarks are left to the error.
pub fn warnings_only() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        .with_ansi(false);
    tracing_subscriber::registry()
        .with(lines.with_filter(Targets::new().with_target("siding", LevelFilter::WARN)))
        .try_init()
        .ok();
}

impl Logs {
    pub fn start(&self) -> Result<()> {
        // Libraries may quote requests in their verbose logs, so they stay at warnings.
        let ours = ["siding", "siding_patterns", "kafka", "librdkafka"]
            .map(|target| (target, self.log_level));
        let filter = Targets::new()
            .with_targets(ours)
            .with_target("lapin", LevelFilter::OFF)
            .with_default(self.log_level.min(LevelFilter::WARN));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(lines.with_filter(filter))
            .try_init()
            .map_err(|error| failed!("cannot start logging: {error}"))?;
        Ok(())
    }
}
